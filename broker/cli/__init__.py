"""The `stockade` command."""

import sys


def main() -> None:
    """A plain `stockade stdio` goes around click, to attach sooner and to idle in less memory."""
    from broker.cli.flag_table import parse_plain
    from protocol.setup_error import SetupError

    try:
        if sys.argv[1:2] == ["stdio"] and (agent := parse_plain(sys.argv[2:])):
            from broker.front.stdio import keeper

            keeper.run(*agent)
        else:
            from broker.cli.app import app

            app(prog_name="stockade")
    except SetupError as error:
        from protocol.text import printable

        print(f"stockade: {printable(str(error))}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)

"""The `stockade` command."""

import os
import sys


def main() -> None:
    """A plain `stockade stdio` goes around click, to attach sooner and to idle in less memory."""
    _ignore_python_path()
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


def _ignore_python_path() -> None:
    """It is meant for the project's code, whose own `protocol/` or `json.py` must not run here, unconfined."""
    if python_path := os.environ.get("PYTHONPATH"):
        ours = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
        foreign = {os.path.abspath(folder) for folder in python_path.split(os.pathsep)} - {ours}
        sys.path[:] = [folder for folder in sys.path if os.path.abspath(folder) not in foreign]

"""Writing a program's long options."""

from collections.abc import Iterable


def flags(**values: bool | int | str | Iterable[str] | None) -> list[str]:
    """`flags(no_dev=True, extra=("a", "b"))` is `--no-dev --extra=a --extra=b`. No value can pose as an option."""
    argv = []
    for name, value in values.items():
        flag = "--" + name.replace("_", "-")
        if value is True:
            argv.append(flag)
        elif value is not None and value is not False and value != "":
            argv += [f"{flag}={item}" for item in ([value] if isinstance(value, int | str) else value)]
    return argv

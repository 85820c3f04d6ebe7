"""The agent flags and a client's name, for click commands."""

import functools
from collections.abc import Callable
from datetime import datetime
from typing import Any

import click
from click.shell_completion import CompletionItem

from broker.cli.flag_table import FLAGS, collect, key_of
from protocol.moments import MOMENT_FORMS, parse_moment


class ClientName(click.Choice[str]):
    """A client, by its name or by another that is common for it."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        from broker.connect.clients import canonical_name  # slow to import

        return super().convert(canonical_name(value), param, ctx)


def moment(written: str) -> datetime:
    """The type of an option that takes an age or a local time."""
    if parsed := parse_moment(written):
        return parsed
    raise click.BadParameter(f"Write {MOMENT_FORMS}.")


def agent_flags(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds the flags. The command receives `name: str | None` (from `--agent`) and `flags: dict`."""

    @functools.wraps(command)
    def with_flags(*args: Any, **options: Any) -> Any:
        name, flags = collect({flag: options.pop(_parameter(flag)) for flag in FLAGS})
        return command(*args, name=name, flags=flags, **options)

    decorated: Callable[..., Any] = with_flags
    for flag, (value, description) in reversed(FLAGS.items()):
        kind: dict[str, Any] = {"metavar": value, "shell_complete": _completer(value)} if value else {"is_flag": True}
        decorated = click.option(flag, _parameter(flag), help=description, multiple=True, **kind)(decorated)
    return decorated


def _parameter(flag: str) -> str:
    return f"flag_{key_of(flag)}"


def _completer(value: str) -> Callable[[click.Context, click.Parameter, str], list[CompletionItem]]:
    def complete(_context: click.Context, _option: click.Parameter, typed: str) -> list[CompletionItem]:
        if value in ("DIR", "PATH"):
            return [CompletionItem(typed, type="dir" if value == "DIR" else "file")]
        return [CompletionItem(word) for word in value.split("|") if word.islower() and word.startswith(typed)]

    return complete

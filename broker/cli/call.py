"""`stockade call`."""

import contextlib
import json
import os
import sys
from typing import Any

import click

from broker.cli.flags import agent_flags
from broker.cli.tools import complete_tool
from broker.client import text_calls
from broker.client.requests import Rejected, call_tool
from broker.link.connection import Message
from broker.store.home import Home
from protocol.setup_error import SetupError
from protocol.text import as_output, one_line, printable


@click.command()
@click.argument("tool", required=False, shell_complete=complete_tool)
@click.argument("arguments", metavar="[JSON]", required=False)
@click.option("--from-reply", is_flag=True, help="Find the call in a model's reply on stdin; fence the result as data.")
@click.option("--json", "as_json", is_flag=True, help="Print the whole MCP result.")
@click.option("--wait", is_flag=True, help="Wait for a long call to end. Otherwise it becomes a job after 50 s.")
@agent_flags
def call(
    tool: str | None,
    arguments: str | None,
    from_reply: bool,
    as_json: bool,
    wait: bool,
    name: str | None,
    flags: dict[str, object],
) -> None:
    """Make one call and print its result.

    \b
    stockade call Cat '{"path": "README.md", "limit": 20}'
    stockade call Write - < arguments.json
    stockade call --from-reply < reply.txt

    `stockade tools TOOL` shows a tool's arguments. A call that needs approval asks on the terminal. Without one it
    prints an id for `stockade approve`; make the same call again afterwards.

    Exits with 0; with 1 if the result is an error; with 2 if no call could be made. A job that is still running counts
    as 0, so scripts that act on a test's result need --wait.
    """
    if from_reply == (tool is not None):
        raise click.UsageError("Give either a tool's name or --from-reply. `stockade tools` lists the tools.")
    tool, values = _find_in_reply() if tool is None else (tool, _parse(arguments))
    ask = _ask if sys.stderr.isatty() and _owns_terminal() else None
    try:
        result = call_tool(Home.current(), tool, values, name=name, flags=flags, ask=ask, wait=wait)
        text, status = _text(result), result["_meta"]["stockade/run"]["status"]
    except Rejected as error:
        if not from_reply or as_json:
            click.echo(f"stockade: {printable(str(error))}", err=True)
            sys.exit(1)
        result, text, status = {"isError": True}, printable(str(error)), "invalid"
    if as_json:
        text = json.dumps(result)
    elif from_reply:
        text = text_calls.fenced(f"The result of {one_line(tool[:64])} ({status}) follows.", text)
    _print(text)
    sys.exit(1 if result["isError"] else 0)


def _read_stdin() -> str:
    return sys.stdin.buffer.read().decode("utf-8-sig", "surrogateescape")


def _find_in_reply() -> text_calls.ToolCall:
    from protocol.errors import Invalid  # slow to import

    reply = _read_stdin()
    try:
        return text_calls.find_call(reply)
    except Invalid as error:
        click.echo(f"stockade: {error} The reply was:", err=True)
        _print(as_output(reply))
        sys.exit(1)


def _parse(arguments: str | None) -> dict[str, Any]:
    example = """such as '{"path": "README.md"}'"""
    text = "{}" if arguments is None else _read_stdin() if arguments == "-" else arguments
    try:
        # In an ASCII locale, Python has left the bytes of other characters undecoded.
        values = json.loads(text.encode(errors="surrogateescape").decode())
        json.dumps(values, ensure_ascii=False, allow_nan=False).encode()
    except (ValueError, RecursionError) as error:
        raise SetupError(f"The arguments are not JSON ({error}). Give one object, {example}.") from None
    if not isinstance(values, dict):
        raise SetupError(f"The arguments must be one JSON object, {example}.")
    return values


def _text(result: Message) -> str:
    blocks = [
        block["text"] if block["type"] == "text" else f"(an image, {block['mimeType']}; --json prints its data)"
        for block in result["content"]
    ]
    return "\n".join([*(block.removesuffix("\n") for block in blocks[:-1]), *blocks[-1:]])


def _print(text: str) -> None:
    ending = "\n" if text and not text.endswith("\n") else ""
    click.echo((text + ending).encode(), nl=False)


def _owns_terminal() -> bool:
    """A job in the background would be suspended for reading from it."""
    with contextlib.suppress(OSError):
        return os.tcgetpgrp(sys.stderr.fileno()) == os.getpgrp()
    return sys.stdin.isatty()


def _ask(question: str, choices: list[str]) -> str:
    """On the terminal itself, since stdin may carry the model's reply."""
    click.echo(printable(question), err=True)
    with contextlib.nullcontext(sys.stdin) if sys.stdin.isatty() else open("/dev/tty", errors="replace") as terminal:
        while True:
            click.echo(f"Allow? {' / '.join(choices)} [no]: ", err=True, nl=False)
            typed = terminal.readline().strip().lower() or "no"
            if "yes".startswith(typed):
                return "once"
            if matches := [choice for choice in choices if choice.startswith(typed)]:
                return matches[0]

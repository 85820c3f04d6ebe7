"""`stockade tools`."""

import difflib
import json
import os
from typing import Any

import click

from broker.cli.flags import agent_flags
from broker.client.requests import list_tools
from broker.client.text_calls import describe, prompt
from broker.store.home import Home
from protocol.setup_error import SetupError
from protocol.text import printable, quoted


def complete_tool(_context: click.Context, _parameter: click.Parameter, typed: str) -> list[str]:
    try:
        names = [tool["name"] for tool in _whole_catalog(report=False)[0]]
    except SetupError:  # a broken configuration is for the command itself to report
        return []
    return [name for name in names if name.lower().startswith(typed.lower())]


@click.command()
@click.argument("wanted", metavar="[TOOL]...", nargs=-1, shell_complete=complete_tool)
@click.option(
    "--format",
    "form",
    type=click.Choice(["table", "json", "prompt"]),
    default="table",
    show_default=True,
    help="json: MCP tool objects. prompt: for a model without tool calling; see `stockade call --from-reply`.",
)
@agent_flags
def tools(wanted: tuple[str, ...], form: str, name: str | None, flags: dict[str, object]) -> None:
    """List the tools, or show the arguments of those named.

    Lists the whole catalog, with what is missing on this machine. With agent flags, such as `--root .`, lists only the
    tools that such an agent is shown.
    """
    if name or flags:
        listing = list_tools(Home.current(), name=name, flags=flags)
        listed, instructions = [{**tool, "available": True} for tool in listing["tools"]], listing["instructions"]
    else:
        listed, instructions = _whole_catalog(report=True)
    if wanted:
        among = "that this agent is shown" if name or flags else "in the catalog"
        listed = [_find(each, listed, among) for each in wanted]
    if form == "json":
        click.echo(json.dumps(listed, indent=2))
    elif form == "prompt":
        click.echo(prompt([tool for tool in listed if tool["available"]], instructions))
    elif wanted:
        click.echo(printable("\n\n".join(map(_details, listed))))
    else:
        _print_table(listed)


def _find(typed: str, listed: list[dict[str, Any]], among: str) -> dict[str, Any]:
    by_name = {tool["name"].lower(): tool for tool in listed}
    if typed.lower() in by_name:
        return by_name[typed.lower()]
    near = difflib.get_close_matches(typed.lower(), by_name, n=1)
    advice = f"Did you mean `{by_name[near[0]]['name']}`?" if near else "`stockade tools` lists them."
    raise SetupError(f"{quoted(typed, 80)} is not a tool {among}. {advice}")


def _details(tool: dict[str, Any]) -> str:
    return describe(tool) + ("" if tool["available"] else "\nIts program is not installed.")


def _whole_catalog(*, report: bool) -> tuple[list[dict[str, Any]], str]:
    """Every tool, and the instructions that hold in any workspace. `report` names broken custom tools on stderr."""
    from broker.agents.instructions import instructions
    from broker.agents.listing import catalog
    from broker.policy.settings import Settings

    settings = Settings(Home.current())
    if report and settings.problem:
        click.echo(f"stockade: {printable(settings.problem)}", err=True)
    return catalog(os.environ, settings.custom_tools.values()), instructions(None)


def _print_table(listed: list[dict[str, Any]]) -> None:
    from broker.cli.tables import print_table

    rows = [
        (
            tool["name"],
            "reads" if tool.get("annotations", {}).get("readOnlyHint") else "acts",
            "yes" if tool["available"] else "no program",
            tool["description"].partition("\n")[0].partition(". ")[0].removesuffix("."),
        )
        for tool in listed
    ]
    print_table(("Tool", "Kind", "Available", "What it does"), rows)

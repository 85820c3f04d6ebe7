"""`stockade tools`."""

import json
import os
from typing import Any

import click

from broker.cli.flags import agent_flags
from broker.front.client import list_tools
from broker.front.prompting import prompt
from broker.home import Home


@click.command()
@click.option(
    "--format",
    "form",
    type=click.Choice(["table", "json", "prompt"]),
    default="table",
    show_default=True,
    help="json: MCP tool objects. prompt: for a model without tool calling; see `stockade call --from-reply`.",
)
@agent_flags
def tools(form: str, name: str | None, flags: dict[str, object]) -> None:
    """List the catalog, with what is missing on this machine.

    With agent flags, lists only the tools that such an agent is shown.
    """
    if name or flags:
        listing = list_tools(Home.current(), name=name, flags=flags)
        listed, instructions = [{**tool, "available": True} for tool in listing["tools"]], listing["instructions"]
    else:
        listed, instructions = _whole_catalog(), ""
    if form == "json":
        click.echo(json.dumps(listed, indent=2))
    elif form == "prompt":
        click.echo(prompt([tool for tool in listed if tool["available"]], instructions))
    else:
        _print_table(listed)


def _whole_catalog() -> list[dict[str, Any]]:
    from broker.listing import catalog
    from broker.policy.settings import Settings

    return catalog(os.environ, Settings(Home.current()).custom_tools.values())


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

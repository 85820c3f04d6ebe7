"""`stockade secrets`."""

import json
from typing import Any

import click

from broker.cli.flags import agent_flags
from broker.cli.tables import print_table
from broker.client.requests import describe_secrets
from broker.store.home import Home
from protocol.text import printable

_TABLES = {
    "files": ("File", "Commands get", "Secrets in it"),
    "variables": ("Variable", "Commands get"),
    "bound": ("Bound secret", "Host", "Value from"),
    "saved": ("Perhaps changed by a command", "Earlier version, oldest first"),
}


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@agent_flags
def secrets(as_json: bool, name: str | None, flags: dict[str, object]) -> None:
    """List what is hidden from an agent in this folder, and what is bound to a host. It shows names, never values."""
    found = describe_secrets(Home.current(), name=name, flags=flags)
    if as_json:
        click.echo(json.dumps(found))
        return
    if not found["files"]:
        click.echo(f"No file is hidden in {printable(found['root'])}.")
    for number, key in enumerate(filter(found.get, _TABLES)):
        if number or not found["files"]:
            click.echo()
        print_table(_TABLES[key], [list(map(_cell, row.values())) for row in found[key]])
    if found["saved"]:
        click.echo("\nTo have one back, copy it over the file. Delete these copies once you have checked.")


def _cell(value: Any) -> str:
    return ", ".join(value) if isinstance(value, list) else str(value)

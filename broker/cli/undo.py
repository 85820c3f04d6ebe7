"""`stockade undo`."""

import sys
from datetime import datetime

import click

from broker.cli.chosen_history import ChosenHistory, exit_code
from broker.cli.flags import agent_flags, moment

_SPELLINGS = {
    " force=true": " --force",
    " dry_run=true": " --dry-run",
    " no_undo=true": " --no-undo",
    "give change=": "give the number ",
    "Undo with change=": "Undoing change ",
    "If Changes lists": "If --list shows",
}


@click.command()
@click.argument("change", type=click.IntRange(min=1), required=False)
@click.option("--list", "-l", "listing", is_flag=True, help="List the changes, newest first, and undo nothing.")
@click.option("--limit", type=click.IntRange(1, 10_000), default=20, show_default=True, help="Most changes to list.")
@click.option("--since", type=moment, metavar="WHEN", help="All changes from this age (15m, 2h) or local time on.")
@click.option("--all", "everything", is_flag=True, help="All changes that the history has.")
@click.option("--dry-run", is_flag=True, help="Only show what it would do.")
@click.option("--force", is_flag=True, help="Even if files have changed since. That too can be undone.")
@click.option("--no-undo", is_flag=True, help="Even if what it discards is too large to save.")
@agent_flags
def undo(
    change: int | None,
    listing: bool,
    limit: int,
    since: datetime | None,
    everything: bool,
    dry_run: bool,
    force: bool,
    no_undo: bool,
    name: str | None,
    flags: dict[str, object],
) -> None:
    """List or reverse what agents changed in a workspace.

    \b
    stockade undo --list             what every agent changed here
    stockade undo                    reverse the latest change; repeat to go further back
    stockade undo 12                 reverse change 12
    stockade undo --since 20m        reverse all of the last 20 minutes, as one change
    stockade undo --agent ann --all  reverse all that ann changed

    Run it anywhere in the workspace, or give --root or --worktree. With --agent, only that agent's changes count.
    Exits with 1 if it is refused or something is lost, and with 2 if there is no such history.
    """
    if listing and (change or dry_run or force):
        raise click.UsageError("--list takes no CHANGE, --dry-run or --force.")
    if sum(map(bool, (change, since, everything))) > 1:
        raise click.UsageError("Give only one of CHANGE, --since and --all.")
    arguments: dict[str, object] = (
        {"limit": limit} if listing else {"change": change, "dry_run": dry_run, "force": force, "no_undo": no_undo}
    )
    if since or everything:
        arguments["since"] = since.isoformat() if since else "1"
    result = ChosenHistory(name, flags).call("Changes" if listing else "Undo", arguments)
    for block in result["content"]:
        if text := block["text"].removesuffix("\n"):
            click.echo((_with_flags(text) if text.startswith("[stockade]") else text).encode(), err=result["isError"])
    sys.exit(exit_code(result))


def _with_flags(remark: str) -> str:
    """A remark names the tool's arguments, which this command spells otherwise."""
    for words, ours in _SPELLINGS.items():
        remark = remark.replace(words, ours)
    return remark

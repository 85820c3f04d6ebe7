"""`stockade diff`."""

import os
import sys
from datetime import datetime

import click

from broker.cli.chosen_history import ChosenHistory, exit_code
from broker.cli.diff_stat import diff_stat
from broker.cli.flags import agent_flags, moment
from broker.client.history import patch_of
from broker.store.masking import NAMED_MASK
from protocol.text import some

_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


@click.command()
@click.option("--since", type=moment, metavar="WHEN", help="From this age (15m, 2h, 7d) or local time on.")
@click.option("--stat", is_flag=True, help="Only name the files, and count their lines.")
@agent_flags
def diff(since: datetime | None, stat: bool, name: str | None, flags: dict[str, object]) -> None:
    """Show the net change that agents made in a workspace.

    \b
    stockade diff                         all that the history has
    stockade diff --agent ann --since 1h  what ann changed in the last hour
    stockade diff > work.patch            a patch for `git apply`

    Run it anywhere in the workspace, or give --root or --worktree. What the diff leaves out is named on stderr. Exits
    with 1 if that is because it is lost, too large, unreadable or damaged, and with 2 if there is no such history.
    """
    history, exact = ChosenHistory(name, flags), not (stat or sys.stdout.isatty())
    start = since.isoformat() if since else None
    result = history.call("Changes", {"diff": True, "exact": exact, "since": start}, with_data=True)
    if result["isError"]:
        for block in result["content"]:
            click.echo(block["text"].encode(), err=True)
        sys.exit(1)
    patch, notes = patch_of(result)
    if not patch:
        history.require_no_work_nearby(start)
    if stat:
        patch = diff_stat(patch.decode()).encode()
    click.echo(patch if exact or stat or os.environ.get("NO_COLOR") else _coloured(patch.decode()).encode(), nl=False)
    if not stat and (masks := sorted(set(NAMED_MASK.findall(patch.decode("latin-1"))))):
        notes.append(f"Secrets are masked, and applying this would write the masks: {some(masks)}.")
    for note in notes:
        click.echo(f"stockade: {note}".encode(), err=True)
    sys.exit(exit_code(result))


def _coloured(patch: str) -> str:
    lines, in_header = [], False
    for line in patch.split("\n")[:-1]:
        in_header = line.startswith("diff --git ") or (in_header and not line.startswith("@@"))
        lines.append(click.style(line, bold=True) if in_header else click.style(line, fg=_COLOURS.get(line[:1])))
    return "".join(f"{line}\n" for line in lines)

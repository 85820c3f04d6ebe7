"""`stockade worktree`."""

import contextlib
import json
import os
from typing import Any

import click

from broker.cli.tables import print_table
from broker.client.requests import remove_worktree
from broker.policy.model import Worktree
from broker.policy.roots import Roots
from broker.policy.worktree import locate_worktree
from broker.store.histories import Histories
from broker.store.home import Home
from broker.store.worktrees import WorktreeStore
from protocol.errors import SetupError
from protocol.text import one_line, quoted


@click.group()
def worktree() -> None:
    """List and remove the worktrees that --worktree has made."""


@worktree.command("list")
@click.option("--json", "as_json", is_flag=True, help="Print a JSON list.")
def list_(as_json: bool) -> None:
    """List the worktrees of every repository."""
    found = describe_worktrees(Home.current())
    if as_json:
        click.echo(json.dumps(found))
    elif found:
        print_worktrees(found)
    else:
        click.echo("There are no worktrees. An agent with --worktree NAME makes one.", err=True)


@worktree.command()
@click.argument("name")
def remove(name: str) -> None:
    """Delete a worktree, and keep its branch. Its ignored files go into its history.

    NAME is its name, or its folder. One with uncommitted work stays, and so does one that an agent is working in.
    """
    home = Home.current()
    folder = _folder_named(name, home)
    try:
        notes = remove_worktree(home, folder)
    except SetupError as error:
        raise SetupError(f"The worktree {quoted(name, 1000)} was not removed. {error}") from None
    for line in (f"Removed {folder}. Its commits stay on their branch.", *notes):
        click.echo(one_line(line))


def describe_worktrees(home: Home) -> list[dict[str, Any]]:
    return [{"name": it.name, "checkout": it.checkout, "folder": it.folder} for it in WorktreeStore(home).records()]


def print_worktrees(found: list[dict[str, Any]]) -> None:
    print_table(("Worktree", "Of", "Folder"), [tuple(each.values()) for each in found])


def require_existing(wanted: Worktree | None, home: Home) -> None:
    """For a command that only looks at past work, so that a mistyped name or the wrong repository makes no worktree."""
    if wanted and not WorktreeStore(home).record_of(wanted.folder):
        if os.path.isdir(Histories(home).folder_of(wanted.folder)):
            return  # it was removed, and comes back for its history
        raise _unknown(wanted.name, f" of {quoted(wanted.main, 1000)}")


def _unknown(name: str, where: str = "") -> SetupError:
    return SetupError(f"There is no worktree {quoted(name, 1000)}{where}. `stockade worktree list` shows them.")


def _folder_named(name: str, home: Home) -> str:
    folders = [
        it.folder for it in WorktreeStore(home).records() if name == it.name or os.path.realpath(name) == it.folder
    ]
    if len(folders) > 1:
        with contextlib.suppress(SetupError):
            if (own := locate_worktree(name, os.getcwd(), Roots(home)).folder) in folders:
                return own
        raise SetupError(f"Several repositories have a worktree {quoted(name)}. Name its folder: {', '.join(folders)}")
    if not folders:
        raise _unknown(name)
    return folders[0]

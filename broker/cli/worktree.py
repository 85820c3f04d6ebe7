"""`stockade worktree`."""

import contextlib
import json
import os
import time
from collections.abc import Iterator
from typing import Any

import click
import msgspec

from broker.cli.tables import print_table
from broker.client import worktrees
from broker.link.worktrees import WorktreeResult, WorktreeSummary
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
    """List, merge, remove and drop the worktrees that --worktree has made."""


@worktree.command("list")
@click.option("--json", "as_json", is_flag=True, help="Print a JSON list.")
def list_(as_json: bool) -> None:
    """List the worktrees of every repository, with the work in each."""
    home = Home.current()
    found = worktrees.summaries(home) if WorktreeStore(home).records() else []
    if as_json:
        click.echo(json.dumps(msgspec.to_builtins(found)))
    elif found:
        print_table(("Worktree", "Ahead", "Uncommitted", "Last activity", "Agents", "Of", "Folder"), map(_row, found))
        for each in filter(lambda it: it.problem, found):
            click.echo(one_line(f"{each.name}: {each.problem}"), err=True)
    else:
        click.echo("There are no worktrees. An agent with --worktree NAME makes one.", err=True)


def _row(it: WorktreeSummary) -> tuple[object, ...]:
    counts = ("?", "?") if it.problem else (it.ahead, it.uncommitted)
    when = time.strftime("%b %d %H:%M", time.localtime(it.last_activity)) if it.last_activity else "-"
    return (it.name, *counts, when, ", ".join(it.agents) or "-", it.checkout, it.folder)


@worktree.command()
@click.argument("name")
@click.option("--commit", is_flag=True, help="First commit its uncommitted work.")
@click.option("--yes", is_flag=True, help="Do not ask about changes to protected files.")
def merge(name: str, commit: bool, yes: bool) -> None:
    """Merge a worktree's commits into the checkout that it was made from. The worktree stays.

    NAME is its name, or its folder. Nothing changes if the merge would conflict or overwrite your uncommitted work.
    """
    with _acting_on(name, "merged") as (home, folder):
        result = worktrees.merge(home, folder, commit=commit)
        while result.question:
            _report(result)
            click.echo(result.question)
            if not (yes or (os.isatty(0) and click.confirm("Merge it?"))):
                raise SetupError("To agree to those changes, answer yes in a terminal, or give --yes.")
            result = worktrees.merge(home, folder, agreed=result.question)
    _report(result)


@worktree.command()
@click.argument("name")
def drop(name: str) -> None:
    """Delete a worktree and its branch, whatever work they have. `stockade undo` brings both back.

    NAME is its name, or its folder. One that an agent is working in stays.
    """
    with _acting_on(name, "dropped") as (home, folder):
        _report(worktrees.drop(home, folder))


@worktree.command()
@click.argument("name")
def remove(name: str) -> None:
    """Delete a worktree, and keep its branch. Its ignored files go into its history.

    NAME is its name, or its folder. One with uncommitted work stays, and so does one that an agent is working in.
    """
    with _acting_on(name, "removed") as (home, folder):
        _report(worktrees.remove(home, folder))


@contextlib.contextmanager
def _acting_on(name: str, done: str) -> Iterator[tuple[Home, str]]:
    home = Home.current()
    folder = _folder_named(name, home)
    try:
        yield home, folder
    except SetupError as error:
        raise SetupError(f"The worktree {quoted(name, 1000)} was not {done}. {error}") from None


def _report(result: WorktreeResult) -> None:
    for line in (result.text, *result.notes, *[f"To undo it: {result.undo}"] * bool(result.undo)):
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

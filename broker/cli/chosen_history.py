"""Which undo history `stockade diff` and `stockade undo` work on. The wrong one would say that nothing was changed."""

import os
import shlex
from collections.abc import Mapping
from typing import Any

import click

from broker.cli.worktree import require_existing
from broker.client.history import call_history, flags_for, rows_of, text_of
from broker.connect.server_flags import ServerFlags
from broker.store.aside import AsideStore
from broker.store.histories import Histories
from broker.store.home import Home
from broker.store.lasting import WorkspaceStore
from broker.store.worktrees import WorktreeStore
from protocol.errors import SetupError
from protocol.text import one_line, quoted, some
from protocol.workspace import is_within
from sandbox.plan.layout import parents

_MOST_ROWS = 10_000


class ChosenHistory:
    """The nearest history, from the current folder upwards, that has changes of the agent `name`, or of any.

    A root that was named is taken as it is. Raises SetupError, which names the histories and agents that there are.
    """

    def __init__(self, name: str | None, flags: Mapping[str, object]) -> None:
        self._home, self._name, self._flags = Home.current(), name, flags
        self._worktrees = WorktreeStore(self._home).records()
        given = ServerFlags(name, flags)
        try:
            policy = given.policy()
        except SetupError as error:  # as in the home folder
            raise SetupError(f"{error}\n{self._others(self._recorded_roots())}") from None
        require_existing(policy.worktree, self._home)
        self._worktree = policy.worktree
        upwards = [policy.root, *(() if given.names_a_root else parents(policy.root))]
        if policy.worktree:
            upwards = [root for root in upwards if is_within(root, policy.worktree.folder)]
        existing = [root for root in upwards if os.path.isdir(Histories(self._home).folder_of(root))]
        self._root = next((root for root in existing if self._rows(root, name)), "")
        self._tell_of_set_aside(self._root or policy.root)
        if not self._root:
            raise SetupError(self._why_none(policy.root, existing))
        if self._root != policy.root:
            _say(f"Using the history of {quoted(self._root, 1000)}.")
        self._nearby = [root for root in self._recorded_roots() if self._is_near(root, self._root)]

    def call(self, tool: str, arguments: Mapping[str, object], *, with_data: bool = False) -> dict[str, Any]:
        """Of Changes or Undo."""
        if self._nearby:
            _say(f"Work here with a history of its own is left out: {self._listed(self._nearby)}.")
        return self._call(self._root, tool, {**arguments, "all_agents": self._name is None}, with_data)

    def require_no_work_nearby(self, since: str | None) -> None:
        """For an empty answer, which would be no true one if the work went on in a worktree."""
        if root := next((root for root in self._nearby if self._rows(root, self._name, since=since)), None):
            raise SetupError(f"There is none of that work in {quoted(self._root, 1000)}. Try {self._listed([root])}.")

    def _tell_of_set_aside(self, root: str) -> None:
        """No history has it, and it must not look as if the agent had made nothing."""
        records = [record for record in AsideStore(self._home).waiting() if record.root == root]
        if paths := [quoted(os.path.relpath(item.path, root)) for record in records for item in record.latest()]:
            _say(f"Set aside until you answer in `stockade approvals`: {some(paths)}.")

    def _why_none(self, start: str, existing: list[str]) -> str:
        lines = [
            f"No changes{f' of {quoted(self._name)}' if self._name else ''} are recorded for {quoted(start, 1000)}."
        ]
        for root in existing if self._name else ():
            if agents := dict.fromkeys(row[2] for row in self._rows(root, None, limit=_MOST_ROWS)):
                lines.append(f"The agents with changes in {quoted(root, 1000)}: {some(list(map(quoted, agents)))}.")
        others = sorted(set(self._recorded_roots()).difference(existing))
        others.sort(key=lambda root: not (self._is_near(root, start) or is_within(start, root)))
        return "\n".join([*lines, self._others(others)])

    def _others(self, roots: list[str]) -> str:
        return f"Other histories: {self._listed(roots)}." if roots else "No other history is known."

    def _rows(self, root: str, agent: str | None, *, since: str | None = None, limit: int = 1) -> list[list[str]]:
        result = self._call(root, "Changes", {"all_agents": agent is None, "since": since, "limit": limit})
        if result["isError"]:
            raise SetupError(text_of(result).removeprefix("[stockade] "))
        return rows_of(result)

    def _call(self, root: str, tool: str, arguments: Mapping[str, object], with_data: bool = False) -> dict[str, Any]:
        place = {"root": self._worktree.source + root.removeprefix(self._worktree.folder) if self._worktree else root}
        flags = {**self._flags, **place}
        return call_history(
            self._home, tool, arguments, name=self._name, flags=flags, ask=_show_and_agree, with_data=with_data
        )

    def _recorded_roots(self) -> list[str]:
        stores = (store for store in WorkspaceStore.all(self._home) if os.path.isdir(store.history))
        return sorted(filter(os.path.isdir, (store.root() for store in stores)))

    def _is_near(self, other: str, root: str) -> bool:
        """Whether `other` lies in `root`, or is a worktree's copy of a folder that overlaps `root`."""
        original = flags_for(other, self._worktrees)["root"]
        is_copy = original != other and (is_within(original, root) or is_within(root, original))
        return other != root and (is_copy or is_within(other, root))

    def _listed(self, roots: list[str]) -> str:
        """As the flags that choose them."""
        choices = (flags_for(root, self._worktrees).items() for root in roots)
        lines = (" ".join(f"--{flag} {shlex.quote(value)}" for flag, value in flags) for flags in choices)
        return some([quoted(line, 2000) for line in lines])


def exit_code(result: Mapping[str, Any]) -> int:
    """1 if the call failed, or if something was lost or left out."""
    return int(result["isError"] or bool(result["_meta"]["stockade/run"].get("incomplete")))


def _show_and_agree(question: str, _choices: list[str]) -> str:
    click.echo(question.encode(), err=True)
    return "once"


def _say(line: str) -> None:
    click.echo(f"stockade: {one_line(line)}".encode(), err=True)

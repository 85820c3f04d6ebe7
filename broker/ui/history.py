"""What an agent has done: its calls, its net diff by file, and its changes one by one."""

import contextlib
import os
import threading
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from starlette.responses import RedirectResponse, Response

from broker.client.history import call_history, flags_for, patch_of, rows_of, text_of
from broker.client.requests import NotRunning, control
from broker.store.histories import Histories
from broker.store.home import Home
from broker.store.timeline import Timelines
from broker.ui.patch_files import FilePatch, files_of
from broker.ui.patches import coloured
from broker.ui.rendering import render, url
from broker.ui.visit import Visit
from protocol.history import DATABASE_NAME
from protocol.outcome import Status
from protocol.setup_error import SetupError
from protocol.text import quoted

USER = "stockade-ui"
"""The name that the page's undos have in the audit log and the history."""

_CALLS, _FILES, _CHANGES = 50, 100, 100
"""How many a view begins with."""
_MOST_AGENTS = 12
_OPEN_LINES = 600
_MOST_LINES = 20_000
_MOST_KEPT = 4
_SECONDS = {"s": 1, "min": 60, "h": 3600, "d": 86_400}


class Diff(NamedTuple):
    files: list[FilePatch]
    notes: list[str]


def call_for_user(
    visit: Visit, tool: str, arguments: Mapping[str, object], ask: Callable[[str, list[str]], str] = lambda *_: "no"
) -> dict[str, Any]:
    """Changes or Undo, on the work that the address names."""
    root, agent = visit["root"], visit["agent"]
    if not os.path.isdir(root):  # naming a worktree that was dropped would make it again
        raise SetupError(f"{quoted(root, 1000)} no longer exists.")
    control(visit.home, "now")  # so that looking starts no daemon
    flags = flags_for(root, visit.worktrees)
    arguments = {**arguments, "agent": agent or None, "all_agents": not agent}
    return call_history(visit.home, tool, arguments, name=USER, flags=flags, ask=ask, with_data="diff" in arguments)


class HistoryViews:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._timelines = Timelines(home)  # read here, and not by the daemon, which has calls to serve
        self._kept: dict[tuple[str, ...], tuple[object, Any]] = {}
        self._lock = threading.Lock()

    def timeline(self, visit: Visit) -> Response:
        if not visit["root"]:
            latest = next((agent for agent in self._timelines.agents() if agent.name != USER), None)
            if latest is None:
                return visit.page("no_history")
            return RedirectResponse(url("history", root=latest.root, agent=latest.name), 303)
        page = self._timelines.page(visit["agent"] or None, visit["root"], visit["before"] or None, _CALLS)
        if unended := [call for call in page.calls if call.status == Status.RUNNING]:
            known = set[str]()
            with contextlib.suppress(NotRunning):
                known = {call["id"] for agent in control(visit.home, "now") for call in agent["calls"]}
            for call in (call for call in unended if call.id not in known):
                call.status, call.reason = Status.WORKER_LOST, "The daemon ended while this job ran."
        return visit.page("timeline", **self._frame(visit), calls=page.calls, older=page.older)

    def diff(self, visit: Visit) -> Response:
        diff, limit = self._diff(visit, may_reuse=visit.is_update or bool(visit["find"])), visit.number("limit", _FILES)
        matching = [file for file in diff.files if visit["find"].casefold() in file.name.casefold()]
        shown, room = [], _OPEN_LINES
        for file in matching[:limit]:
            is_open = (lines := file.body.count("\n") + 5) <= room
            room -= lines * is_open
            shown.append((file, coloured(file.body, file.name) if is_open else None))
        return visit.page(
            "diff",
            **self._frame(visit),
            diff=diff,
            shown=shown,
            more=max(len(matching) - limit, 0),
            next_limit=limit * 5,
            since=visit["since"],
            find=visit["find"],
        )

    def file(self, visit: Visit) -> Response:
        """The lines of a file that the diff showed closed."""
        files = self._diff(visit, may_reuse=True).files
        file = next((it for it in files if (it.name, it.state) == (visit["file"], visit["state"])), None)
        if file is None:
            raise SetupError("This file is no longer in the diff.")
        *lines, rest = [*file.body.split("\n", _MOST_LINES), ""][: _MOST_LINES + 1]
        left_out = rest.count("\n") + bool(rest)
        return render("file", lines=coloured("\n".join(lines), file.name), left_out=left_out)

    def changes(self, visit: Visit) -> Response:
        limit = min(visit.number("limit", _CHANGES), 9_999)
        rows = self._reused(visit, _as_changes, {"limit": limit + 1}, visit.is_update)
        return visit.page(
            "changes", **self._frame(visit), rows=rows[:limit], next_limit=limit * 5 * (len(rows) > limit)
        )

    def _frame(self, visit: Visit) -> dict[str, Any]:
        """Whose history is shown, and whose else there is."""
        agents = [agent for agent in self._timelines.agents() if agent.name != USER]
        root, name = visit["root"], visit["agent"]
        most = visit.number("agents", _MOST_AGENTS)
        listed = agents[:most] + [agent for agent in agents[most:] if (agent.root, agent.name) == (root, name)]
        listed.sort(key=lambda agent: agent.name)  # so that none moves from under the pointer
        places = sorted({agent.root for agent in listed}, key=visit.place)
        side = {"agents": listed, "places": places, "unlisted": len(agents) - len(listed)}
        return {"root": root, "agent": name, "user": USER, **side}

    def _diff(self, visit: Visit, *, may_reuse: bool) -> Diff:
        diff: Diff = self._reused(visit, _as_diff, {"diff": True, "since": visit["since"] or None}, may_reuse)
        return diff

    def _reused(self, visit: Visit, read: Callable[[Any], Any], arguments: dict[str, object], may_reuse: bool) -> Any:
        """What Changes answers. A large diff is dear to make, so an open page asks only after a write."""
        key = (visit["root"], visit["agent"], repr(arguments))
        with self._lock:
            version = self._version(visit["root"])
            if not (may_reuse and key in self._kept and self._kept[key][0] == version):
                result = call_for_user(visit, "Changes", arguments) if version else None
                if result and result["isError"]:
                    raise SetupError(text_of(result).removeprefix("[stockade] "))
                self._kept.pop(key, None)
                self._kept = dict([*self._kept.items(), (key, (version, read(result)))][-_MOST_KEPT:])
            return self._kept[key][1]

    def _version(self, root: str) -> list[tuple[int, int]]:
        """It differs after each write to the history. Empty if there is none."""
        database, found = f"{Histories(self._home).folder_of(root)}/{DATABASE_NAME}", []
        for path in (os.path.dirname(database), database, f"{database}-wal"):
            with contextlib.suppress(FileNotFoundError):
                found.append(((status := os.stat(path)).st_mtime_ns, status.st_size))
        return found


def _as_changes(result: Mapping[str, Any] | None) -> list[tuple[str, float, str, str]]:
    """Each with its time in place of its age, since the list is kept."""
    changes = []
    for number, age, agent, summary in rows_of(result) if result else ():
        amount, unit, _ = age.split()
        changes.append((number, time.time() - int(amount) * _SECONDS[unit], agent, summary))
    return changes


def _as_diff(result: Mapping[str, Any] | None) -> Diff:
    patch, notes = patch_of(result) if result else (b"", [])
    files = files_of(patch.decode(errors="backslashreplace"))
    notes = [note for note in notes if not note.startswith("There is no net change")]
    return Diff(sorted(files, key=lambda file: not file.runs_outside), notes)

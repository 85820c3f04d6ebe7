"""An agent's calls from the audit log, each with all that other lines say of it.

There is no index to keep: a block of the log that lacks the agent's name is passed over at the speed of a byte search.
"""

import contextlib
import re
import threading
from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import islice
from typing import Any

import msgspec
from msgspec import Struct

from broker.store.audit_files import VERSION, Place, blocks_before, current_path
from broker.store.call_text import call_line
from broker.store.home import Home
from broker.store.scrubbing import scrub
from protocol.errors import SetupError

_CLOCK_SLACK = timedelta(seconds=1)


class LoggedChange(Struct, frozen=True):
    number: int
    """For Undo, in the history of the call's root."""
    files: list[str] = []
    """The first hundred, from the root if they lie in it. Empty in the lines of release 0.1.0."""
    count: int = 0


class Connection(Struct, frozen=True):
    host: str
    port: int
    verdict: str
    """`allowed`, `blocked` or `failed`."""


class TimelineCall(Struct, kw_only=True):
    """Its text is masked, but is the agent's own: escape it to show it. Only `command` is one safe line already."""

    id: str | int
    time: datetime
    """When it ended, or became a job."""
    agent: str
    root: str = ""
    tool: str
    arguments: dict[str, Any] = {}
    command: str = ""
    """The command line that it ran, or else its tool and arguments."""
    level: str | None = None
    approval: str | None = None
    status: str
    """For a job, how it ended. `running` if the log has no end for it."""
    duration_ms: float = 0
    exit_code: int | None = None
    reason: str = ""
    """Why it failed."""
    facts: dict[str, Any] = {}
    """Such as `chain`, the id of the chain that it was a step of."""
    changes: list[LoggedChange] = []
    hosts: list[Connection] = []
    secrets: list[str] = []
    """The names of those that it sent."""
    set_aside: list[str] = []


class TimelinePage(Struct, frozen=True):
    calls: list[TimelineCall]
    """Newest first."""
    older: str | None
    """`before` for the next page, if there is one."""


class LoggedAgent(Struct, frozen=True):
    name: str
    root: str
    last_call: datetime


class _Head(Struct, gc=False):
    v: int
    time: datetime
    kind: str
    agent: str = ""
    root: str = ""


class _Event(Struct):
    kind: str
    call: str
    way: str = ""
    host: str = ""
    port: int = 0
    verdict: str = ""
    used: str = ""
    paths: list[str] = []
    status: str = ""
    exit_code: int | None = None
    duration_ms: float = 0
    command: str = ""
    reason: str = ""
    changes: list[LoggedChange] = []


_decode_head = msgspec.json.Decoder(_Head).decode
_decode_call = msgspec.json.Decoder(TimelineCall).decode
_decode_event = msgspec.json.Decoder(_Event).decode


class Timelines:
    def __init__(self, home: Home) -> None:
        self._path = current_path(home)
        self._agents: dict[tuple[str, str], datetime] = {}
        self._agents_until = Place(0, 0)
        self._lock = threading.Lock()

    def page(self, agent: str | None, root: str | None, before: str | None, limit: int) -> TimelinePage:
        if before and not re.fullmatch(r"\d{1,18}-\d{1,18}", before):
            raise SetupError("That is no place in the audit log. Start from the first page.")
        start = Place(*map(int, before.split("-"))) if before else None
        found = list(islice(self._calls(agent and _as_logged(agent), root and _as_logged(root), start), limit + 1))
        calls = [call for _, call in found[:limit]]
        if calls:
            has_jobs = any(call.status == "running" for call in calls)  # whose lines come later
            self._add_events(calls, None if has_jobs else found[0][0])
        for call in calls:
            call.command = call_line(call.tool, call.arguments, call.command)
        return TimelinePage(calls, "{}-{}".format(*found[limit - 1][0]) if len(found) > limit else None)

    def agents(self) -> list[LoggedAgent]:
        """All that have calls in the log, the latest first. Only what is new since the last time is read."""
        with self._lock:
            known_until, newest = self._agents_until, None
            for place, block in blocks_before(self._path, None):
                newest = newest or Place(place.file, place.offset + len(block))
                for head in filter(None, map(_head_of, block.splitlines())):
                    if head.kind == "call" and head.time > self._agents.setdefault((head.agent, head.root), head.time):
                        self._agents[head.agent, head.root] = head.time
                if place <= known_until <= newest:
                    break
            self._agents_until = newest or known_until
            found = [LoggedAgent(name, root, time) for (name, root), time in self._agents.items()]
        return sorted(found, key=lambda agent: agent.last_call, reverse=True)

    def _calls(self, agent: str | None, root: str | None, start: Place | None) -> Iterator[tuple[Place, TimelineCall]]:
        needles = [msgspec.json.encode(text) for text in (agent, root) if text]
        for place, block in blocks_before(self._path, start):
            offset = place.offset + len(block)
            for line in reversed(block.splitlines(keepends=True)) if all(map(block.__contains__, needles)) else ():
                offset -= len(line)
                head = all(map(line.__contains__, needles)) and _head_of(line)
                if head and head.kind == "call" and agent in (None, head.agent) and root in (None, head.root):
                    with contextlib.suppress(ValueError):
                        yield Place(place.file, offset), _with_facts(_decode_call(line))

    def _add_events(self, calls: list[TimelineCall], start: Place | None) -> None:
        by_id = {str(call.id): call for call in calls}
        names_one = re.compile(rb'"call": ?"(?:%b)"' % b"|".join(re.escape(id.encode()) for id in by_id)).search
        began = min(call.time - timedelta(milliseconds=call.duration_ms) for call in calls) - _CLOCK_SLACK
        lines: list[bytes] = []
        for _, block in blocks_before(self._path, start):
            lines += filter(names_one, reversed(block.splitlines())) if b'"call":' in block else ()
            if (first := _head_of(block[: block.find(b"\n")])) and first.time < began:
                break
        for line in reversed(lines):
            with contextlib.suppress(ValueError, KeyError):  # the arguments of Output name a call too
                _add_event(by_id[(event := _decode_event(line)).call], event)
        for call in calls:
            call.hosts, call.secrets = list(dict.fromkeys(call.hosts)), list(dict.fromkeys(call.secrets))


def _as_logged(name: str) -> str:
    return name if name.isascii() else scrub(name)


def _head_of(line: bytes) -> _Head | None:
    """None for a damaged line, such as a crash leaves."""
    try:
        head = _decode_head(line)
    except ValueError:
        return None
    if head.v > VERSION:
        raise SetupError("The audit log has lines from a newer Stockade. Upgrade to read them.")
    return head


def _with_facts(call: TimelineCall) -> TimelineCall:
    call.exit_code = call.facts.get("exit_code")
    if not call.changes and (number := call.facts.get("change")):
        call.changes = [LoggedChange(number)]
    return call


def _add_event(call: TimelineCall, event: _Event) -> None:
    if event.kind == "connection" and event.way != "publish":
        call.hosts.append(Connection(event.host, event.port, event.verdict))
        call.secrets += filter(None, [event.used])
    elif event.kind == "set_aside":
        call.set_aside += event.paths
    elif event.kind == "job_end":
        call.status, call.exit_code, call.duration_ms = event.status, event.exit_code, event.duration_ms
        call.command, call.reason, call.changes = event.command or call.command, event.reason, event.changes

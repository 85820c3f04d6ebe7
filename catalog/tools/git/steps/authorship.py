"""Which of the files that a commit takes were changed by other agents, as the undo history knows."""

import os
from base64 import b64decode, b64encode
from collections import defaultdict
from functools import cache
from itertools import islice
from zlib import crc32

from msgspec import Struct, msgpack

from catalog.context import Context
from catalog.history.history import History
from catalog.history.model import Action, Entry, Header
from catalog.host import Host
from catalog.spec import Args, NoArgs
from catalog.tools.files import files
from catalog.tools.git import git
from catalog.tools.git.arguments import pathspecs
from catalog.tools.git.inside.hidden import listed
from catalog.tools.git.inside.repository import WorkingRepository
from catalog.tools.git.steps.reading import Word, Words
from protocol.levels import Access
from protocol.outcome import Outcome
from protocol.text import quoted

_MOST_CHANGES = 2000
_MOST_EDITS = 20_000
_MOST_COMPARED = 100

Content = tuple[int, int] | None
"""A file's size and checksum, if they are known."""


class Edit(Struct, frozen=True, array_like=True):
    agent: str
    time: float
    before: Content
    after: Content


class PlannedCommit(Args, frozen=True):
    edits: Word
    """What `others_edits_step` found, in Base64."""
    paths: Words
    all: bool


@files.native(access=Access.READ, internal=True, uses_history=True)
def others_edits_step(args: NoArgs, ctx: Context) -> Outcome:
    """The data has, for each file that another agent has changed, all of its edits, newest first. Else it is empty."""
    log = History(ctx.limits).log
    headers = [one for one in islice(log.headers(), _MOST_CHANGES) if _still_holds(one)]
    while headers and headers[-1].agent == ctx.agent:
        headers.pop()
    edits: dict[bytes, list[Edit]] = defaultdict(list)
    for header in headers:
        ctx.check()
        for step in reversed(log.steps(header.number)):
            states = (_content(step.before), _content(step.after)) if step.action is Action.PUT else (None, None)
            for path in () if step.is_idle else step.paths:
                edits[os.fsencode(path)].append(Edit(header.agent, header.time, *states))
    shared = ((path, found) for path, found in edits.items() if any(edit.agent != ctx.agent for edit in found))
    kept = dict(islice(shared, _MOST_EDITS))
    return Outcome("", data=msgpack.encode(kept) if kept else b"")


@git.procedure(access=Access.READ, internal=True)
def git_others_work_step(args: PlannedCommit, ctx: Context) -> Outcome:
    """The text names the files of the commit in which another agent's edit is not yet committed."""
    edits = msgpack.decode(b64decode(args.edits), type=dict[bytes, list[Edit]])
    by_path = {os.fsdecode(path): found for path, found in edits.items()}
    repository, by_agent = WorkingRepository(ctx), defaultdict[str, list[str]](list)
    source = repository.head_or_nothing if args.all or args.paths else "--staged"
    taken = repository.files("diff", source, *pathspecs(args.paths))

    @cache
    def committed_after(second: int) -> set[str]:
        return set(repository.files("log", f"--since=@{second + 1}"))

    # Git's times are whole seconds, and know nothing of a discarded edit. The content tells the rest.
    for number, path in enumerate(filter(by_path.__contains__, taken)):
        committed, agents = _committed(path, repository) if number < _MOST_COMPARED else None, set()
        for edit in by_path[path]:
            if (committed and edit.after == committed) or path in committed_after(int(edit.time)):
                break
            agents.add(edit.agent)
            if committed and edit.before == committed:
                break
        for agent in agents - {ctx.agent}:
            by_agent[agent].append(path)
    named = "; ".join(f"{quoted(agent)} changed {listed(paths, ctx)}" for agent, paths in sorted(by_agent.items()))
    return Outcome(named)


async def others_work(host: Host, paths: tuple[str, ...], *, all: bool) -> list[str]:
    """A note for a commit of `paths`, of `all` or else of what is staged. Ask before it is made."""
    found = await host.step(others_edits_step, NoArgs(), quiet=True)
    if found.data:
        found = await host.step(
            git_others_work_step, PlannedCommit(b64encode(found.data).decode(), paths, all), quiet=True
        )
    return (
        [f"This commit includes other agents' work: {found.text}."] if found.text and not found.status.is_error else []
    )


def _still_holds(header: Header) -> bool:
    """Nobody knows who made an unsure change."""
    return not (header.unsure or header.is_undone or header.undoes)


def _content(entry: Entry) -> Content:
    return (entry.size, entry.crc) if entry.is_file and entry.crc is not None else None


def _committed(path: str, repository: WorkingRepository) -> Content:
    shown = repository.run("cat-file", "--filters", f"HEAD:{os.path.relpath(path, repository.top)}", capture=True)
    return (len(shown.output), crc32(shown.output)) if shown.complete and not shown.exit_code else None

"""Which of the files that a commit takes were changed by other agents, as the undo history knows."""

import os
from base64 import b64decode, b64encode
from collections import defaultdict
from functools import cache
from itertools import islice
from zlib import crc32

from msgspec import Struct, msgpack

from catalog.context import Context
from catalog.fs.history import Entry, History
from catalog.fs.journal import Put, State, Workplace, paths_of
from catalog.host import Host
from catalog.spec import Args, NoArgs
from catalog.tools.files import files
from catalog.tools.git import git
from catalog.tools.git.arguments import pathspecs
from catalog.tools.git.inside.hidden import listed
from catalog.tools.git.inside.repository import WorkingRepository
from catalog.tools.git.steps.reading import Word, Words
from protocol.errors import Failed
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
    history = History(ctx.limits)
    entries = [one for one in islice(history.entries(), _MOST_CHANGES) if _still_holds(one)]
    while entries and entries[-1].header.agent == ctx.agent:
        entries.pop()
    edits: dict[bytes, list[Edit]] = defaultdict(list)
    for entry in entries:
        ctx.check()
        try:
            with history.open(entry.number) as journal:
                steps = [step for step in journal.steps()[0] if not isinstance(step, Workplace)]
        except (FileNotFoundError, Failed):  # it has expired meanwhile, or is damaged
            continue
        for step in reversed(steps):
            states = (_content(step.before), _content(step.after)) if isinstance(step, Put) else (None, None)
            for path in paths_of(step):
                edits[os.fsencode(path)].append(Edit(entry.header.agent, entry.header.time, *states))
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


def _still_holds(entry: Entry) -> bool:
    """Nobody knows who wrote what changed while a job ran."""
    return entry.header.owned and not (entry.undone or entry.damaged or entry.header.undoes)


def _content(state: State | None) -> Content:
    return (state.size, state.crc) if state and state.stamp else None


def _committed(path: str, repository: WorkingRepository) -> Content:
    shown = repository.run("cat-file", "--filters", f"HEAD:{os.path.relpath(path, repository.top)}", capture=True)
    return (len(shown.output), crc32(shown.output)) if shown.complete and not shown.exit_code else None

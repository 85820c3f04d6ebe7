"""The steps by which the history reads and restores refs, stashes and remotes."""

import base64
import os

import msgspec

from catalog.context import Context
from catalog.spec import Args
from catalog.tools.git import git
from catalog.tools.git.inside.allowed_config import with_allowed_config
from catalog.tools.git.inside.locks import clear_abandoned_locks
from catalog.tools.git.inside.repository import WorkingRepository
from catalog.tools.git.inside.restoring import Restoration, about_move
from catalog.tools.git.inside.state import BRANCHES, Edit, read_state
from catalog.tools.git.steps.configuring import CONFIGURES, READS_LOGINS
from catalog.tools.git.steps.reading import Word, Words
from protocol.git import GitEdit, GitState
from protocol.levels import Access
from protocol.outcome import Outcome


class StateWanted(Args, frozen=True):
    names: Words
    """`HEAD` (with its branch), a ref or a prefix of refs, `stash`, `config/remote[.NAME]`, and so on."""
    folder: Word = "."

    @property
    def working_folders(self) -> tuple[str, ...]:
        return (self.folder,)


class Restore(Args, frozen=True):
    edits: Word
    """Base64 of a list of `GitEdit` in msgpack. Each entry should be `old` now, and is to become `new`."""
    folder: Word
    force: bool = False

    @property
    def working_folders(self) -> tuple[str, ...]:
        return (self.folder,)


class Commits(Args, frozen=True):
    folder: Word
    moved: Words
    """For each branch three words: its name, its old id or nothing, and its new id."""

    @property
    def working_folders(self) -> tuple[str, ...]:
        return (self.folder,)


@git.procedure(**READS_LOGINS, internal=True)
def git_state_step(args: StateWanted, ctx: Context) -> Outcome:
    """The data is a `GitState`, or empty if there is no repository."""
    repository = WorkingRepository(ctx, args.folder)
    if not (state := read_state(repository, args.names)):
        return Outcome("")
    entries = {os.fsencode(name): os.fsencode(it) for name, it in state.entries.items() if name not in state.elsewhere}
    found = GitState(os.fsencode(repository.top), entries, frozenset(map(os.fsencode, state.elsewhere)))
    return Outcome("", data=msgspec.msgpack.encode(found))


@git.procedure(**READS_LOGINS, internal=True)
def git_restore_check_step(args: Restore, ctx: Context) -> Outcome:
    """Refuses as `git_restore_step` would, or has its outcome."""
    return _outcome(_restoration(WorkingRepository(ctx, args.folder), args))


@git.procedure(**CONFIGURES, internal=True)
def git_restore_step(args: Restore, ctx: Context) -> Outcome:
    """The data lists the edits that were made, each with its true `old`. The working tree is left alone."""
    repository = with_allowed_config(ctx, args.folder)
    clear_abandoned_locks(repository)
    restoration = _restoration(repository, args)
    outcome = _outcome(restoration)
    restoration.make()
    return outcome


def _restoration(repository: WorkingRepository, args: Restore) -> Restoration:
    wanted = msgspec.msgpack.decode(base64.b64decode(args.edits), type=list[GitEdit])
    edits = [Edit(*map(os.fsdecode, (edit.name, edit.old, edit.new))) for edit in wanted]
    return Restoration(repository, edits, force=args.force)


def _outcome(restoration: Restoration) -> Outcome:
    made = [GitEdit(*map(os.fsencode, edit)) for edit in restoration.edits]
    return Outcome("", notes=restoration.notes(), data=msgspec.msgpack.encode(made))


@git.procedure(access=Access.READ, internal=True)
def git_commits_step(args: Commits, ctx: Context) -> Outcome:
    """The notes say which commits a rewind leaves on each branch, and how to take them off."""
    repository = WorkingRepository(ctx, args.folder)
    current = repository.find("symbolic-ref", "--quiet", "HEAD") or "HEAD"
    notes = []
    for name, old, new in zip(*[iter(args.moved)] * 3, strict=True):
        full = name if name == "HEAD" or name.startswith("refs/") else BRANCHES + name
        notes.append(about_move(repository, Edit(full, old, new), current))
    return Outcome("", notes=tuple(filter(None, notes)))

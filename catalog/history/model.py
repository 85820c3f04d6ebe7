"""What the history is made of: entries, the steps between them, and the header of a change."""

import os
import stat
import time
from enum import IntEnum
from typing import NamedTuple

from msgspec import Struct

from protocol.git import GitEdit

OWN_INDEX = "/.git/index"
"""In a repository of the agent's. Any `git status` rewrites it, which is neither a change nor a conflict."""

MOST_OTHER_NAMES = 16
"""Of a file's hard links, a step keeps so many."""

_SETTLING_NS = 2 * 10**9  # the coarsest clock of any file system
_INODE_BITS = 2**63 - 1  # all that SQLite's integers hold


class Scope(IntEnum):
    """How much of a path the history covers."""

    WHOLE = 0
    DISPOSABLE = 1  # a dependency or cache folder: only what git tracks in it
    GUARDED = 2  # protected or hidden: nothing
    CLOSED = 3  # a folder that cannot be listed


class Entry(Struct, frozen=True, array_like=True):
    """What is at a path."""

    mode: int = 0
    """With the kind's bits. 0 if nothing is there."""
    content: bytes = b""
    """A link's target, or a file's key in the store if it was saved."""
    size: int = 0
    crc: int | None = None
    mtime_ns: int = 0
    ctime_ns: int = 0
    """0 if it was read so soon after a write that another write could keep its times."""
    inode: int = 0
    links: int = 1
    scope: Scope = Scope.WHOLE
    is_output: bool = False
    """A command made it and git ignores it, or the user calls it disposable. It is saved only while there is room."""
    is_database: bool = False
    other_names: tuple[bytes, ...] = ()
    """In a step's `before`, the file's hard links."""

    @property
    def kind(self) -> int:
        return stat.S_IFMT(self.mode)

    @property
    def is_file(self) -> bool:
        return stat.S_ISREG(self.mode)

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def is_link(self) -> bool:
        return stat.S_ISLNK(self.mode)

    def has_content_of(self, other: "Entry") -> bool:
        """By the best evidence that both have."""
        if self.kind != other.kind or self.size != other.size:
            return False
        if not self.is_file or (self.content and other.content):
            return self.content == other.content
        return self.mtime_ns == other.mtime_ns if None in (self.crc, other.crc) else self.crc == other.crc

    def is_like(self, other: "Entry") -> bool:
        """Times do not count, nor does a folder's mode."""
        return self.has_content_of(other) and (self.is_folder or self.mode == other.mode)


NOTHING = Entry()
UNKNOWN = Entry(stat.S_IFREG | 0o600, size=-1)
"""What may be at a path that cannot be looked at."""


def entry_of(path: str, status: os.stat_result | None) -> Entry:
    """As `lstat` shows it, so a file has no content yet."""
    if status is None:
        return NOTHING
    mode, inode = status.st_mode, status.st_ino & _INODE_BITS
    if stat.S_ISLNK(mode):
        return Entry(mode, os.fsencode(os.readlink(path)))
    if not stat.S_ISREG(mode):
        return Entry(mode, inode=inode)
    settled = status.st_ctime_ns * (time.time_ns() - status.st_ctime_ns > _SETTLING_NS)
    return Entry(mode, b"", status.st_size, None, status.st_mtime_ns, settled, inode, status.st_nlink)


class Action(IntEnum):
    PUT = 0  # something was created, replaced or removed
    MOVE = 1  # what was at `source` went to `path`, with all in it
    MODE = 2
    TIME = 3
    GIT = 4  # the entry `source` of git's state changed, in the repository at `path`


class Step(NamedTuple):
    action: Action
    path: str
    before: Entry = NOTHING
    after: Entry = NOTHING
    source: str = ""
    is_ignored: bool = False
    """A command wrote it and git ignores it, so a patch leaves it out."""
    is_exclusive: bool = False
    """A folder that a file tool was asked to make, and not one on the way to something else."""

    @property
    def paths(self) -> tuple[str, ...]:
        return () if self.action is Action.GIT else (self.path, self.source) if self.source else (self.path,)

    @property
    def is_idle(self) -> bool:
        """It only holds a database's other files to what they were."""
        return self.action is Action.PUT and self.before == self.after

    @property
    def needs(self) -> bytes | None:
        """The content that reversing it takes from the store, if any. Empty if that was never saved."""
        is_put = self.action is Action.PUT
        return self.before.content if is_put and (self.before.is_file or self.before.scope) else None


def git_step(top: str, edit: GitEdit) -> Step:
    return Step(Action.GIT, top, Entry(content=edit.old), Entry(content=edit.new), os.fsdecode(edit.name))


class Header(Struct, kw_only=True, omit_defaults=True):
    """Who made a change, and when."""

    agent: str
    summary: str
    time: float
    number: int = 0
    call: str = ""
    """For a command's change, its id in the audit log."""
    others: tuple[str, ...] = ()
    """The other agents whose commands ran meanwhile."""
    unsure: str = ""
    """Why somebody else may have written part of it."""
    is_output: bool = False
    """It holds nobody's work."""
    is_lasting: bool = False
    """Only jobs, or commands that ran as long, could have made it."""
    undoes: tuple[int, ...] = ()
    is_interrupted: bool = False
    problem: str = ""
    """`damaged` or `not recorded`, if there are no steps to reverse."""
    is_undone: bool = False
    """Not stored: it follows from the later changes."""

    @property
    def is_passed_over(self) -> bool:
        """By a bare Undo, as a server's log is."""
        return self.is_output and self.is_lasting

    def may_be_by(self, agent: str | None) -> bool:
        """None stands for any agent. A damaged change may be anyone's."""
        return agent in (None, self.agent, *self.others) or not self.agent


def in_order(steps: list[Step]) -> list[Step]:
    """Steps of which only each path's first and last entry are known: removals from the leaves, then the rest."""
    removals = sorted((step for step in steps if not step.after.mode), key=lambda step: step.path, reverse=True)
    return removals + sorted((step for step in steps if step.after.mode), key=lambda step: step.path)

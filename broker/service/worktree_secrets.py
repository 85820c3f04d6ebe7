"""Keeping a worktree's copies of hidden files like their originals. No sandbox may read one, so the daemon does it."""

import contextlib
import os
from collections.abc import Iterable, Iterator

from broker.agents.caller import Caller
from broker.store.worktrees import WorktreeRecord
from catalog.bringing import Stamp, copy_rest, opened, stamp_of
from protocol.text import is_unicode
from protocol.workspace import has_hidden_name
from sandbox.files import entries
from sandbox.pinned import pinned_entry


def new_secrets(record: WorktreeRecord, places: Iterable[str]) -> Iterator[str]:
    """The files in these folders of the checkout that are named like secrets, and that the worktree lacks."""
    for entry in (entry for place in places for entry in entries(place) if has_hidden_name(entry.name.casefold())):
        name = entry.path[len(record.source) + 1 :]
        is_file = entry.is_file(follow_symlinks=False)
        if is_file and is_unicode(name) and name not in record.left and not os.path.lexists(f"{record.folder}/{name}"):
            yield name


async def reserved(folder: str, names: Iterable[str], caller: Caller) -> dict[str, Stamp]:
    """Makes an empty file for each, for `renewed` to fill, and keeps those that are then hidden from `caller`."""
    stamps = {}
    for name in names:
        with contextlib.suppress(OSError), pinned_entry(f"{folder}/{name}") as entry:
            os.close(os.open(entry, os.O_CREAT | os.O_EXCL, 0o600))
            stamps[name] = 0, os.lstat(entry).st_mtime_ns
    await caller.catch_up()
    guards = caller.watch.guards
    covered = guards.hidden - guards.left_to_commands - guards.own_digests.keys()
    for name in [name for name in stamps if f"{folder}/{name}" not in covered]:
        del stamps[name]
        with contextlib.suppress(OSError), pinned_entry(f"{folder}/{name}") as entry:
            os.unlink(entry)
    return stamps


def outdated(record: WorktreeRecord, names: Iterable[str]) -> Iterator[str]:
    """The copies that nobody has changed, and whose originals differ from them."""
    for name in names:
        then = record.brought[name]
        if stamp_of(f"{record.source}/{name}") not in (then, None) and stamp_of(f"{record.folder}/{name}") == then:
            yield name


def renewed(record: WorktreeRecord, names: Iterable[str]) -> dict[str, Stamp]:
    """Copies them again, in place, so that each stays covered in every sandbox."""
    stamps = {}
    for name in names:
        original, copy = f"{record.source}/{name}", f"{record.folder}/{name}"
        with contextlib.suppress(OSError), opened(original, "rb") as new, opened(copy, "r+b") as file:
            copy_rest(new, file)
            stamps[name] = stamp_of(copy) or (0, 0)
    return stamps


def emptied(record: WorktreeRecord, top: str) -> dict[str, Stamp]:
    """Empties the unchanged copies of secrets in a worktree that now lies at `top`, if the checkout still has them."""
    stamps = {}
    for name in record.secrets:
        if stamp_of(copy := f"{top}/{name}") == record.brought[name] and stamp_of(f"{record.source}/{name}"):
            with contextlib.suppress(OSError), opened(copy, "r+b") as file:
                file.truncate()
                stamps[name] = stamp_of(copy) or (0, 0)
    return stamps

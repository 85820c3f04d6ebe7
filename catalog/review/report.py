"""A net change as a diff, with notes on what a diff cannot hold."""

import stat
from collections import defaultdict

from msgspec import msgpack

from catalog.confinement import relative
from catalog.context import Context
from catalog.fs.journal import State
from catalog.review import git_patch
from catalog.review.git_patch import Blob, git_mode
from catalog.review.net import Difference, NetChange, Version
from protocol.limits import MIB
from protocol.outcome import Fact, Outcome
from protocol.text import size, some
from protocol.workspace import is_within

_MOST_BYTES = 20 * MIB
"""With the text for the model, it must fit in one frame from the worker."""
_MOST_TEXT_BYTES = MIB // 2
_TOO_LARGE = f"Left out, since a diff holds {size(_MOST_BYTES)} at most"
_UNREADABLE = "Left out, as unreadable"


def diff_outcome(ctx: Context, net: NetChange, *, exact: bool) -> Outcome:
    """Its data, for `stockade diff`, is MessagePack of the whole patch and the notes."""
    root = ctx.workspace.root
    remarks: dict[str, list[str]] = defaultdict(list)
    files = {}
    for one in net.differences:
        if reason := _why_left_out(one, root):
            if not (one.ignored and stat.S_ISDIR(one.old.state.mode or one.now.mode)):
                remarks[reason].append(one.path)
        elif git_mode(one.old.state.mode) or git_mode(one.now.mode):
            files[one.path] = one
    renames = {one.old.source: one for one in files.values() if _is_rename(one, files)}
    old_names = {one.path for one in renames.values()}
    patches, room = [], _MOST_BYTES
    for path, one in files.items():
        ctx.check()
        if one.old.foreign:
            remarks["The diff includes edits by the user or another agent to"].append(path)
        if path in old_names:
            continue
        if path in renames:
            patch = git_patch.renamed(relative(renames[path].path, root), relative(path, root), exact=exact)
        elif max(one.old.state.size, one.now.size) > room:
            remarks[_TOO_LARGE].append(path)
            continue
        else:
            old, new = _blob(net, one.old), _blob(net, Version(one.now, path))
            patch = git_patch.changed(relative(path, root), old, new, exact=exact)
        if len(patch) > room:
            remarks[_TOO_LARGE].append(path)
        else:
            patches.append(patch)
            room -= len(patch)
    notes = [*net.notes, *(f"{remark}: {net.names(paths)}." for remark, paths in remarks.items())]
    if net.damaged:
        notes.append(f"Left out, since its record is damaged: change {some(list(map(str, net.damaged)))}.")
    if doubtful := [str(entry.number) for entry in net.entries if entry.header.doubt and not entry.undone]:
        notes.append(f"Others may have written during change {some(doubtful)}, so the diff may include their edits.")
    if not net.differences:
        notes.append(f"There is no net change in {root}.")
    whole = b"".join(patches)
    facts: dict[str, Fact] = {"incomplete": bool(net.damaged or _TOO_LARGE in remarks or _UNREADABLE in remarks)}
    if ctx.piped:
        ctx.emit(whole)
        return Outcome(notes=tuple(notes), facts=facts)
    text = whole[:_MOST_TEXT_BYTES].decode(errors="surrogateescape")
    text += "\n… The rest is cut. Choose a later `since`.\n" * (len(whole) > _MOST_TEXT_BYTES)
    return Outcome(text, notes=tuple(notes), facts=facts, data=msgpack.encode((whole, notes)))


def _why_left_out(one: Difference, root: str) -> str:
    old, now = one.old.state, one.now
    if one.ignored:
        return "Left out, as ignored by git"
    if not is_within(one.path, root):
        return "Left out, as outside the workspace's root"
    if min(old.size, now.size) < 0:
        return _UNREADABLE
    is_folder_made_or_removed = {stat.S_IFMT(old.mode), stat.S_IFMT(now.mode)} == {0, stat.S_IFDIR}
    if _as_git_sees(old) == _as_git_sees(now) and not is_folder_made_or_removed:
        return "Changed in a way that a patch cannot express, such as permissions"
    return ""


def _as_git_sees(state: State) -> tuple[int, int, int, bytes]:
    return git_mode(state.mode), state.size, state.crc, state.target


def _is_rename(one: Difference, files: dict[str, Difference]) -> bool:
    """Whether the file went, unchanged, to a name that was free."""
    new = files.get(one.old.source) if isinstance(one.old.source, str) else None
    if new is None or new.old.state.mode or one.now.mode:
        return False
    return _as_git_sees(one.old.state) == _as_git_sees(new.now)


def _blob(net: NetChange, version: Version) -> Blob:
    mode = git_mode(version.state.mode)
    return Blob(mode, b"".join(net.content(version)) if stat.S_ISREG(mode) else version.state.target)

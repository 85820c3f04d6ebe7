"""Keeping repositories whole through whatever their hooks and filters do, and leaving others' work in them alone."""

import contextlib
import os
import re
import subprocess
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping

from catalog.context import Context, Finished
from catalog.tools.git.inside.activity import FileEvents, HookCommands
from catalog.tools.git.inside.allowed_config import settings_turned_off
from catalog.tools.git.inside.git_folder import GitFolder
from catalog.tools.git.inside.hidden import is_read_only, listed
from catalog.tools.git.inside.repository import NO_TRANSPORT, WorkingRepository, config_overrides
from catalog.tools.git.inside.restoring import are_whole, label, object_of
from catalog.tools.git.inside.spares import Spare, Spares, Stamp
from catalog.tools.git.inside.stashes import STASH
from catalog.tools.git.inside.state import Edit, read_state, write_state
from catalog.tools.git.inside.tampering import opened_entries, printable_paths
from protocol.errors import CallError
from protocol.git import TRACE_VARIABLE
from protocol.outcome import Outcome, Status
from protocol.text import some

_LEASES_S = 0.05
_GIT_S = 120
_PER_WORKTREE = ("refs/bisect/", "refs/rewritten/", "refs/worktree/")

_spares = Spares()
_known_refs: dict[str, tuple[dict[str, Stamp], dict[str, str]]] = {}
"""For each repository, its refs as last read, and the files that they were read from."""


class _Plumbing(WorkingRepository):
    """Git in one of its folders, for commands that start no project code. They also run after the call's deadline."""

    def __init__(self, ctx: Context, gitdir: str) -> None:
        super().__init__(ctx, gitdir, {**NO_TRANSPORT, "GIT_DIR": ".", "GIT_WORK_TREE": ".", TRACE_VARIABLE: "0"})

    def run(
        self, *argv: str, stdin: bytes = b"", env: Mapping[str, str] | None = None, capture: bool = False
    ) -> Finished:
        env = {**self.ctx.env, **self.env, **(env or {})}
        command = [self._program or "git", "-C", self.folder, *argv]
        try:
            done = subprocess.run(command, env=env, input=stdin, capture_output=True, timeout=_GIT_S)
        except subprocess.TimeoutExpired:
            return Finished(1, b"")
        return Finished(done.returncode, done.stdout)

    def records(self, *argv: str) -> list[str]:
        return os.fsdecode(self.run(*argv).output).split("\0")[:-1]

    def for_writing(self) -> "_Plumbing":
        writer = _Plumbing(self.ctx, self.folder)
        writer.env |= config_overrides(self.ctx, settings_turned_off(self) | {"core.hookspath": "/dev/null"})
        return writer


class _Store:
    """The objects and refs of one repository. `own` is the folder with the HEAD and the index that are in use."""

    def __init__(self, ctx: Context, common: GitFolder, own: GitFolder, events: FileEvents) -> None:
        self._common, self._own, self._events = common, own, events
        self._git = _Plumbing(ctx, own.path)
        self._before = self._refs()
        self._is_collecting = "gc.pid" in common.found
        self.restored: list[str] = []
        self.stuck: list[str] = []

    def _refs(self) -> dict[str, str]:
        stamps = self._common.ref_stamps() | {f"/{name}": it for name, it in self._own.ref_stamps().items()}
        if (known := _known_refs.get(self._own.path)) is None or known[0] != stamps:
            _known_refs[self._own.path] = known = (stamps, self._read_refs())
        return known[1]

    def _read_refs(self) -> dict[str, str]:
        with contextlib.suppress(CallError):
            if state := read_state(self._git, ("HEAD", "refs", "stash")):
                return {name: value for name, value in state.entries.items() if not name.startswith(_PER_WORKTREE)}
        return {}

    def mend(self, hooks: HookCommands, take_in_events: Callable[[], None]) -> list[str]:
        """After the folders' own `mend`. Returns what had to go back to an earlier state."""
        common, own = self._common, self._own
        self._mend_objects(hooks)
        if common is not own and (index := f"{common.path}/index") in hooks.indexes and "index" in common.before:
            hooks.indexes.remove(index)
            common.put_back("index", common.before["index"])  # it is the main checkout's
        is_damaged = bool(common.mended or own.mended)
        now = self._read_refs() if is_damaged else self._refs()
        take_in_events()
        wanted = {name: value for name, value in self._before.items() if name not in now and self._blames(name, hooks)}
        earlier = self._without_lost_objects(now) if is_damaged else {}
        wanted |= earlier
        if common.has_tables and now and (wanted or hooks.expired_reflogs):
            common.put_back_tables(common.before)  # the reflogs are in them
            self._set_refs(now | wanted)
        elif wanted:
            self._set_refs(now | wanted, only=wanted)
        after = self._read_refs() if wanted else now
        for name, value in wanted.items():
            is_back = bool(after.get(name)) if name.startswith(STASH) and value else after.get(name, "") == value
            (self.restored if is_back else self.stuck).append(label(name, value))
        for folder in {common, own}:
            folder.mend_logs({"HEAD", *after}, set(wanted), expired=hooks.expired_reflogs)
        self._before = after
        if earlier:
            never = ("--expire=never", "--expire-unreachable=never")
            self._git.for_writing().run("reflog", "expire", "--stale-fix", *never, "--all", "--single-worktree")
        return [*map(label, earlier), *(["the index"] if is_damaged and self._took_index_back() else [])]

    def _mend_objects(self, hooks: HookCommands) -> None:
        """Those that git has not merely packed. What somebody else's `git gc` pruned stays away."""
        common = self._common
        is_collecting = self._is_collecting or f"{common.path}/gc.pid" in self._events.locked
        if not (missing := common.missing_objects()) or (is_collecting and not (hooks.pruned or common.mended)):
            return
        holds = {name: self._ids_in(name, missing) for name in missing}
        wanted = "".join(f"{one}\n" for ids in holds.values() for one in ids)
        answer = self._git.run("cat-file", "--batch-check=%(objectname)", stdin=wanted.encode())
        present = set(answer.text.splitlines())
        needed = {name.partition(".")[0] for name, ids in holds.items() if not present.issuperset(ids)}
        needed |= {name.partition(".")[0] for name in common.found if name.endswith((".pack", ".idx"))}
        for name in sorted(missing, key=lambda name: name.endswith(".idx")):  # a pack counts once it has its index
            if name.partition(".")[0] in needed or name.startswith("lfs/"):
                common.put_back(name, missing[name])

    def _ids_in(self, name: str, missing: Mapping[str, Spare]) -> list[str]:
        if name.endswith(".idx"):
            listing = self._git.run("show-index", stdin=missing[name].read())
            return [line.split()[1] for line in listing.text.splitlines()] or ["unknown"]
        return [] if name.startswith(("objects/pack/", "lfs/")) else [name.removeprefix("objects/").replace("/", "")]

    def _blames(self, name: str, hooks: HookCommands) -> bool:
        """For a ref or a stash that has gone. If a git removed it, but no hook's, somebody meant to."""
        ref = "refs/stash" if name.startswith(STASH) else name
        by_git = self._common.has_tables or self._events.had_lock(f"{self._common.path}/{ref}")
        return not by_git or (hooks.dropped_stashes if name.startswith(STASH) else hooks.may_have_deleted(name))

    def _without_lost_objects(self, now: Mapping[str, str]) -> dict[str, str]:
        """A hook may destroy an object in the moment after git made it. What led there goes back to where it was."""
        moved = {name: object_of(name, value) for name, value in now.items() if self._before.get(name) != value}
        old = [object_of(name, value) for name, value in self._before.items()]
        lost = [name for name, found in moved.items() if found and not are_whole(self._git, [found], filter(None, old))]
        return {name: self._before.get(name, "") for name in lost}

    def _took_index_back(self) -> bool:
        index, now = self._own.before.get("index"), self._own.found.get("index")
        if not (index and now) or index.is_at(f"{self._own.path}/index", now):
            return False
        check = ("--objects", "--quiet", "--missing=allow-promisor", "--single-worktree", "--indexed-objects")
        if has_lost := bool(self._git.run("rev-list", *check).exit_code):
            self._own.put_back("index", index)
        return has_lost

    def _set_refs(self, target: Mapping[str, str], only: Iterable[str] = ()) -> None:
        writer, now = self._git.for_writing(), self._read_refs()
        edits = [Edit(name, now.get(name, ""), target.get(name, "")) for name in only or {*target, *now}]
        edits = [edit for edit in edits if edit.old != edit.new]
        try:
            write_state(writer, edits, "put back after a hook")
        except CallError:  # one that cannot be put back must not keep the others away
            for edit in edits:
                with contextlib.suppress(CallError):
                    write_state(writer, [edit], "put back after a hook")


class Repair:
    """Spares of the repositories that a step can write. `close` must follow."""

    def __init__(self, repository: WorkingRepository, writable: Iterable[str], hooks: HookCommands) -> None:
        self._ctx, self._hooks = repository.ctx, hooks
        self._events = events = FileEvents()
        _spares.next_call()
        paths = sorted({path for folder in writable for path in _gitdirs_in(folder)})
        self._folders = {
            path: GitFolder(path, _spares, events, follows_objects=path == repository.common) for path in paths
        }
        own = self._folders.get(repository.gitdir)
        self._stores = [
            _Store(self._ctx, folder, own if own and path == repository.common else folder, events)
            for path, folder in self._folders.items()
            if folder.has_objects
        ]
        self._turn = threading.Lock()
        self._ended = os.eventfd(0)
        self._is_ended = False
        self._thread = threading.Thread(target=self._follow, args=(repository.common,))
        self._thread.start()

    def _follow(self, common: str) -> None:
        while not self._is_ended:
            self._events.wait(_LEASES_S, self._ended)
            with self._turn:
                self._take_in()
                _spares.copy_wanted(common)

    def _take_in(self) -> None:
        for path, from_lock in self._events.arrivals():
            top = next(top for top in reversed(self._folders) if path.startswith(f"{top}/"))
            self._folders[top].arrived(path[len(top) + 1 :], from_lock=from_lock)

    def mend_files(self) -> None:
        """Runs no git, which might obey what a hook has planted."""
        with self._turn:
            self._take_in()
            for folder in self._folders.values():
                folder.move_back()
            for folder in self._folders.values():
                folder.look()
            self._take_in()
            for folder in self._folders.values():
                folder.mend()

    def mend_refs(self) -> Outcome:
        """And the objects and reflogs. Returns all that was found."""
        folders = self._folders.values()
        with self._turn:
            taken_back = [name for store in self._stores for name in store.mend(self._hooks, self._take_in)]
        mended = _summary(_taken(folder.mended for folder in folders))
        stuck = _summary(_taken(folder.stuck for folder in folders))
        refs, lost = _taken(it.restored for it in self._stores), _taken(it.stuck for it in self._stores)
        notes = []
        if back := ", ".join(filter(None, (some(refs), listed(mended, self._ctx)))):
            notes.append(
                f"A hook or filter damaged the repository. Put back: {back}. "
                "GitStatus and GitLog show what this call did. Mend the hook before the next."
            )
        if left := ", ".join(filter(None, (some(lost), listed(stuck, self._ctx)))):
            notes.append(
                f"A hook or filter damaged {left}, and that could not be undone. Tell the user to run `git fsck`."
            )
        if taken_back:
            notes.append(f"It destroyed what git had just stored, so these are as before: {some(taken_back)}.")
        damaged = printable_paths([*mended, *stuck, *refs, *lost][:100])
        status = Status.FAILED if taken_back or left else Status.OK
        return Outcome(None, status, tuple(notes), facts={"damaged": damaged} if damaged else None)

    def close(self) -> None:
        self._is_ended = True
        os.eventfd_write(self._ended, 1)
        self._thread.join()
        os.close(self._ended)
        self._events.close()
        for folder in self._folders.values():
            folder.close()


def _gitdirs_in(folder: str) -> Iterator[str]:
    """With those of its worktrees and submodules, but for the ones that a mount protects."""
    if is_read_only(folder):
        return
    if os.path.isfile(f"{folder}/HEAD"):
        yield folder
        inner = [entry for entry in opened_entries(folder) if entry.name in ("worktrees", "modules")]
    else:
        inner = opened_entries(folder) if "/modules" in folder or folder.endswith("/worktrees") else []
    for entry in inner:
        if entry.is_dir(follow_symlinks=False):
            yield from _gitdirs_in(entry.path)


def _taken(lists: Iterable[list[str]]) -> list[str]:
    """Empties them, so that nothing is reported twice."""
    found = []
    for one in lists:
        found += one
        one.clear()
    return found


def _summary(paths: list[str]) -> list[str]:
    """Objects and tables have names that tell a reader nothing, so their folder stands for them."""
    return sorted(
        {re.sub(r"(/objects|/reftable)/(\w\w|pack|[^/]+\.(ref|log|list))(/.*)?$", r"\1", path) for path in paths}
    )

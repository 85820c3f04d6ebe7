"""Taking a checkpoint: bring the state up to date, and record its differences as the running commands' change."""

import os
import time
from collections.abc import Iterable, Iterator
from itertools import islice, takewhile

from msgspec.structs import replace

from catalog.context import Context
from catalog.fs.trees import lineage
from catalog.history import wording
from catalog.history.coverage import INSTALLED_NAMES, Coverage
from catalog.history.history import History
from catalog.history.log import Touched
from catalog.history.model import (
    MOST_OTHER_NAMES,
    NOTHING,
    OWN_INDEX,
    Action,
    Entry,
    Header,
    Scope,
    Step,
    git_step,
    in_order,
)
from catalog.history.scan import Candidate, Scan
from catalog.history.state import Standing
from protocol.history import LATE, CheckpointOrder, CheckpointReport, WatchedCommand
from protocol.outcome import Changed
from protocol.workspace import is_within

_BATCH_PATHS = 2000
_MOST_PASSED = 50
_MOST_UNSAVED = 64


class Checkpoint:
    """The same commands ran all the time since the last one, since one is due whenever a command starts or ends."""

    def __init__(self, ctx: Context, order: CheckpointOrder) -> None:
        self._ctx = ctx
        self._order = order
        self._history = History(ctx.limits)
        self._coverage = Coverage(ctx, order.disposable, order.opened)
        self._postponed: list[str] = []
        self._changes: dict[str, set[str]] = {call: set() for call in order.ended}
        """For each command to report on, the calls whose changes may hold its work."""
        self._changed: dict[str, list[Changed]] = {}
        self._other_names: dict[str, tuple[bytes, ...]] = {}

    def run(self) -> CheckpointReport:
        history, coverage, order = self._history, self._coverage, self._order
        afresh = [root for root in coverage.roots if not history.state.at(root).mode]
        paths = [*map(os.fsdecode, order.paths), *afresh]
        if order.is_index_new or any(root in paths for root in coverage.roots):
            paths += coverage.tracked_dependency_folders()
        if any(path.endswith("/.gitignore") for path in paths):
            paths += history.state.paths(Standing.DISPOSABLE_FOLDER)
        scan = Scan(self._ctx, history.state, coverage, paths)
        while moved := self._follow_moves(scan.candidates):
            scan = Scan(self._ctx, history.state, coverage, paths := [*paths, *moved])
        for path, old, _, _ in scan.candidates.values():
            if old.links > 1:
                names = [name for name in history.state.names_of(old) if name != path]
                self._other_names[path] = tuple(map(os.fsencode, names[:MOST_OTHER_NAMES]))
        candidates = iter(self._in_order(scan.candidates.values()))
        while batch := list(islice(candidates, _BATCH_PATHS)):
            self._take([one._replace(new=self._with_content(one)) for one in batch])
        self._record_git()
        news = {command.call: self._news_for(command) for command in order.commands if command.call in self._changes}
        history.make_room()
        return CheckpointReport(
            news,
            list(map(os.fsencode, self._postponed)),
            list(map(os.fsencode, self._unsaved())),
            list(map(os.fsencode, scan.unwatched)),
            {os.fsencode(path): stamp for path, stamp in coverage.index_files.items()},
            tuple(afresh),
            self._changed,
        )

    def _follow_moves(self, candidates: dict[str, Candidate]) -> list[str]:
        """Record the folders that were renamed, so that they can go back with all that the history does not cover.

        Returns their new paths. One that lies in another waits for the next round.
        """
        state = self._history.state
        moves: list[Step] = []
        taken, made = set[str](), set[str]()
        new_folders = {path: one for path, one in candidates.items() if one.new.is_folder and not one.old.mode}
        for path, (_, _, new, is_news) in sorted(new_folders.items()):
            sources = state.names_of(new) if is_news and taken.isdisjoint(lineage(path)) else []
            for source in filter(self._coverage.root_of, sources):
                is_apart = not (is_within(path, source) or is_within(source, path))
                if is_apart and taken.isdisjoint(lineage(source)) and self._was_moved(source, path, candidates):
                    parents = [new_folders[above] for above in takewhile(new_folders.__contains__, lineage(path))][1:]
                    moves += [Step(Action.PUT, it.path, after=it.new) for it in parents[::-1] if it.path not in made]
                    made.update(it.path for it in parents)
                    moves.append(Step(Action.MOVE, path, after=new, source=source))
                    taken |= {path, source}
                    break
        if not moves:
            return []
        with self._history.transaction():
            under_way = Touched(self._history.log.steps_under_way())
            if any(map(under_way.overlaps, moves)) or not all(state.at(one.source).mode for one in moves if one.source):
                return []  # a file tool's doing
            self._record(moves, self._order.commands)
            for step in moves:
                state.follow(step)
        return [path for step in moves for path in step.paths]

    def _was_moved(self, source: str, path: str, candidates: dict[str, Candidate]) -> bool:
        """A new folder often gets the inode of one that was just removed, so something in it must agree too."""
        if source not in candidates or not candidates[source].old.is_folder:
            return False
        for inner, old in self._history.state.tree(source).items():
            if inner != source and not old.is_link and (found := candidates.get(path + inner[len(source) :])):
                new = found.new
                if (old.inode, old.mtime_ns, old.scope) == (new.inode, new.mtime_ns, new.scope):
                    return True
        return False

    def _in_order(self, candidates: Iterable[Candidate]) -> Iterator[Candidate]:
        """Small files come first, and ignored ones last, in case the room runs out.

        Until the state has a folder, what turns up in it is not taken for new. So one that has only just come into
        view goes last, and a first checkpoint that is cut short can go on.
        """

        def place(one: Candidate) -> tuple[int, bool, int, str]:
            if not one.new.mode:
                return 0, False, -len(one.path), one.path
            if one.new.is_folder:
                is_known = one.is_news and not one.old.scope
                return (1, False, len(one.path), one.path) if is_known else (3, False, -len(one.path), one.path)
            return 2, one.new.size > 1 << 16 and self._coverage.is_ignored(one.path, False), one.new.size, one.path

        return iter(sorted(candidates, key=place))

    def _with_content(self, candidate: Candidate) -> Entry:
        path, old, new, is_news = candidate
        if not new.is_file or new.scope or new.size < 0:
            return new
        is_named = self._coverage.is_named_disposable(path)
        is_made = old.is_output
        if not old.has_content_of(new):  # what is written while no command runs is somebody's work
            is_made = bool(self._order.commands) and (is_made or (is_news and not old.content))
        is_output = is_named or (is_made and self._coverage.is_ignored(path, False))
        history, old = self._history, replace(old, is_output=is_output)
        try:
            return history.capture(path, old, lambda new: not is_named and history.has_room_in_state(new, old))
        except (FileNotFoundError, NotADirectoryError):
            return NOTHING
        except OSError as error:
            if not error.filename:  # the history's own disk
                raise
            return replace(old, mode=new.mode) if old.has_content_of(new) else replace(new, is_output=is_output)

    def _take(self, batch: list[Candidate]) -> None:
        history, steps = self._history, list[Step]()
        with history.transaction():
            under_way = Touched(self._history.log.steps_under_way())
            for path, old, new, is_news in batch:
                if under_way.is_at_or_above(path) or history.state.at(path) != old:  # a file tool's doing
                    self._postponed.append(path)
                elif new != old:
                    history.state.put(path, new)
                    steps += self._steps_for(path, old, new) if is_news and self._order.commands else ()
            if jobs := [one for one in self._order.commands if one.is_lasting]:  # and their logs grow meanwhile
                logs = {step.path: step for step in steps if wording.is_output(step) and self._only_grew(step)}
                self._record(list(logs.values()), jobs)
                steps = [step for step in steps if step.path not in logs]
            parts = {part for step in steps for part in history.companions(step.path, step.before)}
            idle = {part: history.state.at(part) for part in parts.difference(step.path for step in steps)}
            steps = [*(Step(Action.PUT, part, it, it, "", True) for part, it in idle.items()), *in_order(steps)]
            self._record(steps, self._order.commands)
            history.store.release()

    def _steps_for(self, path: str, old: Entry, new: Entry) -> list[Step]:
        coverage = self._coverage
        if new.scope is Scope.DISPOSABLE and not old.is_folder:
            new = NOTHING
        if old.scope is Scope.DISPOSABLE and not new.is_folder and os.path.basename(path) not in INSTALLED_NAMES:
            old = NOTHING
        if old.mode == new.mode and old.has_content_of(new):
            return []
        is_ignored = coverage.is_repository_data(path) or coverage.is_ignored(
            path, (new if new.mode else old).is_folder
        )
        before = replace(old, other_names=self._other_names.get(path, ()))
        action = Action.MODE if old.has_content_of(new) else Action.PUT
        return [Step(action, path, before, new, is_ignored=is_ignored or old.scope is Scope.DISPOSABLE)]

    def _only_grew(self, step: Step) -> bool:
        old, new = step.before, step.after
        if not (old.is_file and old.inode == new.inode and old.size < new.size):
            return False
        if old.content and new.content:
            return self._history.store.starts_with(new.content, old) and not self._history.companions(step.path, old)
        return True

    def _record(self, steps: list[Step], commands: list[WatchedCommand]) -> None:
        """Give them to one of the commands that could have made them, and say if that is unsure."""
        steps = [step for step in steps if any(_may_write(one, step.path) for one in commands)]
        able = [one for one in commands if any(_may_write(one, step.path) for step in steps)]
        if able and not all(step.path.endswith(OWN_INDEX) for step in steps):
            owner = min(reversed(able), key=lambda one: (one.is_job, one.is_long, one.call not in self._order.ended))
            self._add(owner, able, steps, wording.why_unsure(owner, able, steps))

    def _record_git(self) -> None:
        for command in self._order.commands:
            top = os.fsdecode(command.git.top) if command.git else ""
            steps = [git_step(top, edit) for edit in command.git_edits]
            if steps and f"{top}/.git" not in self._ctx.confinement.own_gitdirs:  # of those, the files are covered
                with self._history.transaction():
                    self._add(command, [command], steps, LATE if command.last_seen_ns else "")

    def _add(self, owner: WatchedCommand, able: list[WatchedCommand], steps: list[Step], unsure: str) -> None:
        log, token = self._history.log, os.urandom(6).hex()
        header = Header(agent=owner.agent, summary=owner.tool, time=0, call=owner.call, is_output=True)
        for earlier in list(log.of_call(owner.call).items())[-1:]:
            if self._can_continue(earlier[1], steps) and not (owner.is_lasting and self._buries(earlier[0], steps)):
                token, header = earlier
        header.time, header.unsure = time.time(), header.unsure or unsure
        header.others = tuple(sorted({*header.others, *(one.agent for one in able)} - {owner.agent}))
        header.is_output &= all(map(wording.is_output, steps))
        header.is_lasting = owner.is_lasting
        log.finish(token, header, steps)
        for command in able:
            self._changes.setdefault(command.call, set()).add(owner.call)

    def _can_continue(self, earlier: Header, steps: list[Step]) -> bool:
        """Whether these steps can go before the later changes. Each agent's and each path's must stay in order."""
        log = self._history.log
        if log.last_number - earlier.number > _MOST_PASSED:
            return False
        later = list(takewhile(lambda header: header.number > earlier.number, log.headers()))
        is_passed_over = earlier.is_passed_over and all(map(wording.is_output, steps))
        if any((it.may_be_by(earlier.agent) and not is_passed_over) or earlier.number in it.undoes for it in later):
            return False
        return not any(map(Touched(step for header in later for step in log.steps(header.number)).overlaps, steps))

    def _buries(self, token: str, steps: list[Step]) -> bool:
        """Whether they destroy work that appeared in that change, which no Undo could reach if they joined it."""
        gone = {it.path for it in steps if it.needs and not (wording.is_output(it) or self._only_grew(it))}
        return bool(gone) and any(step.path in gone and not step.is_idle for step in self._history.log.steps(token))

    def _news_for(self, command: WatchedCommand) -> tuple[int, tuple[str, ...]]:
        """The number of its latest change, and the notes for its result."""
        log, number, notes = self._history.log, 0, list[str]()
        for call in sorted(self._changes[command.call] | {command.call}, key=command.call.__eq__):
            owner = next(one for one in self._order.commands if one.call == call)
            changes = list(log.of_call(call).items())
            for token, header in changes if call == command.call else changes[-1:]:
                number, steps = header.number, log.steps(token)
                if header.summary != (summary := wording.summary(owner, steps, self._ctx.workspace.root)):
                    with self._history.transaction():
                        log.add(token, replace(header, summary=summary))
                notes += wording.notes(command, header, steps, log.lost_steps(number))
                changed = wording.changed(number, steps, self._ctx.workspace.root)
                self._changed.setdefault(command.call, []).append(changed)
        return number, tuple(notes)

    def _unsaved(self) -> list[str]:
        """Each takes a mount, so where they are many, the folders that hold them stand for them."""
        paths = set(filter(self._coverage.root_of, self._history.state.paths(Standing.UNSAVED)))
        depth = max((path.count("/") for path in paths), default=0)
        while len(paths) > _MOST_UNSAVED and (depth := depth - 1):
            roots = self._coverage.roots
            paths = {path if path in roots or path.count("/") <= depth else os.path.dirname(path) for path in paths}
        return sorted(paths)


def _may_write(command: WatchedCommand, path: str) -> bool:
    return any(is_within(path, root) for root in command.roots)

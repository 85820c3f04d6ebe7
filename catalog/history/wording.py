"""What a result and the history say of a command's change. Each remark is one short line, whatever its size."""

import contextlib
import os
from collections.abc import Iterable

from catalog.confinement import relative
from catalog.fs.trees import lineage
from catalog.history.model import Action, Entry, Header, Step
from protocol.git import CHECKOUT, UNFINISHED, is_restorable
from protocol.history import CHANGED_MEANWHILE, LATE, WatchedCommand
from protocol.outcome import Changed
from protocol.text import one_line, quoted, some

_MOST_NAMES = 5
_MOST_LOGGED = 100
_MOST_IGNORED_NAMES = 2
_NAME_CHARACTERS = 100
_GIT_NAMES = {"refs/heads/": "branch", "refs/tags/": "tag", "config/remote.": "remote", "config/branch.": "tracking of"}
_GIT_NAMES |= {UNFINISHED: "unfinished", CHECKOUT: "checkout"}


def is_output(step: Step) -> bool:
    """Whether it holds nobody's work."""
    is_made = all(entry.is_output or not entry.is_file for entry in (step.before, step.after))
    return step.is_idle or (step.is_ignored and is_made and not (step.before.is_database and not step.after.mode))


def why_unsure(owner: WatchedCommand, able: list[WatchedCommand], steps: list[Step]) -> str:
    """Why somebody else may have made some of these steps, which `able` could have. Empty if nothing suggests that."""
    work = [step for step in steps if not is_output(step)]
    if not work:
        return ""
    if owner.is_job:
        return "it has all that changed while a job ran, which may include others' edits"
    others = {f"{quoted(one.agent, 40)} ({one.tool})" for one in able if one.agent != owner.agent or one.is_job}
    if others := others | {quoted(agent, 40) for one in able for agent in one.neighbours}:
        return f"it may include the work of {some(sorted(others), 3)}, which ran at the same time"
    if unsure := next((one.unsure for one in able if one.unsure), ""):
        return unsure
    if (seen := [one.last_seen_ns for one in able if one.last_seen_ns]) and max(map(_changed_at, work)) >= min(seen):
        return LATE
    if any(one.is_long for one in able):
        return "its command ran as long as a job, so it may include the user's edits"
    if any(step.after.size < 0 for step in work):
        return "a file could not be read after its command, so nothing tells whether it has changed since"
    if owner.only_checks and (sources := [step for step in work if step.before.is_file and not step.is_ignored]):
        return f"{_listed(sources, owner.cwd)} changed during {owner.tool}, which may have been the user's edit"
    return ""


def _changed_at(step: Step) -> int:
    """For a path that has gone, the nearest folder above it bounds the time."""
    for place in lineage(step.path):
        with contextlib.suppress(OSError):
            return os.lstat(place).st_ctime_ns
    return 0


def summary(command: WatchedCommand, steps: list[Step], root: str) -> str:
    """What Changes lists."""
    subject = f"While job {command.call} ({command.tool}) ran" if command.is_job else command.tool
    names = ", ".join(filter(None, (_listed(steps, root), _listed_in_git(steps))))
    return one_line(f"{subject}: {names.replace('`', '') or 'nothing in the end'}")[:200]


def notes(command: WatchedCommand, header: Header, steps: list[Step], lost: list[Step]) -> list[str]:
    """Git's own words say that a branch has moved, so only what it removed is named."""
    removed, files = [step for step in steps if not step.after.content], [it for it in steps if "/.git/" not in it.path]
    if not (names := ", ".join(filter(None, (_listed(files, command.cwd), _listed_in_git(removed))))):
        return []
    lines = [f"{CHANGED_MEANWHILE}: {names}."]
    if header.unsure:
        lines[0] += f" That is unsure: {header.unsure}."
    if not all(is_restorable(step.source, bool(step.before.content)) for step in steps if step.action is Action.GIT):
        lines[0] += f" Undo can reverse only a part of that (change {header.number})."
    elif len(lost) < sum(not step.is_idle for step in steps):
        lines[0] += f" Undo{' with `force`' * bool(header.unsure)} reverses it (change {header.number})."
    if lost:
        lines.append(f"Not saved, so Undo cannot bring back {listed_losses(lost, command.cwd)}.")
    return lines


def changed(number: int, steps: list[Step], root: str) -> Changed:
    """What git ignores comes last."""
    ordered = sorted((step for step in steps if not step.is_idle), key=lambda step: step.is_ignored)
    paths = list(dict.fromkeys(path for step in ordered for path in step.paths if "/.git/" not in path))
    return Changed(number, [one_line(relative(path, root)) for path in paths[:_MOST_LOGGED]], len(paths))


def listed_losses(steps: Iterable[Step], base: str) -> str:
    return some([quoted(relative(path, base), _NAME_CHARACTERS) for path in dict.fromkeys(one.path for one in steps)])


def git_name(name: str) -> str:
    """An entry of git's state, as a user would call it."""
    for prefix, kind in _GIT_NAMES.items():
        if name.startswith(prefix):
            return f"{kind} {quoted(name.removeprefix(prefix), _NAME_CHARACTERS)}"
    return f"stash {name[6:13]}" if name.startswith("stash/") else quoted(name, _NAME_CHARACTERS)


def _listed_in_git(steps: list[Step]) -> str:
    edits = (step for step in steps if step.action is Action.GIT and not step.source.startswith("refs/remotes/"))
    return some([git_name(step.source) + _fate(step.before.content, step.after.content) for step in edits], 3)


def _listed(steps: list[Step], base: str) -> str:
    """What was overwritten or removed comes first. A folder that came or went stands for all in it."""
    first: dict[str, Entry] = {}
    last: dict[str, Step] = {}
    for step in steps:
        if step.action in (Action.PUT, Action.MODE) and not step.is_idle:
            first.setdefault(step.path, step.before)
            last[step.path] = step
    whole = {path for path, step in last.items() if first[path].is_folder != step.after.is_folder}
    tops = [path for path in sorted(last) if os.path.dirname(path) not in whole]
    tops = sorted((path for path in tops if first[path].mode or last[path].after.mode), key=lambda p: not first[p].mode)

    def named(path: str, is_folder: bool) -> str:
        return quoted(relative(path, base) + "/" * is_folder, _NAME_CHARACTERS)

    def name(path: str) -> str:
        before, after = first[path], last[path].after
        return named(path, (after if after.mode else before).is_folder) + _fate(before.mode, after.mode)

    moves = (step for step in steps if step.action is Action.MOVE)
    names = [f"{named(step.source, True)} (moved to {named(step.path, True)})" for step in moves]
    names += [name(path) for path in tops if not last[path].is_ignored]
    ignored = [path for path in tops if last[path].is_ignored]
    if len(ignored) <= _MOST_IGNORED_NAMES and len(names) + len(ignored) <= _MOST_NAMES:
        return ", ".join([*names, *map(name, ignored)])
    counted = [f"{len(ignored):,} ignored path{'s' * (len(ignored) > 1)}"] if ignored else []
    return ", ".join(filter(None, [some(names, _MOST_NAMES), *counted]))


def _fate(before: object, after: object) -> str:
    return " (new)" if not before else " (removed)" if not after else ""

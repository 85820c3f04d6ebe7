"""After a call: recording what it made as the agent's, and saying what does not count as that."""

import asyncio
import os
import time
from collections.abc import Iterable, Iterator, Mapping

from broker.agents.caller import Caller
from broker.calls.execution import Execution
from broker.pool.watch import SharedWatch
from catalog.confinement import relative
from protocol.text import quoted, some
from protocol.workspace import has_hidden_name, is_settings_name, is_within
from sandbox.explain import names_file
from sandbox.plan.model import ProtectedPaths
from sandbox.protection.own import copied_examples, version_of

_TICK_S = 0.01  # a file's times lag behind the clock by this much at most


def listed(paths: Iterable[str], caller: Caller) -> str:
    return some([quoted(relative(path, caller.workspace.root)) for path in sorted(paths)])


def was_written_since(path: str, moment: float) -> bool:
    try:
        return moment - _TICK_S <= os.lstat(path).st_mtime <= time.time()
    except OSError:
        return False


def _start_of(execution: Execution) -> float:
    return time.time() - (time.monotonic() - execution.started)


def claim_written(made: Mapping[str, str], caller: Caller) -> None:
    """`made` is a file worker's word. No other worker's counts, since project code runs beside those."""
    paths = [path for path in made if not caller.workspace.is_agents_alone(path)]
    gitdirs = [path for path in paths if path.endswith("/.git")]
    caller.watch.claim({path: made[path] for path in paths if path not in gitdirs}, gitdirs)


async def report_written(made: Mapping[str, str], caller: Caller) -> tuple[str, ...]:
    await caller.catch_up()
    hidden = [path for path in made if not path.endswith("/.git") and caller.confinement.is_hidden(path)]
    return tuple(
        f"{listed([path], caller)} is now a hidden file: no tool can read, change or undo it. Only a small one whose "
        "content a file tool wrote, in the workspace, stays yours. Ask the user to remove it, then Write it."
        for path in hidden[:20]
    )


async def claim_new_repositories(watch: SharedWatch, before: ProtectedPaths) -> None:
    """`before` is what the command's sandbox was built from."""
    # Somebody else's repository has a new path once a command moves its folder, and a hook could have marked it.
    others = {folder for path, folder in before.holders if path.endswith("/.git") and path not in before.own_gitdirs}
    now = watch.guards
    new = [path for path, folder in now.holders if path.endswith("/.git") and folder not in others]
    if new := [path for path in new if path not in now.own_gitdirs and os.path.isdir(path)]:
        watch.claim({}, new)
        await watch.catch_up()


async def claim_copied_examples(watch: SharedWatch, before: ProtectedPaths, execution: Execution) -> None:
    new = watch.guards.hidden - before.hidden
    since = _start_of(execution) - _TICK_S
    if new and (
        digests := await asyncio.to_thread(copied_examples, watch.guards, new, since, execution.caller.workspace)
    ):
        watch.claim(digests, ())
        await watch.catch_up()


async def claim_written_keys(execution: Execution, before: ProtectedPaths) -> None:
    """After a file tool's write: what it made is the agent's, even if its content or the user's patterns hide it."""
    watch, written = execution.caller.watch, execution.call.writes
    await watch.catch_up()
    if watch.guards is not before:
        new = [path for path in watch.guards.hidden - before.hidden if not has_hidden_name(os.path.basename(path))]
        # Not by the time of writing, which an archive sets. The tool refuses a folder that has a hidden file.
        made = [path for path in new if any(is_within(path, place) for place in written)]
        await _claim_keys(watch, {path: True for path in made if _changed_at(path) >= _start_of(execution) - _TICK_S})


def _changed_at(path: str) -> float:
    try:
        return os.lstat(path).st_ctime
    except OSError:
        return 0


async def claim_generated_keys(watch: SharedWatch, before: ProtectedPaths, execution: Execution) -> None:
    """A key that was written during a call that names it is the agent's.

    Any other may be a script's or the user's. Commands keep it, as they must for a test suite to run twice, and it is
    hidden from all else. A job runs so long that it gets only that much, and only for a key that it names.
    """
    now, call = watch.guards, execution.top.call
    covered = before.hidden - before.left_to_commands
    new = now.hidden.difference(covered, now.named_by_user, now.exposed_by(execution.caller.policy.expose))
    keys = {}
    for path in new:
        if not is_settings_name(os.path.basename(path)) and was_written_since(path, _start_of(execution)):
            is_named = names_file(repr(call.request.arguments), path)
            if is_named or not call.options.background:
                keys[path] = is_named and not execution.progress.is_job
    await _claim_keys(watch, keys)


async def _claim_keys(watch: SharedWatch, keys: Mapping[str, bool]) -> None:
    if keys:
        watch.claim({}, (), {version: is_sure for path, is_sure in keys.items() if (version := version_of(path))})
        await watch.catch_up()


def report_newly_hidden(now: ProtectedPaths, before: ProtectedPaths, caller: Caller) -> Iterator[str]:
    new = now.hidden_from_agents - before.hidden_from_agents
    if kept := new & now.left_to_commands:
        yield (
            f"Only commands can use or remove these from now on, since they may hold secrets: {listed(kept, caller)}. "
            "A key stays yours altogether if the call that makes it names it."
        )
    if new - kept:
        yield (
            f"Hidden from now on: {listed(new - kept, caller)}. Nothing tells whether this call or the user wrote it. "
            "One that you make with Write or Cp stays yours, as does a plain copy of `.env.example`: ask the user to "
            "remove this one first, or to --expose it."
        )

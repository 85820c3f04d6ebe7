"""After a call: recording what it made as the agent's, and saying what does not count as that."""

import asyncio
import os
import time
from collections.abc import Iterable, Mapping

from broker.agents.caller import Caller
from broker.calls.execution import Execution
from broker.pool.watch import SharedWatch
from catalog.confinement import relative
from protocol.text import quoted, some
from sandbox.plan.model import ProtectedPaths
from sandbox.protection.own import copied_examples

_TICK_S = 0.01  # a file's times lag behind the clock by this much at most


def listed(paths: Iterable[str], caller: Caller) -> str:
    return some([quoted(relative(path, caller.workspace.root)) for path in sorted(paths)])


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
    since = time.time() - (time.monotonic() - execution.started) - _TICK_S
    if new and (
        digests := await asyncio.to_thread(copied_examples, watch.guards, new, since, execution.caller.workspace)
    ):
        watch.claim(digests, ())
        await watch.catch_up()


def report_newly_hidden(now: ProtectedPaths, before: ProtectedPaths, caller: Caller) -> tuple[str, ...]:
    if new := now.hidden_from_agents - before.hidden_from_agents:
        return (
            f"Hidden from now on: {listed(new, caller)}. Nothing tells whether this call or the user wrote it. One "
            "that you make with Write or Cp stays yours, as does a plain copy of `.env.example`: ask the user to "
            "remove this one first, or to --expose it.",
        )
    return ()

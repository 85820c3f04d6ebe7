"""One whole load test: set up, warm up, measure, check, take down."""

import asyncio
import contextlib
import tempfile
import time
from collections.abc import AsyncIterator, Callable, Sequence
from pathlib import Path

from broker.load.driver import Driver, Pace, Tally
from broker.load.mix import Mix, make_workspace, with_writing_commands
from broker.load.report import ChaosFigures, LoadReport, by_tool, total_of
from broker.load.targets import LoadTarget, ThrowawayDaemon
from broker.load.undo_chaos import kill_daemon_during_checkpoints

_TICK_S = 0.05
_WORKER_KILLS_PER_DAEMON_KILL = 10
_SAMPLING_SHARE = 0.02  # of one core: measuring memory must not show in the figures


@contextlib.asynccontextmanager
async def throwaway_target(mix: Mix, *, http: bool = False, server: Sequence[str] = ()) -> AsyncIterator[LoadTarget]:
    with tempfile.TemporaryDirectory(prefix="stockade-load-") as folder:
        (root := Path(folder, "workspace").resolve()).mkdir()
        make_workspace(root, mix)
        target = LoadTarget(root, server) if server else ThrowawayDaemon(root, Path(folder, "home"), http=http)
        try:
            yield target
        finally:
            await target.close()


async def run_load(
    mix: Mix,
    pace: Pace,
    *,
    agents: int,
    warm_up: int,
    http: bool = False,
    server: Sequence[str] = (),
    kills: int = 0,
    on_progress: Callable[[float, int], None] = lambda share, calls: None,
) -> LoadReport:
    mix = with_writing_commands(mix) if kills else mix
    async with throwaway_target(mix, http=http, server=server) as target:
        driver = Driver(await target.connect(agents), mix, str(target.root))
        warmed = await driver.run(Pace(concurrency=pace.concurrency, calls=warm_up)) if warm_up else Tally()
        daemon = target if kills and isinstance(target, ThrowawayDaemon) else None
        before = await asyncio.to_thread(daemon.size_without_workers) if daemon else {}
        memory: dict[str, int] = {}
        killed, started = 0, time.monotonic()
        sample_at = started + 1
        run = asyncio.create_task(driver.run(pace))
        while True:
            ended = bool((await asyncio.wait((run,), timeout=_TICK_S))[0])
            now, finished = time.monotonic(), driver.tally.replies.total()
            share = finished / pace.calls if pace.calls else (now - started) / (pace.seconds or 1)
            on_progress(min(share, 1), finished)
            if daemon and not ended and killed < min(kills, share * kills * 1.1):
                killed += await asyncio.to_thread(daemon.kill_a_worker)
            if ended or now >= sample_at:
                for tool, size in (await asyncio.to_thread(target.memory)).items():
                    memory[tool] = max(memory.get(tool, 0), size)
                sample_at = now + max(1, (time.monotonic() - now) / _SAMPLING_SHARE)
            if ended:
                break
        tally = run.result()
        tally.add_faults_of(warmed)
        after = await asyncio.to_thread(daemon.size_without_workers) if daemon else {}
        damaged = driver.damaged_ledgers()
    chaos = None
    if daemon:
        undo = await kill_daemon_during_checkpoints(-(-kills // _WORKER_KILLS_PER_DAEMON_KILL))
        chaos = ChaosFigures(killed, before, after, undo)
        damaged += undo.lost_files
    return LoadReport(
        agents=agents,
        pace=pace,
        seconds=round(tally.seconds, 3),
        total=total_of(tally, memory[""]),
        tools=by_tool(tally, memory),
        examples=tally.examples,
        damaged_files=damaged,
        processes_left=target.survivors if isinstance(target, ThrowawayDaemon) else [],
        chaos=chaos,
    )

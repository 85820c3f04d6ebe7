"""An agent's timeline, with 100,000 calls in the audit log."""

import tempfile
import time
from collections.abc import Callable

from benchmarks.figure import Figure
from broker.store.audit import AuditLog
from broker.store.home import Home
from broker.store.masking import NO_SECRETS
from broker.store.timeline import Timelines
from protocol.limits import Limits

CALLS = 100_000


def _milliseconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return round((time.perf_counter() - began) * 1000, 1)


async def timeline():
    """A fifth of the calls make a connection. The oldest is a job, so its end must be sought in the whole log."""
    with tempfile.TemporaryDirectory() as folder:
        home = Home(folder, f"{folder}/state", f"{folder}/cache")
        log, usual = AuditLog(home, Limits), {"root": "/home/me/shop", "level": "dir", "approval": "policy"}
        for number in range(CALLS):
            agent = "old" if number < 10 else "rare" if number % 5000 == 0 else "busy"
            if number % 5 == 0:
                log.event("connection", agent=agent, call=f"c-{number}", way="proxy", host="pypi.org", port=443)
            call = {"tool": "Cat", "arguments": {"path": f"src/shop/module_{number}.py"}, "duration_ms": 0.3}
            status = "ok" if number else "running"
            log.call(id=f"c-{number}", agent=agent, status=status, masker=NO_SECRETS, **usual, **call)
        log.close()
        timelines = Timelines(home)
        pages = {it: _milliseconds(lambda it=it: timelines.page(it, None, None, 50)) for it in ("busy", "rare", "old")}
        agents = {name: _milliseconds(timelines.agents) for name in ("first", "again")}
    return [Figure("A timeline's first page, ms", pages), Figure("The log's agents, ms", agents)]


ROWS = (timeline,)

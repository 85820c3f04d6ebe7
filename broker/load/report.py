"""What a load test found."""

import math
from collections import Counter
from collections.abc import Collection, Mapping

from msgspec import Struct

from broker.load.driver import REFUSALS, Pace, Tally


class Figures(Struct, frozen=True):
    """The figures of one tool, or of all. The rate and the percentiles are of served calls alone."""

    calls: int
    """All that got a reply."""
    served: int
    refused: int
    rate: float
    p50_ms: float | None
    p95_ms: float | None
    p99_ms: float | None
    errors: dict[str, int]
    """By kind, refusals included."""
    memory_bytes: int | None
    """Peak PSS: for a tool, of the largest worker that ran it; in total, of the server and all that it started."""


class UndoChaosFigures(Struct, frozen=True):
    daemon_kills: int
    during_checkpoints: int
    """How many of those came while the index was being written."""
    lost_files: list[str]
    """Those that Undo did not bring back as they were."""


class ChaosFigures(Struct, frozen=True):
    kills: int
    daemon_before: dict[str, int]
    daemon_after: dict[str, int]
    undo: UndoChaosFigures


class LoadReport(Struct, frozen=True, kw_only=True):
    version: int = 1
    agents: int
    pace: Pace
    seconds: float
    total: Figures
    tools: dict[str, Figures]
    examples: list[str]
    damaged_files: list[str]
    processes_left: list[int]
    chaos: ChaosFigures | None

    @property
    def unmeasured(self) -> list[str]:
        """The tools of which calls were refused and none was served."""
        return [tool for tool, figures in self.tools.items() if figures.refused and not figures.served]

    @property
    def passed(self) -> bool:
        """Refusing some calls under load is no fault, and nor is losing a worker that the test killed."""
        excused = {*REFUSALS, *(["worker_lost"] if self.chaos else [])}
        faults = self.total.errors.keys() - excused
        return self.total.served > 0 and not (faults or self.unmeasured or self.damaged_files or self.processes_left)


def _figures(tally: Tally, tools: Collection[str], memory: int | None) -> Figures:
    latencies = sorted(latency for tool in tools for latency in tally.latencies[tool])
    errors = sum((tally.errors[tool] for tool in tools), Counter[str]())

    def percentile(share: float) -> float | None:
        return round(latencies[math.ceil(len(latencies) * share) - 1] * 1000, 3) if latencies else None

    return Figures(
        calls=sum(tally.replies[tool] for tool in tools),
        served=len(latencies),
        refused=sum(errors[kind] for kind in REFUSALS),
        rate=round(len(latencies) / (tally.seconds or 1), 1),
        p50_ms=percentile(0.5),
        p95_ms=percentile(0.95),
        p99_ms=percentile(0.99),
        errors=dict(errors),
        memory_bytes=memory,
    )


def total_of(tally: Tally, memory: int | None = None) -> Figures:
    return _figures(tally, {*tally.replies, *tally.errors}, memory)


def by_tool(tally: Tally, memory: Mapping[str, int]) -> dict[str, Figures]:
    return {tool: _figures(tally, [tool], memory.get(tool)) for tool in sorted({*tally.replies, *tally.errors})}

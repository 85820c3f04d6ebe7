"""What a load test found."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence

from msgspec import Struct

from broker.load.driver import TURNED_AWAY, Pace, Tally


class Figures(Struct, frozen=True):
    calls: int
    rate: float
    p50_ms: float
    p95_ms: float
    p99_ms: float
    errors: dict[str, int]
    memory_bytes: int | None
    """Peak PSS: for a tool, of the largest worker that ran it; in total, of the server and all that it started."""


class Chaos(Struct, frozen=True):
    kills: int
    daemon_before: dict[str, int]
    daemon_after: dict[str, int]


class Report(Struct, frozen=True, kw_only=True):
    version: int = 1
    agents: int
    pace: Pace
    seconds: float
    total: Figures
    tools: dict[str, Figures]
    examples: list[str]
    damaged_files: list[str]
    processes_left: list[int]
    chaos: Chaos | None

    @property
    def passed(self) -> bool:
        """Turning calls away under load is no fault, and nor is losing a worker that we killed."""
        excused = {*TURNED_AWAY, *(["worker_lost"] if self.chaos else [])}
        return not (self.total.errors.keys() - excused or self.damaged_files or self.processes_left)


def _figures(latencies: Sequence[float], errors: Mapping[str, int], seconds: float, memory: int | None) -> Figures:
    ordered = sorted(latencies) or [0.0]
    p50, p95, p99 = (round(ordered[math.ceil(len(ordered) * share) - 1] * 1000, 3) for share in (0.5, 0.95, 0.99))
    return Figures(len(latencies), round(len(latencies) / (seconds or 1), 1), p50, p95, p99, dict(errors), memory)


def total_of(tally: Tally, memory: int | None = None) -> Figures:
    latencies = [latency for of_tool in tally.latencies.values() for latency in of_tool]
    return _figures(latencies, sum(tally.errors.values(), Counter()), tally.seconds, memory)


def by_tool(tally: Tally, memory: Mapping[str, int]) -> dict[str, Figures]:
    return {
        tool: _figures(tally.latencies[tool], tally.errors[tool], tally.seconds, memory.get(tool))
        for tool in sorted({*tally.latencies, *tally.errors})
    }

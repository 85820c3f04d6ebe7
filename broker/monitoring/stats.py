"""Counts of finished calls. Adding one is cheap; they are shaped only when somebody looks."""

from bisect import bisect_left
from collections import Counter, defaultdict

from protocol.outcome import Status

BUCKETS_S = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 30, 120, 600)


class Stats:
    def __init__(self) -> None:
        self.calls: Counter[tuple[str, Status]] = Counter()
        self.seconds: defaultdict[str, float] = defaultdict(float)
        self.buckets: defaultdict[str, list[int]] = defaultdict(lambda: [0] * (len(BUCKETS_S) + 1))

    def add(self, tool: str, status: Status, seconds: float) -> None:
        self.calls[tool, status] += 1
        self.seconds[tool] += seconds
        self.buckets[tool][bisect_left(BUCKETS_S, seconds)] += 1

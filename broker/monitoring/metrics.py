"""The daemon's state in Prometheus's format. It names no agent and no path."""

import itertools
from collections import Counter
from collections.abc import Iterator
from typing import Any

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from broker.monitoring.stats import BUCKETS_S, Stats


class _Snapshot(Collector):
    def __init__(self, stats: Stats, status: dict[str, Any]) -> None:
        self._stats = stats
        self._status = status

    def collect(self) -> Iterator[Metric]:
        stats, status = self._stats, self._status
        calls = CounterMetricFamily("stockade_calls", "Finished calls.", labels=["tool", "status"])
        for (tool, outcome), count in stats.calls.items():
            calls.add_metric([tool, outcome], count)
        yield calls
        durations = HistogramMetricFamily("stockade_call_seconds", "Time from arrival to reply.", labels=["tool"])
        for tool, counts in stats.buckets.items():
            bounds = [*map(str, BUCKETS_S), "+Inf"]
            durations.add_metric(
                [tool], list(zip(bounds, itertools.accumulate(counts), strict=True)), stats.seconds[tool]
            )
        yield durations
        workers = GaugeMetricFamily("stockade_workers", "Workers.", labels=["level", "state"])
        for labels, count in Counter((worker["level"], worker["state"]) for worker in status["workers"]).items():
            workers.add_metric(labels, count)
        yield workers
        pending = GaugeMetricFamily("stockade_calls_in_flight", "Calls that run or wait.", labels=["lane"])
        waiting = GaugeMetricFamily("stockade_calls_queued", "Calls that wait for their turn.", labels=["lane"])
        for queue in status["queues"]:
            pending.add_metric([queue["lane"]], queue["in_flight"])
            waiting.add_metric([queue["lane"]], queue["waiting"])
        yield from (pending, waiting)
        yield CounterMetricFamily("stockade_worker_crashes", "Workers that ended unasked.", status["worker_crashes"])
        yield GaugeMetricFamily("stockade_agents", "Agents that are present.", len(status["agents"]))
        yield GaugeMetricFamily("stockade_jobs", "Running jobs.", len(status["jobs"]))
        yield GaugeMetricFamily("stockade_approvals_pending", "Questions that are open.", len(status["approvals"]))


def exposition(stats: Stats, status: dict[str, Any]) -> bytes:
    registry = CollectorRegistry()
    registry.register(_Snapshot(stats, status))
    ProcessCollector(registry=registry)
    return generate_latest(registry)

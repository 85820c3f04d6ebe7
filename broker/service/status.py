"""The daemon's workers, agents, queues and jobs, as `stockade status` and the metrics show them."""

from typing import Any

from broker.agents.roster import Roster
from broker.calls.pipeline import CallPipeline
from broker.pool.kinds import Lane
from broker.pool.supervisor import Supervisor


def describe_work(roster: Roster, supervisor: Supervisor, pipeline: CallPipeline) -> dict[str, Any]:
    attached = {presence.agent: len(presence.callers) for presence in roster.present.values()}
    stats = pipeline.recorder.stats
    return {
        "calls": stats.calls.total(),
        "worker_crashes": supervisor.crashes,
        "workers": [
            {
                "pid": worker.launched.pid,
                "level": worker.spec.request.level.value,
                "agent": worker.spec.agent,
                "lane": worker.spec.lane.value,
                "state": worker.activity,
                "tools": sorted(worker.tools),
            }
            for worker in supervisor.workers()
            if worker.launched
        ],
        "agents": [
            {"name": agent.name, "root": agent.root, "attached": callers, "in_flight": agent.in_flight.total()}
            for agent, callers in attached.items()
        ],
        "queues": [
            {
                "lane": lane.value,
                "in_flight": sum(agent.in_flight[lane] for agent in attached),
                "waiting": pipeline.executor.queues.waiting_in(lane),
            }
            for lane in Lane
        ],
        "jobs": [
            {"id": job.id, "agent": agent.name, "tool": job.execution.call.spec.name, "seconds": round(job.seconds, 1)}
            for agent in attached
            for job in pipeline.tasks.jobs_of(agent).values()
            if not job.task.ended
        ],
        "recent": [
            {"time": at, "agent": agent, "tool": tool, "status": status.value, "duration_ms": round(took * 1000, 2)}
            for at, agent, tool, status, took in stats.recent
        ],
    }

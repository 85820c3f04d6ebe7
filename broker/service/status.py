"""The daemon's workers, agents, queues and jobs, as `stockade status` and the metrics show them."""

from typing import Any

import msgspec

from broker.agents.roster import Roster
from broker.calls.pipeline import CallPipeline
from broker.pool.kinds import Lane
from broker.pool.supervisor import Supervisor
from broker.service.activity import Activity
from broker.store.audit import LoggedCall
from broker.store.call_text import call_line


def describe_work(roster: Roster, supervisor: Supervisor, pipeline: CallPipeline) -> dict[str, Any]:
    present = roster.present.values()
    attached = {presence.agent: len(presence.callers) for presence in present if presence.latest}
    names = {agent.name for agent in attached}
    recorder, holds = pipeline.recorder, pipeline.tasks.holds.by_name
    running = [call for agent in Activity(roster, pipeline).agents() for call in agent.calls if not call.has_ended]
    return {
        "calls": recorder.stats.calls.total(),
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
        # By the user's own commands and page, or by the daemon's steps. None of those is an agent.
        "other_roots_in_use": [presence.agent.root for presence in present if presence.callers and not presence.latest],
        "held": {name: hold.state.value for name, hold in holds.items() if name in names or not hold.is_session},
        "queues": [
            {
                "lane": lane.value,
                "in_flight": sum(presence.agent.in_flight[lane] for presence in present),
                "waiting": pipeline.executor.queues.waiting_in(lane),
            }
            for lane in Lane
        ],
        "jobs": msgspec.to_builtins([call for call in running if call.is_job]),
        "running": msgspec.to_builtins([call for call in running if not call.is_job]),
        "recent": list(map(_describe_call, recorder.recent)),
        "failures": list(map(_describe_call, recorder.failures)),
    }


def _describe_call(line: LoggedCall) -> dict[str, Any]:
    return {
        "time": line.time.timestamp(),
        "agent": line.agent,
        "tool": line.tool,
        "status": str(line.status),
        "duration_ms": line.duration_ms,
        "command": call_line(line.tool, line.arguments, line.command),
        "reason": line.reason,
    }

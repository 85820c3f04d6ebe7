"""The tools that work on the daemon's own state. The catalog declares them, and their bodies are here."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from broker.builtins import about, chain, jobs, output
from broker.calls.execution import Execution
from broker.calls.executor import Builtin
from broker.calls.pipeline import CallPipeline
from catalog.spec import Spec
from catalog.tools import jobs as job_tools
from catalog.tools.system import about as about_tools
from catalog.tools.system.chain import run_chain
from protocol.outcome import Outcome

_BODIES: dict[Spec, Callable[[CallPipeline, Any, Execution], Awaitable[Outcome]]] = {
    about_tools.info: about.info,
    about_tools.tool_search: about.tool_search,
    about_tools.output: output.output,
    run_chain: chain.run_chain,
    job_tools.job_list: jobs.job_list,
    job_tools.job_wait: jobs.job_wait,
    job_tools.job_output: jobs.job_output,
    job_tools.job_input: jobs.job_input,
    job_tools.job_stop: jobs.job_stop,
}


def builtins_for(pipeline: CallPipeline) -> dict[Spec, Builtin]:
    return {spec: partial(body, pipeline) for spec, body in _BODIES.items()}

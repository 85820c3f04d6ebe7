"""`stockade shell`: a program of the user's in an agent's sandbox. Only the control socket leads here."""

import os
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence

from msgspec import Struct

from broker.agents.caller import Caller, Transport
from broker.agents.permissions import choose_level
from broker.agents.roster import Roster
from broker.calls.call import NOT_NEEDED, AdmittedCall, CallRequest
from broker.calls.execution import Execution, UserStreams
from broker.calls.pipeline import CallPipeline
from broker.calls.recorder import CallRecord
from broker.calls.stages import stages_of
from broker.policy import config
from broker.pool.kinds import Lane
from broker.service.steering import full_name
from catalog import programs
from catalog.options import Options
from catalog.tools.system.execute import ExecArgs, exec_
from protocol.errors import SetupError
from protocol.levels import Access
from protocol.outcome import Outcome
from protocol.text import is_unicode, quoted, some
from protocol.workspace import is_within
from sandbox.discovery.system import DEFAULT_PATH

USER = "(user)"
"""Who a shell's work belongs to. No agent can have this name."""


class ShellOrder(Struct, frozen=True):
    name: str | None
    identity: str
    """The agent to be, if none is named and none works in `cwd`."""
    flags: Mapping[str, object]
    cwd: str
    env: Mapping[str, str]
    argv: Sequence[str]


class Shells:
    def __init__(self, roster: Roster, pipeline: CallPipeline, prepare: Callable[[Caller], Awaitable[None]]) -> None:
        self._roster = roster
        self._pipeline = pipeline
        self._prepare = prepare

    def attach(self, order: ShellOrder) -> Caller:
        """With the agent's name, flags and variables, so that its sandbox is the agent's. Detach it afterwards."""
        if not is_unicode("".join(order.argv)):
            raise SetupError("The command is not UTF-8. Start a shell, and type it there.")
        settings, name, flags, cwd, env = self._pipeline.settings, order.name, order.flags, order.cwd, order.env
        section = config.load(settings.home).agents.get(name or "")
        identity = name or order.identity
        if model := None if flags.keys() - {"root"} else self._attached(order, may_be_absent=bool(section or flags)):
            identity, name, flags, cwd, env = model.name, model.section, model.flags, model.cwd, model.given_env
        elif section and section.token_sha256:
            env = settings.environment_for(identity)
        caller = Caller(identity, Transport.STDIO, section=name, flags=flags, cwd=cwd, by_user=True)
        caller.author = USER
        return self._roster.attach(caller, env)

    async def run(self, caller: Caller, order: ShellOrder, streams: UserStreams) -> Outcome:
        """It is an Exec that needs no approval, and has no time limit."""
        pipeline, argv = self._pipeline, order.argv or _default_shell()
        arguments = {"command": argv[0], "args": list(argv[1:]), "shell_of": caller.name}
        request = CallRequest(next(pipeline.admission.ids), caller, pipeline.admission.find(exec_.name), arguments)
        record = CallRecord(request, time.monotonic())

        async def work() -> Outcome:
            if caller.policy.worktree:
                await self._prepare(caller)
            await caller.catch_up()
            record.level = level = choose_level(exec_, Access.RUN, None, caller.policy)
            args, options = ExecArgs(argv[0], tuple(argv[1:])), Options(envs=_variables(caller, order, streams))
            cwd = here if is_within(here := os.path.realpath(order.cwd), caller.root) else caller.root
            stages = stages_of(exec_, Access.RUN, level, Lane.RUN, is_job=True)
            call = AdmittedCall(request, exec_, args, options, Access.RUN, level, Lane.RUN, cwd, None, stages)
            record.execution = execution = Execution(
                call, NOT_NEEDED, pipeline.secrecy.output_for(call), record.started
            )
            execution.streams, execution.progress.is_job = streams, True
            return await pipeline.tasks.run(record, waits_to_end=True)

        return (await pipeline.recorded(record, work())).outcome

    def _attached(self, order: ShellOrder, *, may_be_absent: bool) -> Caller | None:
        callers = [presence.latest for presence in self._roster.present.values() if presence.latest]
        names = {caller.name for caller in callers}
        here = os.path.realpath(os.path.join(order.cwd, str(order.flags.get("root", "."))))
        if order.name is not None:
            if may_be_absent and not any(order.name in (name, name.partition("#")[0]) for name in names):
                return None
            try:
                name = full_name(order.name, names)
            except SetupError as error:
                raise SetupError(f"{error} For one that has left, give its --root or --worktree too.") from None
            callers = [caller for caller in callers if caller.name == name]
        near = [one for one in callers if is_within(here, one.root) or is_within(here, one.policy.named_root)]
        found = near or (callers if order.name and not order.flags else [])
        if len(found) > 1 and order.name:
            raise SetupError(f"Give --root for one of: {some(sorted(quoted(one.root, 1000) for one in found))}.")
        if len(found) > 1:
            raise SetupError(f"Give --agent for one of: {some(sorted(quoted(one.name) for one in found))}.")
        return found[0] if found else None


def _default_shell() -> tuple[str, ...]:
    """Without the start-up files in HOME, which are the agent's work."""
    bash = programs.find(["bash"], DEFAULT_PATH.split(":"))
    return (bash, "--norc") if bash else ("/bin/sh",)


def _variables(caller: Caller, order: ShellOrder, streams: UserStreams) -> dict[str, str]:
    if not streams.wanted.size:
        return {}
    # What the user types must not end up in the agent's HOME, nor a file there say what a key does.
    own = {"TERM": "xterm", "PS1": f"[{caller.name}] $ ", "HISTFILE": os.devnull, "ENV": "", "INPUTRC": "/etc/inputrc"}
    return own | {name: value for name, value in order.env.items() if name in ("TERM", "COLORTERM") and value.isascii()}

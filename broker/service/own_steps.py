"""Steps that the daemon takes for the user, as a caller that has only the roots that they need."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import TypeVar

from msgspec import msgpack

from broker.agents.caller import Caller, Transport
from broker.agents.roster import Roster
from broker.calls.call import Approval
from broker.calls.executor import Executor
from broker.policy.model import Policy
from catalog.spec import Args, Spec
from catalog.tools.git.steps.configuring import git_config_step
from catalog.tools.git.steps.reading import Invocation, git_ask_step
from protocol.errors import Failed
from protocol.outcome import Outcome, ProtectedChange
from protocol.text import decode, printable
from sandbox.plan.model import ProtectedPaths

T = TypeVar("T")


class Steps:
    """In one workspace. Each but `attempt` and `find` raises Failed, with git's own words."""

    def __init__(self, caller: Caller, executor: Executor) -> None:
        self.notes: list[str] = []
        """Of the steps that went well."""
        self._caller = caller
        self._executor = executor

    async def attempt(self, spec: Spec, args: Args, approved: ProtectedChange | None = None) -> Outcome:
        return await self._executor.run_own_step(self._caller, spec, args, Approval("policy", protected=approved))

    async def run(self, spec: Spec, args: Args, approved: ProtectedChange | None = None) -> Outcome:
        outcome = succeeded(await self.attempt(spec, args, approved))
        self.notes += outcome.notes
        return outcome

    async def read(self, spec: Spec, args: Args, shape: type[T]) -> T:
        return msgpack.decode((await self.run(spec, args)).data, type=shape)

    async def find(self, *argv: str) -> str:
        """Git's output, or nothing if it exits with an error."""
        outcome = await self.attempt(git_ask_step, Invocation(argv))
        return "" if outcome.exit_code else decode(succeeded(outcome).data).strip()

    async def configure(self, *argv: str, folder: str = ".") -> None:
        await self.run(git_config_step, Invocation(argv, folder))

    async def guards(self) -> ProtectedPaths:
        await self._caller.catch_up()
        return self._caller.watch.guards


def succeeded(outcome: Outcome) -> Outcome:
    if outcome.status.is_error:
        raise Failed(printable("\n".join(outcome.notes)))
    return outcome


class OwnSteps:
    def __init__(self, roster: Roster, executor: Executor) -> None:
        self._roster = roster
        self._executor = executor

    @contextlib.contextmanager
    def under(self, policy: Policy, env: Mapping[str, str]) -> Iterator[Steps]:
        caller = Caller("(worktrees)", Transport.INTERNAL, section=None, flags={}, cwd=policy.root)
        caller.policy = policy
        self._roster.attach(caller, env)
        try:
            yield Steps(caller, self._executor)
        finally:
            self._roster.detach(caller)

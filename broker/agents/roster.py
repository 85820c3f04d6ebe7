"""The agents that are present: their arrival, their policy as it changes, and their departure."""

import asyncio
import os
import shutil
import time
from collections.abc import Callable, Mapping

from broker.agents.agent import Agent, Caller, folder_name
from broker.calls.admit import still_allowed
from broker.policy.model import Policy
from broker.policy.settings import Settings
from broker.pool.supervisor import Supervisor
from broker.pool.watch import SharedWatch
from broker.store.home import Home
from protocol.errors import Busy, Cancelled, Denied, SetupError
from protocol.workspace import Workspace
from sandbox.protection.watch import Watcher

_SCRATCH_AGE_S = 7 * 24 * 3600


class Roster:
    def __init__(
        self, home: Home, settings: Settings, supervisor: Supervisor, forget_approvals: Callable[[Agent], None]
    ) -> None:
        self.agents: dict[tuple[str, str], Agent] = {}
        self._settings = settings
        self._supervisor = supervisor
        self._forget_approvals = forget_approvals
        self._scratch = f"{home.state_dir}/scratch"
        self._by_token: dict[str, Caller] = {}
        self._watches: dict[Workspace, SharedWatch] = {}
        self._loop = asyncio.get_running_loop()
        self.watcher = Watcher()
        self._loop.add_reader(self.watcher.fileno(), self.watcher.drain)

    def attach(self, caller: Caller, env: Mapping[str, str]) -> Caller:
        caller.set_environment(env)
        self._assign(caller, self._policy_for(caller))
        caller.agent.callers.add(caller)
        return caller

    def authenticate(self, token: str) -> Caller | None:
        name = self._settings.agent_for_token(token)
        if name is None:
            return None
        if token not in self._by_token:
            caller = Caller(name, section=name, flags={}, cwd="/", grace_s=None)
            try:
                self.attach(caller, self._settings.environment_for(name))
            except SetupError as error:
                caller.refusal = str(error)
                return caller
            self._by_token[token] = caller
        return self._by_token[token]

    def detach(self, caller: Caller) -> None:
        agent = caller.agent
        if caller not in agent.callers:
            return
        agent.callers.remove(caller)
        agent.stays_until = max(agent.stays_until, time.monotonic() + (caller.grace_s or 0))
        if agent.departure:
            agent.departure.cancel()
        agent.departure = self._loop.call_later(agent.stays_until - time.monotonic(), self._depart, agent)

    def _policy_for(self, caller: Caller) -> Policy:
        return self._settings.policy_for(caller.section, caller.flags, caller.cwd, caller.env.get("HOME"))

    def _assign(self, caller: Caller, policy: Policy) -> None:
        key = (caller.name, policy.root)
        agent = self.agents.get(key) or Agent(*key, scratch=f"{self._scratch}/{folder_name(*key)}")
        try:
            os.makedirs(agent.scratch, mode=0o700, exist_ok=True)
            os.utime(agent.scratch)
        except OSError as error:
            raise SetupError(f"Cannot create {agent.scratch}: {error.strerror}.") from None
        self.agents[key] = agent
        roots = Workspace(root=policy.root, read_roots=policy.read_roots, write_roots=policy.write_roots)
        if roots not in self._watches:
            self._watches[roots] = SharedWatch(self.watcher.watch(roots), self._supervisor.turn)
        workspace = Workspace(
            root=policy.root, read_roots=policy.read_roots, write_roots=policy.write_roots, scratch=agent.scratch
        )
        agent.watches.add(self._watches[roots])
        caller.assign(agent, policy, workspace, self._watches[roots])

    def _depart(self, agent: Agent) -> None:
        if agent.callers or self.agents.get((agent.name, agent.root)) is not agent:
            return
        for call in list(agent.running):
            call.stop(Cancelled("Its agent is gone."))
        self._supervisor.close_pools(agent, Cancelled("Its agent is gone."))
        if agent.running:
            self._loop.call_later(0.2, self._depart, agent)
            return
        del self.agents[agent.name, agent.root]
        self._forget_approvals(agent)
        in_use = {watch for present in self.agents.values() for watch in present.watches}
        for roots in [roots for roots, watch in self._watches.items() if watch not in in_use]:
            self._watches.pop(roots).close()
        try:
            os.rmdir(agent.scratch)
        except OSError:
            self._loop.run_in_executor(None, self.sweep_scratch)

    def sweep_scratch(self) -> None:
        """Blocking. A scratch folder that holds something waits a week for its agent to return."""
        present = {agent.scratch for agent in list(self.agents.values())}
        for name in os.listdir(self._scratch) if os.path.isdir(self._scratch) else ():
            folder = f"{self._scratch}/{name}"
            try:
                abandoned = folder not in present and time.time() - os.lstat(folder).st_mtime > _SCRATCH_AGE_S
            except OSError:
                continue
            if abandoned:
                shutil.rmtree(folder, ignore_errors=True)

    def apply_settings(self, *, limits_changed: bool) -> None:
        for token, caller in list(self._by_token.items()):
            if self._settings.agent_for_token(token) != caller.name:
                del self._by_token[token]
                self._refuse(caller, "This agent's token was removed.")
                self.detach(caller)
        for agent in list(self.agents.values()):
            for caller in _callers_of(agent):
                if caller.grace_s is not None or caller in agent.callers:
                    self._update(caller)
            for call in list(agent.running):
                if any(
                    not p.spec.module and p.spec.name not in self._settings.custom_tools for p in (call, *call.chain)
                ):
                    call.stop(Denied("The operator removed this tool."))
            if limits_changed:
                self._renew_workers(agent)

    def _update(self, caller: Caller) -> None:
        try:
            policy = self._policy_for(caller)
            over_http = caller.grace_s is None
            new_env = over_http and caller.set_environment(self._settings.environment_for(caller.name))
            caller.refusal = None
            if policy == caller.policy and not new_env:
                return
            agent, before = caller.agent, caller.policy
            attached = caller in agent.callers
            if policy.root != before.root:
                self.detach(caller)
            self._assign(caller, policy)
        except SetupError as error:
            self._refuse(caller, f"This agent's policy no longer holds: {error}")
            return
        self._forget_approvals(agent)
        if attached:
            caller.agent.callers.add(caller)
        for call in list(agent.running):
            if call.caller is caller and not still_allowed(call, before):
                call.stop(Denied("The operator changed this agent's policy, and it no longer allows this call."))
        self._renew_workers(agent)

    def _refuse(self, caller: Caller, reason: str) -> None:
        caller.refusal = reason
        self._forget_approvals(caller.agent)
        for call in list(caller.agent.running):
            if call.caller is caller:
                call.stop(Denied(reason))
        self._renew_workers(caller.agent)

    def _renew_workers(self, agent: Agent) -> None:
        self._supervisor.close_pools(agent, Busy("The policy changed while this call waited. Repeat it."))

    def close(self) -> None:
        self._loop.remove_reader(self.watcher.fileno())
        for agent in self.agents.values():
            if agent.departure:
                agent.departure.cancel()
        self.watcher.close()


def _callers_of(agent: Agent) -> set[Caller]:
    """A job keeps the policy of the attachment that started it, even one that has gone."""
    return agent.callers | {call.caller for call in agent.running}

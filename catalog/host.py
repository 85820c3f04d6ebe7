"""What the daemon hands to a daemon-side tool. Such a tool never blocks and never opens a workspace's files."""

from typing import Protocol

from catalog.spec import Args, Spec
from protocol.outcome import Outcome


class Host(Protocol):
    async def step(self, tool: Spec, args: Args, *, quiet: bool = False) -> Outcome:
        """Run another tool in the sandbox that it declares, under this call's approval, deadline and lock.

        `args` is not checked again. Its output joins this call's log; if `quiet`, it is the outcome's text instead.
        """

    def emit(self, data: bytes) -> None: ...

    def info(self) -> Outcome: ...

    def search_tools(self, query: str, limit: int) -> Outcome: ...

    async def output(self, call: str, offset: int, limit: int, pattern: str | None) -> Outcome: ...

    async def run_chain(self, mode: str) -> Outcome:
        """Run the steps, which were admitted and approved with this call."""

    def list_jobs(self) -> Outcome: ...

    async def wait_job(self, job: str, seconds: float, pattern: str | None) -> Outcome: ...

    def feed_job(self, job: str, data: bytes, close: bool) -> Outcome: ...

    async def stop_job(self, job: str) -> Outcome: ...

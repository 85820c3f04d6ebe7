"""One worker as the daemon sees it. Nothing that it sends is trusted, and each call given to it ends once."""

import asyncio
import logging
import os
import socket
import tempfile
import time
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol

import zmq

from broker.pool.channel import Channel
from broker.pool.launch import Launched, remove_endpoint
from protocol import wire
from protocol.errors import CallError, Failed, SetupError, TimedOut, WireError, WorkerLost
from protocol.levels import Level
from protocol.text import is_unicode
from sandbox.bubblewrap.diagnosis import diagnose
from sandbox.plan.model import Exposure, Plan, ProtectedPaths

if TYPE_CHECKING:
    from broker.pool.pool import Pool

_START_S = 60
_GRACE_S = 5
_log = logging.getLogger(__name__)


class Listener(Protocol):
    def write(self, data: bytes) -> None: ...

    def report(self, message: str) -> None: ...


class Ticket:
    """A call in a worker's hands. `done` gets its end, or None if it was never begun and may be sent again."""

    __slots__ = ("deadline", "done", "id", "listener")

    def __init__(self, number: int, done: "asyncio.Future[wire.Done | None]", listener: Listener, deadline: float):
        self.id = number
        self.done = done
        self.listener = listener
        self.deadline = deadline


class Worker:
    def __init__(self, pool: "Pool", guards: ProtectedPaths) -> None:
        self.pool = pool
        self.guards = guards
        self.users = 0
        """Calls that hold it, sent or about to be."""
        self.ready = False
        self.retired = False
        """It takes no more calls."""
        self.stuck = False
        self.tools: set[str] = set()
        self.last_used = time.monotonic()
        self.checked_in_turn = -1
        self.launched: Launched | None = None
        self._loop = asyncio.get_running_loop()
        self._tickets: dict[int, Ticket] = {}
        self._next_id = 1
        self._ending: asyncio.Future[CallError] = self._loop.create_future()
        self._greeted: asyncio.Future[None] = self._loop.create_future()
        self._socket_requests: deque[asyncio.Future[socket.socket]] = deque()
        self.crashed = False

    @property
    def state(self) -> str:
        if self._ending.done():
            return "stopping"
        return "starting" if not self.ready else "busy" if self.users else "idle"

    @property
    def plan(self) -> Plan:
        assert self.launched
        return self.launched.plan

    async def live(self, on_ready: Callable[[], None]) -> CallError:
        """Its whole life, until nothing of it is left. Returns why it ended."""
        supervisor = self.pool.supervisor
        folder, begun, errors = "", 0, ""
        channel = None
        try:
            folder = tempfile.mkdtemp(prefix="w", dir=supervisor.folder)
            self._channel = channel = Channel(supervisor.context, folder, self._receive, self._fault)
            async with supervisor.starts(self.pool.lane):
                await self._start(folder)
            if not self._ending.done():
                channel.hide()
                channel.send(self._setup())
                self.ready = True
                on_ready()
            await self._ending
        except (SetupError, OSError, zmq.ZMQError) as error:
            self.crashed = True
            self.end(Failed(f"No sandbox could be started, so nothing ran. {error}"))
        finally:
            self.end(WorkerLost("The daemon is stopping."))
            if self.launched:
                self._loop.remove_reader(self.launched.side)
                self.launched.kill()
                begun, errors = await self._loop.run_in_executor(supervisor.reapers, self.launched.reap)
            if channel:
                channel.drain()
                channel.close()
            remove_endpoint(folder)
        reason = self._ending.result()
        if errors:
            _log.warning("A worker of %s wrote: %s", self.pool.agent, errors)
            if not self.ready:
                reason = Failed(f"No sandbox could be started, so nothing ran. {diagnose(errors)}")
        self._settle(reason, begun)
        return reason

    async def _start(self, folder: str) -> None:
        if self._ending.done():
            return
        supervisor = self.pool.supervisor
        self.launched = await self._loop.run_in_executor(
            supervisor.launchers, Launched, self.pool.request, self.guards, folder, supervisor.command
        )
        self._loop.add_reader(self.launched.side, self._read_side)
        await asyncio.wait((self._greeted, self._ending), timeout=_START_S, return_when=asyncio.FIRST_COMPLETED)
        if not self._greeted.done():
            self._fault(f"it did not start within {_START_S} s")

    def _setup(self) -> wire.Setup:
        request, plan = self.pool.request, self.plan
        return wire.Setup(
            level=request.level,
            agent=self.pool.agent,
            workspace=request.workspace,
            limits=self.pool.supervisor.limits(),
            runs_commands=request.runs_commands,
            env=dict(plan.env),
            inherited=dict(plan.inherited),
            private_folders=tuple(view.path for view in plan.views if view.exposure is Exposure.PRIVATE),
            protected=_sendable(self.guards.protected),
            hidden=_sendable(self.guards.hidden),
            tracked=_sendable(self.guards.tracked),
        )

    def submit(self, call: wire.Call, listener: Listener) -> Ticket:
        call.id = self._next_id
        self._next_id += 1
        self.last_used = now = time.monotonic()
        deadline = now + call.timeout_s + _GRACE_S if call.timeout_s else float("inf")
        ticket = Ticket(call.id, self._loop.create_future(), listener, deadline)
        if self._ending.done():
            ticket.done.set_result(None)
            return ticket
        self._tickets[call.id] = ticket
        self.tools.add(call.tool)
        self._channel.send(call)
        if self.pool.request.level is Level.CONTAINER:
            self.retired = True
        return ticket

    def cancel(self, ticket: Ticket) -> None:
        if ticket.id in self._tickets:
            ticket.deadline = min(ticket.deadline, time.monotonic() + _GRACE_S)
            self._channel.send(wire.Cancel(ticket.id))

    def feed(self, ticket: Ticket, data: bytes, close: bool) -> None:
        self._channel.send(wire.Input(ticket.id, data, close))

    async def new_socket(self, family: int = socket.AF_INET) -> socket.socket:
        """A TCP socket in the worker's network namespace."""
        if self._ending.done() or not self.launched:
            raise ConnectionError("the worker is gone")
        try:
            self.launched.side.send(bytes([family]))
        except ConnectionError:  # it died before the loop could tell us
            self._fault("its process ended")
            raise
        request: asyncio.Future[socket.socket] = self._loop.create_future()
        self._socket_requests.append(request)
        async with asyncio.timeout(_START_S):
            return await request

    def enforce_deadlines(self, now: float) -> None:
        if any(now > ticket.deadline for ticket in self._tickets.values()):
            self.end(TimedOut("The call did not stop when told to, so its worker was ended."))

    def end(self, reason: CallError) -> None:
        """Calls that it has begun get `reason`."""
        self.retired = True
        if not self._ending.done():
            self._ending.set_result(reason)

    def _fault(self, cause: str) -> None:
        if not self._ending.done():
            self.crashed = True
            if not self.ready:
                self.end(Failed(f"No worker could be started, so nothing ran: {cause}."))
            self.end(
                WorkerLost(
                    f"The worker was lost: {cause}. The call was not run again, and may have had part of its effect. "
                    "Check, then repeat it."
                )
            )

    def _receive(self, message: wire.ToDaemon) -> None:
        if isinstance(message, wire.Hello):
            if self._greeted.done() or message.version != wire.VERSION:
                raise WireError(f"a greeting in protocol version {message.version}; after an upgrade, `stockade stop`")
            self._greeted.set_result(None)
            return
        ticket = self._tickets.get(message.id)
        if ticket is None:
            raise WireError("an answer to a call that it does not have")
        if isinstance(message, wire.Done):
            self.stuck = False
            self.retired = self.retired or message.spent
            self._finish(ticket, message)
        elif isinstance(message, wire.Chunk):
            ticket.listener.write(message.data)
        elif isinstance(message, wire.Progress):
            ticket.listener.report(message.message)
        elif self.pool.depth > 1:
            self.stuck = len(self._tickets) > 1
            self._finish(ticket, None)
        else:
            raise WireError("a call back that it may have begun")

    def _finish(self, ticket: Ticket, done: wire.Done | None) -> None:
        del self._tickets[ticket.id]
        if not ticket.done.done():
            ticket.done.set_result(done)

    def _read_side(self) -> None:
        assert self.launched
        try:
            data, descriptors, _, _ = socket.recv_fds(self.launched.side, 1, 1)
        except BlockingIOError:
            return
        except OSError:
            data, descriptors = b"", []
        if not data:
            self._loop.remove_reader(self.launched.side)
            self._fault("its process ended")
        elif not self._socket_requests:
            self._fault("it sent a socket that was not asked for")
        elif not (request := self._socket_requests.popleft()).done():
            if descriptors and (lent := _tcp_socket(descriptors.pop())):
                request.set_result(lent)
            else:
                request.set_exception(OSError("the sandbox has no such socket to give"))
        for descriptor in descriptors:
            os.close(descriptor)

    def _settle(self, reason: CallError, begun: int) -> None:
        for ticket in list(self._tickets.values()):
            self._finish(ticket, wire.Done(ticket.id, reason.outcome()) if ticket.id <= begun else None)
        for request in self._socket_requests:
            if not request.done():
                request.set_exception(ConnectionError("the worker is gone"))


def _tcp_socket(descriptor: int) -> socket.socket | None:
    os.set_inheritable(descriptor, False)
    try:
        lent = socket.socket(fileno=descriptor)
    except OSError:
        os.close(descriptor)
        return None
    if lent.family not in (socket.AF_INET, socket.AF_INET6) or lent.type != socket.SOCK_STREAM:
        lent.close()
        return None
    lent.setblocking(False)
    return lent


def _sendable(paths: frozenset[str]) -> frozenset[str]:
    """Names that are not Unicode cannot be sent. Their mounts, and the checks by name, still guard them."""
    return frozenset(filter(is_unicode, paths))

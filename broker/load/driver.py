"""Sending a mix at a fixed concurrency or a fixed rate, and judging every reply."""

import asyncio
import itertools
import math
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

import msgspec
from msgspec import Struct

from broker.load.clients import LoadClient, ServerMessage
from broker.load.mix import LEDGER_END, Mix, MixEntry, fill

_PATIENCE_S = 60
_MOST_OPEN = 50_000
_MOST_EXAMPLES = 5

REFUSALS = frozenset({"busy", "not_sent"})
"""The kinds of error that only say that the server was overloaded."""
_OFTEN_EXCUSED = REFUSALS | {"worker_lost"}  # these must not crowd out the fault that fails a run


class Pace(Struct, frozen=True, kw_only=True):
    """How fast calls are sent, and for how long."""

    concurrency: int = 1
    """Calls in flight for each agent."""
    rate: float | None = None
    """Calls a second from all agents together, whatever the replies do. It replaces `concurrency`."""
    calls: int | None = None
    seconds: float | None = None


class Tally:
    """The raw counts and times of one run."""

    def __init__(self) -> None:
        self.replies: Counter[str] = Counter()
        self.latencies: defaultdict[str, list[float]] = defaultdict(list)
        """By tool, of the calls that were served: those that succeeded and got the expected reply."""
        self.errors: defaultdict[str, Counter[str]] = defaultdict(Counter)
        """By tool: a status, or `wrong`, `lost`, `twice` or `rpc_error`."""
        self.examples: list[str] = []
        self.seconds = 0.0

    def fault(self, tool: str, kind: str, detail: object) -> None:
        if not self.errors[tool][kind]:
            place = len(self.examples) if kind in _OFTEN_EXCUSED else 0
            self.examples.insert(place, f"{tool}, {kind}: {str(detail)[:300]}")
            del self.examples[_MOST_EXAMPLES:]
        self.errors[tool][kind] += 1

    def add_faults_of(self, warm_up: "Tally") -> None:
        """A warm-up's timings and refusals do not count, but its wrong or lost replies do."""
        for tool, errors in warm_up.errors.items():
            for kind in errors.keys() - REFUSALS:
                self.errors[tool][f"{kind} in warm-up"] = errors[kind]
        self.examples = [*warm_up.examples, *self.examples][:_MOST_EXAMPLES]


class Driver:
    """Sends a mix to some clients. Its runs, such as a warm-up and the real one, share call numbers and ledgers."""

    def __init__(self, clients: Sequence[LoadClient], mix: Mix, root: str) -> None:
        self.tally = Tally()
        self._clients = clients
        self._root = root
        self._json_root = msgspec.json.encode(root).decode()[1:-1]
        self._order = mix.order()
        self._arguments = {entry: msgspec.json.encode(entry.arguments).decode() for entry in mix.call}
        self._numbers = itertools.count(1)
        self._open: dict[int | str | None, tuple[LoadClient, MixEntry, int, float]] = {}
        self._ledgers: defaultdict[str, dict[str, bool]] = defaultdict(dict)  # each line, and whether it must be there
        for client in clients:
            client.on_reply = self._on_reply

    async def run(self, pace: Pace) -> Tally:
        self.tally, self._pace = Tally(), pace
        self._unsent = pace.calls or math.inf
        self._started = self._last_reply = time.perf_counter()
        self._until = self._started + (pace.seconds or math.inf)
        self._drained = asyncio.Event()
        stopped = threading.Event()
        if pace.rate:
            threading.Thread(
                target=self._send_on_schedule, args=(asyncio.get_running_loop(), stopped), daemon=True
            ).start()
        else:
            for client in [*self._clients] * pace.concurrency:
                self._send(client, time.perf_counter())
        try:
            while self._open or self._has_more(time.perf_counter()):
                self._drained.clear()
                try:
                    await asyncio.wait_for(self._drained.wait(), 0.25)
                except TimeoutError:
                    if self._open and self._no_reply_can_come():
                        break
        finally:
            stopped.set()
            self._unsent = 0
        for client, entry, number, _ in self._open.values():
            self.tally.fault(entry.tool, "lost", f"call {number} got no reply. {client.end_reason}".strip())
            self._expect_in_ledger(entry, number, certain=False)
        self._open.clear()
        self.tally.seconds = self._last_reply - self._started
        return self.tally

    def _no_reply_can_come(self) -> bool:
        silence = time.perf_counter() - self._last_reply
        return silence > _PATIENCE_S or all(client.end_reason for client, *_ in self._open.values())

    def _has_more(self, now: float) -> bool:
        return self._unsent > 0 and now < self._until

    def _send_on_schedule(self, loop: asyncio.AbstractEventLoop, stopped: threading.Event) -> None:
        """Runs in a thread, because the loop's timers are coarser than a call is long."""
        assert self._pace.rate
        for count, client in enumerate(itertools.cycle(self._clients)):
            intended = self._started + count / self._pace.rate
            if not self._has_more(intended) or stopped.wait(intended - time.perf_counter()):
                return
            loop.call_soon_threadsafe(self._send, client, intended)

    def _send(self, client: LoadClient, intended: float) -> None:
        if not self._has_more(intended):
            return
        self._unsent -= 1
        number = next(self._numbers)
        entry = self._order[number % len(self._order)]
        if len(self._open) >= _MOST_OPEN:
            self.tally.fault(entry.tool, "not_sent", f"{_MOST_OPEN:,} calls were open already")
            return
        self._open[number] = (client, entry, number, intended)
        client.send(number, entry.tool, fill(self._arguments[entry], number, self._json_root).encode())

    def _on_reply(self, client: LoadClient, message: ServerMessage) -> None:
        now, tally = time.perf_counter(), self.tally
        if message.id not in self._open or self._open[message.id][0] is not client:
            tally.fault("(no call)", "twice", message)
            return
        _, entry, number, intended = self._open.pop(message.id)
        self._last_reply = now
        tally.replies[entry.tool] += 1
        result = message.result
        if result is None:
            tally.fault(entry.tool, "rpc_error", message.error)
        elif result.is_error:
            tally.fault(entry.tool, result.status, " ".join(block.text for block in result.content))
        else:
            text = result.content[0].text if len(result.content) == 1 else "\n".join(b.text for b in result.content)
            for expected in entry.expect:
                if (expected := fill(expected, number, self._root)) not in text:
                    tally.fault(entry.tool, "wrong", f"{expected!r} is not in {text!r}")
                    break
            else:
                tally.latencies[entry.tool].append(now - intended)
        if entry.ledger and (result is None or result.status in ("ok", "worker_lost", "timeout")):
            self._expect_in_ledger(entry, number, certain=result is not None and not result.is_error)
        if not self._pace.rate:
            self._send(client, now)
        if not self._open:
            self._drained.set()

    def _expect_in_ledger(self, entry: MixEntry, number: int, *, certain: bool) -> None:
        if entry.ledger:
            self._ledgers[fill(entry.ledger, number, self._root)][str(number)] = certain

    def damaged_ledgers(self) -> list[str]:
        """The ledgers that lack the line of a call that succeeded, or have a line twice or from no call."""
        damaged = []
        for name, expected in self._ledgers.items():
            path = Path(self._root, name)
            lines = Counter(path.read_text(errors="replace").splitlines() if path.is_file() else ())
            if (
                lines.pop(LEDGER_END, 0) != 1
                or any(count > 1 or line not in expected for line, count in lines.items())
                or any(certain and line not in lines for line, certain in expected.items())
            ):
                damaged.append(name)
        return damaged

"""A job: a call that goes on after its reply. Each read of it returns only what is new."""

import asyncio
import time

from broker.calls.masked_outcome import masked_picture
from broker.calls.paging import clip, paging_note, whole_characters
from broker.calls.task import CallTask
from broker.store.search import compile_pattern, matching_lines
from protocol import wire
from protocol.errors import Busy, Failed, OverLimit
from protocol.limits import KIB, MIB
from protocol.outcome import Outcome, Status
from protocol.terminal import COLUMNS, ROWS
from protocol.text import as_output, decode

_LONGEST_LINE = 4 * KIB
_ECHO_BYTES = 32 * KIB
_MOST_INPUT = 256 * MIB
_PAUSE_S = 0.02
_QUIET_AT_PROMPT_S = 0.3
_QUIET_S = 2.0


class Job:
    def __init__(self, task: CallTask) -> None:
        self.task = task
        self.execution = task.execution
        self.id = task.execution.call.request.id
        self.has_terminal = task.execution.call.options.terminal
        self._read_to = 0
        self._matched_to: dict[str, int] = {}
        """For each pattern that was waited for, where its next search begins."""
        self._matched_screens: dict[str, wire.Picture | None] = {}
        self._input_bytes = 0
        self._input_closed = False

    @property
    def status(self) -> Status:
        return self.task.future.result().status if self.task.future.done() else Status.RUNNING

    @property
    def seconds(self) -> float:
        return (self.task.ended or time.monotonic()) - self.execution.started

    @property
    def unread_bytes(self) -> int:
        return self._size - self._read_to

    @property
    def _size(self) -> int:
        return log.size if (log := self.execution.output.log) else 0

    @property
    def _screen(self) -> wire.Picture | None:
        screen = None if self.task.ended else self.execution.screen
        return screen and masked_picture(screen, self.execution.caller.secrets.masker)

    def read(self, budget: int) -> Outcome:
        """Its status, its output since the last read, and the screen of a full-screen program."""
        future, log = self.task.future, self.execution.output.log
        if future.done():
            end = future.result()
            outcome = Outcome(end.text, end.status, end.notes, end.exit_code, end.truncated, {"job": self.id})
            if end.status is Status.OK:
                outcome.notes += (f"Job {self.id} has finished.",)
        else:
            advice = f'JobWait(job="{self.id}") waits for its end or for a `pattern`; JobStop ends it.'
            if self.has_terminal:
                advice = f'JobInput(job="{self.id}") types `text` and `keys`; if it is not listed, RunChain calls it.'
            notes = (f"It goes on as job {self.id}. {advice}", *self.execution.progress.network_notes())
            if self.execution.progress.is_paused:
                notes = ("The user has paused it. It loses no time, and goes on when they resume it.", *notes)
            outcome = Outcome(None, Status.RUNNING, notes, facts={"job": self.id})
        if log and outcome.text is not None:
            outcome.notes += (f'The full log: Output(call="{self.id}").',)
            self._read_to = log.size
        elif log:
            ending = log.last(3)
            cut_short = 0 if future.done() else len(ending) - len(whole_characters(ending))
            read_to = max(self._read_to, log.size - cut_short)
            outcome.text, omitted = clip(log, self._read_to, budget, read_to)
            self._read_to = read_to
            if omitted:
                outcome.truncated = True
                outcome.notes += (paging_note(self.id, omitted),)
        if screen := self._screen:
            lines = outcome.text and outcome.text.removesuffix("\n") + "\n--- screen ---\n"
            outcome.text = f"{lines or ''}{screen.text}\n"
            cursor = f"row {screen.row}, column {screen.column}"
            outcome.notes += (f"Its screen is shown ({ROWS} rows of {COLUMNS}), with the cursor at {cursor}.",)
        return outcome

    async def wait_for_prompt(self, seconds: float) -> None:
        """Until its program seems to wait for input. Nothing says so, but a screen or an unfinished line is a sign."""
        changed_at = time.monotonic()
        give_up, quiet_s, seen = changed_at + seconds, _QUIET_S, (self._size, self._screen)
        while not self.task.future.done() and (left := min(give_up, changed_at + quiet_s) - time.monotonic()) > 0:
            await self.execution.progress.until_changed(left)
            await asyncio.sleep(_PAUSE_S)
            if seen != (seen := (self._size, self._screen)):
                log = self.execution.output.log
                prompts = self._screen.text if self._screen else log and log.last(1) != b"\n"
                changed_at, quiet_s = time.monotonic(), _QUIET_AT_PROMPT_S if prompts else _QUIET_S

    def mark(self) -> tuple[int, wire.Picture | None]:
        """For `has_echoed`, before anything is typed."""
        return self._size, self._screen

    def has_echoed(self, typed: str, since: tuple[int, wire.Picture | None]) -> bool:
        """Whether its terminal has shown each word of this."""
        log, screen = self.execution.output.log, self._screen
        shown = decode(log.read(since[0], _ECHO_BYTES)) if log else ""
        shown += screen.text if screen and screen != since[1] else ""
        return all(word in shown for word in set(typed.split())) if len(typed) <= _ECHO_BYTES else False

    def pass_over_output(self, pattern: str) -> None:
        """Let a pattern match only what comes from now on."""
        self._matched_to[pattern], self._matched_screens[pattern] = self._size, self._screen

    async def wait_for_line(self, pattern: str, seconds: float) -> str | None:
        """The first matching line since this pattern last matched, or None once the job or the time has ended."""
        regex, future = compile_pattern(pattern), self.task.future
        give_up = time.monotonic() + seconds
        # Not only unread output is searched: a ready line may have come with an earlier reply.
        searched = self._matched_to.get(pattern, 0)
        while True:
            ended, size, screen = future.done(), self._size, self._screen
            if log := self.execution.output.log:
                async for position, line in matching_lines(log, regex, searched):
                    self._matched_to[pattern] = max(position + 1, size)
                    return line
                recent = log.read(start := max(searched, size - _LONGEST_LINE), size - start)
                searched = start + recent.rfind(b"\n") + 1
            if screen and screen != self._matched_screens.get(pattern):
                for row in as_output(screen.text).encode().splitlines():
                    if regex.search(row):
                        self._matched_screens[pattern] = screen
                        return decode(row)
            left = give_up - time.monotonic()
            if ended or left <= 0:
                return None
            if not future.done() and (size, screen) == (self._size, self._screen):
                await self.execution.progress.until_changed(left)
                await asyncio.sleep(_PAUSE_S)

    def feed(self, data: bytes, keys: tuple[str, ...], close: bool) -> None:
        call, worker, ticket = self.execution.call, self.execution.worker, self.execution.ticket
        if self.task.ended:
            raise Failed(f"Job {self.id} has ended, so nothing was sent. JobOutput shows how, and its last output.")
        if self._input_closed:
            raise Failed(f"Job {self.id} takes no more input, since its input was closed.")
        has_stdin = getattr(call.args, "stdin", None) is not None
        if self.has_terminal:
            keys, close = (*keys, "Ctrl-D") if close else keys, False
        elif keys:
            raise Failed(f"Job {self.id} has no terminal to press keys on. Start it with `terminal`, or send `text`.")
        elif not call.options.background or not call.spec.is_worker_command or has_stdin:
            raise Failed(f"Job {self.id} has no open input. Start a command with `background`, and without `stdin`.")
        if not (worker and ticket):
            raise Busy(f"Job {self.id} has not started yet. Try again shortly.")
        if self._input_bytes + len(data) > _MOST_INPUT:
            raise OverLimit("A job takes at most 256 MiB of input. Give it a file instead.")
        worker.feed(wire.Input(ticket.id, data, close, keys))
        self._input_bytes += len(data) + len(keys)
        self._input_closed = close

"""A call's output, masked before it is stored."""

import asyncio
from collections.abc import Callable, Iterable

from broker.agents.caller import Caller
from broker.calls.execution import CallOutput, CallProgress, Execution
from broker.calls.masked_outcome import masked_outcome, masked_picture
from broker.store.masking import MaskedStream, masker_for
from broker.store.output import Log
from protocol import wire
from protocol.limits import MIB
from protocol.outcome import Outcome

_MOST_WAITING = 16 * MIB

Comparison = Callable[[Caller, bytes], asyncio.Task[None] | None]
"""What to wait for before masking this data, if anything. See `CommittedValues.needed_for`."""


class MaskedOutput(CallOutput):
    """What a tool reads back from its own steps goes through `branch`, which masks nothing."""

    pipe: Log | None = None
    """For a chain's step that feeds the next: all its output, unmasked."""
    progress: CallProgress | None = None
    """Told when output that was held back is stored."""
    stream: MaskedStream | None = None
    _awaited: asyncio.Task[None] | None = None

    def __init__(
        self,
        new_log: Callable[[], Log],
        caller: Caller,
        comparison: Comparison,
        echo: CallOutput | None = None,
        is_job: bool = False,
    ) -> None:
        super().__init__(new_log, echo)
        self._caller = caller
        self._comparison = comparison
        self._is_job = is_job
        caller.secrets.update()  # before the call can take a value out of its file
        self._waiting = bytearray()

    def append(self, data: bytes) -> None:
        if self.pipe:
            self.pipe.append(data)
        self.stream = self.stream or MaskedStream(is_waiting=self._is_job)
        self._waiting += data
        if not self._awaited and (awaited := self._comparison(self._caller, self.stream.peek(data))):
            self._awaited = awaited
            awaited.add_done_callback(lambda _: self._store())
        if not self._awaited or self._awaited.done() or len(self._waiting) > _MOST_WAITING:
            self._store()

    async def flush(self) -> None:
        """Store all that was held back."""
        try:
            if self._awaited:
                await asyncio.wait((self._awaited,))
        finally:
            self._store(is_last=True)

    def _store(self, *, is_last: bool = False) -> None:
        if not self.stream:
            return
        if self._awaited and self._awaited.done():
            self._awaited = None
        data, self._waiting = bytes(self._waiting), bytearray()
        if masked := self.stream.feed(data, self._caller.secrets.masker, is_last=is_last):
            super().append(masked)
            if self.progress:
                self.progress.notify()


class CredentialFilter:
    """Masks the credentials that a worker's sandbox holds in all that it sends, so that no pipe carries them either."""

    def __init__(self, execution: Execution, credentials: Iterable[str]) -> None:
        self._execution = execution
        self._masker = masker_for(frozenset(("", value) for value in credentials))
        self._stream = MaskedStream(is_waiting=execution.call.options.background)

    def begin(self, argv: list[str]) -> None:
        self._execution.begin([self._masker.text(word) for word in argv])

    def write(self, data: bytes, *, is_last: bool = False) -> None:
        if masked := self._stream.feed(data, self._masker, is_last=is_last):
            self._execution.write(masked)

    def report(self, message: str) -> None:
        self._execution.report(self._masker.text(message))

    def show(self, picture: wire.Picture | None) -> None:
        self._execution.show(picture and masked_picture(picture, self._masker))

    def finish(self, outcome: Outcome) -> Outcome:
        self.write(b"", is_last=True)
        return masked_outcome(outcome, self._masker)


async def flush(execution: Execution) -> None:
    """Once its program has ended. A stop that comes now does not change how that ended."""
    if isinstance(execution.output, MaskedOutput) and execution.output.stream:
        try:
            await execution.output.flush()
        except asyncio.CancelledError:
            execution.progress.take_stop()

"""Keeping credentials out of what a worker sends."""

import os
from collections.abc import Iterable

from msgspec.structs import replace

from broker.pool.worker import OutputSink
from broker.store.masking import MASK, mask
from protocol import wire
from protocol.outcome import Outcome


class Masker:
    """Stands between a worker that holds credentials and the call's log."""

    def __init__(self, sink: OutputSink, secrets: Iterable[str]) -> None:
        self._sink = sink
        self._secrets = sorted(filter(None, secrets), key=len, reverse=True)
        self._encoded = [os.fsencode(secret) for secret in self._secrets]
        self._held = b""

    def write(self, data: bytes) -> None:
        data = self._held + data
        for secret in self._encoded:
            data = data.replace(secret, MASK.encode())
        # A secret may be cut in two by the end of a chunk.
        safe = min(
            (
                start
                for secret in self._encoded
                for start in range(max(0, len(data) - len(secret) + 1), len(data))
                if secret.startswith(data[start:])
            ),
            default=len(data),
        )
        self._held = data[safe:]
        if safe:
            self._sink.write(data[:safe])

    def report(self, message: str) -> None:
        self._sink.report(self._masked(message))

    def show(self, picture: wire.Picture | None) -> None:
        self._sink.show(picture and wire.Picture(self._masked(picture.text), picture.row, picture.column))

    def finish(self, outcome: Outcome) -> Outcome:
        if self._held:
            self._sink.write(self._held)
        text = outcome.text and self._masked(outcome.text)
        return replace(outcome, text=text, notes=tuple(map(self._masked, outcome.notes)))

    def _masked(self, text: str) -> str:
        return mask(text, self._secrets)

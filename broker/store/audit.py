"""The audit log: one JSON line for each call and event. Only the daemon's event loop writes it."""

import asyncio
import contextlib
import logging
import os
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

import msgspec

from broker.store.audit_files import VERSION, count_unwritten, current_path, rotate, unwritten_path
from broker.store.home import Home
from broker.store.masking import NO_SECRETS, Masker
from broker.store.scrubbing import loggable, scrub
from protocol.errors import SetupError
from protocol.limits import KIB, MIB, Limits
from protocol.outcome import Changed

_FLUSH_AFTER_S = 0.1
_FLUSH_AT_BYTES = 256 * KIB
_MOST_UNWRITTEN_BYTES = 16 * MIB
_log = logging.getLogger(__name__)


class LoggedCall(msgspec.Struct, omit_defaults=True, gc=False):
    v: int
    time: datetime
    kind: str
    id: int | str
    agent: str
    root: str
    tool: str
    arguments: dict[str, Any]
    level: str | None
    approval: str | None
    status: str
    duration_ms: float
    facts: dict[str, Any] | None = None
    reason: str = ""
    command: str = ""
    changes: list[dict[str, Any]] | None = None


def loggable_changes(changes: Sequence[Changed], masker: Masker) -> list[dict[str, Any]]:
    return [
        {"number": it.number, "files": [scrub(path, masker) for path in it.files[:100]], "count": it.count}
        for it in changes
    ]


class AuditLog:
    def __init__(self, home: Home, limits: Callable[[], Limits]) -> None:
        self.problem: str | None = None
        """Why lines are not reaching the disk. They wait in memory meanwhile."""
        self._path = current_path(home)
        self._limits = limits
        self._encode_into = msgspec.json.Encoder().encode_into
        self._buffer = bytearray()
        self._timer: asyncio.TimerHandle | None = None
        self._descriptor: int | None = None
        self._size = 0
        self._mid_line = False
        self._unwritten_path = unwritten_path(home)
        self._lost = count_unwritten(home)
        """Lines that are gone, here or with an earlier daemon, and that no `lines_lost` line counts yet."""
        self._lost_in_buffer = 0
        """What a `lines_lost` line at the start of the buffer counts."""
        try:
            self._open()
        except OSError as error:
            raise SetupError(f"Cannot open the audit log, {self._path}: {error.strerror}.") from None
        self._record_unwritten(self._lost)  # the file is made now, while there may still be room for its name
        self._report_lost()

    def call(
        self,
        *,
        id: int | str,
        agent: str,
        root: str,
        tool: str,
        arguments: dict[str, Any],
        level: str | None,
        approval: str | None,
        status: str,
        duration_ms: float,
        masker: Masker,
        facts: Mapping[str, Any] | None = None,
        reason: str = "",
        command: str = "",
        changes: Sequence[Changed] = (),
    ) -> LoggedCall:
        """`command` must have been masked."""
        self._append(
            line := LoggedCall(
                VERSION,
                datetime.now(UTC),
                "call",
                id,
                agent if agent.isascii() else scrub(agent),
                root if root.isascii() else scrub(root),
                tool if len(tool) < 20 and tool.isalnum() else scrub(tool, masker),  # an unknown one is any text
                loggable(arguments, masker),
                level,
                approval,
                status,
                duration_ms,
                loggable(dict(facts), masker) if facts else None,
                reason and scrub(reason, masker),
                command,
                loggable_changes(changes, masker) if changes else None,
            )
        )
        return line

    def job_end(self, changes: Sequence[Changed], masker: Masker, **fields: Any) -> None:
        head = {"v": VERSION, "time": datetime.now(UTC), "kind": "job_end"}
        more = {"changes": loggable_changes(changes, masker)} if changes else {}
        self._append({**head, **loggable(fields, NO_SECRETS), **more})

    def event(self, kind: str, **fields: Any) -> None:
        head = {"v": VERSION, "time": datetime.now(UTC), "kind": kind}
        self._append({**head, **loggable(fields, NO_SECRETS), **head})

    def flush(self) -> None:
        """Hand the lines to the kernel, where a crash of the daemon cannot lose them."""
        if not self._buffer:
            return
        try:
            self._write()
        except OSError as error:
            if not self.problem:
                _log.error("Cannot write the audit log: %s", error)
            self.problem = f"Cannot write the audit log, {self._path}: {error.strerror}."
            waiting = self._buffer.count(b"}\n") - bool(self._lost_in_buffer)
            self._record_unwritten(waiting + self._lost_in_buffer + self._lost)
            return
        if self.problem or self._lost_in_buffer:
            self.problem, self._lost_in_buffer = None, 0
            self._record_unwritten(self._lost)
            self._report_lost()

    def _report_lost(self) -> None:
        if self._lost:
            self._lost_in_buffer, self._lost = self._lost, 0
            self.event("lines_lost", count=self._lost_in_buffer)
            self.flush()

    def _record_unwritten(self, count: int) -> None:
        """Leave word for the next daemon, in case this one ends before the disk has room again."""
        with contextlib.suppress(OSError), open(self._unwritten_path, "ab") as file:
            file.truncate(count)

    def close(self) -> None:
        self.flush()
        if self._timer:
            self._timer.cancel()
            self._timer = None
        self._close_file()

    def _append(self, record: object) -> None:
        buffer = self._buffer
        if len(buffer) > _MOST_UNWRITTEN_BYTES:
            self._lost += 1
            return
        if self._timer is None:
            self._follow_path()  # not left to the timer: a reply flushes the line before that
        self._encode_into(record, buffer, -1)
        buffer.append(10)
        if len(buffer) > _FLUSH_AT_BYTES:
            self.flush()
        if self._timer is None:
            try:
                self._timer = asyncio.get_running_loop().call_later(_FLUSH_AFTER_S, self._on_timer)
            except RuntimeError:
                self.flush()

    def _on_timer(self) -> None:
        self._timer = None
        self._follow_path()
        self.flush()
        if self._buffer and self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(_FLUSH_AFTER_S * 10, self._on_timer)

    def _follow_path(self) -> None:
        """Someone may have moved, removed or emptied the file."""
        with contextlib.suppress(OSError):
            if self._descriptor is not None and os.path.samestat(
                now := os.stat(self._path), os.fstat(self._descriptor)
            ):
                self._size = now.st_size
                return
        self._close_file()

    def _write(self) -> None:
        limits = self._limits()
        if self._size and not self._mid_line and self._size + len(self._buffer) > limits.audit_bytes:
            self._close_file()
            rotate(self._path, limits.audit_files)
        descriptor = self._open() if self._descriptor is None else self._descriptor
        while self._buffer:
            written = os.write(descriptor, self._buffer)
            self._size += written
            self._mid_line = self._buffer[written - 1] != 10
            del self._buffer[:written]

    def _open(self) -> int:
        os.makedirs(os.path.dirname(self._path), mode=0o700, exist_ok=True)
        self._descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600)
        self._size = os.fstat(self._descriptor).st_size
        if self._size and not self._mid_line and os.pread(self._descriptor, 1, self._size - 1) != b"\n":
            self._buffer.insert(0, 10)  # a crash tore the last line, and the next must not be joined to it
            self._mid_line = True
        return self._descriptor

    def _close_file(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
        self._descriptor, self._size = None, 0

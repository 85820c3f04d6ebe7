"""Writing to a program's input without ever waiting for it to read."""

import contextlib
import os
import select
from collections import deque


class Feed:
    """Owns a descriptor. `poller` wakes when more can be written."""

    def __init__(self, descriptor: int, poller: "select.poll") -> None:
        os.set_blocking(descriptor, False)
        self._descriptor: int | None = descriptor
        self._poller = poller
        self._unsent: deque[memoryview] = deque()
        self._ends = False

    @property
    def is_behind(self) -> bool:
        return bool(self._unsent)

    def add(self, data: bytes, *, last: bool = False) -> None:
        if self._descriptor is not None:
            self._unsent.append(memoryview(data))
            self._ends |= last
            self.send()

    def send(self) -> None:
        if self._descriptor is None:
            return
        try:
            while self._unsent:
                self._unsent[0] = self._unsent[0][os.write(self._descriptor, self._unsent[0]) :]
                if not self._unsent[0]:
                    self._unsent.popleft()
        except BlockingIOError:
            self._poller.register(self._descriptor, select.POLLOUT)
            return
        except BrokenPipeError:
            self._ends = True
        if self._ends:
            self.close()
        else:
            self._stop_polling(self._descriptor)

    def close(self) -> None:
        if self._descriptor is not None:
            self._stop_polling(self._descriptor)
            os.close(self._descriptor)
            self._descriptor = None
            self._unsent.clear()

    def _stop_polling(self, descriptor: int) -> None:
        with contextlib.suppress(KeyError):
            self._poller.unregister(descriptor)

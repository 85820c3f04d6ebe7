"""When a pool may start its next worker. Pure: it is handed the time and the jitter."""

_FIRST_S = 0.1
_MOST_S = 10.0


class Backoff:
    def __init__(self) -> None:
        self._failures = 0
        self._not_before = 0.0

    def failed(self, now: float, jitter: float) -> None:
        """`jitter` is from 0 to 1. The first failure costs no wait."""
        if self._failures:
            delay = min(_FIRST_S * 2 ** min(self._failures - 1, 10), _MOST_S)
            self._not_before = now + delay * (1 - jitter / 4)
        self._failures += 1

    def succeeded(self) -> None:
        self._failures = 0
        self._not_before = 0.0

    def delay(self, now: float) -> float:
        return max(0.0, self._not_before - now)

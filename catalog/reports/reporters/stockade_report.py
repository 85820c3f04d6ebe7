"""A pytest plugin that writes the run's results beside itself, as JSON. It runs in the project's own Python.

pytest writes one JUnit file at most, which the project may want for itself, and leaves test ids and deselected tests
out of it.
"""

from __future__ import annotations

import json
import linecache
import re
import time
from itertools import takewhile
from pathlib import Path
from typing import Any

import pytest

_REPORT = Path(__file__).with_suffix(".json")
_LINES_BEFORE = 2


def pytest_configure(config: Any) -> None:
    # pytest-xdist's workers send their results to the first process, and a test may call pytest.main itself.
    if not hasattr(config, "workerinput") and not _REPORT.exists():
        config.pluginmanager.register(Recorder(config))


class Recorder:
    def __init__(self, config: Any) -> None:
        self._config = config
        self._clock = time.monotonic  # tests may replace the module's
        self._started = self._clock()
        self._remarks: list[str] = []
        self._has_run = False

    def pytest_sessionstart(self) -> None:
        self._has_run = True
        _REPORT.touch()  # it stays empty if a test ends the process

    def pytest_keyboard_interrupt(self, excinfo: Any) -> None:
        self._remarks.append(f"{excinfo.typename}: {excinfo.value}\n")

    def pytest_sessionfinish(self, session: Any) -> None:
        if session.shouldfail:
            self._remarks.append(f"{session.shouldfail}\n")

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_terminal_summary(self) -> Any:
        """Keep what other plugins add, such as a coverage table. pytest's own sections are written outside this."""
        writer = self._config.get_terminal_writer()
        write = writer.write

        def write_and_keep(text: str, **markup: bool) -> None:
            self._remarks.append(text)
            write(text, **markup)

        writer.write = write_and_keep
        yield
        writer.write = write

    def pytest_unconfigure(self) -> None:
        if not self._has_run:
            return
        stats = self._config.pluginmanager.get_plugin("terminalreporter").stats
        results = {
            "seconds": self._clock() - self._started,
            "counts": {
                kind: sum(getattr(item, "count_towards_summary", True) for item in items)
                for kind, items in stats.items()
                if kind
            },
            "failures": [self._failure(kind, item) for kind in ("failed", "error") for item in stats.get(kind, ())],
            "remarks": _valid("".join(self._remarks)),
            "only_collected": self._config.option.collectonly,
        }
        _REPORT.write_bytes(json.dumps(results).encode())

    def _failure(self, kind: str, report: Any) -> dict[str, str]:
        wanted = getattr(self._config.option, "showcapture", "all")
        sections = [
            f"{title}:\n{text.rstrip()}" for title, text in report.sections if wanted in ("all", *title.split())
        ]
        return {
            "kind": kind,
            "name": _valid(self._config.cwd_relative_nodeid(report.nodeid)),
            "trace": _valid(report.longreprtext),
            "lead_up": _valid(self._lead_up(report)),
            "output": _valid("\n".join(sections)),
        }

    def _lead_up(self, report: Any) -> str:
        """The lines right above that of the trace's first frame. They often make what the test asserts."""
        try:
            frame = report.longrepr.chain[0][0].reprentries[0]  # of chained exceptions, the earliest comes first
            path, number = str(self._config.invocation_params.dir / frame.reprfileloc.path), frame.reprfileloc.lineno
        except (AttributeError, IndexError):  # no trace, as for a doctest or a strict xfail
            return ""
        *above, failed = (linecache.getline(path, line) for line in range(number - _LINES_BEFORE, number + 1))
        # Only those of the same block, since the trace shows its line without the indent.
        in_block = re.compile(re.escape(failed[: len(failed) - len(failed.lstrip())]) + r"[^\s)\]}]")
        kept = [*takewhile(in_block.match, reversed(above))] if frame.style == "short" and failed[:1].isspace() else []
        return "".join(f"    {line.lstrip()}" for line in reversed(kept))


def _valid(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()

"""Running a command so that its machine format can be read, while its log stays text for people."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

import msgspec

from catalog.context import Context, Finished
from catalog.reports.report import Problem
from catalog.spec import Argv, Command

Record = TypeVar("Record")


def run(
    command: Command, ctx: Context, argv: Argv | None = None, translate: Callable[[bytes], bytes] | None = None
) -> Finished:
    """Run the command, with `argv` in place of its own arguments if that is given."""
    argv = command.argv if argv is None else argv
    return ctx.run(argv, program=command.program, env=command.env, stdin=command.stdin, translate=translate)


def has_option(argv: Iterable[str], *names: str) -> bool:
    return any(item.partition("=")[0] in names for item in argv)


def report_folder() -> TemporaryDirectory[str]:
    """A new, empty folder, so that no earlier run's report is read. Not in TMPDIR, which may be in the workspace."""
    return TemporaryDirectory(prefix="stockade-report-", dir="/tmp", ignore_cleanup_errors=True)


def reporter_source(name: str) -> str:
    """One of `reporters/`, which run inside the project's own test runner."""
    return (Path(__file__).parent / "reporters" / name).read_text(encoding="utf-8")


def read_report(path: str) -> bytes:
    """Empty if the program wrote none."""
    return Path(path).read_bytes() if os.path.isfile(path) else b""


def decoded(data: bytes, kind: type[Record]) -> Record | None:
    try:
        return msgspec.json.decode(data, type=kind)
    except ValueError:
        return None


def as_log(problems: Iterable[Problem], ctx: Context) -> str:
    """A linter's findings as lines of text, for one that prints none beside its machine format."""
    return "".join(f"{problem.place.removeprefix(ctx.cwd + '/')}: {problem.message}\n" for problem in problems)


class JsonLines:
    """A `translate` for output in which some lines are JSON objects. `take` gets each line, and returns its text.

    Only an unfinished line that may be an object is held back, so that the log shows where a program hangs.
    """

    def __init__(self, take: Callable[[bytes], bytes]) -> None:
        self._take = take
        self._held = bytearray()
        self._within_text = False

    def __call__(self, piece: bytes) -> bytes:
        text = []
        for part in piece.splitlines(keepends=True) or [b""]:
            self._held += part
            is_object = not self._within_text and self._held.startswith(b"{")
            if self._held and (not is_object or not part or part.endswith(b"\n")):
                text.append(self._take(bytes(self._held)))
                self._held.clear()
                self._within_text = not part.endswith(b"\n")
        return b"".join(text)

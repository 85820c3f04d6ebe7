"""Parsing in a process of its own.

The grammars are native code that keeps Python's lock, so no signal handler runs meanwhile. Some texts take them
quadratic time, and they can overflow the stack. A forked child can be ended, and takes only itself down. The worker
waits for it as for any file, so it still keeps its deadline and hands back the calls behind a slow one.
"""

import os
import re
import resource
import signal
from collections.abc import Callable
from typing import TYPE_CHECKING, Concatenate, NoReturn, ParamSpec, Self, TypeVar

from catalog.syntax.languages import Language, require_language
from protocol.errors import Invalid
from protocol.limits import MIB
from protocol.text import quoted, size

if TYPE_CHECKING:
    from multiprocessing.connection import Connection

    from ast_grep_py import SgNode

MOST_BYTES = 2 * MIB
_MEMORY = 2048 * MIB
_CPU_S = 1.0
_CPU_S_PER_MIB = 4.0

P = ParamSpec("P")
T = TypeVar("T")


class Unparsable(Invalid):
    """A file is too much for the parser."""


def check_size(path: str, length: int) -> None:
    if length > MOST_BYTES:
        raise Unparsable(
            f"{quoted(path)} is {size(length)}, and files are parsed up to {size(MOST_BYTES)}. Use Grep for it."
        )


def parse(language: Language, text: str) -> "SgNode":
    """Only for a function that a Parser runs. Positions in the tree count characters of `text`."""
    from ast_grep_py import SgRoot

    # The parser takes only Unicode, and a byte that the file's encoding cannot read is a lone surrogate here.
    return SgRoot(text if text.isascii() else re.sub("[\ud800-\udfff]", "_", text), language.grammar).root()


class Parser:
    """`with Parser() as parser:`. One child serves every file of a call, and is replaced if it dies."""

    def __init__(self) -> None:
        self._child: tuple[int, Connection] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()

    def run(
        self,
        function: Callable[Concatenate[Language, str, P], T],
        path: str,
        text: str,
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> T:
        """`function(language, text, ...)`, for the file at `path`. Raises Invalid for another language."""
        language = require_language(path)
        check_size(path, len(text))
        _, connection = self._child = self._child or _start()
        try:
            connection.send((function, path, text if "\n" in text else text.replace("\r", "\n"), args, kwargs))
            result: T | Exception = connection.recv()
        except (EOFError, ConnectionError):
            why = "took too long" if self._stop() == signal.SIGPROF else "failed"
            raise Unparsable(f"The {language.title} parser {why} on {quoted(path)}. Use Grep for it.") from None
        if isinstance(result, Exception):
            raise result
        return result

    def _stop(self) -> int:
        """Returns the signal that ended the child."""
        if self._child is None:
            return 0
        (pid, connection), self._child = self._child, None
        os.kill(pid, signal.SIGKILL)
        connection.close()
        return -os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def _start() -> "tuple[int, Connection]":
    from multiprocessing.connection import Pipe

    import ast_grep_py  # noqa: F401 - loaded once here, instead of in every child

    ours, theirs = Pipe()
    if not (pid := os.fork()):
        ours.close()
        _serve(theirs)
    theirs.close()
    return pid, ours


def _serve(connection: "Connection") -> NoReturn:
    try:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        allowed = resource.getrlimit(resource.RLIMIT_DATA)[0]
        resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY if allowed < 0 else min(allowed, _MEMORY),) * 2)
        signal.signal(signal.SIGPROF, signal.SIG_DFL)
        while True:
            function, path, text, args, kwargs = connection.recv()
            # Processor time, so that a busy machine gives the same answers.
            signal.setitimer(signal.ITIMER_PROF, _CPU_S + _CPU_S_PER_MIB * len(text) / MIB)
            try:
                result = function(require_language(path), text, *args, **kwargs)
            except (MemoryError, RecursionError):
                break
            except Exception as error:
                result = error
            connection.send(result)
    finally:
        os._exit(1)

"""Running a parser of untrusted files in a forked child, which can be ended and takes only itself down.

Native code keeps Python's lock, so no signal handler runs meanwhile. Some files take it quadratic time, and it can
overflow the stack. The worker waits for the child as for any file, so it keeps its deadline and hands back the calls
behind a slow one.
"""

import contextlib
import gc
import os
import pickle
import resource
import select
import signal
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO, NamedTuple, NoReturn, Self, TypeVar

from protocol.errors import CallError, OverLimit
from protocol.limits import MIB
from protocol.text import quoted, size

_MEMORY = 1024 * MIB
_IDLE_S = 60

T = TypeVar("T")


class ChildDied(Exception):
    def __init__(self, *, was_slow: bool) -> None:
        self.was_slow = was_slow


class _Process(NamedTuple):
    pid: int
    jobs: BinaryIO
    answers: BinaryIO


class Child:
    """`with Child() as child:`. One process serves every job, and is replaced if it dies.

    Without `with`, it outlasts the call, until it has been idle for a minute. Then turn `shares_files` off.
    """

    def __init__(self, memory: int = _MEMORY, *, shares_files: bool = True) -> None:
        self._memory = memory
        self._shares_files = shares_files
        self._process: _Process | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def call(self, job: Callable[[], T], cpu_s: float) -> T:
        """Its result or its CallError, or else ChildDied. Jobs after the first are pickled."""
        is_reused = self._process is not None
        try:
            if self._process:
                _send((job, cpu_s), self._process.jobs)
            else:
                with _uninterrupted():
                    self._process = _start(job, cpu_s, self._memory, self._shares_files)
            result: T | CallError = pickle.load(self._process.answers)
        except (EOFError, BrokenPipeError, pickle.UnpicklingError):
            was_slow = self.stop() == signal.SIGPROF
            if is_reused and not was_slow:  # it may have ended before this job
                return self.call(job, cpu_s)
            raise ChildDied(was_slow=was_slow) from None
        except BaseException:  # its answer would be taken for the next job's
            self.stop()
            raise
        if isinstance(result, CallError):
            raise result
        return result

    def stop(self) -> int:
        """Returns the signal that ended the process."""
        if self._process is None:
            return 0
        with _uninterrupted():
            (pid, jobs, answers), self._process = self._process, None
            os.kill(pid, signal.SIGKILL)
            answers.close()
            with contextlib.suppress(BrokenPipeError):
                jobs.close()
            return -os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def isolated(job: Callable[[], T], path: str, *, cpu_s: float = 10) -> T:
    """What `job` makes of the file `path`. Raises OverLimit if it crashes, or passes its time or memory."""
    try:
        with Child() as child:
            return child.call(job, cpu_s)
    except ChildDied:
        raise OverLimit(
            f"{quoted(path)} is damaged, or takes more than {cpu_s:g} s or {size(_MEMORY)} to read. "
            "Ask for another part of it, or use a script."
        ) from None


@contextlib.contextmanager
def _uninterrupted() -> Iterator[None]:
    """A cancellation is raised from the worker's timer. Amid a start or a stop, that would leave the process behind."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, ())
    try:
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGALRM})
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _send(value: object, pipe: BinaryIO) -> None:
    pickle.dump(value, pipe)
    pipe.flush()


def _start(job: Callable[[], object], cpu_s: float, memory: int, shares_files: bool) -> _Process:
    (their_jobs, jobs), (answers, their_answers) = os.pipe(), os.pipe()
    with open(their_jobs, "rb") as reading, open(their_answers, "wb") as writing, contextlib.ExitStack() as ours:
        ends = ours.enter_context(open(jobs, "wb")), ours.enter_context(open(answers, "rb"))
        if not (pid := os.fork()):
            ours.close()
            _serve(job, cpu_s, memory, shares_files, reading, writing)
        ours.pop_all()
    return _Process(pid, *ends)


def _serve(
    job: Callable[[], Any], cpu_s: float, memory: int, shares_files: bool, jobs: BinaryIO, answers: BinaryIO
) -> NoReturn:
    try:
        gc.freeze()  # a collection would copy the pages of all the worker's objects
        if not shares_files:  # it would keep their locks
            for descriptor in set(map(int, os.listdir("/proc/self/fd"))) - {0, 1, 2, jobs.fileno(), answers.fileno()}:
                os.closerange(descriptor, descriptor + 1)
        most = min(memory, resource.getrlimit(resource.RLIMIT_DATA)[0] % 2**63)
        resource.setrlimit(resource.RLIMIT_DATA, (most, most))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        signal.signal(signal.SIGPROF, signal.SIG_DFL)
        while True:
            signal.setitimer(signal.ITIMER_PROF, cpu_s)  # processor time, so that a busy machine gives the same answers
            try:
                result = job()
            except CallError as error:
                result = error
            _send(result, answers)
            if not select.select([jobs], [], [], _IDLE_S)[0]:
                break
            job, cpu_s = pickle.load(jobs)
    finally:
        os._exit(1)

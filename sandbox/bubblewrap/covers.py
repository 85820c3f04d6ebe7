"""Mounting the protected and hidden paths once bubblewrap has built the rest of a sandbox.

bubblewrap reads the whole mount table again after each mount, so 2,000 of them take it ten seconds. It also fails if
the host replaces one of the files meanwhile.
"""

import marshal
import os
import subprocess
import sys
from collections.abc import Iterable, Sequence

from protocol.errors import SetupError
from protocol.text import decode, one_line
from sandbox.plan.layout import above, parents, shows_host
from sandbox.plan.model import Exposure, Plan, View

WORTH_A_PROCESS = 32
"""bubblewrap mounts so many in the time that a new Python takes."""
_PROGRAM = (sys.executable, "-I", "-S", os.path.join(os.path.dirname(__file__), "cover_program.py"))
_PATIENCE_S = 60


class CannotCover(SetupError):
    """As where a security module keeps others out of a sandbox's namespaces."""


def set_aside(plan: Plan) -> tuple[list[View], list[View]]:
    """The views that bubblewrap must mount, and those that can wait: guarded paths with no view inside them."""
    by_path = {view.path: view for view in plan.views}
    holders = {folder for path in by_path for folder in parents(path)}
    later = {path for path in plan.guarded if path not in holders and shows_host(above(by_path, path))}
    return [view for view in plan.views if view.path not in later], [view for view in plan.views if view.path in later]


def table(views: Iterable[View]) -> bytes:
    """The program's input."""
    letters = {Exposure.READ: b"f", Exposure.MASKED: b"m"}
    data = marshal.dumps({os.fsencode(view.path): letters.get(view.exposure, b"s") + view.content for view in views})
    return len(data).to_bytes(8) + data


def start_keeper(process: int, link: int) -> subprocess.Popen[bytes]:
    """The program, staying to cover again what the host replaces. It reads and answers on the socket `link`."""
    try:
        command = [*_PROGRAM, str(process), "keep"]
        return subprocess.Popen(command, stdin=link, stdout=link, stderr=link, env={}, cwd="/", pass_fds=(process,))
    except OSError as error:
        raise CannotCover(str(error)) from None


def cover(views: Sequence[View], process: int) -> None:
    """`process` is a descriptor of the folder in /proc of a process inside. A path that has gone is left out."""
    if not views:
        return
    try:
        done = subprocess.run(
            [*_PROGRAM, str(process)],
            input=table(views),
            capture_output=True,
            env={},
            cwd="/",
            pass_fds=(process,),
            timeout=_PATIENCE_S,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise CannotCover(f"The protected and hidden paths could not be mounted: {error}.") from None
    if done.returncode:
        raise CannotCover(f"The protected and hidden paths could not be mounted: {one_line(decode(done.stderr))}.")

"""Checks round the moment of mounting, when another sandbox may be changing the same folders."""

import contextlib
import os
import re
import stat
import tempfile
from collections.abc import Iterator, Sequence

from sandbox.plan.layout import FROM_HOST, above, parents, resolve, shows_host
from sandbox.plan.model import Exposure, Plan, View

_ESCAPED = re.compile(rb"\\([0-7]{3})")


def mountable(views: Sequence[View]) -> list[View]:
    """Leave out views whose place has gone, or has become a link, since the plan was made.

    bubblewrap would follow the link, or create a placeholder in the user's folder.
    """
    kept: dict[str, View] = {}
    for view in views:
        outer = above(kept, view.path)
        if outer and outer.exposure in FROM_HOST:
            place = (outer.source or outer.path) + view.path[len(outer.path) :]
            # In a cache's backing folder, which is ours, a mount point may be made.
            ours = not shows_host(outer) and outer.exposure is Exposure.WRITE and view.exposure is not Exposure.LINK
            if resolve(place) != place or not (ours or os.path.exists(place)):
                continue
        kept[view.path] = view
    return list(kept.values())


def displaced(plan: Plan, kept: Sequence[View]) -> str | None:
    """A view in a lasting folder that `mountable` left out. What a command put in its place must not be used."""
    by_path = {view.path: view for view in plan.views}
    for path in by_path.keys() - {view.path for view in kept} if plan.lasting else ():
        if next((folder for folder in parents(path) if folder in by_path), None) in plan.lasting:
            return path
    return None


@contextlib.contextmanager
def null_device(views: Sequence[View]) -> Iterator[str]:
    """What to mask files with. Root owns /dev/null, and its `chmod -R` in a workspace would reach it through a mask."""
    path = "/dev/null"
    with contextlib.ExitStack() as stack:
        if os.getuid() == 0 and any(view.exposure is Exposure.MASKED for view in views):
            for place in ("/tmp", "/var/tmp", "/dev"):  # the first that allows devices
                with contextlib.suppress(OSError):
                    copy = stack.enter_context(tempfile.TemporaryDirectory(prefix="stockade-", dir=place)) + "/null"
                    os.mknod(copy, stat.S_IFCHR | 0o600, os.stat(path).st_rdev)
                    os.close(os.open(copy, os.O_RDONLY))
                    path = copy
                    break
        yield path


def misplaced(views: Sequence[View], pid: int) -> str | None:
    """A path inside a writable folder that the sandbox of `pid` did not get as planned.

    bubblewrap mounts by name, so a running command could swap a name for a link after `mountable` looked.
    """
    by_path = {view.path: view for view in views}
    exposed = [
        view
        for view in views
        if view.exposure is not Exposure.LINK
        and any(by_path[folder].exposure in FROM_HOST for folder in parents(view.path) if folder in by_path)
    ]
    if not exposed:
        return None
    inside, host = _table(str(pid)), _table("self")
    for view in exposed:
        # The source of a folder in a lasting HOME can be swapped as well as its place.
        has_origin = shows_host(view) or view.exposure is Exposure.WRITE
        origins = _origins(host, view.source or view.path)
        if view.path not in inside or (has_origin and inside[view.path] not in origins):
            return view.path
    return None


def _table(process: str) -> dict[str, tuple[str, str]]:
    """For each mount point, the device and the path within it."""
    table = {}
    with open(f"/proc/{process}/mountinfo", "rb") as lines:
        for line in lines:
            device, root, point = (
                os.fsdecode(_ESCAPED.sub(lambda match: bytes([int(match[1], 8)]), field))
                for field in line.split(b" ")[2:5]
            )
            table[point] = (device, root.rstrip("/"))
    return table


def _origins(host: dict[str, tuple[str, str]], path: str) -> Iterator[tuple[str, str]]:
    """What `path` is on each mount above it. The nearest may lie hidden beneath a later one."""
    for point in (path, *parents(path), "/"):
        if point in host:
            device, root = host[point]
            yield device, root + path[len(point.rstrip("/")) :]

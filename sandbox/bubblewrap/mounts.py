"""Checks round the moment of mounting, when another sandbox may be changing the same folders."""

import os
from collections.abc import Iterator, Sequence

from sandbox.mount_table import DEVICE, ROOT, Table, escaped, table_of
from sandbox.plan.layout import FROM_HOST, above, one_look, parents, resolve, shows_host
from sandbox.plan.model import Exposure, Plan, View


@one_look()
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
            if resolve(place) != place or (not ours and _is_gone(place)):
                continue
        kept[view.path] = view
    return list(kept.values())


def _is_gone(path: str) -> bool:
    """Not if a folder on the way is closed: a command could open it again once the sandbox stands."""
    try:
        os.stat(path)
    except OSError as error:
        return not isinstance(error, PermissionError)
    return False


def displaced(plan: Plan, kept: Sequence[View]) -> str | None:
    """A view in a lasting folder that `mountable` left out. What a command put in its place must not be used."""
    by_path = {view.path: view for view in plan.views}
    for path in by_path.keys() - {view.path for view in kept} if plan.lasting else ():
        if next((folder for folder in parents(path) if folder in by_path), None) in plan.lasting:
            return path
    return None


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
    inside, host = table_of(pid), table_of("self")
    for view in exposed:
        # The source of a folder in a lasting HOME can be swapped as well as its place.
        has_origin = shows_host(view) or view.exposure is Exposure.WRITE
        row = inside.get(escaped(view.path))
        if not row or (has_origin and (row[DEVICE], row[ROOT].rstrip(b"/")) not in _origins(host, view)):
            return view.path
    return None


def _origins(host: Table, view: View) -> Iterator[tuple[bytes, bytes]]:
    """The device and the path within it of a view's source, on each mount above it. The nearest may lie hidden."""
    path = view.source or view.path
    for point in (path, *parents(path), "/"):
        if row := host.get(escaped(point)):
            yield row[DEVICE], row[ROOT].rstrip(b"/") + escaped(path[len(point.rstrip("/")) :])

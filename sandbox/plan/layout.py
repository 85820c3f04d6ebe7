"""Collecting views, and reducing them to the ones that change what a sandbox sees."""

import contextlib
import os
from collections.abc import Iterable, Iterator, Mapping
from contextvars import ContextVar

from sandbox.plan.model import Exposure, View

_MOST_LINKS = 40
FROM_HOST = (Exposure.READ, Exposure.WRITE)
_TRACED: ContextVar[dict[str, tuple[tuple[View, ...], str]] | None] = ContextVar("traced", default=None)


def parents(path: str) -> Iterator[str]:
    """The folders above `path`, nearest first, without `/`."""
    while path := path.rpartition("/")[0]:
        yield path


def above(views: Mapping[str, View], path: str) -> View | None:
    """The view that `path` lies in, leaving aside one of `path` itself."""
    while path := path.rpartition("/")[0]:
        if path in views:
            return views[path]
    return None


def covering(views: Mapping[str, View], path: str) -> View | None:
    """The view that decides how `path` looks."""
    return views.get(path) or above(views, path)


def shows_host(view: View | None) -> bool:
    """Whether the paths in this view are the host's of the same name."""
    return view is not None and view.exposure in FROM_HOST and view.source in (None, view.path)


@contextlib.contextmanager
def one_look() -> Iterator[None]:
    """Within the block, each name is asked once whether it is a link. A plan's paths share most of their folders."""
    token = _TRACED.set({})
    try:
        yield
    finally:
        _TRACED.reset(token)


def trace(path: str) -> tuple[tuple[View, ...], str]:
    """The links on the way to `path`, and where they lead. A sandbox needs both for the name to work."""
    if (known := _TRACED.get()) is None:
        return _trace((), "", path)
    unknown = []
    while path and path not in known:
        unknown.append(path)
        path = path.rpartition("/")[0]
    links, reached = found = known.get(path, ((), "/"))
    for step in reversed(unknown):
        links, reached = found = known[step] = _trace(links, reached.rstrip("/"), step.rpartition("/")[2])
    return found


def _trace(links: tuple[View, ...], reached: str, rest: str) -> tuple[tuple[View, ...], str]:
    ahead = rest.split("/")[::-1]
    while ahead:
        part = ahead.pop()
        if part == "..":
            reached = reached.rpartition("/")[0]
        elif part not in ("", "."):
            step = f"{reached}/{part}"
            if len(links) < _MOST_LINKS and (target := link_target(step)):
                links += (View(step, Exposure.LINK, target),)
                ahead += target.split("/")[::-1]
                step = "" if target.startswith("/") else reached
            reached = step
    return links, reached or "/"


def resolve(path: str) -> str:
    """`realpath`, which would raise if a command swapped a link for a folder under its hands."""
    return trace(path)[1]


def link_target(path: str) -> str | None:
    try:
        return os.readlink(path)
    except OSError:
        return None


class Layout:
    """Views by path. A later view of a path replaces an earlier one."""

    def __init__(self) -> None:
        self.views: dict[str, View] = {}

    def add(self, views: Iterable[View]) -> None:
        for view in views:
            self.views[view.path] = view

    def remove(self, paths: Iterable[str]) -> None:
        for path in paths:
            self.views.pop(path, None)

    def follow(self, path: str) -> str:
        """Make the links on the way to `path` exist, and return where they lead."""
        links, real = trace(path)
        self.add(links)
        return real

    def place(self, view: View) -> None:
        """Add a view whose path may lead through links, on which nothing can be mounted."""
        self.add([View(self.follow(view.path), view.exposure, view.source, view.content)])

    def show(self, path: str) -> None:
        """Let `path` be read, if it exists and no view shows it already."""
        if os.access(path, os.F_OK):
            real = self.follow(path)
            if not shows_host(covering(self.views, real)):
                self.add([View(real, Exposure.READ)])

    def finish(self) -> tuple[View, ...]:
        """The views that matter, each after those above it."""
        kept: dict[str, View] = {}
        for path in sorted(self.views):
            if _matters(self.views[path], above(kept, path)):
                kept[path] = self.views[path]
        return tuple(kept.values())


def _matters(view: View, outer: View | None) -> bool:
    match view.exposure:
        case Exposure.LINK:
            return not shows_host(outer)
        case Exposure.MASKED | Exposure.STAND_IN | Exposure.EMPTY:
            return outer is not None and outer.exposure in (*FROM_HOST, Exposure.PRIVATE)
        case Exposure.READ:
            return not (outer and outer.exposure is Exposure.READ and shows_host(outer) and shows_host(view))
        case _:
            return True

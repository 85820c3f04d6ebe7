"""The HOME, /tmp and /var/tmp that last between calls, and the views that lie inside them.

Project code writes these folders, and they hold the mount points of toolchains, caches and the user's settings. So
nothing in them is trusted: each mount point is made by descriptor, and whatever is in its way is moved aside.
"""

import contextlib
import os
import stat
import time
from collections.abc import Iterable, Iterator
from urllib.parse import quote, unquote_to_bytes

from protocol.errors import SetupError
from protocol.text import quoted
from protocol.workspace import is_within
from sandbox.plan.layout import Layout, above, covering, link_target, parents, resolve
from sandbox.plan.model import Exposure, View

VAR_TMP = "/var/tmp"

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_NEW_FILE = os.O_WRONLY | os.O_CREAT | os.O_EXCL


class LastingFolders:
    """Puts the lasting folders in a layout, in the place of private ones."""

    def __init__(self, layout: Layout, store: str, home: str, tmp: str) -> None:
        """`store` is the workspace's own folder. `tmp` backs /tmp, and `home` is the path of HOME inside."""
        self._layout = layout
        self._home = home
        self._stamps = f"{store}/placeholders"
        self._provided: dict[str, str] = {}
        backing = {resolve(VAR_TMP): f"{store}/var-tmp", home: f"{store}/home", "/tmp": tmp}
        self._views = {path: View(path, Exposure.WRITE, source) for path, source in backing.items() if source}
        layout.add(self._views.values())

    @property
    def paths(self) -> tuple[str, ...]:
        return tuple(self._views)

    def covers(self, path: str) -> bool:
        """Whether `path` is in a lasting folder, and not in some other view inside one."""
        return self._is_lasting(covering(self._layout.views, path))

    def keep_fresh(self, folders: Iterable[str]) -> None:
        """Make these folders private, so that nothing written in them lasts."""
        for folder in sorted(folders):
            if self.covers(folder) and folder not in self._views:
                self._layout.add([View(folder, Exposure.PRIVATE)])

    def provide(self, path: str, link_to: str = "") -> None:
        """Have `prepare` make a folder or a link in HOME, unless something is there. Commands may change it."""
        if self.covers(path) and is_within(os.path.dirname(path), self._home):
            self._provided[path] = link_to

    def prepare(self) -> list[str]:
        """Create the folders and their mount points. Returns the host paths that the sandbox rests on."""
        views = {view.path: view for view in self._layout.finish()}
        watched = []
        try:
            for view in filter(self._is_lasting, views.values()):
                assert view.source
                os.makedirs(view.source, mode=0o700, exist_ok=True)
                watched.append(view.source)
            self._drop_outdated_placeholders()
            for view in views.values():
                if (outer := above(views, view.path)) and self._is_lasting(outer):
                    watched.append(self._make_place(outer, view))
            watched += map(self._provide, self._provided)
        except OSError as error:
            raise SetupError(
                f"Cannot prepare {quoted(str(error.filename))} in the lasting HOME or /tmp: {error.strerror}. "
                "Try again; `stockade clean` starts them afresh."
            ) from None
        return watched

    def _is_lasting(self, view: View | None) -> bool:
        return view is not None and self._views.get(view.path) is view

    def _provide(self, path: str) -> str:
        backing, relative = self._views[self._home].source or "", path[len(self._home) :]
        with _parent_of(backing, relative) as (parent, name), contextlib.suppress(FileExistsError):
            if target := self._provided[path]:
                os.symlink(target, name, dir_fd=parent)
            else:
                os.mkdir(name, 0o700, dir_fd=parent)
        return backing + relative

    def _make_place(self, outer: View, view: View) -> str:
        assert outer.source
        relative = view.path[len(outer.path) :]
        # A folder that is a mount cannot be renamed, so a command cannot move the view away and take its name.
        self._layout.add(View(outer.path + way, Exposure.WRITE, outer.source + way) for way in parents(relative))
        with _parent_of(outer.source, relative) as (parent, name):
            if view.exposure is Exposure.LINK:
                assert view.source
                if link_target(outer.source + relative) != view.source:
                    _move_aside(parent, name)
                    with contextlib.suppress(FileExistsError):
                        os.symlink(view.source, name, dir_fd=parent)
                del self._layout.views[view.path]
            elif view.exposure is Exposure.TEXT:
                # A sandbox without this view sees the placeholder, and some programs fail on an empty settings file.
                has_original = outer.path == self._home and os.path.isfile(view.path)
                if _make_file(parent, name, view.content if has_original else b"") and has_original:
                    self._stamp(relative)
            elif view.exposure is Exposure.PRIVATE or _is_folder_or_unmade(view.source or view.path):
                _make_folder(parent, name)
            else:
                _make_file(parent, name, b"")
        return outer.source + relative

    def _stamp(self, relative: str) -> None:
        """Record, out of any command's reach, which version of the user's file a placeholder is a copy of."""
        os.makedirs(self._stamps, exist_ok=True)
        with open(f"{self._stamps}/{quote(os.fsencode(relative), safe='')}", "wb") as stamp:
            os.utime(stamp.fileno(), ns=(0, _written(self._home + relative)))

    def _drop_outdated_placeholders(self) -> None:
        backing = self._views[self._home].source
        assert backing
        for entry in os.listdir(self._stamps) if os.path.isdir(self._stamps) else ():
            stamp, relative = f"{self._stamps}/{entry}", os.fsdecode(unquote_to_bytes(entry))
            if _written(stamp) != _written(self._home + relative):
                with contextlib.suppress(OSError), _parent_of(backing, relative) as (parent, name):
                    os.unlink(stamp)
                    os.unlink(name, dir_fd=parent)


@contextlib.contextmanager
def _parent_of(top: str, relative: str) -> Iterator[tuple[int, str]]:
    """The open folder that holds `top + relative`, reached through real folders alone, and the last name."""
    *way, name = relative.split("/")[1:]
    with contextlib.ExitStack() as stack:
        folder = None
        for part in (top, *way):
            _make_folder(folder, part)
            stack.callback(os.close, folder := os.open(part, _FOLDER, dir_fd=folder))
        assert folder is not None
        yield folder, name


def _make_folder(parent: int | None, name: str) -> None:
    if not stat.S_ISDIR(mode := _mode(parent, name)):
        if mode:
            _move_aside(parent, name)
        with contextlib.suppress(FileExistsError):
            os.mkdir(name, 0o700, dir_fd=parent)
    elif mode & 0o700 != 0o700:
        os.chmod(name, stat.S_IMODE(mode) | 0o700, dir_fd=parent, follow_symlinks=False)


def _make_file(parent: int, name: str, content: bytes) -> bool:
    """Returns whether there was none."""
    if (mode := _mode(parent, name)) and not stat.S_ISREG(mode):
        _move_aside(parent, name)
    try:
        with open(os.open(name, _NEW_FILE, 0o600, dir_fd=parent), "wb") as file:
            file.write(content)
    except FileExistsError:
        return False
    return True


def _move_aside(parent: int | None, name: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.rename(name, f"{name}.moved-{time.time_ns()}", src_dir_fd=parent, dst_dir_fd=parent)


def _mode(parent: int | None, name: str) -> int:
    try:
        return os.lstat(name, dir_fd=parent).st_mode
    except FileNotFoundError:
        return 0


def _is_folder_or_unmade(path: str) -> bool:
    return os.path.isdir(path) or not os.path.exists(path)


def _written(path: str) -> int:
    try:
        return os.stat(path).st_mtime_ns
    except OSError:
        return 0

"""The folders above a root. They only stand in for the host's, so what a command moved there would be lost."""

import os
from collections.abc import Iterable, Mapping

from protocol.workspace import Workspace, is_within
from sandbox.plan.layout import Layout, covering, parents, resolve, shows_host
from sandbox.plan.model import Exposure, View
from sandbox.plan.templates import expand

_SHARED_BY_PROGRAMS = (
    *("~/.cache", "~/.config", "~/.local", "~/.local/share", "~/.local/state", "~/go"),
    *("$XDG_CACHE_HOME", "$XDG_CONFIG_HOME", "$XDG_DATA_HOME", "$XDG_STATE_HOME"),
)
_PYTESTS_FOLDER = "/tmp/pytest-of-"


def make_read_only(layout: Layout, workspace: Workspace, home: str, env: Mapping[str, str]) -> None:
    """All of them but HOME, /tmp and the folders in those that programs cannot do without."""
    shared = {resolve(path) for template in _SHARED_BY_PROGRAMS if (path := expand(template, env))}

    def is_needed(folder: str) -> bool:
        # As ~/.m2 is, when ~/.m2/repository is a write root.
        is_a_programs = os.path.dirname(folder) == home and folder.startswith(f"{home}/.")
        is_pytests = os.path.dirname(folder) == "/tmp" and folder.startswith(_PYTESTS_FOLDER)
        return folder in shared or is_pytests or (is_a_programs and not is_within(workspace.root, folder))

    # A program's data, such as its models, is often shown read-only beside what the program writes.
    read = [root for root in workspace.read_roots if not root.startswith(f"{home}/.")]
    # The checkout that a worktree belongs to is there only as the folder above its `.git`.
    repositories = [path for path, view in layout.views.items() if path.endswith("/.git") and shows_host(view)]
    for folder in sorted({up for path in (*workspace.writable_roots, *read, *repositories) for up in parents(path)}):
        if folder not in layout.views and _stands_in(covering(layout.views, folder)) and not is_needed(folder):
            layout.add([View(folder, Exposure.EMPTY)])


def writable_parents(views: Iterable[View], workspace: Workspace) -> dict[str, str]:
    """The stand-ins right above a writable root that stay writable. Each with its host path, or "" if it is emptied."""
    by_path, found = {view.path: view for view in views}, {}
    for folder in map(os.path.dirname, (workspace.root, *workspace.write_roots)):
        if (view := covering(by_path, folder)) and _stands_in(view):
            found[folder] = view.source + folder.removeprefix(view.path) if view.source else ""
    return found


def _stands_in(view: View | None) -> bool:
    """Whether it takes writes, and they do not reach the host's paths of the same name."""
    return view is not None and view.exposure in (Exposure.PRIVATE, Exposure.WRITE) and not shows_host(view)

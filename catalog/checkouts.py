"""Linked worktrees, as a worker tells them from their `.git` files."""

import contextlib
import os

_POINTER_BYTES = 4200


def shared_git_folder(top: str) -> str | None:
    """If `top` is a linked worktree, the git folder that it shares with the other checkouts. A submodule is none."""
    if not os.path.isfile(entry := f"{top}/.git"):
        return None
    with contextlib.suppress(OSError), open(entry, "rb") as file:
        pointer = os.fsdecode(file.read(_POINTER_BYTES)).rstrip("\r\n")
        above = os.path.dirname(os.path.normpath(os.path.join(top, pointer.removeprefix("gitdir: "))))
        if pointer.startswith("gitdir: ") and above.endswith("/worktrees") and "\0" not in above:
            return os.path.dirname(above)
    return None


def enclosing_checkout(top: str) -> str | None:
    """If `top` is a linked worktree inside another checkout of its repository, that checkout.

    It then holds a second copy of the same project. Worktrees that lie beside a bare repository have no such checkout.
    """
    shared, folder = shared_git_folder(top), top
    while shared and (folder := os.path.dirname(folder)) != "/":
        if shared_git_folder(folder) == shared or (f"{folder}/.git" == shared and os.path.isfile(f"{shared}/index")):
            return folder
    return None


def worktree_around(folder: str) -> tuple[str, str] | None:
    """If `folder` is in a linked worktree: its top, and the checkout whose environment it is likely to meet."""
    while folder != "/" and not os.path.isdir(f"{folder}/.git"):
        if shared := shared_git_folder(folder):
            return folder, enclosing_checkout(folder) or shared.removesuffix("/.git")
        folder = os.path.dirname(folder)
    return None

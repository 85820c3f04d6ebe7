"""Linked worktrees: telling them by their `.git` files, and what they lack of their checkout."""

import contextlib
import os
import re
from collections.abc import Mapping

from protocol.text import quoted, some

_POINTER_BYTES = 4200
_MISSES_A_FILE = re.compile(
    r"No module named|cannot import|ENOENT|no such|not (?:found|exist)|(?:Cannot|Could not|Failed to) (?:find|resolve)",
    re.IGNORECASE,
)

TOO_LARGE, UNCOMMITTED = "too large", "not committed"
HALF_MADE = "half made: its files are not all checked out"
"""The reason for which git has a new worktree locked until it is whole."""


def _own_git_folder(top: str) -> str | None:
    if not os.path.isfile(entry := f"{top}/.git"):
        return None
    with contextlib.suppress(OSError), open(entry, "rb") as file:
        pointer = os.fsdecode(file.read(_POINTER_BYTES)).rstrip("\r\n")
        folder = os.path.normpath(os.path.join(top, pointer.removeprefix("gitdir: ")))
        if pointer.startswith("gitdir: ") and os.path.dirname(folder).endswith("/worktrees") and "\0" not in folder:
            return folder
    return None


def shared_git_folder(top: str) -> str | None:
    """If `top` is a linked worktree, the git folder that it shares with the other checkouts. A submodule is none."""
    own = _own_git_folder(top)
    return own and os.path.dirname(os.path.dirname(own))


def is_half_made(top: str) -> bool:
    if (own := _own_git_folder(top)) and os.path.isfile(lock := f"{own}/locked"):
        with contextlib.suppress(OSError), open(lock, "rb") as file:
            return file.read(_POINTER_BYTES).strip() == HALF_MADE.encode()
    return False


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


def share_filter_keys(gitdir: str, common: str) -> None:
    """git-crypt seeks its keys in each worktree's own git folder. With a link, `git-crypt lock` leaves no copy."""
    if os.path.isdir(f"{common}/git-crypt") and not os.path.lexists(f"{gitdir}/git-crypt"):
        os.symlink("../../git-crypt", f"{gitdir}/git-crypt")


def about_left_behind(said: str, left: Mapping[str, str], *, is_command: bool) -> tuple[str, ...]:
    """A note for a call that failed for want of a file. `left` has what stayed in the checkout, each with why."""
    if not (left and _MISSES_A_FILE.search(said)):
        return ()
    words = {*re.findall(r"[\w-]+", said)}
    missed = [path for path in left if os.path.basename(path).lstrip(".").partition(".")[0] in words]
    if is_command and not missed:  # a program names the module that it misses, and not the folder that it is built in
        missed = [path for path, why in left.items() if why == TOO_LARGE]
    if not (missed := [path for path in missed if not os.path.lexists(path)]):
        return ()
    names = some([f"{quoted(path, 1000)} ({left[path]})" for path in missed])
    return (
        f"Not brought from the checkout to this worktree: {names}. "
        "Build it here, or ask the user to copy it. New worktrees get the ignored files that `.worktreeinclude` names.",
    )

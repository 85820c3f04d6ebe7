"""Bind mounts that show a container no more of the workspace than a sandbox sees."""

import os
import posixpath
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from catalog.context import Context
from protocol.errors import Denied, Invalid
from protocol.levels import Level
from protocol.text import quoted
from protocol.workspace import is_within

MASK = "/dev/null"


class Bind(NamedTuple):
    source: str
    """On the host, with links resolved."""
    target: str
    read_only: bool


def inner_path(path: str) -> str:
    return posixpath.normpath("/" + path.lstrip("/"))


def checked_bind(source: str, target: str, read_only: bool, ctx: Context) -> Bind:
    resolved = ctx.confinement.read(source, ctx.cwd).target
    if resolved in ctx.confinement.own_files:
        raise Denied(f"A mount of {quoted(source)} would show what the user adds to it later. Pass it as an env file.")
    if not read_only:
        if ctx.level is Level.READONLY:
            raise Denied(f"At `readonly`, {quoted(source)} can only be mounted read-only. Make the mount read-only.")
        ctx.confinement.write(source, ctx.cwd)
    if os.path.exists(resolved):
        if not (os.path.isdir(resolved) or os.path.isfile(resolved)):
            raise Denied(f"{quoted(source)} is a socket, a pipe or a device. Only files and folders can be mounted.")
    elif read_only:
        raise Invalid(f"{quoted(source)} does not exist, so it cannot be mounted. Create it first.")
    return Bind(resolved, inner_path(target), read_only)


def create_sources(binds: Iterable[Bind]) -> None:
    """The engine would make a missing folder too, but as root."""
    for bind in binds:
        if not os.path.exists(bind.source):
            os.makedirs(bind.source)


def guards(binds: Sequence[Bind], targets: Collection[str], ctx: Context) -> list[Bind]:
    """Mounts to lay over `binds`: masks on hidden files, and protected paths read-only.

    `targets` are all of the container's own mount points, which already cover what lies beneath them.
    """
    found = []
    protected = [path for path in ctx.confinement.protected if os.path.exists(path) and not os.path.islink(path)]
    # This sandbox has a stand-in mounted on a git config that holds a login.
    with_logins = [config for path in protected if os.path.ismount(config := f"{path}/config")]
    for bind in binds:
        wanted = {path: path for path in protected if not bind.read_only}
        wanted |= {path: MASK for path in (*ctx.confinement.hidden, *with_logins) if os.path.exists(path)}
        for path, source in sorted(wanted.items()):
            if target := _shown_at(path, bind, targets):
                found.append(Bind(source, target, True))
    return found


def pins(mounts: Sequence[Bind], sources: Iterable[str], targets: Collection[str]) -> list[Bind]:
    """Mounts that stop a container from swapping one of `sources` for a link before the engine follows it.

    A mount point cannot be renamed or removed, so each step on the way to a source is mounted on itself.
    """
    steps = set()
    for path in sources:
        while path != "/":
            steps.add(path)
            path = os.path.dirname(path)
    taken = {*targets, *(mount.target for mount in mounts)}
    return [
        Bind(path, target, False)
        for mount in mounts
        if not mount.read_only
        for path in sorted(steps)
        if (target := _shown_at(path, mount, taken))
    ]


def _shown_at(path: str, bind: Bind, targets: Collection[str]) -> str | None:
    """Where `bind` shows a host path from beneath its source, unless a deeper mount covers it."""
    if path == bind.source or not is_within(path, bind.source):
        return None
    target = bind.target.rstrip("/") + path[len(bind.source) :]
    covered = any(is_within(target, other) and not is_within(bind.target, other) for other in targets)
    return None if covered else target

"""A team's settings, worked into the user's.

What a trusted file grants joins the defaults, beneath all that the user has said, and so do any file's patterns. Its
other restrictions are applied in `merge`, to the finished policy, so that they can only narrow it.
"""

import os
from fnmatch import fnmatchcase
from typing import Any

from msgspec.structs import asdict, replace

from broker.egress.rules import parse_binding
from broker.policy.config import Config
from broker.policy.keys import Section
from broker.policy.roots import Roots, planted_link
from broker.policy.team_files import PATH_KEYS, TeamFile
from catalog.named_paths import hidden_by
from catalog.programs import ANY
from protocol.levels import Permission
from protocol.workspace import Workspace, is_within


def with_team(
    config: Config, name: str | None, flags: Section, cwd: str, root: str, roots: Roots, files: list[TeamFile]
) -> Config:
    """`files` are in order, the outermost first."""
    defaults = config.defaults
    flags = replace(flags, read_root=tuple(roots.absolute(one, cwd) for one in flags.read_root))
    users = (defaults, config.section(name), flags)
    for file in reversed(files):
        team = _from_root(file, root)
        team = replace(team, **{key: _patterns(key, file, team, users) for key in ("hide", "protect")})
        defaults = replace(defaults, hide=defaults.hide + team.hide, protect=defaults.protect + team.protect)
        if file.is_trusted:
            paths = _usable_paths(team, os.path.dirname(file.path), users, root, roots)
            defaults = _beneath(defaults, _without_overruling(replace(team, **paths), users))
    return replace(config, defaults=defaults)


def _from_root(file: TeamFile, root: str) -> Section:
    """Its paths and patterns start at its own folder, which may lie above the root."""
    folder, team = os.path.dirname(file.path), file.section
    if folder == root:
        return team
    up, down = os.path.relpath(folder, root), os.path.relpath(root, folder).split("/")
    moved = {
        key: [one if one[0] == "~" else os.path.normpath(os.path.join(up, one)) for one in getattr(team, key)]
        for key in PATH_KEYS
    }
    for key in ("hide", "protect"):
        moved[key] = [each for one in getattr(team, key) for each in (one, *_further_in(one, down))]
    return replace(team, **{key: tuple(values) for key, values in moved.items()})


def _further_in(pattern: str, folders: list[str]) -> list[str]:
    """What a pattern says of the paths beneath these folders."""
    parts = pattern.removeprefix("./").strip("/").split("/")
    parts = ["**", *parts] if "/" not in pattern.rstrip("/") else parts
    if pattern.startswith("!"):
        return []
    reached = {0}
    for folder in folders:
        reached |= {at + 1 for at in reached if parts[at : at + 1] == ["**"]}
        kept = {at for at in reached if parts[at : at + 1] in ([], ["**"])}
        reached = kept | {at + 1 for at in reached - kept if fnmatchcase(folder, parts[at])}
    return [f"/{'/'.join(parts[at:]) or '*'}" for at in sorted(reached)]


def _patterns(key: str, file: TeamFile, team: Section, users: tuple[Section, ...]) -> tuple[str, ...]:
    """A `!` takes back what any pattern says, so it counts only where the user has none."""
    may_except = file.is_trusted and not any(getattr(layer, key) for layer in users)
    return tuple(one for one in getattr(team, key) if may_except or not one.startswith("!"))


def _usable_paths(team: Section, folder: str, users: tuple[Section, ...], root: str, roots: Roots) -> dict[str, Any]:
    """Without what the user hides, protects or shows read-only, and the folders that this machine lacks.

    Also without what goes through a link in the file's folder: a commit can change that, and leave the file trusted.
    """
    is_hidden = hidden_by([one for layer in users for one in layer.hide], Workspace(root=root))
    is_protected = hidden_by([one for layer in users for one in layer.protect], Workspace(root=root))

    def named(*keys: str) -> list[str]:
        return [os.path.realpath(roots.absolute(one, root)) for it in users for key in keys for one in getattr(it, key)]

    read_only = {"write_root": named("read_root"), "client_write": named("read_root", "client_read")}

    def is_kept(key: str, written: str) -> bool:
        path = os.path.realpath(written := roots.absolute(written, root))
        if planted_link(written, [folder]):
            return False
        if key == "expose":
            return not (is_hidden and (os.path.isdir(path) or is_hidden(path)))
        guards = (is_hidden, is_protected if key in read_only else None)
        if any(test and (test(path) or test(f"{path}/*")) for test in guards):
            return False
        overlaps = any(is_within(path, one) or is_within(one, path) for one in read_only.get(key, ()))
        return key == "allow_socket" or (os.path.exists(path) and not overlaps)

    return {key: tuple(one for one in getattr(team, key) if is_kept(key, one)) for key in PATH_KEYS}


def _without_overruling(team: Section, users: tuple[Section, ...]) -> Section:
    bound = {parse_binding(text).name for layer in users for text in layer.secret}
    team = replace(
        team,
        hide=(),
        protect=(),
        levels=None,
        secret=tuple(text for text in team.secret if parse_binding(text).name not in bound),
        pass_env=tuple(name for name in team.pass_env if name not in bound),
    )
    switches = {layer.hands_free for layer in users} - {None}
    if switches:
        team = replace(team, approve=None, hands_free=None)
    if False in switches:
        team = replace(team, allow_command=tuple(name for name in team.allow_command if name != ANY))
    deciding = [layer for layer in users[1:] if layer.permissions is not None] or [users[0]]
    if any(it.permissions is not None and Permission.NETWORK_HTTP not in it.permissions for it in deciding):
        team = replace(team, allow_host=(), secret=(), forward=())
    return team


def _beneath(defaults: Section, team: Section) -> Section:
    joined: dict[str, Any] = {"env": team.env | defaults.env}
    for key, blank in asdict(Section()).items():
        ours, theirs = getattr(defaults, key), getattr(team, key)
        joined.setdefault(key, ours + theirs if blank == () else theirs if ours is None else ours)
    return Section(**joined)

"""A team's settings, worked into the user's.

What a trusted file grants joins the defaults, beneath all that the user has said. What any file restricts joins the
agent's own section, which no flag can loosen.
"""

import os
from fnmatch import fnmatchcase
from typing import Any

from msgspec.structs import asdict, replace

from broker.policy.config import Config
from broker.policy.keys import Section
from broker.policy.model import Approve, strictest
from broker.policy.roots import Roots
from broker.policy.team_files import PATH_KEYS, TeamFile
from catalog.named_paths import hidden_by
from protocol.levels import DEFAULT_PERMISSIONS, Level
from protocol.workspace import Workspace, is_within


def with_team(
    config: Config, name: str | None, flags: Section, root: str, roots: Roots, files: list[TeamFile]
) -> Config:
    """`files` are in order, the outermost first."""
    defaults, own = config.defaults, config.section(name)
    users = (defaults, own, flags)
    sections = [(file, _from_root(file, root)) for file in reversed(files)]
    for file, team in sections:
        team = replace(team, **{key: _patterns(key, file, team, users) for key in ("hide", "protect")})
        defaults = replace(defaults, hide=defaults.hide + team.hide, protect=defaults.protect + team.protect)
        if file.is_trusted:
            defaults = _beneath(defaults, _without_overruling(team, users, root, roots))
    for _, team in sections:
        own = _restricted(own, team, defaults, flags)
    return replace(config, defaults=defaults, agents={name or "": own})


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
    rests = [parts]
    for folder in folders:
        rests += [rest[1:] for rest in rests if rest[:1] == ["**"]]
        kept = [rest for rest in rests if rest[:1] in ([], ["**"])]
        rests = kept + [rest[1:] for rest in rests if rest and rest[0] != "**" and fnmatchcase(folder, rest[0])]
    return list(dict.fromkeys(f"/{'/'.join(rest) or '*'}" for rest in rests))


def _patterns(key: str, file: TeamFile, team: Section, users: tuple[Section, ...]) -> tuple[str, ...]:
    """A `!` takes back what any pattern says, so it counts only where the user has none."""
    may_except = file.is_trusted and not any(getattr(layer, key) for layer in users)
    return tuple(one for one in getattr(team, key) if may_except or not one.startswith("!"))


def _without_overruling(team: Section, users: tuple[Section, ...], root: str, roots: Roots) -> Section:
    """Also without the folders that this machine lacks, which would keep the agent from starting."""
    is_hidden = hidden_by([one for layer in users for one in layer.hide], Workspace(root=root))
    read_only = [os.path.realpath(roots.absolute(one, root)) for layer in users for one in layer.read_root]

    def is_kept(key: str, written: str) -> bool:
        path = os.path.realpath(roots.absolute(written, root))
        if key == "expose":
            return not (is_hidden and (os.path.isdir(path) or is_hidden(path)))
        overlaps = any(is_within(path, one) or is_within(one, path) for one in read_only)
        return key == "allow_socket" or (os.path.exists(path) and not (key == "write_root" and overlaps))

    paths = {key: tuple(one for one in getattr(team, key) if is_kept(key, one)) for key in PATH_KEYS}
    return replace(team, hide=(), protect=(), levels=None, **paths)


def _beneath(defaults: Section, team: Section) -> Section:
    joined: dict[str, Any] = {"env": team.env | defaults.env, "approve": defaults.approval_mode or team.approve}
    for key, blank in asdict(Section()).items():
        ours, theirs = getattr(defaults, key), getattr(team, key)
        joined.setdefault(key, ours + theirs if blank == () else theirs if ours is None else ours)
    return Section(**joined)


def _restricted(own: Section, team: Section, defaults: Section, flags: Section) -> Section:
    changes: dict[str, Any] = {key: False for key in ("hands_free", "host_caches") if getattr(team, key) is False}
    if team.approve:
        modes = [mode for mode in (own.approval_mode, flags.approval_mode) if mode]
        changes["approve"] = strictest(team.approve, *(modes or [defaults.approval_mode or Approve.ASK]))
    for key, usual in (("levels", Level), ("permissions", DEFAULT_PERMISSIONS)):
        if (most := getattr(team, key)) is not None:
            said = (getattr(layer, key) for layer in (own, flags, defaults))
            changes[key] = tuple(one for one in next((it for it in said if it is not None), usual) if one in most)
    return replace(own, **changes)

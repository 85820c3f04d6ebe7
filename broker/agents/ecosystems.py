"""Which toolsets and ecosystems apply to a workspace, from the names at and just below its root."""

import fnmatch
import itertools
import operator
import os
import re
import time
from collections.abc import Iterable
from functools import cache, lru_cache, reduce
from typing import NamedTuple

from catalog.ecosystems import ECOSYSTEMS
from catalog.spec import Args, Spec
from catalog.tools.node.projects import pinned_manager
from catalog.toolset import DECLARED, TOOLSETS
from protocol.grants import NO_GRANTS, Grants
from protocol.workspace import DEPENDENCY_FOLDERS

_FRESH_S = 2
_MOST_FOLDERS = 100
_MOST_NAMES = 1000
# The further names often hold source, so searches enter them, but a manifest in one is seldom the project's own.
_NOT_THE_PROJECT = DEPENDENCY_FOLDERS | {"venv", "target", "vendor", "build", "dist"}
_ECOSYSTEM_OF = {program: name for name, row in ECOSYSTEMS.items() for program in row.programs}
_STARTS_OTHERS = frozenset({"sh", "bash", "dash", "zsh", "env", "timeout", "python", "python3"})
_WORD = re.compile(r"[\w./-]+")
_MOST_SCRIPT = 4096


class _Found(NamedTuple):
    toolsets: frozenset[str]
    names: frozenset[str]
    ecosystems: frozenset[str]


def toolsets_in(root: str) -> frozenset[str]:
    return _found_in(root).toolsets


def is_everyday_in(root: str, spec: Spec) -> bool:
    toolsets, names, _ = _found_in(root)
    return spec.everyday and spec.toolset in toolsets and not (spec.markers and names.isdisjoint(spec.markers))


def _found_in(root: str) -> _Found:
    try:
        changed = os.stat(root).st_mtime_ns
    except OSError:
        changed = 0
    return _detect(root, changed, time.monotonic() // _FRESH_S)


def ecosystem_grants(root: str) -> Grants:
    return _grants_of(_found_in(root).ecosystems)


def grants_for(spec: Spec, args: Args, root: str) -> Grants:
    """A call's own, and for project code those of the workspace's ecosystems and of the programs that it names."""
    if not spec.ecosystems:
        return spec.grants
    named = filter(None, map(_ECOSYSTEM_OF.get, _programs_named(spec, args)))
    return _grants_of(_found_in(root).ecosystems.union(named), spec.grants)


def _programs_named(spec: Spec, args: Args) -> Iterable[str]:
    """A guess will do, and grants nothing new: the agent could as well create the ecosystem's file."""
    if spec.programs or not isinstance(command := getattr(args, "command", None), str):
        return map(os.path.basename, spec.programs)
    name = os.path.basename(command)
    return _WORD.findall(" ".join(getattr(args, "args", ()))[:_MOST_SCRIPT]) if name in _STARTS_OTHERS else [name]


@lru_cache(256)
def _detect(root: str, *_version: float) -> _Found:
    names, folders = _list(root)
    for folder in folders[:_MOST_FOLDERS]:
        names += _list(folder)[0]
    while root != "/":  # a root inside a monorepo is under git too
        root = os.path.dirname(root)
        names += [".git"] if os.path.lexists(f"{root}/.git") else []
    found = frozenset(names)

    def has(markers: tuple[str, ...]) -> bool:
        return any(map(_matcher(markers).match, found))

    return _Found(
        frozenset(name for name, it in TOOLSETS.items() if not it.markers or has(it.markers)),
        found & {name for spec in DECLARED.values() for name in spec.markers},
        frozenset(name for name, it in ECOSYSTEMS.items() if has(it.markers)),
    )


def _list(folder: str) -> tuple[list[str], list[str]]:
    try:
        with os.scandir(folder) as scan:
            entries = list(itertools.islice(scan, _MOST_NAMES))
    except OSError:
        return [], []
    own = [entry for entry in entries if entry.name[0] != "." and entry.name not in _NOT_THE_PROJECT]
    pins = [pinned_manager(folder) for entry in entries if entry.name == "package.json" and entry.is_file()]
    return [*(entry.name for entry in entries), *pins], [
        entry.path for entry in own if entry.is_dir(follow_symlinks=False)
    ]


@cache
def _matcher(markers: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, markers)))


@lru_cache(256)
def _grants_of(ecosystems: frozenset[str], own: Grants = NO_GRANTS) -> Grants:
    return reduce(operator.or_, (ECOSYSTEMS[name].grants for name in sorted(ecosystems)), own)

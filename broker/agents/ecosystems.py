"""Which toolsets apply to a workspace, from the names at and just below its root."""

import fnmatch
import itertools
import operator
import os
import re
import time
from functools import cache, lru_cache, reduce
from typing import NamedTuple

from catalog.spec import Spec
from catalog.toolset import DECLARED, TOOLSETS
from protocol.grants import NO_GRANTS, Grants
from protocol.workspace import DEPENDENCY_FOLDERS

_FRESH_S = 2
_MOST_FOLDERS = 100
_MOST_NAMES = 1000
# The further names often hold source, so searches enter them, but a manifest in one is seldom the project's own.
_NOT_THE_PROJECT = DEPENDENCY_FOLDERS | {"venv", "target", "vendor", "build", "dist"}


class _Found(NamedTuple):
    toolsets: frozenset[str]
    names: frozenset[str]


def toolsets_in(root: str) -> frozenset[str]:
    return _found_in(root).toolsets


def is_everyday_in(root: str, spec: Spec) -> bool:
    toolsets, names = _found_in(root)
    return spec.everyday and spec.toolset in toolsets and not (spec.markers and names.isdisjoint(spec.markers))


def _found_in(root: str) -> _Found:
    try:
        changed = os.stat(root).st_mtime_ns
    except OSError:
        changed = 0
    return _detect(root, changed, time.monotonic() // _FRESH_S)


def ecosystem_grants(root: str) -> Grants:
    return _grants_of(toolsets_in(root))


@lru_cache(256)
def _detect(root: str, *_version: float) -> _Found:
    names, folders = _list(root)
    for folder in folders[:_MOST_FOLDERS]:
        names += _list(folder)[0]
    while root != "/":  # a root inside a monorepo is under git too
        root = os.path.dirname(root)
        names += [".git"] if os.path.lexists(f"{root}/.git") else []
    toolsets = frozenset(
        name for name, toolset in TOOLSETS.items() if not toolset.markers or any(map(_matcher(name).match, names))
    )
    return _Found(toolsets, frozenset(names) & {name for spec in DECLARED.values() for name in spec.markers})


def _list(folder: str) -> tuple[list[str], list[str]]:
    try:
        with os.scandir(folder) as scan:
            entries = list(itertools.islice(scan, _MOST_NAMES))
    except OSError:
        return [], []
    own = [entry for entry in entries if entry.name[0] != "." and entry.name not in _NOT_THE_PROJECT]
    return [entry.name for entry in entries], [entry.path for entry in own if entry.is_dir(follow_symlinks=False)]


@cache
def _matcher(toolset: str) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, TOOLSETS[toolset].markers)))


@cache
def _grants_of(toolsets: frozenset[str]) -> Grants:
    found = [TOOLSETS[name].grants for name in sorted(toolsets) if TOOLSETS[name].is_ecosystem]
    return reduce(operator.or_, found, NO_GRANTS)

"""Keeping git from storing a stand-in, which a later checkout or reset would write over the real file."""

import os
import re
from collections.abc import Iterable, Mapping

from sandbox.files import read_regular
from sandbox.git.user_config import COPIES
from sandbox.plan.model import STAND_IN_HEADER, Additions, Exposure, View

_ATTRIBUTES = f"{COPIES}/stand-ins"
_SETTINGS = {
    "core.attributesFile": _ATTRIBUTES,
    # It goes by the content, so any other file of that name passes unchanged. Git's error quotes it, comment and all.
    "filter.stand-in.clean": f"sed '1{{/^{STAND_IN_HEADER[:26]}/Q1}}' # a hidden file: add it to .gitignore",
    "filter.stand-in.smudge": "cat",
    "filter.stand-in.required": "true",
}


def refuse_stand_ins(paths: Iterable[str], views: Mapping[str, View], env: Mapping[str, str]) -> Additions:
    """For a sandbox that has these views and variables so far, and stand-ins at `paths`."""
    if not (names := sorted({re.sub(r"[^\w.~-]", "*", os.path.basename(path), flags=re.ASCII) for path in paths})):
        return Additions()
    users = [view.source for path, view in views.items() if path.startswith(f"{COPIES}/core.attributesfile")]
    content = read_regular(users[-1] or "") if users else b""
    content += "".join(f"\n{name} filter=stand-in" for name in names).encode()
    return Additions(views=(View(_ATTRIBUTES, Exposure.TEXT, content=content),), env=_with_config(env, _SETTINGS))


def _with_config(env: Mapping[str, str], settings: Mapping[str, str]) -> tuple[tuple[str, str], ...]:
    """The variables that add these settings to those that `env` gives git."""
    count = int(env.get("GIT_CONFIG_COUNT", 0))
    variables = [("GIT_CONFIG_COUNT", str(count + len(settings)))]
    for number, (key, value) in enumerate(settings.items(), count):
        variables += [(f"GIT_CONFIG_KEY_{number}", key), (f"GIT_CONFIG_VALUE_{number}", value)]
    return tuple(variables)

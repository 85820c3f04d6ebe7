"""Paths in grants, which are written against the caller's environment."""

import os
import pwd
from collections.abc import Mapping


def home_of(env: Mapping[str, str]) -> str:
    """The caller's home folder. Some clients start their servers without HOME."""
    home = env.get("HOME", "")
    if not home.startswith("/"):
        try:
            home = pwd.getpwuid(os.getuid()).pw_dir
        except KeyError:  # a container run under the host's uid
            home = "/"
    home = _normal(home)
    return "/home/stockade" if home == "/" else home


def expand(template: str, env: Mapping[str, str]) -> str | None:
    """The absolute path that `~/x`, `$VARIABLE`, `$VARIABLE/x` or `/x` stands for, if there is one."""
    if template.startswith("$"):
        name, slash, rest = template[1:].partition("/")
        if not env.get(name):
            return None
        template = env[name].removeprefix("unix://") + slash + rest
    if template == "~" or template.startswith("~/"):
        template = home_of(env) + template[1:]
    return _normal(template) if template.startswith("/") else None


def _normal(path: str) -> str:
    return os.path.normpath("/" + path.lstrip("/"))  # normpath keeps two leading slashes

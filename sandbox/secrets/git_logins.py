"""The logins in a repository's config: in a remote's URL, a rewriting rule, a header or a helper's command."""

import os
import re
from collections.abc import Iterable, Iterator

from protocol.workspace import Workspace
from sandbox.git import configfile
from sandbox.git.layout import gitdirs_in, repositories, within_any
from sandbox.plan.layout import resolve
from sandbox.secrets.placeholders import Secret, placeholder

_MOST_INCLUDES = 64
_LOGIN = re.compile(
    r"(?P<url>(?:https?|ftps?)://(?:[^/\s:@]*:(?P<password>[^/\s\"]+)|(?P<token>[^/\s:@\"]{20,}):?(?:x-oauth-basic)?)"
    r"@(?P<host>[^/\s\"]*))"
    r"|extraheader[ \t]*=[ \t\"]*[\w-]*(?:authorization|token|key|cookie)[\w-]*:[ \t]*(?:\w+ +)?(?P<header>[^\s\"]+)"
    r"|(?P<name>\w*(?:password|token|secret))[ \t]*=[ \t\"]*(?P<value>[^\s\"';$\\]{8,})",
    re.IGNORECASE,
)
_TOKEN_AS_USER = re.compile(r"(?<=://)(?P<token>[^/\s:@\"]+)(?=:x-oauth-basic@)")


def config_files(workspace: Workspace, gitdirs: Iterable[str]) -> Iterator[str]:
    """Those of the repositories with these `.git`, and of the one around the root, that a sandbox shows."""
    home = os.path.expanduser("~")
    for common in {found.common for found in repositories(workspace, gitdirs, home)}:
        files = [f"{folder}/{name}" for folder in gitdirs_in(common) for name in ("config", "config.worktree")]
        files = list(filter(os.path.isfile, files))
        for file in files:
            yield file
            for setting in configfile.load(file):
                if setting.is_include and setting.value and len(files) < _MOST_INCLUDES:
                    included = resolve(configfile.expand(setting.value, home, os.path.dirname(file)))
                    files += [included] * within_any(included, (common, *workspace.writable_roots))


def without_logins(path: str, text: str) -> tuple[str, tuple[Secret, ...]]:
    """The text with a placeholder for each login, and those logins."""
    secrets: dict[str, Secret] = {}

    def swap(found: re.Match[str]) -> str:
        groups = found.groupdict()
        part = next(name for name in ("password", "token", "header", "value") if groups.get(name))
        if (value := found[part]) == "x-oauth-basic" or any(value == one.placeholder for one in secrets.values()):
            return found[0]
        name = f"login for {groups['host']}" if groups.get("host") else groups.get("name") or part
        secret = secrets.setdefault(value, Secret(name, value, placeholder(path, str(len(secrets)), value), path))
        start, end = (place - found.start() for place in found.span(part))
        return found[0][:start] + secret.placeholder + found[0][end:]

    return _LOGIN.sub(swap, _TOKEN_AS_USER.sub(swap, text)), tuple(secrets.values())

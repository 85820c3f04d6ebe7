"""The rules and pathspecs that git's tools share."""

import re
from collections.abc import Iterable
from typing import Annotated

from catalog.rules import Doc, Grammar, Obvious, PathRule, ReadEntry, Rule, Scope
from protocol.errors import Invalid
from protocol.text import quoted
from protocol.workspace import PLACEHOLDER_MARK

RefName = Grammar("a branch or tag name, such as `fix/login` or `v1.2`", r"(?!.*\.\.)\w[\w./@+=,#%-]*")
"""Unlike a revision, it can never be read as a refspec: `+main` would force a push."""
RemoteName = Grammar("a remote's name, such as `origin`", r"\w[\w.-]*")

WhichRemote = Annotated[str | None, RemoteName, Obvious("By default the branch's own, or `origin`.")]
OnlyPaths = Annotated[tuple[str, ...], ReadEntry, Doc("Only these files or folders.")]

LITERAL = ":(literal)"

_HOST = r"(?:\w[\w.-]*|\[[0-9A-Fa-f:.]+\])"
_PATH = r"[\w./~%+@:,=-]"
_NETWORK_URL = (
    rf"(?:https?|ssh)://(?:\w[\w.%+-]*@)?{_HOST}(?::\d+)?/{_PATH}*|(?:\w[\w.+-]*@)?{_HOST}:(?![:-]|//){_PATH}+"
)


def is_local(url: str) -> bool:
    """As git decides it: a colon before any slash means a protocol or a host."""
    return url.startswith("file://") or ":" not in url.partition("/")[0]


def without_passwords(text: str) -> str:
    """A token may stand in a URL as its user's name, so that goes too."""
    return re.sub(r"(https?://)[^/\s]*@", r"\1***@", text)


class RemoteUrlRule(Rule):
    """An HTTP or SSH address, or the path of a repository that the agent may read."""

    def check(self, value: str, scope: Scope) -> str:
        if is_local(value):
            return scope.confinement.read(value.removeprefix("file://"), scope.cwd).target
        if re.match(r"\w+://[^/]*:[^/]*@", value) or PLACEHOLDER_MARK in value:
            raise Invalid("The URL holds a password, which git would store. Leave it out: the user's own is used.")
        if not re.fullmatch(_NETWORK_URL, value):
            raise Invalid(f"{quoted(value)} is not an https://, ssh:// or user@host:path address, or a folder.")
        return value


RemoteUrl = RemoteUrlRule()


def looks_like_pattern(path: str) -> bool:
    return bool(re.search(r"^!|[*?[{]", path))


class PathOrPatternRule(PathRule):
    """A path, confined as any other. A pattern keeps its spelling, in which `./` and a last `/` have a meaning."""

    def check(self, value: str, scope: Scope) -> str:
        path = super().check(value, scope)
        is_plain = value.startswith(("/", "~")) or ".." in value.split("/") or not looks_like_pattern(value)
        return path if is_plain else value


PathsOrPatterns = Annotated[
    tuple[str, ...], PathOrPatternRule(writes=False, follow=False), Obvious("Only these files, folders or globs.")
]


def pathspecs(paths: Iterable[str]) -> list[str]:
    """`app/[id]` is a name, not a pattern. Hooks would inherit `--literal-pathspecs`, so each path is marked."""
    return ["--", *(LITERAL + path for path in paths)]


def given(*values: str | None) -> list[str]:
    return [value for value in values if value]


def require(action: str, **values: object) -> None:
    if missing := [f"`{name}`" for name, value in values.items() if not value]:
        raise Invalid(f"To {action.replace('_', ' ')}, give {' and '.join(missing)}.")

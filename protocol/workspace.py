"""The folders that an agent works in, and the names that are special inside them."""

import re
from collections.abc import Iterable

from msgspec import Struct

from protocol.protected import has_protected_name

DEPENDENCY_FOLDERS = frozenset(
    {
        *(".git", ".hg", ".svn", "node_modules", ".venv", "site-packages", "__pycache__", ".tox", ".nox"),
        *(".mypy_cache", ".ruff_cache", ".pytest_cache", ".hypothesis", ".gradle", ".pnpm-store", ".next", ".turbo"),
    }
)
"""Programs fill these by the thousand, and people keep no source, secrets or editor settings in them.

Searches skip them, and so does the scan for protected and hidden paths: a name added here goes unguarded inside.
"""

PREFIX = ".programs"
"""The folder in the lasting HOME where the agent installs programs."""

TEMPORARY = ".stockade-tmp-"
"""How the names of a file tool's temporary files begin."""

UNDO_STORE = "/run/stockade/undo"
"""Where the workers that use it, and no others, see their workspace's undo history."""

PENDING = f"{UNDO_STORE}/pending"
"""A file for each change under way, locked by its worker, that lists the folders with its temporary files."""

RUNNING = f"{UNDO_STORE}/running"
"""A file for each command or job whose change is not yet recorded."""

PLACEHOLDER_MARK = "stockadeplaceholder"
"""What a stand-in has in place of each secret."""

MOST_OWN_FILE_BYTES = 256 << 10
"""A larger file with a hidden name is hidden, whoever wrote it."""

_SETTINGS_NAME = re.compile(r"\.env(?:[.~_ -].*)?|.+\.env(?:~|\.(?:local|bak|old))?|\.dev\.vars(?:\..*)?")
_HIDDEN_NAME = re.compile(
    _SETTINGS_NAME.pattern + r"|#\.env.*#|[._]netrc|\.pypirc|\.pgpass|\.git-credentials|\.vault[-_]?(?:token|pass.*)"
    r"|(?:credentials|client_secret.*)\.json|kubeconfig|master\.key|id_(?:rsa|dsa|ecdsa|ed25519)(?:_sk)?"
    r"|.*\.(?:tfstate(?:\..*backup)?|p12|pfx)"
)
_EXAMPLE = re.compile(r"(?<![a-z])(?:examples?|sample|template|dist|defaults)(?![a-z])|\.d\.ts$")


class Workspace(Struct, frozen=True, kw_only=True, cache_hash=True):
    """All paths are absolute, have their links resolved, and are the same inside a sandbox."""

    root: str
    read_roots: tuple[str, ...] = ()
    write_roots: tuple[str, ...] = ()
    scratch: str = ""
    """The agent's own folder, which lasts between calls."""
    tmp: str = ""
    """The folder that is /tmp for the agent's project code. Tools take a path in /tmp to mean one in here."""
    protect: tuple[str, ...] = ()
    """The user's patterns for more protected paths."""

    @property
    def writable_roots(self) -> tuple[str, ...]:
        return tuple(filter(None, (self.root, *self.write_roots, self.scratch, self.tmp)))

    def is_agents_alone(self, path: str) -> bool:
        """Whether it lies in the agent's scratch folder or its /tmp, where nothing is the user's."""
        return any(is_within(path, folder) for folder in (self.scratch, self.tmp) if folder)


def has_hidden_name(name: str) -> bool:
    """Whether a file of this name is hidden, unless git tracks it."""
    return bool(_HIDDEN_NAME.fullmatch(name)) and not _EXAMPLE.search(name)


def is_settings_name(name: str) -> bool:
    """Whether it names a file of variables, such as `.env`, or npm's settings."""
    return name in (".envrc", ".npmrc") or bool(_SETTINGS_NAME.fullmatch(name.casefold()))


def is_unwatched_folder(path: str) -> bool:
    """Whether the search for protected and hidden paths may pass over it, and so leave it without a watch."""
    name = path.rpartition("/")[2]
    return name in DEPENDENCY_FOLDERS or name == "target"


def open_checkouts(protected: Iterable[str]) -> list[str]:
    """The worktrees that agent programs keep in their protected folders, such as `.claude/worktrees/NAME`.

    Each is an ordinary checkout, in which only its own protected paths count.
    """
    tops = [path.removesuffix("/.git") for path in protected if path.endswith("/.git")]
    places = ((top, *top.split("/")[-3:-1]) for top in tops if top.count("/") > 2)
    return sorted(
        top for top, name, inner in places if inner == "worktrees" and name != ".git" and has_protected_name(name)
    )


def is_within(path: str, folder: str) -> bool:
    """Whether the normalised `path` is `folder` or lies beneath it."""
    return path == folder or path.startswith(folder if folder.endswith("/") else folder + "/")

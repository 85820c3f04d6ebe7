"""Which paths an agent may read and write. The sandbox is the second wall behind this one."""

import contextlib
import copy
import os
import stat
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple, Self

from protocol.errors import Denied, Invalid, NeedsConsent
from protocol.outcome import ProtectedChange
from protocol.protected import has_protected_name
from protocol.text import quoted, some
from protocol.workspace import (
    MOST_OWN_FILE_BYTES,
    Workspace,
    has_hidden_name,
    is_within,
    open_checkouts,
)

_PATH_MAX = 4096
_NAME_MAX = 255
_MOST_LINKS = 40
_IS_PROTECTED = "is protected: programs outside the sandbox obey it."
_WAY_THROUGH = (
    "A file tool or a checkout, sent as a call of its own, asks the user. Under --approve all nobody is asked: "
    "ask the user to make this change, or to start the agent with --approve local."
)


class Location(NamedTuple):
    entry: str
    """The name itself: links are resolved in all but its last part."""
    target: str
    """What opening it reaches."""


class Confinement:
    def __init__(
        self,
        workspace: Workspace,
        *,
        protected: Collection[str] = (),
        protects: Callable[[str], bool] | None = None,
        hidden: Collection[str] = (),
        tracked: Collection[str] = (),
        own_files: Mapping[str, str] | None = None,
        own_gitdirs: Collection[str] = (),
        settings: Mapping[str, Sequence[str]] | None = None,
        unsaved: Collection[str] = (),
    ) -> None:
        self.workspace = workspace
        self.hidden = hidden
        self.protected = protected
        self.own_files = own_files or {}
        """The files with hidden names that the agent wrote, each with the digest of what it wrote."""
        self.own_gitdirs = own_gitdirs
        """Tools may remove or move these whole. To write in one would be to run code, through git's config."""
        self.approved: ProtectedChange | None = None
        """With one, a tool may name protected paths. It may change only those that this has."""
        self.rehearsal: type | None = None
        """What stands in for `Change` while the call only finds out what it would do to protected paths."""
        self.unsaved = unsaved
        """What the history could not save, and this sandbox therefore shows read-only."""
        self._tracked = tracked
        self._settings = settings or {}
        """The names that are set in each hidden file of settings."""
        self._checkouts = open_checkouts(protected)
        self._is_named_by_user = protects
        self._writable = workspace.writable_roots
        self._readable = (*self._writable, *workspace.read_roots)
        roots = [root for root in self._readable if root.startswith("/tmp/")]
        self._hosts_in_tmp = tuple({"/".join(root.split("/")[:3]) + "/" for root in roots})
        """The entries of /tmp that lead to a root, and so are not the agent's own."""

    def opened(self, approved: ProtectedChange, *, rehearsal: type | None = None) -> Self:
        """The same, for one call."""
        other = copy.copy(self)
        other.approved, other.rehearsal = approved, rehearsal
        return other

    def read(self, path: str, cwd: str, *, follow: bool = True) -> Location:
        """Refuse `path` unless it may be read. With `follow` off, a link stands for itself."""
        location = locate(path, cwd, follow=follow)
        reached = location.target if follow else location.entry
        if not (self.contains(location.entry) and self.contains(reached)):
            raise self._outside(path, location, "--read-root")
        if follow and self.is_hidden(reached):
            names = self._settings.get(reached)
            way_on = (
                f"It sets {some(list(names), 60)}. Commands can read it, with placeholders for the secrets."
                if names
                else "The user can show it to commands with --expose."
            )
            raise Denied(f"{quoted(path)} is a hidden file: it may hold secrets, so no tool opens it. {way_on}")
        return location

    def write(self, path: str, cwd: str, *, follow: bool = True) -> Location:
        """Refuse `path` unless it may be created, changed or removed."""
        location = locate(path, cwd, follow=follow)
        for reached in dict.fromkeys(location if follow else location[:1]):
            if not any(is_within(reached, root) for root in self._writable):
                raise self._outside(path, location, "--write-root")
            is_own_repository = not follow and reached in self.own_gitdirs and os.path.isdir(reached)
            if self.is_protected(reached) and not is_own_repository:
                if self.is_in_git_folder(reached):
                    raise Denied(f"{quoted(path)} {_IS_PROTECTED} Ask the user to make this change.")
                if not self.approved:
                    raise NeedsConsent(f"{quoted(path)} {_IS_PROTECTED} {_WAY_THROUGH}")
            if self.is_hidden(reached):
                raise Denied(f"{quoted(path)} is a hidden file, which tools leave alone. Ask the user to change it.")
        return location

    def require_approved(self, resolved: str, content: str | None = None) -> None:
        """Before a protected path is changed. `content` is the fingerprint of what it is to hold."""
        shown = self.approved.paths if self.approved else {}
        found = shown.get(resolved, shown.get(resolved.partition("/.git/")[0] + "/.git"))
        if not self.rehearsal and (found is None or content not in (None, found)):
            name = quoted(relative(resolved, self.workspace.root))
            if self.approved:
                raise Denied(f"The change to {name} is not the one that the user saw, so nothing was changed.")
            raise NeedsConsent(f"{name} {_IS_PROTECTED} {_WAY_THROUGH}")

    def asking_for(self, wanted: ProtectedChange) -> NeedsConsent:
        names = some([quoted(relative(path, self.workspace.root)) for path in wanted.paths])
        error = NeedsConsent(
            f"This would change protected paths, which programs outside the sandbox obey: {names}. "
            f"No file was changed. {_WAY_THROUGH}"
        )
        error.wanted = wanted
        return error

    def is_in_git_folder(self, resolved: str) -> bool:
        """Or is one. No yes opens these, since only the git tools write them."""
        root = max((root for root in self._writable if is_within(resolved, root)), key=len, default="")
        return ".git" in resolved[len(root) :].casefold().split("/")

    def contains(self, resolved: str) -> bool:
        for root in self._readable:  # noqa: SIM110 - on the hot path, where a generator costs more
            if is_within(resolved, root):
                return True
        return False

    def is_protected(self, resolved: str) -> bool:
        checkout = max((top for top in self._checkouts if resolved.startswith(f"{top}/")), default="")
        for root in self._writable:
            path = resolved if is_within(resolved, root) else ""
            while len(path) > max(len(root), len(checkout)):
                if self.has_protected_name(path):
                    return True
                path = path.rpartition("/")[0]
        return any(is_within(resolved, path) and len(path) > len(checkout) for path in self.protected)

    def has_protected_name(self, resolved: str) -> bool:
        """By a built-in pattern or one of the user's, whatever the folders above it are."""
        return has_protected_name(resolved) or bool(self._is_named_by_user and self._is_named_by_user(resolved))

    def is_hidden(self, resolved: str) -> bool:
        if resolved in self.own_files:  # the user may have added a secret since the last scan
            return digest_of(resolved) != self.own_files[resolved] and os.path.lexists(resolved)
        if resolved in self.hidden:
            return True
        name = resolved.rpartition("/")[2]
        if not has_hidden_name(name.casefold()) or resolved in self._tracked:
            return False
        return not self.workspace.is_agents_alone(resolved) and os.path.isfile(resolved)

    def in_own_tmp(self, path: str, *, follow: bool = True, reads: bool = True) -> str:
        """Where the file is that project code knows by this name. Check and use what this returns, never `path`."""
        if not self._is_own_tmp(path):
            return path
        top = self.workspace.tmp
        reached, ahead, links = top, path.split("/")[:1:-1], 0
        while ahead:
            reached += "/" + ahead.pop()
            # A command's link to /tmp/x would lead to the host's from here.
            with contextlib.suppress(OSError, ValueError):
                if (ahead or follow) and links < _MOST_LINKS and self._is_own_tmp(target := os.readlink(reached)):
                    reached, links = top, links + 1
                    ahead += target.split("/")[:1:-1]
        is_only_the_hosts = reads and not os.path.lexists(reached) and os.path.lexists(path)
        return path if is_only_the_hosts else reached

    def _is_own_tmp(self, path: str) -> bool:
        return is_within(path, "/tmp") and not (path + "/").startswith(self._hosts_in_tmp) and self.workspace.tmp != ""

    def _outside(self, path: str, location: Location, flag: str) -> Denied:
        if self.contains(location.target) and self.contains(location.entry):
            where = "is in a folder that is read-only for this agent"
        else:
            verb = "links to a place" if self.contains(location.entry) else "is"
            where = f"{verb} outside the workspace {self.workspace.root}"
            if is_within(os.path.normpath(path), "/var/tmp"):
                where += ". Only commands see their /var/tmp: have one copy the file to /tmp"
        return Denied(
            f"{quoted(path)} {where}. Use a path inside the workspace; the user can add a folder with {flag}."
        )


def fingerprint(content: bytes, kind: int = stat.S_IFREG) -> str:
    """Of a file's content, or a link's."""
    import hashlib

    return f"{kind:o}:{hashlib.sha256(content).hexdigest()}"


def digest_of(path: str) -> str:
    """Of a file that is small enough to be the agent's own; otherwise empty."""
    import hashlib  # slow to import, and few calls need it

    try:
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            content = file.read(MOST_OWN_FILE_BYTES + 1) or b""
    except OSError:
        return ""
    return hashlib.sha256(content).hexdigest() if len(content) <= MOST_OWN_FILE_BYTES else ""


def locate(path: str, cwd: str, *, follow: bool = True) -> Location:
    """Resolve `path` against the resolved folder `cwd`. Its tail may be missing.

    With `follow` off, it may be a loop of links, which is then its own target.
    """
    if not path:
        raise Invalid("A path is empty. Use `.` for the current folder.")
    if "\0" in path:
        raise Invalid(f"{quoted(path)} holds a NUL character, which no file name can.")
    if len(path) > _NAME_MAX // 4:
        raw = os.fsencode(path)
        if len(raw) >= _PATH_MAX or any(len(part) > _NAME_MAX for part in raw.split(b"/")):
            raise Invalid(f"{quoted(path, 60)} is too long: a name ends at 255 bytes and a path at 4,095.")
    folder, _, name = path.rpartition("/")
    if name in ("", ".", ".."):
        resolved = _resolve(path, cwd)
        return Location(resolved, resolved)
    parent = _resolve(folder + "/", cwd) if "/" in path else cwd
    entry = f"{parent.rstrip('/')}/{name}"
    try:
        return Location(entry, _follow(entry) if os.path.islink(entry) else entry)
    except Invalid:
        if follow:
            raise
        return Location(entry, entry)


def _resolve(path: str, cwd: str) -> str:
    """`realpath`, without looking again at the part that `cwd` has settled."""
    if path.startswith(cwd + "/"):
        path = path[len(cwd) + 1 :]
    elif path.startswith("/"):
        cwd = "/"
    for part in path.split("/"):
        if part == "..":
            cwd = os.path.dirname(cwd)
        elif part and part != ".":
            cwd = f"{cwd.rstrip('/')}/{part}"
            if os.path.islink(cwd):
                cwd = _follow(cwd)
    return cwd


def _follow(link: str) -> str:
    try:
        target = os.path.realpath(link)
    except (OSError, RecursionError):
        target = link
    # On a loop, realpath gives up and leaves the rest unresolved, which could hide a link that leads out.
    if os.path.islink(target) or os.path.realpath(target) != target:
        raise Invalid(f"{quoted(link)} is a loop of symbolic links. Remove or repair the link.")
    return target


def relative(path: str, cwd: str) -> str:
    """The normalised `path` as seen from `cwd`, or whole if it is not beneath it."""
    if path == cwd:
        return "."
    return path[len(cwd) + 1 :] if path.startswith(cwd + "/") else path

"""`stockade.toml`, a team's settings in its repository, and the user's trust in one content of it."""

import contextlib
import hashlib
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

import msgspec

from broker.policy.document import Document, Mistake, decode, read_table, under
from broker.policy.keys import DEFAULTS_KEYS, Section
from broker.policy.rewrite import replace
from broker.policy.watched import Stamp, has_changed, read_settled, stamp_of
from broker.store.home import Home, folder_name
from protocol.errors import SetupError
from protocol.levels import DEFAULT_PERMISSIONS
from protocol.limits import KIB
from protocol.protected import TEAM_FILE
from protocol.text import one_line, size
from protocol.workspace import Workspace, is_within
from sandbox.git.layout import repository_at

VERSION = 1
PATH_KEYS = ("read_root", "write_root", "client_read", "client_write", "expose", "allow_socket")

_MOST_BYTES = 64 * KIB
_MISPLACED = {
    "defaults": "In this file the keys stand at the top, under no heading.",
    "root": "The root is chosen by whoever starts the agent. Remove this line.",
    **dict.fromkeys(("agents", "limits"), "It belongs in each user's own config.toml."),
}


class TeamFile(msgspec.Struct, frozen=True):
    path: str
    section: Section
    record: str
    """The file whose existence means that this content is trusted."""

    @property
    def is_trusted(self) -> bool:
        return os.access(self.record, os.F_OK)

    def grants(self) -> dict[str, object]:
        """What it says beyond restricting, by key."""
        said = msgspec.structs.asdict(self.section)
        said |= {key: [one for one in said[key] if one.startswith("!")] for key in ("hide", "protect")}
        said["permissions"] = [one for one in said["permissions"] or () if one not in DEFAULT_PERMISSIONS]
        return {
            key: value
            for key, value in said.items()
            if value and key != "levels" and (key, value) != ("approve", "ask")
        }

    def trust(self) -> None:
        os.makedirs(os.path.dirname(self.record), mode=0o700, exist_ok=True)
        replace(self.record, msgspec.json.encode({"format": VERSION, "path": one_line(self.path)}), private=True)


class _Seen(msgspec.Struct):
    stamp: Stamp = None
    file: TeamFile | None = None
    """As it last made sense."""
    is_trusted: bool = False
    problem: str = ""


def team_places(root: str) -> tuple[str, ...]:
    """Where such files count, the outermost first: in the root, and at the top of each checkout above it.

    All of them count, so that a new file or repository further in cannot lift what one further out forbids.
    """
    folders = [str(folder) for folder in reversed(Path(root).parents) if _is_users_checkout(folder, root)]
    return tuple(os.path.join(folder, TEAM_FILE) for folder in (*folders, root))


def _is_users_checkout(folder: Path, root: str) -> bool:
    """Anyone can make a `.git` in a shared folder."""
    with contextlib.suppress(OSError):
        return (folder / ".git").lstat().st_uid in (os.getuid(), os.stat(root).st_uid)
    return False


class TeamFiles:
    """These files as they are now, or as they last were when they made sense."""

    def __init__(self, home: Home) -> None:
        self._trusted = f"{home.state_dir}/trusted"
        self._seen: dict[str, _Seen] = {}
        self.generation = 0

    def at(self, places: Sequence[str]) -> list[TeamFile]:
        self.refresh(places)
        return [file for place in places if (file := self._seen[place].file)]

    def require_readable(self, places: Sequence[str]) -> None:
        """Before an agent starts. Raises SetupError for a file that never made sense: nobody knows what it forbids."""
        self.refresh(places)
        for seen in map(self._seen.__getitem__, places):
            if seen.problem and not seen.file:
                raise SetupError(f"{seen.problem} Mend the file, or move it away.")

    def refresh(self, places: Iterable[str]) -> None:
        for place in places:
            if (seen := self._seen.get(place)) is None:
                self._read(place, self._seen.setdefault(place, _Seen()))
            elif has_changed(place, seen.stamp) or (seen.file and seen.file.is_trusted != seen.is_trusted):
                before = seen.file, seen.is_trusted, seen.problem
                self._read(place, seen)
                self.generation += before != (seen.file, seen.is_trusted, seen.problem)

    def notices(self, places: Iterable[str]) -> list[str]:
        """What the user should hear of these files."""
        notices = []
        for seen in filter(None, map(self._seen.get, places)):
            if seen.problem:
                notices.append(f"{seen.problem} The last good policy stays in force.")
            elif seen.file and not seen.is_trusted and (grants := seen.file.grants()):
                notices.append(
                    f"{one_line(seen.file.path)} is not trusted as it is now, so it grants nothing "
                    f"({', '.join(grants)}). The user can review it with `stockade trust`."
                )
        return notices

    def parse(self, path: str, content: bytes) -> TeamFile:
        if len(content) > _MOST_BYTES:
            raise SetupError(f"{one_line(path)} is larger than {size(_MOST_BYTES)}.")
        document = Document(path, decode(path, content))
        document.take_version(VERSION)
        with document.locating():
            for key in _MISPLACED.keys() & document.data:
                with under(key):
                    raise Mistake(_MISPLACED[key])
            section = Section(**read_table(document.data, DEFAULTS_KEYS))
        # In another checkout of the repository, `../docs` is another folder.
        folder = os.path.dirname(path)
        named = (os.path.normpath(os.path.join(folder, one)) for key in PATH_KEYS for one in getattr(section, key))
        outside = [os.fsencode(one) for one in named if not is_within(one, folder)]
        digest = hashlib.sha256(msgspec.msgpack.encode([content, *outside])).hexdigest()
        return TeamFile(path, section, f"{self.records_of(path)}/{digest}")

    def records_of(self, path: str) -> str:
        """The folder with the trusted contents of a file. A repository's checkouts share it."""
        folder = os.path.dirname(path)
        repository = repository_at(folder, Workspace(root=folder))
        return f"{self._trusted}/{folder_name(repository.common if repository else f'{folder}/.git')}"

    def _read(self, path: str, seen: _Seen) -> None:
        seen.stamp, seen.problem = stamp_of(path), ""
        try:
            if os.path.islink(path):
                raise SetupError(f"{one_line(path)} is a link, and must be a plain file.")
            content = read_settled(path, had_content=seen.file is not None)
            seen.file = self.parse(path, content) if content else None
        except SetupError as error:
            seen.problem = str(error)
        seen.is_trusted = bool(seen.file and seen.file.is_trusted)

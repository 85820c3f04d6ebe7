"""Git's config syntax. The daemon runs nothing on a workspace, so it cannot ask git."""

import functools
import os
import re
import shlex
from collections.abc import Iterable
from typing import NamedTuple

from protocol.git import OPTIONAL_PREFIX
from sandbox.files import read_text

_TOKEN = re.compile(
    r"""
    \s+ | [#;][^\n]*
    | \[(?P<section>[A-Za-z0-9.-]+)(?:[ \t]+"(?P<subsection>(?:[^"\\\n]|\\.)*+)")?\]
    | (?P<name>[A-Za-z][A-Za-z0-9-]*)[ \t]*
      (?:=(?P<value>(?:[^"\\\n#;]|\\[\s\S]|"(?:[^"\\\n]|\\[\s\S])*+")*+))?
    """,
    re.VERBOSE,
)
_MOST_REMEMBERED = 64 << 10
_VALUE_PIECE = re.compile(r"\\[\s\S]|[\s\S]")
_ESCAPES = {"\\n": "\n", "\\t": "\t", "\\b": "\b", "\\\n": ""}


class Setting(NamedTuple):
    section: str
    subsection: str | None
    name: str
    value: str | None
    """None for a bare name, which means true."""

    @property
    def key(self) -> str:
        """`section.name` in lower case, whatever the subsection."""
        return f"{self.section}.{self.name}"

    @property
    def full_key(self) -> str:
        """With the subsection, as `git config --list` spells it."""
        return self.key if self.subsection is None else f"{self.section}.{self.subsection}.{self.name}"

    @property
    def is_include(self) -> bool:
        return self.key in ("include.path", "includeif.path") and bool(self.value)


def parse(text: str) -> list[Setting]:
    """The settings up to the first syntax error."""
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").partition("\0")[0]
    settings = []
    section, subsection, at = "", None, 0
    while token := _TOKEN.match(text, at):
        at = token.end()
        if token["section"] and token["subsection"] is not None:
            section, subsection = token["section"].lower(), re.sub(r"\\(.)", r"\1", token["subsection"])
        elif token["section"]:
            section, dot, rest = token["section"].lower().partition(".")
            subsection = rest if dot else None
        elif token["name"] and section:
            value = None if token["value"] is None else _unquote(token["value"])
            settings.append(Setting(section, subsection, token["name"].lower(), value))
    return settings


def is_understood(text: str) -> bool:
    """Whether `parse` reads all of it."""
    text, at = text.removeprefix("\ufeff").replace("\r\n", "\n"), 0
    while token := _TOKEN.match(text, at):
        at = token.end()
    return at == len(text) and "\0" not in text


def _unquote(raw: str) -> str:
    pieces: list[str] = []
    quoted, spaces = False, ""
    for piece in _VALUE_PIECE.findall(raw):
        if piece in " \t\r" and not quoted:
            spaces += " " if pieces else ""
            continue
        pieces += spaces
        spaces = ""
        if piece == '"':
            quoted = not quoted
        else:
            pieces += _ESCAPES.get(piece, piece[-1])
    return "".join(pieces)


def load(path: str) -> list[Setting]:
    text = read_text(path)
    return list(_parsed(text)) if len(text) <= _MOST_REMEMBERED else parse(text)


@functools.lru_cache(maxsize=32)
def _parsed(text: str) -> tuple[Setting, ...]:
    """Each plan reads the same few files."""
    return tuple(parse(text))


def render(settings: Iterable[Setting]) -> bytes:
    lines = []
    for section, subsection, name, value in settings:
        lines.append(f"[{section}]" if subsection is None else f"[{section} {_quote(subsection)}]")
        lines.append(f"\t{name}" if value is None else f"\t{name} = {_quote(value)}")
    return os.fsencode("".join(f"{line}\n" for line in lines))


def _quote(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'


def values(settings: Iterable[Setting], key: str) -> list[str]:
    return [setting.value for setting in settings if setting.key == key and setting.value]


def interpolate(path: str, home: str) -> str:
    """A path from git's config without its `:(optional)`, and with `~`, `~user` or `%(prefix)//` filled in."""
    path = re.sub(r"^%\(prefix\)/(?=/)", "", path.removeprefix(OPTIONAL_PREFIX))
    return home + path[1:] if path == "~" or path.startswith("~/") else os.path.expanduser(path)


def expand(path: str, home: str, base: str) -> str:
    """The same as an absolute path. A relative one starts at `base`."""
    return os.path.normpath(os.path.join(base, interpolate(path, home)))


def command_words(command: str) -> list[str]:
    """The words of a shell command in config that could be paths: for `--option=value`, the value."""
    try:
        words = shlex.split(command.removeprefix("!"))
    except ValueError:
        return []
    return [re.sub(r"\$(HOME|\{HOME\})/", "~/", word.rpartition("=")[2]) for word in words]

"""Reading a hidden file: its secrets, and the stand-in that shows its settings without them."""

import contextlib
import io
import json
import os
import re
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from dotenv.parser import parse_stream

from protocol.workspace import is_settings_name
from sandbox.discovery.settings_formats import rewrite
from sandbox.files import entries, read_in_place
from sandbox.plan.environment import is_secret
from sandbox.plan.model import STAND_IN_HEADER
from sandbox.secrets.git_logins import without_logins
from sandbox.secrets.harmless import is_harmless
from sandbox.secrets.placeholders import Secret, is_placeholder, placeholder

GIT_CONFIG = ".git/config"
"""The name to read any of a repository's config files by."""

_UNUSED = "unused "  # no setting has a space in its name, so --secret cannot bind one of these
_HEADER = f"{STAND_IN_HEADER}\n".encode()
_MOST_BYTES = 1 << 20
_MOST_SECRETS = 1000
_LONGER_THAN_A_WORD = 16
_EXAMPLE_FILE = re.compile(r"(?=.*env).*(?:example|sample|template|dist|defaults).*", re.IGNORECASE)
_NAME = re.compile(r"[A-Za-z_][\w.-]*")
_WITH_COLON = re.compile(r"\n*((?:export )?[A-Z_][A-Z0-9_]*):")
"""Compose and Node's dotenv take `KEY: value`. Only capitals count, since a file may also hold prose."""
_REFERENCE = re.compile(r"\$\{(\w+)\}|\$([A-Z_][A-Z0-9_]*)")
_DEFAULT = re.compile(r"\$\{\w+:?-([^{}]*)\}")
_OWN_FOLDER = re.compile(r"^\$(?:\{(?:HOME|PWD)\}|HOME|PWD)(?=/)")
# A long name may be a token, so it goes with the password.
_LOGIN = re.compile(r"[a-z][\w+.-]{0,30}://(?:[^/\s:]{0,23}:)?(?P<secret>[^/\s]+)@(?P<rest>[^@\s]*)", re.IGNORECASE)
_NPM_LOGIN = re.compile(r"(?://(?P<host>[^/]+)/.*)?:?(?:_authToken|_auth|_password)|key", re.IGNORECASE)
_ASSIGNED = re.compile(r"""(?<![\w.-])([\w.-]{1,80})["']?(?:[ \t]*[=:][ \t]*|(?<=password)\s+)["']?([^\s"',]+)""")
# A file that is one word, as a token's is, or a line of a `.pgpass`.
_NAMELESS = re.compile(r"\A\s*([^\s:{]{1,4096})\s*\Z|^[^\s:#]+:(?:\d+|\*):[^\s:]+:[^\s:]+:([^\r\n]+)", re.MULTILINE)
_KEY_LINE = re.compile(r"^[\w+/=-]{32,}(?=\r?$)", re.MULTILINE)


class Contents(NamedTuple):
    secrets: tuple[Secret, ...] = ()
    names: tuple[str, ...] = ()
    """Of all its settings, harmless or not."""
    stand_in: bytes | None = None
    """None if it is no file of settings."""

    @property
    def secret_names(self) -> tuple[str, ...]:
        """Of those that have a placeholder in the stand-in."""
        return tuple(secret.name for secret in self.secrets if not secret.name.startswith(_UNUSED))


def contents_of(path: str, name: str) -> Contents:
    """Blocking. `name` tells the format: it is the file's own, or that of a link to it."""
    text = _text_of(path)
    if name == GIT_CONFIG:
        text, logins = without_logins(path, text)
        return Contents(logins, (), os.fsencode(text) if logins else None)
    if name == ".npmrc":
        return _npm_settings(path, text)
    if is_settings_name(name) and "\0" not in text:
        has_settings = any(head.endswith("=") for _, _, head in _assignments(text))
        if has_settings or not re.search(r"(?m)^[ \t]*[^#\s]", text):  # else it has another format, such as YAML
            return _settings(path, text)
    found = dict.fromkeys(_credentials(text.replace("\0", "")))  # PowerShell appends UTF-16 to any file
    found |= {("", match[1] or match[2]): None for match in _NAMELESS.finditer(text)}
    return Contents(tuple(_secret(path, key or name, value) for key, value in list(found)[:_MOST_SECRETS]))


def is_own_stand_in(path: str, name: str) -> bool:
    """Blocking. Such a file has nothing to hide: a command has copied a stand-in, as `next build` does."""
    if not (is_settings_name(name) and read_in_place(path, len(_HEADER)) == _HEADER):
        return False
    return contents_of(path, name).stand_in == read_in_place(path, _MOST_BYTES + 1)


def secret_parts(name: str, value: str) -> list[str]:
    """Of a variable's value: a URL's password, or else all of it and each credential inside it."""
    span = _secret_part(name, value, {})
    return [value[span], *(part for _, part in _credentials(value))] if span else []


def _text_of(path: str) -> str:
    data = read_in_place(path, _MOST_BYTES)
    encoding = json.detect_encoding(data)
    return data.decode(encoding, "surrogateescape" if encoding.startswith("utf-8") else "replace")


def _secret(path: str, name: str, value: str, host: str = "") -> Secret:
    return Secret(name, value, placeholder(path, name, value), path, host)


def _assignments(text: str) -> Iterator[tuple[str, str, str]]:
    """Each name and value, and how its line begins. Comments go, since people keep old keys in them."""
    for key, value, original, _ in parse_stream(io.StringIO(text, newline=None)):
        if colon := _WITH_COLON.match(original.string):
            key, value, _, _ = next(parse_stream(io.StringIO(f"{colon[1]}={original.string[colon.end() :]}")))
        # The last line of a key that was pasted without quotes looks like an assignment.
        if (
            key
            and value is not None
            and _NAME.fullmatch(key)
            and (value.strip("=") or key in (key.upper(), key.lower()))
        ):
            is_exported = original.string.lstrip().startswith("export ")
            yield key, value, f"{'export ' * is_exported}{key}{': ' if colon else '='}"


def _settings(path: str, text: str) -> Contents:
    examples = {
        (name, value)
        for entry in entries(os.path.dirname(path))
        if _EXAMPLE_FILE.fullmatch(entry.name) and entry.path != path and entry.is_file(follow_symlinks=False)
        for name, value, _ in _assignments(_text_of(entry.path))
    }
    shown: dict[str, str] = {}
    placeholders: dict[str, str] = {}
    secrets: dict[str, Secret] = {}
    lines = [_HEADER.decode()]
    for name, value, head in _assignments(text):
        secrets.pop(name, None)
        if (name, value) not in examples and (span := _secret_part(name, value, shown)):
            secret = _secret(path, name, value[span])._replace(in_url=span.start > 0)
            # A database that a command sets up with one setting must accept the URL in another.
            secrets[name] = secret = secret._replace(
                placeholder=placeholders.setdefault(secret.value, secret.placeholder)
            )
            value = value[: span.start] + secret.placeholder + value[span.stop :]
        shown[name] = value
        lines.append(f"{head}{_quoted(value)}\n")
    unused = _unused(path, text, shown, secrets, examples)
    return Contents((*secrets.values(), *unused), tuple(shown), "".join(lines).encode("utf-8", "surrogateescape"))


def _unused(
    path: str, text: str, shown: Mapping[str, str], used: Mapping[str, Secret], examples: Collection[tuple[str, str]]
) -> Iterator[Secret]:
    """Keys in comments, in lines that a later one overrides and in lines that do not parse. They are only masked."""
    known = "\n".join((*shown.values(), *(secret.value for secret in used.values())))
    for name, value in list(dict.fromkeys(_credentials(text)))[:_MOST_SECRETS]:
        # Comments also hold prose, as in "Your key: required", and a whole short setting looks like a line of a key.
        is_value = name.isupper() if name else "=" not in value.rstrip("=")
        is_value &= bool(re.search(r"\d", value)) or (len(value) >= _LONGER_THAN_A_WORD and value.isalpha())
        if is_value and value not in known and (name, value) not in examples and _secret_part(name or "KEY", value, {}):
            yield _secret(path, f"{_UNUSED}{name or 'key'}", value)


def _secret_part(name: str, value: str, earlier: Mapping[str, str]) -> slice | None:
    """A reference to another setting is no secret: it leads to that one's placeholder. Nor is a copy of that."""
    login = _LOGIN.fullmatch(value)
    if login and not is_secret("", login["rest"]):
        return None if _leads_elsewhere(login["secret"], earlier) else slice(*login.span("secret"))
    if _leads_elsewhere(value.removeprefix("Bearer "), earlier):
        return None
    expanded = _DEFAULT.sub(r"\1", _OWN_FOLDER.sub("", value))
    expanded = _REFERENCE.sub(lambda found: earlier.get(found[1] or found[2], found[0]), expanded)
    return None if is_harmless(name, expanded) else slice(0, len(value))


def _leads_elsewhere(value: str, earlier: Mapping[str, str]) -> bool:
    found = _REFERENCE.fullmatch(value)
    return bool(found and (found[1] or found[2] in earlier)) or is_placeholder(value)


def _quoted(value: str) -> str:
    """In the way that the most parsers agree on."""
    if re.fullmatch(r"[\w@%+=:,./*${}-]*", value):
        return value
    return f"'{value}'" if re.search(r'["\\]', value) and "'" not in value else json.dumps(value, ensure_ascii=False)


def _npm_settings(path: str, text: str) -> Contents:
    """All but the logins stay, since an install needs its registries and options."""
    names, secrets = [], []

    def visit(key: str, value: str) -> str:
        names.append(key)
        bare = value.strip("\"'")
        if login := _LOGIN.fullmatch(bare):
            bare, host = login["secret"], login["rest"].partition("/")[0]
        elif (named := _NPM_LOGIN.fullmatch(key)) or is_secret("", bare):
            host = (named and named["host"]) or ""
        else:
            return value
        if not bare or re.fullmatch(r"\$\{[^}]*\}", bare) or is_placeholder(bare):
            return value
        secrets.append(_secret(path, key, bare, host if ":" in host or not host else f"{host}:443"))
        return value.replace(bare, secrets[-1].placeholder)

    stand_in = _HEADER + rewrite(path, text.encode("utf-8", "surrogateescape").removeprefix(_HEADER), visit)
    return Contents(tuple(secrets), tuple(filter(re.compile(r"[@/\w:.-]+").fullmatch, names)), stand_in)


def _credentials(text: str) -> Iterator[tuple[str, str]]:
    """In a file of any other format: values under a credential's name, passwords in URLs, and the lines of keys."""
    with contextlib.suppress(ValueError, RecursionError):
        text = "\n".join(_json_lines("", json.loads(text)))
    for name, value in _ASSIGNED.findall(text):
        if len(value) > 1 and is_secret(name, "x") and not value.startswith("-----"):
            yield name, value
    yield from (("", login["secret"]) for login in _LOGIN.finditer(text))
    yield from (("", line) for line in _KEY_LINE.findall(text))


def _json_lines(name: str, node: object) -> Iterator[str]:
    if isinstance(node, str):
        yield f"{name}={node}"
    elif isinstance(node, dict | list):
        for key, child in node.items() if isinstance(node, dict) else ((name, child) for child in node):
            yield from _json_lines(key, child)

"""Putting an entry into a client's file."""

import itertools
import os
from typing import Any

from broker.connect.clients import Client
from broker.connect.entry import Entry, superseded
from broker.connect.jsonc import JsoncEditor
from broker.policy.document import decode, read_bytes
from broker.policy.editing import TomlEditor
from broker.policy.rewrite import encoded_like, exclusively, replace
from protocol.errors import SetupError


def merged(client: Client, path: str, text: str, server: str, entry: Entry) -> str:
    """`text` with the entry in it. Variables and headers that the user added to an earlier one stay."""
    editor = _editor(client, path, text)
    where = (client.table, server)
    editor.update(where, {}, drop=superseded(entry))
    for key, value in entry.items():
        old = editor.data[client.table][server].get(key)
        if isinstance(value, dict) and isinstance(old, dict):
            editor.update((*where, key), value)
        elif key == "env_vars" and isinstance(old, list):
            editor.update(where, {key: [*old, *(name for name in value if name not in old)]})
        else:
            editor.update(where, {key: value})
    return editor.text()


def write(client: Client, path: str, server: str, entry: Entry, *, private: bool) -> tuple[bool, str | None]:
    """Whether the file changed, and the backup's path if there was a file before."""
    with exclusively(path):
        old = read_bytes(path)
        new = encoded_like(old or b"", merged(client, path, decode(path, old or b""), server, entry))
        if new == old:
            return False, None
        backup = None
        if old is not None:
            # Never over an earlier backup: the first is the only copy of the file as it was before Stockade.
            names = (f"{path}.bak{f'.{number}' if number else ''}" for number in itertools.count())
            replace(backup := next(name for name in names if not os.path.lexists(name)), old)
        replace(path, new, private=private)
        return True, backup


def entries(client: Client, path: str) -> dict[str, Entry]:
    """The servers in a client's file, by name."""
    servers = setting(client, path, client.table)
    return {name: each for name, each in servers.items() if isinstance(each, dict)} if isinstance(servers, dict) else {}


def setting(client: Client, path: str, *keys: str) -> Any:
    """A value in a client's file, or None. A file that cannot be read is for the client to complain of."""
    try:
        value = _editor(client, path, decode(path, read_bytes(path) or b"")).data
        for key in keys:
            value = value.get(key)
    except (SetupError, AttributeError):
        return None
    return value


def _editor(client: Client, path: str, text: str) -> TomlEditor | JsoncEditor:
    return TomlEditor(path, text) if client.is_toml else JsoncEditor(path, text)

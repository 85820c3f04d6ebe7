"""Finding the entries that the first release wrote, for `stockade doctor`."""

import os
import shlex
from collections.abc import Iterable, Iterator

from broker.connect import files
from broker.connect.clients import CLIENTS, Client, user_path
from broker.connect.entry import CLIENT_VARIABLE, Entry


def outdated_entries(projects: Iterable[str]) -> Iterator[tuple[str, str]]:
    """The file of each, in the user's folders or in these projects, and the command that renews it."""
    projects = list(dict.fromkeys(projects))
    # The other clients' entries have gained nothing that is worth a notice.
    for client in (client for client in CLIENTS.values() if client.stdio_keys):
        places = {f"{project}/{client.project_file}": project for project in projects} | {user_path(client): ""}
        for path, project in places.items():
            for server, entry in files.entries(client, path).items():
                if (flags := _outdated_flags(entry)) is not None:
                    yield path, _renewal(client, project, server, flags)


def _outdated_flags(entry: Entry) -> list[str] | None:
    arguments, env = entry.get("args"), entry.get("env")
    if (
        not isinstance(arguments, list)
        or "stdio" not in arguments
        or (isinstance(env, dict) and CLIENT_VARIABLE in env)
    ):
        return None
    start = arguments.index("stdio")
    ours = os.path.basename(str(entry.get("command"))) == "stockade" or arguments[:start] == ["-I", "-m", "broker"]
    return list(map(str, arguments[start + 1 :])) if ours else None


def _renewal(client: Client, project: str, server: str, flags: list[str]) -> str:
    # A root that is the top of the project's checkout was put there by `connect`, and is what misleads a worktree.
    if project and flags[-2:] == ["--root", project] and os.path.lexists(f"{project}/.git"):
        flags = flags[:-2]
    named = ["--server-name", server] if server != "stockade" else []
    command = ["stockade", "connect", client.name, "--write", "--project" if project else "--user", *named, *flags]
    return (f"cd {shlex.quote(project)} && " if project else "") + shlex.join(command)

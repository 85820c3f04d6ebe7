"""Git with writable config, obeying only the settings that are known to be data.

Git must write the real config here, so it cannot be handed a copy as in `isolation`. Every other setting is overridden
with an empty value instead, which for git means off, no program, or the end of a list such as a hook's events.
"""

import json
import os
import re
from collections.abc import Iterator

from catalog.context import Context
from catalog.tools.git.inside.repository import NO_TRANSPORT, WorkingRepository, config_overrides
from protocol.errors import Denied
from protocol.git import FOLDERS_VARIABLE, is_data
from protocol.text import quoted
from protocol.workspace import is_within

_MOST_INCLUDES = 64
_NUMBER = re.compile(r"[-+]?\d+[kmg]?", re.IGNORECASE)  # git refuses an empty one


def with_allowed_config(ctx: Context, folder: str) -> WorkingRepository:
    repository = WorkingRepository(ctx, folder, NO_TRANSPORT)
    _require_granted(repository)
    # Named outright, so that a command running meanwhile cannot make git find another repository.
    repository.env["GIT_DIR"] = repository.gitdir
    if os.path.lexists(f"{repository.top}/.git"):
        repository.env["GIT_WORK_TREE"] = repository.top
    repository.env |= config_overrides(ctx, settings_turned_off(repository))
    return repository


def settings_turned_off(repository: WorkingRepository) -> dict[str, str]:
    return {key: "0" if _NUMBER.fullmatch(value) else "" for key, value in _settings(repository) if not is_data(key)}


def _require_granted(repository: WorkingRepository) -> None:
    """One repository's config must never be obeyed with the right to write another's."""
    granted = json.loads(repository.ctx.env.get(FOLDERS_VARIABLE, "[]"))
    for found in (repository.gitdir, repository.common):
        if granted and not any(is_within(found, folder) for folder in granted):
            raise Denied(
                f"Git finds its data in {quoted(found)}, which is not where this folder's `.git` should lead. "
                "Nothing was changed. Ask the user to look at it."
            )


def _settings(repository: WorkingRepository) -> Iterator[tuple[str, str]]:
    """All but Stockade's own, with those of every `includeIf`: a new branch or worktree may meet its condition."""
    own = {value.lower() for name, value in repository.ctx.env.items() if name.startswith("GIT_CONFIG_KEY_")}
    files = [""]
    for file in files:
        source = [f"--file={file}", "--includes"] if file else []
        fields = repository.ask("config", *source, "--list", "--show-origin", "--null").split("\0")
        for origin, entry in zip(fields[::2], fields[1::2], strict=False):
            key, _, value = entry.partition("\n")
            if key.startswith("includeif."):
                beside = os.path.dirname(origin.removeprefix("file:"))
                included = os.path.join(repository.top, beside, repository.expand(value))
                if included not in files and os.path.isfile(included):
                    files.append(included)
            elif key.lower() not in own:
                yield key, value
        if len(files) > _MOST_INCLUDES:
            raise Denied(f"Git's config includes more than {_MOST_INCLUDES} files. Ask the user to look at it.")

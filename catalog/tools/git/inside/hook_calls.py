"""Running one of the repository's hooks where git would not do it by itself."""

import os
import tempfile

from catalog.tools.git.inside.changing import change
from catalog.tools.git.inside.repository import WorkingRepository
from catalog.versions import require_version
from protocol.outcome import Outcome

_HOOK_RUN_TAKES_STDIN = (2, 40)


def hook_file(repository: WorkingRepository, name: str) -> str:
    """Empty if there is none that can be run."""
    path = os.path.abspath(repository.ask("rev-parse", "--git-path", f"hooks/{name}"))
    return path if os.access(path, os.X_OK) else ""


def find_hook(repository: WorkingRepository, name: str) -> str:
    """Empty if there is no such hook. A git without `hook list` has no hooks but files."""
    # Listing fails for a hook that is declared wrongly, too. Running it then says why.
    declared = repository.find("config", "--get-regexp", r"^hook\..*\.event$", f"^{name}$")
    return hook_file(repository, name) or repository.find("hook", "list", name) or declared


def run_hook(repository: WorkingRepository, name: str, *arguments: str, stdin: bytes = b"") -> Outcome:
    if require_version(repository.ctx, "git") >= _HOOK_RUN_TAKES_STDIN:
        with tempfile.NamedTemporaryFile(dir="/tmp") as given:
            given.write(stdin)
            given.flush()
            run = ["hook", "run", "--ignore-missing", f"--to-stdin={given.name}", name]
            return change(repository, [*run, "--", *arguments])
    # An alias starts the file in the same folder and way as git would.
    argv = ["-c", "alias.run-hook=!cd . && exec", "run-hook", hook_file(repository, name) or "true", *arguments]
    return change(repository, argv, stdin=stdin)

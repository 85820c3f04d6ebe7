"""Earlier versions of a guarded file that a command may have changed. No sandbox reaches them."""

import contextlib
import glob
import os
import time
from collections.abc import Sequence

from broker.store.home import Home, folder_name
from sandbox.files import read_regular

_MOST_COPIES = 20


def _folder(home: Home, root: str) -> str:
    return f"{home.state_dir}/guarded/{folder_name(root)}"


def save_versions(home: Home, root: str, path: str, versions: Sequence[bytes]) -> list[str]:
    """Blocking. Returns the copies that could be made, oldest first."""
    saved = []
    name = os.path.relpath(path, root).replace("/", "%")[-200:]
    kept = {read_regular(copy): copy for its, copy in saved_versions(home, root) if its == name.replace("%", "/")}
    for number, content in enumerate(versions, 1):
        if content in kept:
            saved.append(kept[content])
            continue
        copy = f"{_folder(home, root)}/{name}.{time.strftime('%Y%m%d-%H%M%S')}-{number}"
        with contextlib.suppress(OSError):
            os.makedirs(os.path.dirname(copy), mode=0o700, exist_ok=True)
            with open(os.open(copy, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
                file.write(content)
            saved.append(copy)
    for copy in list(kept.values())[1:-_MOST_COPIES]:  # the first is from before any doubt
        with contextlib.suppress(OSError):
            os.unlink(copy)
    return saved


def saved_versions(home: Home, root: str) -> list[tuple[str, str]]:
    """Each file's name and a copy of it, oldest first."""
    copies = sorted(glob.glob(f"{glob.escape(_folder(home, root))}/*", include_hidden=True))
    return [(os.path.basename(copy).rpartition(".")[0].replace("%", "/"), copy) for copy in copies]

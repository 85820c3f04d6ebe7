"""The step of an install that holds the user's index credentials. It downloads wheels, and starts no project code."""

import contextlib
import netrc
import os
import re
import tempfile
from typing import Annotated
from urllib.parse import urlsplit

from catalog.context import Context
from catalog.flags import flags
from catalog.rules import ReadPath
from catalog.spec import Args
from catalog.tools.python import PIP_INDEXES, PIP_SETTINGS, PYPI, python
from catalog.tools.python.environments import OUTSIDE_A_VENV, find_venv, own_python, venv_version
from catalog.tools.python.requirements import Requirement, named_requirements
from protocol.grants import Grants
from protocol.levels import Access
from protocol.outcome import Outcome

_ARCHIVE = re.compile(r"[^<>=!~;\[ ]*\.(zip|whl|tar|t[gbxl]z|gz|bz2|xz|lz|lzma)\b", re.IGNORECASE)

# A dependency or a constraint can name a source package by its URL, which pip builds despite --only-binary.
_SEALED_PIP = """
import runpy, sys
def refuse(event, arguments):
    if event in ("subprocess.Popen", "os.exec", "os.posix_spawn", "os.system"):
        raise PermissionError("nothing is built beside credentials")
sys.addaudithook(refuse)
runpy.run_module("pip", run_name="__main__", alter_sys=True)
"""


class FetchArgs(Args, frozen=True):
    packages: Annotated[tuple[str, ...], Requirement]
    requirements: Annotated[tuple[str, ...], ReadPath]


@python.procedure(
    access=Access.WRITE,
    internal=True,
    slow=True,
    project_programs=False,
    grants=PYPI | Grants(secret_paths=(*PIP_SETTINGS, "~/.netrc"), secret_variables=PIP_INDEXES),
)
def pip_fetch_private(args: FetchArgs, ctx: Context) -> Outcome:
    """Hands back the folder of wheels, or nothing if no index of the user's has credentials."""
    base = own_python(ctx)
    if not (base and ctx.workspace.scratch and _has_credentials(ctx)):
        return Outcome("")
    wanted = [item for item in named_requirements(args.packages, args.requirements, ctx) if not _ARCHIVE.match(item)]
    if not wanted:
        return Outcome("")
    venv = find_venv(ctx)
    folder = f"{ctx.workspace.scratch}/private-wheels"
    # Building a source package runs its code, so only wheels are taken.
    options = flags(only_binary=":all:", dest=folder, python_version=venv and venv_version(venv), progress_bar="off")

    def download(*items: str) -> bool:
        argv = ["-I", "-c", _SEALED_PIP, "download", "--no-input", "--no-cache-dir", *options, *items]
        # Away from the project, where a version manager would read its files and pip take a name for a folder.
        away = [f"--chdir={tempfile.gettempdir()}", base, *argv]
        return ctx.run(away, program="/usr/bin/env", env=OUTSIDE_A_VENV).exit_code == 0

    missed = []
    if not download(*wanted):
        missed = [item for item in wanted if not (download(item) or download("--no-deps", item))]
    note = f"With your index credentials, only wheels are fetched. None could be for: {', '.join(missed)}."
    return Outcome("", notes=(note,) if missed else (), data=os.fsencode(folder) if os.path.isdir(folder) else b"")


def _has_credentials(ctx: Context) -> bool:
    texts = [ctx.env.get(name, "") for name in PIP_INDEXES]
    home = ctx.env.get("HOME", "")
    for template in PIP_SETTINGS:
        path = re.sub(r"^~|\$(\w+)", lambda match: ctx.env.get(match[1], "") if match[1] else home, template)
        with contextlib.suppress(OSError), open(path, errors="replace") as file:
            texts.append(file.read())
    logins: dict[str, object] = {}
    with contextlib.suppress(OSError, netrc.NetrcParseError, UnicodeError):
        logins.update(netrc.netrc(f"{home}/.netrc").hosts)
    for url in re.findall(r"https?://\S+", " ".join(texts)):
        with contextlib.suppress(ValueError):
            if (parts := urlsplit(url)).username or parts.hostname in logins:
                return True
    return False

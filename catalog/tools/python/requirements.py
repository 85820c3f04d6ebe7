"""How Python packages are named, and reading which ones an install wants without running any of them."""

import contextlib
import os
import re
import tomllib
from collections.abc import Iterable, Iterator

from catalog.context import Context
from catalog.rules import Grammar
from catalog.tools.ecosystem import PackageOrPath
from protocol.errors import CallError

_NAME = r"[A-Za-z0-9][\w.-]*"
_EXTRAS = r"\[[\w,. -]+\]"
_NAMED = rf"{_NAME} ?(?:{_EXTRAS})?(?: ?,? ?[<>=!~]=?=? ?[\w.*+!-]+)*(?: ?;[\w .<>=!~'\"()-]+)?"

Distribution = Grammar("a package's name", _NAME)
Requirement = PackageOrPath(
    "a requirement, such as `name` or `name[extra]>=2`, or a path that starts with `.`", _NAMED, suffix=_EXTRAS
)
PythonVersion = Grammar("a Python version, such as `3.12`", r"(?:[a-z]+[@-]?)?\d[\w.]*")


def named_requirements(packages: Iterable[str], files: Iterable[str], ctx: Context) -> list[str]:
    """The requirements that an index answers. Paths, URLs and options stay behind: pip would build or obey them."""
    lines = list(packages)
    waiting, seen = list(files), set()
    while waiting:
        if (file := os.path.realpath(waiting.pop())) in seen:
            continue
        seen.add(file)
        for line in _read(file, ctx).replace("\\\n", " ").split("\n"):
            line = re.sub(r"(^|\s)#.*|\s--hash.*", "", line).strip()
            if included := re.fullmatch(r"(?:-r|--requirement)[ =]*(.+)", line):
                waiting.append(os.path.join(os.path.dirname(file), included[1]))
            else:
                lines.append(re.sub(r"^(-e|--editable)[ =]*", "", line))
    wanted = [item for line in lines for item in (_declared(line, ctx) if line.startswith((".", "/")) else [line])]
    return list(dict.fromkeys(item for item in wanted if re.fullmatch(_NAMED, item)))


def _declared(project: str, ctx: Context) -> Iterator[str]:
    """What a local project's `pyproject.toml` asks for."""
    folder, _, extras = project.removesuffix("]").partition("[")
    with contextlib.suppress(ValueError, AttributeError, TypeError):  # pip will say what is wrong with it
        document = tomllib.loads(_read(f"{folder}/pyproject.toml", ctx))
        table = document.get("project", {})
        yield from map(str, document.get("build-system", {}).get("requires", ["setuptools"]))
        yield from map(str, table.get("dependencies", ()))
        for extra in extras.split(","):
            yield from map(str, table.get("optional-dependencies", {}).get(extra.strip(), ()))


def _read(path: str, ctx: Context) -> str:
    with contextlib.suppress(OSError, CallError):
        # This runs beside credentials, which an `-r` line must not be able to name.
        if os.path.isfile(target := ctx.confinement.read(path, ctx.cwd).target):
            with open(target, encoding="utf-8-sig", errors="replace") as file:
                return file.read(ctx.limits.write_bytes)
    return ""

"""What is installed. It is read from the packages' metadata: starting a venv's Python runs its `.pth` files."""

import glob
import json
import os
import re
from typing import TYPE_CHECKING, Annotated
from urllib.parse import unquote, urlsplit

from catalog.confinement import relative
from catalog.context import Context
from catalog.rules import Doc
from catalog.spec import Args, NoArgs
from catalog.tools.python import python
from catalog.tools.python.environments import find_venv, own_python
from catalog.tools.python.requirements import Distribution
from protocol.errors import Failed
from protocol.grants import NO_GRANTS
from protocol.levels import Access
from protocol.outcome import Outcome, Status

if TYPE_CHECKING:
    from importlib import metadata


@python.procedure(access=Access.READ, grants=NO_GRANTS)
def pip_list(args: NoArgs, ctx: Context) -> str:
    """List the packages of the project's .venv, or of the user's Python if there is none."""
    lines = [f"{package.name}=={package.version}{_editable(package, ctx)}\n" for package in _installed(ctx).values()]
    return "".join(lines) or "No packages are installed.\n"


class PipShowArgs(Args, frozen=True):
    packages: Annotated[tuple[str, ...], Distribution, Doc("Their names.")]
    files: Annotated[bool, Doc("List their files too.")] = False


@python.procedure(access=Access.READ, grants=NO_GRANTS)
def pip_show(args: PipShowArgs, ctx: Context) -> Outcome:
    """Show installed packages: version, location, what each requires and what requires it."""
    installed = _installed(ctx)
    blocks = []
    for name in map(_normal, args.packages):
        if (package := installed.get(name)) is None:
            continue
        users = [other.name for other in installed.values() if name in map(_normal, _requires(other))]
        lines = [
            *(f"{key}: {package.metadata[key]}" for key in ("Name", "Version", "Summary") if key in package.metadata),
            f"Location: {relative(str(package.locate_file('')), ctx.cwd)}{_editable(package, ctx)}",
            f"Requires: {', '.join(_requires(package))}",
            f"Required-by: {', '.join(users)}",
        ]
        if args.files:
            lines += ["Files:", *(f"  {file}" for file in package.files or () if file.suffix != ".pyc")]
        blocks.append("\n".join(lines) + "\n")
    if missing := [name for name in args.packages if _normal(name) not in installed]:
        note = f"Not installed: {', '.join(missing)}. PipList shows what is."
        return Outcome("\n".join(blocks), Status.FAILED, notes=(note,))
    return Outcome("\n".join(blocks))


def _installed(ctx: Context) -> dict[str, "metadata.Distribution"]:
    from importlib import metadata

    if venv := find_venv(ctx):
        folders = glob.glob(f"{glob.escape(venv)}/lib/*/site-packages")
    else:
        asked = ctx.run(["-I", "-c", "import sys; print(*sys.path, sep='\\n')"], program=own_python(ctx), capture=True)
        if asked.exit_code:
            raise Failed(f"Python did not start: {asked.errors.decode(errors='replace').strip()}")
        folders = asked.text.splitlines()
    metadata.MetadataPathFinder().invalidate_caches()
    packages = reversed(list(metadata.distributions(path=folders)))
    return dict(sorted({_normal(p.name): p for p in packages if "Name" in p.metadata}.items()))


def _normal(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def _requires(package: "metadata.Distribution") -> list[str]:
    always = [line for line in package.requires or () if not re.search(r"\bextra *==", line)]
    return sorted({re.split(r"[^\w.-]", line)[0] for line in always})


def _editable(package: "metadata.Distribution", ctx: Context) -> str:
    try:
        origin = json.loads(package.read_text("direct_url.json") or "")
        if origin["dir_info"]["editable"]:
            return f"  # editable: {relative(os.path.normpath(unquote(urlsplit(origin['url']).path)), ctx.cwd)}"
    except (ValueError, KeyError, TypeError):
        pass
    return ""

"""The approval prompt of a tool that writes to a forge: where it goes, and how it will read there."""

import contextlib
from typing import Any

from msgspec.structs import asdict

from catalog.context import Context
from catalog.host import Host
from catalog.spec import Args
from catalog.tools.forge import forge
from catalog.tools.forge.forges import FORGES, Forge
from catalog.tools.forge.project import Project, remote_hosts
from catalog.toolset import Declaration
from protocol.errors import CallError
from protocol.grants import GitMode, Grants
from protocol.levels import Access
from protocol.text import one_line


class Unnamed(Args, frozen=True):
    program: str
    repo: str | None
    left_out: tuple[str, ...]
    """The arguments that the call leaves to their defaults."""


@forge.procedure(access=Access.READ, programs=("git",), grants=Grants(git=GitMode.READ), internal=True)
def forge_defaults_step(args: Unnamed, ctx: Context) -> str:
    """From git alone, since nothing is sent before a yes. It has no login, so it answers for each remote's host."""
    answers, where = [], FORGES[args.program]
    for host in remote_hosts(ctx) or [where.public_host] * bool(args.repo):
        with contextlib.suppress(CallError):
            project = Project(where, (host,), ctx, args.repo)
            answers.append("\n".join(one_line(f"{name}: {_default(name, project)}") for name in args.left_out))
    return "\nor, where the user is signed in:\n".join(dict.fromkeys(answers))


def _default(name: str, project: Project) -> str:
    if name == "base":
        return f"{last}, the default branch when last fetched" if (last := project.fetched_default) else "its default"
    if name == "number":
        return f"the pull request of {project.current_request}"
    return project.qualified_branch if name == "head" else "/".join(project.base)


def writes_to(where: Forge) -> Declaration:
    async def preview(args: Any, host: Host) -> str:
        given = {**asdict(args), "body": ""}
        lines = [one_line(f"{name}: {', '.join(v) if isinstance(v, tuple) else v}") for name, v in given.items() if v]
        if left_out := tuple(name for name, value in given.items() if value is None):
            found = await host.step(forge_defaults_step, Unnamed(where.program, args.repo, left_out), quiet=True)
            lines.append(found.text or f"{', '.join(left_out)}: not given, and not found in git")
        return "\n".join([*lines, "", args.body])

    return {**where.tool(), "access": Access.REMOTE, "preview": preview, "destructive": False}

"""The approval prompt of a tool that writes to a forge: where it goes, and how it will read there."""

from typing import Any

import msgspec
from msgspec.structs import asdict

from catalog.context import Context
from catalog.host import Host
from catalog.spec import Args
from catalog.tools.forge import forge
from catalog.tools.forge.client import Client
from catalog.tools.forge.forges import GITHUB, GITLAB, Forge
from catalog.toolset import Declaration
from protocol.levels import Access
from protocol.outcome import Outcome
from protocol.text import one_line

_STEP: Declaration = {"internal": True}


class Unnamed(Args, frozen=True):
    repo: str | None
    left_out: tuple[str, ...]
    """The arguments that the call leaves to their defaults."""


def _look_up(client: Client, args: Unnamed) -> Outcome:
    project = client.project
    ways = {
        "repo": lambda: "/".join(project.base),
        "head": lambda: project.qualified_branch,
        "number": lambda: f"the pull request of {project.current_request}",
        "base": client.default_branch,
    }
    found = {name: way() for name, way in ways.items() if name in ("repo", *args.left_out)}
    return Outcome("", data=msgspec.json.encode(found))


@forge.procedure(**GITHUB.tool() | _STEP)
def gh_defaults_step(args: Unnamed, ctx: Context) -> Outcome:
    return _look_up(Client(GITHUB, ctx, args.repo), args)


@forge.procedure(**GITLAB.tool() | _STEP)
def glab_defaults_step(args: Unnamed, ctx: Context) -> Outcome:
    return _look_up(Client(GITLAB, ctx, args.repo), args)


def writes_to(where: Forge) -> Declaration:
    async def preview(args: Any, host: Host) -> str:
        given = {**asdict(args), "body": ""}
        unnamed = Unnamed(args.repo, tuple(name for name, value in given.items() if value is None))
        found = await host.step(gh_defaults_step if where is GITHUB else glab_defaults_step, unnamed, quiet=True)
        given |= msgspec.json.decode(found.data) if found.data else {"not looked up": " ".join(found.notes)}
        lines = [f"{name}: {', '.join(v) if isinstance(v, tuple) else v}" for name, v in given.items() if v]
        return "\n".join([*map(one_line, lines), "", args.body])

    return {**where.tool(), "access": Access.REMOTE, "preview": preview, "destructive": False}

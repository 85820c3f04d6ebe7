"""Building and pulling images."""

import os
from typing import Annotated

from catalog.context import Context
from catalog.reports.endings import brief_if_ok
from catalog.rules import Doc, Keys, ReadPath, Text
from catalog.spec import Args
from catalog.tools.docker import ImageName, ObjectName, Variable, docker
from catalog.tools.docker.engine import Engine
from protocol.errors import Invalid
from protocol.levels import Access
from protocol.outcome import Outcome
from protocol.text import quoted


class DockerBuildArgs(Args, frozen=True):
    path: Annotated[str, ReadPath, Doc("The build context.")] = "."
    file: Annotated[str | None, ReadPath, Doc("The Dockerfile. By default the one in `path`.")] = None
    tag: Annotated[str, ImageName, Doc("A name for the image.")] = ""
    target: Annotated[str, ObjectName, Doc("The stage to build.")] = ""
    build_args: Annotated[dict[str, str] | None, Keys(Variable), Text, Doc("Values for ARG.")] = None
    no_cache: Annotated[bool, Doc("Run every step again.")] = False
    offline: Annotated[bool, Doc("Give RUN steps no network.")] = False


@docker.procedure(access=Access.REMOTE, slow=True, everyday=True, destructive=False)
def docker_build(args: DockerBuildArgs, ctx: Context) -> Outcome:
    """Build an image from a folder in the workspace. Hidden files are not in the context."""
    # Absolute, because the client takes `github.com/x` and `git@x` for addresses to fetch.
    folder = ctx.confinement.read(args.path, ctx.cwd).target
    file = ctx.confinement.read(args.file or f"{args.path}/Dockerfile", ctx.cwd).target
    if not os.path.isdir(folder) or not os.path.isfile(file):
        raise Invalid(f"A build needs a folder and a Dockerfile, not {quoted(folder)} and {quoted(file)}.")
    argv = [
        "build",
        f"--file={file}",
        "--force-rm",
        *(f"--{flag}={value}" for flag, value in (("tag", args.tag), ("target", args.target)) if value),
        *(f"--build-arg={name}={value}" for name, value in (args.build_args or {}).items()),
        *(["--no-cache"] if args.no_cache else []),
        *(["--network=none"] if args.offline else []),
    ]
    return brief_if_ok(Engine(ctx).run([*argv, "--", folder]), ctx)


class DockerPullArgs(Args, frozen=True):
    image: Annotated[str, ImageName, Doc("The image.")]


@docker.procedure(access=Access.REMOTE, slow=True, destructive=False)
def docker_pull(args: DockerPullArgs, ctx: Context) -> Outcome:
    """Have the engine download an image."""
    return Engine(ctx).run(["pull", "--quiet", "--", args.image]).outcome()

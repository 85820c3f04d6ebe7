"""Starting, entering and ending containers."""

import contextlib
import os
from typing import Annotated

from msgspec import Struct

from catalog.context import Context
from catalog.rules import Between, Content, Doc, Grammar, Keys, PassThrough, ReadPath, Text
from catalog.spec import Args
from catalog.tools.docker import ImageName, InnerPath, ObjectName, User, Variable, docker
from catalog.tools.docker.engine import Engine
from catalog.tools.docker.mounts import checked_bind, create_sources, guards, inner_path, pins
from catalog.tools.docker.vetting import (
    DROPPED_CAPABILITY,
    NO_NEW_PRIVILEGES,
    ROOT_LABEL,
    check_container,
    check_network,
    check_volume,
)
from protocol.errors import CallError, Invalid
from protocol.levels import Access
from protocol.outcome import Outcome

Port = Grammar("a port as `HOST:CONTAINER` or `CONTAINER`, such as `8080:80`", r"(?:\d{1,5}:)?\d{1,5}(?:/tcp|/udp)?")
Environment = Annotated[dict[str, str] | None, Keys(Variable), Text, Doc("Variables inside the container.")]
Workdir = Annotated[str, InnerPath, Doc("The command's folder inside the container.")]
RunAs = Annotated[str, User, Doc("`user` or `uid:gid`. By default the image's.")]
Containers = Annotated[tuple[str, ...], ObjectName, Doc("Names or ids.")]


class Mount(Struct, frozen=True):
    target: Annotated[str, InnerPath, Doc("Where it appears in the container.")]
    source: Annotated[str | None, ReadPath, Doc("A file or folder in the workspace.")] = None
    volume: Annotated[str | None, ObjectName, Doc("Or a named volume, which is created if missing.")] = None
    read_only: bool = False

    def __post_init__(self) -> None:
        if (self.source is None) == (self.volume is None):
            raise Invalid("Give a mount either `source` or `volume`.")


class DockerRunArgs(Args, frozen=True):
    image: Annotated[str, ImageName, Doc("The image.")]
    command: Annotated[tuple[str, ...], PassThrough, Doc("Program and arguments. By default the image's.")] = ()
    env: Environment = None
    mounts: Annotated[tuple[Mount, ...], Doc("Workspace paths and volumes to mount.")] = ()
    ports: Annotated[tuple[str, ...], Port, Doc("`HOST:CONTAINER` ports, opened on the host's loopback.")] = ()
    name: Annotated[str, ObjectName, Doc("A name for the container.")] = ""
    workdir: Workdir = ""
    user: RunAs = ""
    network: Annotated[str, ObjectName, Doc("`bridge`, `none`, or a bridge network such as compose's.")] = "bridge"
    detach: Annotated[bool, Doc("Leave it running, and return its id. Otherwise it is removed when it ends.")] = False


@docker.procedure(access=Access.REMOTE, slow=True, everyday=True)
def docker_run(args: DockerRunArgs, ctx: Context) -> Outcome:
    """Run a container without privileges. In mounts, hidden files are empty and protected paths read-only."""
    engine = Engine(ctx)
    check_network(args.network, engine)
    call = f"stockade.call={os.urandom(8).hex()}"
    argv = [
        "run",
        *(["--detach"] if args.detach else ["--rm", "--interactive"]),
        f"--label={call}",
        f"--security-opt={NO_NEW_PRIVILEGES}",
        f"--cap-drop={DROPPED_CAPABILITY}",
        f"--network={args.network}",
        *([f"--name={args.name}"] if args.name else []),
        *(f"--publish=127.0.0.1:{port if ':' in port else ':' + port}" for port in args.ports),
        *_mount_flags(args.mounts, engine),
        *_process_flags(args.env, args.workdir, args.user),
    ]
    try:
        done = engine.run([*argv, "--", args.image, *args.command])
    except BaseException:
        _remove_labelled(call, engine)
        raise
    if done.exit_code:
        _remove_labelled(call, engine)
    return done.outcome()


def _remove_labelled(label: str, engine: Engine) -> None:
    """A container outlives a client that is killed, and one that failed to start keeps its name."""
    with contextlib.suppress(CallError):
        for container in engine.request("GET", f'/containers/json?all=1&filters={{"label":["{label}"]}}'):
            engine.request("DELETE", f"/containers/{container['Id']}?force=1&v=1")


def _mount_flags(mounts: tuple[Mount, ...], engine: Engine) -> list[str]:
    ctx = engine.ctx
    binds = [checked_bind(mount.source, mount.target, mount.read_only, ctx) for mount in mounts if mount.source]
    volumes = [(mount.volume, mount.target, mount.read_only) for mount in mounts if mount.volume]
    for name in [name for name, _, _ in volumes if not check_volume(name, engine)]:
        engine.request("POST", "/volumes/create", {"Name": name, "Labels": {ROOT_LABEL: ctx.workspace.root}})
    create_sources(binds)
    targets = {inner_path(mount.target) for mount in mounts}
    binds += guards(binds, targets, ctx)
    binds += pins(binds, [bind.source for bind in binds], targets)
    return [*(_mount_flag("bind", *bind) for bind in binds), *(_mount_flag("volume", *volume) for volume in volumes)]


def _mount_flag(kind: str, source: str, target: str, read_only: bool) -> str:
    """The value is a CSV record: unquoted, a comma in a name would start another option."""
    fields = [f"type={kind}", f"source={source}", f"target={target}", f"readonly={int(read_only)}"]
    if source != source.strip() or "\r" in source:
        raise Invalid("Docker would mount another path for a name that ends in white space. Rename it.")
    return "--mount=" + ",".join('"' + field.replace('"', '""') + '"' for field in fields)


def _process_flags(env: dict[str, str] | None, workdir: str, user: str) -> list[str]:
    flags = [f"--env={name}={value}" for name, value in (env or {}).items()]
    return flags + [f"--{flag}={value}" for flag, value in (("workdir", workdir), ("user", user)) if value]


class DockerExecArgs(Args, frozen=True):
    container: Annotated[str, ObjectName, Doc("A running container's name or id.")]
    command: Annotated[tuple[str, ...], PassThrough, Doc("Program and arguments.")]
    env: Environment = None
    workdir: Workdir = ""
    user: RunAs = ""
    stdin: Annotated[str | None, Content, Doc("Text for its standard input.")] = None


@docker.procedure(access=Access.REMOTE, slow=True)
def docker_exec(args: DockerExecArgs, ctx: Context) -> Outcome:
    """Run a command in a container, if that has no more access than DockerRun gives."""
    engine = Engine(ctx)
    identity = check_container(args.container, engine)
    argv = ["exec", "--interactive", *_process_flags(args.env, args.workdir, args.user), "--", identity, *args.command]
    return engine.run(argv, stdin=None if args.stdin is None else args.stdin.encode()).outcome()


class DockerStopArgs(Args, frozen=True):
    containers: Containers
    grace_s: Annotated[int, Between(0, 300), Doc("Seconds before they are killed, up to 300.")] = 10


@docker.procedure(access=Access.REMOTE, slow=True)
def docker_stop(args: DockerStopArgs, ctx: Context) -> Outcome:
    """Stop containers."""
    # The long flag was renamed between clients; the short one was not.
    return Engine(ctx).run(["stop", "-t", str(args.grace_s), "--", *args.containers]).outcome()


class DockerRmArgs(Args, frozen=True):
    containers: Containers
    force: Annotated[bool, Doc("Also those that are running.")] = False


@docker.procedure(access=Access.REMOTE)
def docker_rm(args: DockerRmArgs, ctx: Context) -> Outcome:
    """Remove containers. Their volumes stay."""
    return Engine(ctx).run(["rm", *(["--force"] if args.force else []), "--", *args.containers]).outcome()

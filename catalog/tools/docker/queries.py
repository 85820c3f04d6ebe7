"""Looking at containers and images."""

import json
from typing import Annotated

from catalog.context import Context
from catalog.rules import Between, Doc, Grammar
from catalog.spec import Args
from catalog.tools.docker import ImageName, ObjectName, Since, docker
from catalog.tools.docker.engine import Engine
from protocol.errors import Failed
from protocol.levels import Access
from protocol.outcome import Outcome
from protocol.text import quoted

CONTAINER_TABLE = "--format=table {{.ID}}\t{{.Names}}\t{{.Image}}\t{{.Status}}\t{{.Ports}}"
FieldPath = Grammar("a dotted path of fields, such as `State.Health`", r"\.?[\w-]+(?:\.[\w-]+)*")
Tail = Annotated[int, Between(1, 1_000_000), Doc("Lines from the end.")]
LogsSince = Annotated[str, Since, Doc("Only newer lines: an age such as `10m`, or a time.")]


class DockerPsArgs(Args, frozen=True):
    all: Annotated[bool, Doc("Stopped containers too.")] = False
    name: Annotated[str, ObjectName, Doc("Only those whose name holds this.")] = ""


@docker.procedure(access=Access.READ, everyday=True)
def docker_ps(args: DockerPsArgs, ctx: Context) -> Outcome:
    """List containers."""
    flags = [*(["--all"] if args.all else []), *([f"--filter=name={args.name}"] if args.name else [])]
    return Engine(ctx).run(["ps", CONTAINER_TABLE, *flags]).outcome()


class DockerImagesArgs(Args, frozen=True):
    name: Annotated[str, ImageName, Doc("Only this repository, or repository and tag.")] = ""


@docker.procedure(access=Access.READ)
def docker_images(args: DockerImagesArgs, ctx: Context) -> Outcome:
    """List images."""
    table = "--format=table {{.ID}}\t{{.Repository}}:{{.Tag}}\t{{.CreatedSince}}\t{{.Size}}"
    return Engine(ctx).run(["images", table, "--", *([args.name] if args.name else [])]).outcome()


class DockerLogsArgs(Args, frozen=True):
    container: Annotated[str, ObjectName, Doc("Name or id.")]
    tail: Tail = 200
    since: LogsSince = ""
    timestamps: Annotated[bool, Doc("Start each line with its time.")] = False


@docker.procedure(access=Access.READ, everyday=True)
def docker_logs(args: DockerLogsArgs, ctx: Context) -> Outcome:
    """Show a container's output."""
    flags = log_flags(args.tail, args.since, args.timestamps)
    return Engine(ctx).run(["logs", *flags, "--", args.container]).outcome()


def log_flags(tail: int, since: str, timestamps: bool) -> list[str]:
    return [f"--tail={tail}", *([f"--since={since}"] if since else []), *(["--timestamps"] if timestamps else [])]


class DockerInspectArgs(Args, frozen=True):
    name: Annotated[str, ImageName, Doc("The name or id of a container, image, volume or network.")]
    field: Annotated[str, FieldPath, Doc("Only this part, such as `State` or `NetworkSettings.Ports`.")] = ""


@docker.procedure(access=Access.READ)
def docker_inspect(args: DockerInspectArgs, ctx: Context) -> str:
    """Show the engine's record of an object, as JSON. Variables are shown without their values."""
    engine = Engine(ctx)
    kinds = ("images",) if "/" in args.name else ("containers", "images", "volumes", "networks")
    record = next(filter(None, (engine.find(kind, args.name) for kind in kinds)), None)
    if record is None:
        raise Failed(f"The engine has nothing named {quoted(args.name)}. DockerPs and DockerImages list what it has.")
    # The user's containers are often started with the contents of a hidden `.env`.
    for config in filter(None, (record.get("Config"), record.get("ContainerConfig"))):
        config["Env"] = [f"{entry.partition('=')[0]}=***" for entry in config.get("Env") or ()]
    for key in filter(None, args.field.split(".")):
        if not isinstance(record, dict) or key not in record:
            there = ", ".join(record) if isinstance(record, dict) else "none"
            raise Failed(f"There is no field {quoted(key)}. The fields at that point: {there}.")
        record = record[key]
    return json.dumps(record, indent=1, ensure_ascii=False) + "\n"

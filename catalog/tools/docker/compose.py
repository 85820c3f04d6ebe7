"""Compose projects. The file is resolved where there is no engine and no login; only the checked result is started."""

import json
import os
import tempfile
from pathlib import Path
from typing import Annotated

from catalog.context import Context
from catalog.host import Host
from catalog.options import VariableRule
from catalog.reports.endings import brief_if_ok
from catalog.rules import Doc, Keys, ReadPath, Text
from catalog.spec import Args
from catalog.tools.docker import COMPOSE_FILES, PLUGINS, ObjectName, docker
from catalog.tools.docker.compose_config import resolve
from catalog.tools.docker.compose_model import Project, replaced
from catalog.tools.docker.engine import Engine
from catalog.tools.docker.queries import CONTAINER_TABLE, LogsSince, Tail, log_flags
from catalog.tools.docker.vetting import PROJECT_LABEL, check_network, check_volume, project_name
from protocol.errors import Denied, Invalid
from protocol.grants import Grants
from protocol.levels import Access
from protocol.outcome import Outcome, Status
from protocol.text import quoted

Folder = Annotated[str, ReadPath, Doc("The project's folder.")]
Services = Annotated[tuple[str, ...], ObjectName, Doc("Only these services.")]
_PROGRAMS = ("docker", "docker-compose")  # named so that a `container` sandbox shows both
_FOLDER_LABEL = f"{PROJECT_LABEL}.working_dir"


class ComposeUpArgs(Args, frozen=True):
    path: Folder = "."
    files: Annotated[tuple[str, ...], ReadPath, Doc("Compose files. By default the folder's, with its override.")] = ()
    services: Services = ()
    profiles: Annotated[tuple[str, ...], ObjectName, Doc("Profiles to enable.")] = ()
    variables: Annotated[dict[str, str] | None, Keys(VariableRule()), Text, Doc("Values for ${NAME}.")] = None
    build: Annotated[bool, Doc("Build images again first.")] = False
    wait: Annotated[bool, Doc("Wait until the services run, or are healthy.")] = False


class StartArgs(Args, frozen=True):
    request: ComposeUpArgs
    resolved: Annotated[str, Text]


@docker.daemon(access=Access.REMOTE, steps_are_commands=True, slow=True, exclusive=True, everyday=True)
async def compose_up(args: ComposeUpArgs, host: Host) -> Outcome:
    """Start a compose project in the background. One that asks for privileges or the host's files is refused."""
    resolved = await host.step(compose_resolve, args)
    if resolved.status is not Status.OK:
        return resolved
    started = await host.step(compose_start, StartArgs(args, resolved.data.decode()))
    started.notes += resolved.notes
    return started


# Not a `read` step, because those are never shown a `.env` that the user exposed.
@docker.procedure(
    access=Access.REMOTE, programs=_PROGRAMS, internal=True, grants=Grants(reads=(PLUGINS,), roots_only=True)
)
def compose_resolve(args: ComposeUpArgs, ctx: Context) -> Outcome:
    folder, variables = _folder(args.path, ctx), args.variables or {}
    # Compose would go on to the folders above, and that project would run a second time under this folder's name.
    if not (args.files or "COMPOSE_FILE" in {*ctx.env, *variables} or _names_a_project(folder)):
        raise Invalid(f"{quoted(folder)} has no compose.yaml. Name its folder in `path`, or the file in `files`.")
    options = [
        *(f"--file={os.path.abspath(file)}" for file in args.files),
        *(f"--profile={profile}" for profile in args.profiles),
    ]
    outcome = resolve(folder, options, args.services, variables, ctx)
    if _is_stand_in(f"{folder}/.env", ctx):
        outcome.notes += ("`.env` is hidden, so Compose read its stand-in, as commands do.",)
    return outcome


def _is_stand_in(path: str, ctx: Context) -> bool:
    """An exposed file is hidden too, but has no mount on it."""
    return ctx.confinement.is_hidden(path) and os.path.ismount(path)


def _names_a_project(folder: str) -> bool:
    if any(os.path.lexists(f"{folder}/{name}") for name in COMPOSE_FILES):
        return True
    return os.path.isfile(f"{folder}/.env") and b"COMPOSE_FILE" in Path(folder, ".env").read_bytes()


@docker.procedure(access=Access.REMOTE, programs=_PROGRAMS, internal=True, slow=True)
def compose_start(args: StartArgs, ctx: Context) -> Outcome:
    folder = _folder(args.request.path, ctx)
    engine = Engine(ctx)
    name = _own_project(folder, engine)
    # Compose doubles each `$` in what it prints, and would expand a single one when it reads the project again.
    project = Project(replaced(json.loads(args.resolved), "$$", "$", in_keys=True), engine)
    for key, volume in project.document.get("volumes", {}).items():
        check_volume(volume.get("name", key), engine)
    for key, network in project.document.get("networks", {}).items():
        check_network(network.get("name", key), engine)
    project.confine()
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", suffix=".json", dir="/tmp") as file:
        json.dump(replaced(project.document, "$", "$$", in_keys=False), file, ensure_ascii=False)
        file.flush()
        where = [f"--project-name={name}", f"--project-directory={folder}"]
        flags = [flag for flag, on in (("--build", args.request.build), ("--wait", args.request.wait)) if on]
        finished = engine.compose([*where, f"--file={file.name}", "up", "--detach", "--quiet-pull", *flags])
    outcome = brief_if_ok(finished, ctx)
    outcome.notes += tuple(project.notes)
    return outcome


class ComposeDownArgs(Args, frozen=True):
    path: Folder = "."
    volumes: Annotated[bool, Doc("Also delete the project's volumes, with their data.")] = False


@docker.procedure(access=Access.REMOTE, programs=_PROGRAMS, slow=True, exclusive=True, everyday=True)
def compose_down(args: ComposeDownArgs, ctx: Context) -> Outcome:
    """Stop and remove a compose project's containers and networks."""
    return _by_name(args.path, ["down", "--remove-orphans", *(["--volumes"] if args.volumes else [])], ctx)


class ComposePsArgs(Args, frozen=True):
    path: Folder = "."


@docker.procedure(access=Access.READ)
def compose_ps(args: ComposePsArgs, ctx: Context) -> Outcome:
    """List a compose project's containers, stopped ones too."""
    engine = Engine(ctx)
    name = _own_project(_folder(args.path, ctx), engine)
    table = CONTAINER_TABLE + '\t{{.Label "com.docker.compose.service"}}'
    return engine.run(["ps", "--all", f"--filter=label={PROJECT_LABEL}={name}", table]).outcome()


class ComposeLogsArgs(Args, frozen=True):
    path: Folder = "."
    services: Services = ()
    tail: Tail = 200
    since: LogsSince = ""


@docker.procedure(access=Access.READ, programs=_PROGRAMS)
def compose_logs(args: ComposeLogsArgs, ctx: Context) -> Outcome:
    """Show the output of a compose project's services."""
    flags = log_flags(args.tail, args.since, timestamps=False)
    return _by_name(args.path, ["logs", "--no-color", *flags, "--", *args.services], ctx)


def _by_name(path: str, argv: list[str], ctx: Context) -> Outcome:
    """Given a name and no file, compose works from the engine's labels, so nothing in the workspace is obeyed."""
    engine = Engine(ctx)
    where = [f"--project-name={_own_project(_folder(path, ctx), engine)}", "--project-directory=/"]
    return engine.compose([*where, *argv]).outcome()


def _folder(path: str, ctx: Context) -> str:
    if not os.path.isdir(path):
        raise Invalid(f"path: {quoted(path)} is not a folder. Name the folder that holds the compose file.")
    return ctx.confinement.read(path, ctx.cwd).target


def _own_project(folder: str, engine: Engine) -> str:
    """The project's name, unless a folder of the same name elsewhere is using it."""
    name = project_name(folder, engine.ctx)
    for container in engine.request("GET", f'/containers/json?all=1&filters={{"label":["{PROJECT_LABEL}={name}"]}}'):
        if os.path.realpath(other := container["Labels"].get(_FOLDER_LABEL, folder)) != folder:
            raise Denied(f"The compose project {quoted(name)} belongs to {quoted(other)}. Ask the user to stop it.")
    return name

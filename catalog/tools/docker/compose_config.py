"""Having Compose resolve a project. Its sandbox keeps it to the roots, and shows it stand-ins for hidden files."""

import contextlib
import json
import os
import re
from collections.abc import Mapping
from pathlib import Path

from catalog.confinement import locate, relative
from catalog.context import Context, Finished
from catalog.spec import Argv
from catalog.tools.docker.engine import Document, client_environment, compose_program
from catalog.tools.docker.vetting import project_name
from protocol.errors import Denied, Failed
from protocol.outcome import Outcome
from protocol.text import decode, quoted, some
from protocol.workspace import PLACEHOLDER_MARK

_PLACEHOLDER = re.compile(PLACEHOLDER_MARK + "[0-9a-f]+")
_UNREADABLE = re.compile(r"(?:open|stat) (/[^\n]*?): (?:no such file|permission denied)|find env file: (/[^\n]*)")
_NO_DOWNLOADS = {"COMPOSE_EXPERIMENTAL_GIT_REMOTE": "false", "COMPOSE_EXPERIMENTAL_OCI_REMOTE": "false"}


def resolve(folder: str, options: Argv, services: Argv, variables: Mapping[str, str], ctx: Context) -> Outcome:
    """What `docker compose config` prints in `folder`, as the outcome's data."""
    _require_inside(f"{folder}/.env", ctx)
    env = {**variables, **client_environment(ctx, {}), **_NO_DOWNLOADS, "PWD": folder}
    program, prefix = compose_program(ctx, env)

    def config(before: Argv, after: Argv = ()) -> Finished:
        argv = [*prefix, *options, *before, "config", "--format=json", *after, "--", *services]
        with contextlib.chdir(folder):
            return ctx.run(argv, program=program, env=env, capture=True)

    named = [f"--project-name={project_name(folder, ctx)}"]
    done, listed = config(named), config(named, ["--no-env-resolution"])
    if is_old := b"unknown flag" in listed.errors:
        listed = config(named, ["--no-interpolate"])
    project = {} if done.exit_code else _project(done.output)
    for name, service in () if listed.exit_code else _project(listed.output).get("services", {}).items():
        if not is_old or name in project.get("services", {}):  # an old one lists those that are off too
            _check_files(service, ctx, has_variables=is_old)
    if done.exit_code:
        _explain(errors := decode(done.errors), ctx)
        return done.outcome(errors)
    _refuse_placeholders(text := json.dumps(project), ctx)
    notes = _note_on_name(config([]), project_name(folder, ctx))
    ctx.emit(done.errors)
    return Outcome(data=text.encode(), notes=notes)


def _check_files(service: Document, ctx: Context, *, has_variables: bool) -> None:
    """Compose takes an optional file that this sandbox lacks for a missing one."""
    for entry in (*service.get("env_file", ()), *service.get("label_file", ())):
        _refuse_placeholders(path := entry["path"] if isinstance(entry, dict) else entry, ctx)
        if has_variables and "/$" in path and isinstance(entry, dict) and not entry.get("required", True):
            raise Denied(
                f"This Compose is too old to tell where the optional `env_file` {quoted(path)} lies. "
                "Write its path without the variable, or ask the user to upgrade Compose."
            )
        _require_inside(path, ctx)


def _note_on_name(as_the_user: Finished, ours: str) -> tuple[str, ...]:
    """A project's own name is not followed, since it could claim another project's containers and volumes."""
    theirs = ours if as_the_user.exit_code else _project(as_the_user.output).get("name", ours)
    if theirs == ours:
        return ()
    return (f"It runs as {quoted(ours)}, with other containers and volumes than the user's own {quoted(str(theirs))}.",)


def _project(printed: bytes) -> Document:
    """Less the extensions, which only hold what anchors repeat."""
    try:
        return {key: part for key, part in json.loads(printed).items() if not key.startswith("x-")}
    except ValueError:
        raise Failed("`docker compose config` printed no JSON, or over 16 MiB. Ask the user to start it.") from None


def _require_inside(path: str, ctx: Context) -> None:
    if not ctx.confinement.contains(locate(path, "/").target):
        ctx.confinement.read(path, "/")  # which says why not


def _explain(errors: str, ctx: Context) -> None:
    """Refuse in Stockade's words where the sandbox, and not the project, made Compose fail."""
    _refuse_placeholders(errors, ctx)
    for found in _UNREADABLE.finditer(errors):
        ctx.confinement.read(found[1] or found[2], "/")
    if "remote resource is disabled" in errors:
        raise Denied("The project takes a file from a git repository or a registry. Include a copy in the workspace.")


def _refuse_placeholders(text: str, ctx: Context) -> None:
    """A placeholder is no value to start with: a database's volume would keep it as its password."""
    if not (used := set(_PLACEHOLDER.findall(text))):
        return
    settings = [
        f"{line.partition('=')[0].removeprefix('export ')} in {quoted(relative(path, ctx.workspace.root))}"
        for path in sorted(ctx.confinement.hidden)
        if os.path.isfile(path)
        for line in decode(Path(path).read_bytes()).splitlines()
        if used.intersection(_PLACEHOLDER.findall(line))
    ]
    raise Denied(
        f"The project uses hidden values: {some(settings, 20) if settings else min(used)}. Give your own for ${{NAME}} "
        "in `variables`. The user can allow the file with --expose, or put a harmless value in `.env.example`."
    )

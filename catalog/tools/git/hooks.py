"""Installing hooks. The installer is the project's code, so it never sees git's config or hooks writable.

It works on an empty stand-in for the repository. A second step, in which no project code runs, copies over the hooks
and the one setting that it left there.
"""

import os
import re
import tempfile
from typing import Annotated, Literal

import msgspec

from catalog.context import Context
from catalog.host import Host
from catalog.rules import Doc
from catalog.spec import Args
from catalog.tools.git import IN_STEPS, git
from catalog.tools.git.inside.allowed_config import with_allowed_config
from catalog.tools.git.inside.hidden import listed
from catalog.tools.git.inside.repository import WorkingRepository
from catalog.tools.git.previews import GitPreview, previewed
from catalog.tools.git.step_runner import StepRunner
from catalog.tools.git.steps.configuring import CONFIGURES
from catalog.tools.git.steps.reading import Word
from protocol.errors import Denied, Failed
from protocol.grants import NO_GRANTS
from protocol.levels import Access, Permission
from protocol.limits import KIB
from protocol.outcome import Outcome
from protocol.text import quoted

_COMMANDS = {"husky": (), "pre-commit": ("install",)}
_HUSKY_FOLDER = ".husky/_"
_HOOK_NAME = re.compile(r"[a-z]+(-[a-z]+)*")
_MOST_HOOK_BYTES = 64 * KIB


class GitInstallHooksArgs(Args, frozen=True):
    manager: Annotated[Literal["husky", "pre-commit"], Doc("The project's hook manager. It must be installed.")]


class Installed(Args, frozen=True):
    """What an installer left in the stand-in. Project code had its say in all of it."""

    hooks_path: Word = ""
    hooks_json: Word = "{}"
    """Each hook's text, by its name."""


@previewed
def _preview(args: GitInstallHooksArgs) -> GitPreview:
    if args.manager == "husky":
        return GitPreview(
            f"Run `husky`, and set core.hooksPath to {_HUSKY_FOLDER}. Git will run the scripts in .husky."
        )
    return GitPreview("Run `pre-commit install`, and copy its hooks to .git/hooks. They run .pre-commit-config.yaml.")


@git.daemon(
    **IN_STEPS,
    also_needs=lambda _: (Permission.SYSTEM_EXEC,),
    always_asks="Git runs hooks outside the sandbox too, and an agent can edit what they call.",
    destructive=False,
    preview=_preview,
)
async def git_install_hooks(args: GitInstallHooksArgs, host: Host) -> Outcome:
    """Install the project's Husky or pre-commit hooks, which commands cannot do. It always asks the user."""
    runner = StepRunner(host)
    folder = await runner.find("config", "core.hooksPath")
    if folder and (args.manager, folder) != ("husky", _HUSKY_FOLDER):
        raise Failed(f"core.hooksPath already names {quoted(folder)}, so nothing was changed. Ask the user about it.")
    staged = await runner.step(git_run_installer_step, args)
    try:
        installed = msgspec.json.decode(staged.data, type=Installed)
    except ValueError:
        raise Failed(f"What {args.manager} installed could not be read. Ask the user to run it.") from None
    if installed.hooks_path != (_HUSKY_FOLDER if args.manager == "husky" else "") or installed == Installed():
        raise runner.stop(Failed().outcome(), f"{args.manager} did not install its hooks. Call this at the top.")
    await runner.step(git_copy_hooks_step, installed)
    return runner.done(f"Installed {args.manager}'s hooks. The git tools run them, and so does the user's own git.")


@git.procedure(
    access=Access.RUN, permission=Permission.SYSTEM_EXEC, grants=NO_GRANTS, project_programs=True, internal=True
)
def git_run_installer_step(args: GitInstallHooksArgs, ctx: Context) -> Outcome:
    real = WorkingRepository(ctx)
    if real.find("config", "core.hooksPath") and os.path.isfile(f"{real.top}/{_HUSKY_FOLDER}/h"):
        return Outcome("", data=msgspec.json.encode(Installed(_HUSKY_FOLDER)))  # it is read-only by now
    with tempfile.TemporaryDirectory(prefix="git-") as stand_in:
        repository = WorkingRepository(ctx, env={"GIT_DIR": stand_in, "GIT_WORK_TREE": real.top})
        repository.read("init", "--quiet", "--template=")
        os.mkdir(folder := f"{stand_in}/hooks")
        finished = ctx.run(_COMMANDS[args.manager], program=args.manager, env=repository.env, capture=True)
        if finished.exit_code:
            ctx.emit(finished.output + finished.errors)
            return finished.outcome()
        hooks = {name: _text_of(f"{folder}/{name}") for name in sorted(os.listdir(folder))}
        installed = Installed(repository.find("config", "core.hooksPath"), msgspec.json.encode(hooks).decode())
    if installed == Installed():
        ctx.emit(finished.output + finished.errors)  # Husky exits 0 whatever happens
    return Outcome("", data=msgspec.json.encode(installed))


def _text_of(hook: str) -> str:
    if not os.path.isfile(hook) or os.path.getsize(hook) > _MOST_HOOK_BYTES:
        raise Failed(f"The hook {quoted(os.path.basename(hook))} is not a short script. Ask the user to install it.")
    with open(hook, errors="replace") as file:
        return file.read()


@git.procedure(**CONFIGURES, internal=True)
def git_copy_hooks_step(args: Installed, ctx: Context) -> Outcome:
    repository = with_allowed_config(ctx, ".")
    folder, hooks = f"{repository.common}/hooks", msgspec.json.decode(args.hooks_json, type=dict[str, str])
    if odd := [name for name in hooks if not _HOOK_NAME.fullmatch(name)]:
        raise Denied(f"{quoted(odd[0])} is not a hook's name, so nothing was installed. Ask the user to look at it.")
    if os.path.islink(folder):
        raise Failed(f"{listed([folder], ctx)} is a link, so nothing was installed. Ask the user to do this.")
    present = [name for name in os.listdir(folder) if _HOOK_NAME.fullmatch(name)] if os.path.isdir(folder) else []
    # With core.hooksPath, git would no longer run any of those.
    lost = present if args.hooks_path else [n for n in present if n in hooks and _text_of(f"{folder}/{n}") != hooks[n]]
    if lost:
        theirs = listed((f"{folder}/{name}" for name in sorted(lost)), ctx)
        raise Failed(f"That would displace {theirs}, so nothing was installed. Ask the user to do this.")
    if args.hooks_path:
        repository.read("config", "core.hooksPath", args.hooks_path)
    for name in hooks.keys() - present:
        os.makedirs(folder, exist_ok=True)
        with open(f"{folder}/{name}", "x", opener=lambda path, flags: os.open(path, flags, 0o777)) as file:
            file.write(hooks[name])
    return Outcome("")

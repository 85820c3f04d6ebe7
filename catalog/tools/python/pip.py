import os
from typing import Annotated

from catalog.checkouts import worktree_around
from catalog.context import Context, Finished
from catalog.flags import flags
from catalog.reports.endings import brief_if_ok
from catalog.rules import Doc, Obvious, ReadPath, WritePath
from catalog.spec import Args, Argv
from catalog.tools.ecosystem import INSTALLS, MoreOptions, explicit, folders_up
from catalog.tools.python import python
from catalog.tools.python.environments import OUTSIDE_A_VENV, create_venv, find_venv, interpreter, own_python
from catalog.tools.python.requirements import Distribution, PythonVersion, Requirement
from protocol.errors import Failed, Invalid
from protocol.levels import Access
from protocol.outcome import Outcome
from protocol.workspace import is_within

_PROJECT_FILES = ("pyproject.toml", "setup.py", "requirements.txt")


class PythonVenvArgs(Args, frozen=True):
    path: Annotated[str, WritePath, Doc("Where. The other tools find `.venv` and `venv` by themselves.")] = ".venv"
    python: Annotated[str | None, PythonVersion, Doc("An installed version, such as 3.12.")] = None
    clear: Annotated[bool, Doc("Replace an environment that is there.")] = False


@python.procedure(access=Access.RUN, exclusive=True)
def python_venv(args: PythonVenvArgs, ctx: Context) -> Outcome:
    """Make a virtual environment, with pip in it."""
    if os.path.lexists(f"{args.path}/pyvenv.cfg"):
        if not args.clear:
            return Outcome(f"{args.path} is a virtual environment already. Pass `clear` to make it anew.\n")
    elif os.path.lexists(args.path) and os.listdir(args.path):
        raise Invalid(f"{args.path} holds files and is not a virtual environment. Name a new folder.")
    base = own_python(ctx, f"python{args.python}") if args.python else own_python(ctx)
    if base is None and args.python and (uv := ctx.which("uv")):
        base = ctx.run(["python", "find", "--system", args.python], program=uv, capture=True).text.strip()
    if not base:
        raise Failed(f"There is no `python{args.python or 3}` on this agent's PATH. Ask the user to install it.")
    finished = create_venv(ctx, explicit(args.path), base, clear=args.clear)
    return finished.outcome(None if finished.exit_code else f"Made {args.path}\n")


class PipInstallArgs(Args, frozen=True):
    packages: Annotated[tuple[str, ...], Requirement, Doc("Such as `name>=2`, or paths such as `.[test]`.")] = ()
    requirements: Annotated[tuple[str, ...], ReadPath, Obvious("Requirements files.")] = ()
    editable: Annotated[bool, Obvious("Install the paths as with -e.")] = False
    upgrade: Annotated[bool, Obvious("Upgrade what is installed.")] = False
    args: MoreOptions = ()

    def __post_init__(self) -> None:
        if not (self.packages or self.requirements or self.args):
            raise Invalid("Name `packages` or `requirements`. The project itself is the package `.`.")


@python.procedure(**INSTALLS, everyday=True)
def pip_install(args: PipInstallArgs, ctx: Context) -> Outcome:
    """Install packages into the project's .venv, making it if there is none."""
    argv = flags(upgrade=args.upgrade, requirement=args.requirements)
    for package in args.packages:
        argv.append(f"--editable={package}" if args.editable and package.startswith((".", "/")) else package)
    made, notes = "", []
    venv, worktree = find_venv(ctx), worktree_around(ctx.cwd)
    # An editable install into the environment of the checkout above would make that one import this worktree's code.
    if venv is None or (worktree and not is_within(venv, worktree[0])):
        # The system's packages are read-only in here, and the user's own would be gone after the call.
        venv = os.path.join(_project_folder(ctx), ".venv")
        if (finished := create_venv(ctx, venv, interpreter(ctx))).exit_code:
            return finished.outcome()
        made = f"Made {os.path.relpath(venv)}\n"
        notes.append(
            "Python tools use the new .venv from now on. It lacks the packages of the Python that they used "
            "before, so install all that the project needs."
        )
    if os.path.exists(f"{os.path.dirname(venv)}/uv.lock"):
        notes.append("This is a uv project: UvSync removes what uv.lock does not list. UvAdd records a dependency.")
    finished = _pip(ctx, ["install", "--progress-bar=off", *argv, *args.args])
    told = _installed(finished)
    outcome = finished.outcome(made + told) if told else brief_if_ok(finished, ctx)
    outcome.notes += tuple(notes)
    return outcome


def _installed(finished: Finished) -> str | None:
    """What pip did, or None if its log should be read."""
    lines = finished.text.split("\n")
    # pip reports broken dependencies as an ERROR, and then exits 0.
    if finished.exit_code or any(line.startswith("ERROR") for line in lines):
        return None
    told = [line for line in lines if line.startswith(("Successfully installed", "Would install"))]
    if not told and not any(line.startswith("Requirement already") for line in lines):
        return None
    warnings = [line for line in dict.fromkeys(lines) if line.startswith("WARNING") and "is ignored:" not in line]
    return "\n".join([*(told or ["Everything is installed already."]), *warnings]) + "\n"


def _project_folder(ctx: Context) -> str:
    folders = list(folders_up(ctx))
    projects = [folder for folder in folders if any(os.path.exists(f"{folder}/{name}") for name in _PROJECT_FILES)]
    return projects[0] if projects else folders[-1]


def _pip(ctx: Context, argv: Argv) -> Finished:
    target = interpreter(ctx)
    if os.path.exists(f"{os.path.dirname(target)}/pip"):
        return ctx.run(["-I", "-m", "pip", *argv], program=target)
    # uv makes environments without pip, and would remove one that was added.
    # After `pip` or `-m pip`, pyenv rewrites its shims, and fails since it cannot. `-mpip` escapes its notice.
    if ctx.which("pip3", "pip") and (base := own_python(ctx)):
        return ctx.run(["-mpip", f"--python={target}", *argv], program=base, env=OUTSIDE_A_VENV)
    if uv := ctx.which("uv"):
        known = [item for item in argv[1:] if item not in ("--progress-bar=off", "--yes")]
        return ctx.run(["pip", argv[0], f"--python={target}", *known], program=uv)
    raise Failed("The virtual environment has no pip. Make it again with PythonVenv and `clear`.")


class PipUninstallArgs(Args, frozen=True):
    packages: Annotated[tuple[str, ...], Distribution, Doc("Their names.")]


@python.procedure(**INSTALLS)
def pip_uninstall(args: PipUninstallArgs, ctx: Context) -> Outcome:
    """Remove packages from the project's .venv."""
    if find_venv(ctx) is None:
        raise Failed("The project has no virtual environment, and packages outside one are not Stockade's to remove.")
    return brief_if_ok(_pip(ctx, ["uninstall", "--yes", *args.packages]), ctx)

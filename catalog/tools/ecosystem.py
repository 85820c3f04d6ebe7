"""What the language toolsets share: how an install is declared, and how packages are written."""

import re
from collections.abc import Callable, Iterable
from typing import Annotated, TypedDict

from catalog import programs
from catalog.context import Context, Finished
from catalog.reports.endings import brief_if_ok
from catalog.rules import Grammar, Obvious, PassThrough, ReadPath, Scope
from catalog.spec import Args
from protocol.levels import Access, Permission
from protocol.outcome import Outcome

MoreOptions = Annotated[tuple[str, ...], PassThrough, Obvious("More options for the program, one an item.")]


def may_start_project_code(args: Args) -> tuple[Permission, ...]:
    """For a tool that is not `run`, but whose program the project can supply or wrap."""
    return (Permission.SYSTEM_EXEC,)


class Program(TypedDict):
    """The part of a declaration that a program's tools share."""

    programs: tuple[str, ...]
    install: str


class _Install(TypedDict):
    access: Access
    permission: Permission
    also_needs: Callable[[Args], Iterable[Permission]]
    exclusive: bool


INSTALLS = _Install(
    access=Access.RUN, permission=Permission.PACKAGES, also_needs=may_start_project_code, exclusive=True
)


class _InstallCommand(_Install):
    summarise: Callable[[Args, Finished, Context], Outcome]


def summarise_install(args: Args, finished: Finished, ctx: Context) -> Outcome:
    # A dry run is made for what it prints.
    outcome = finished.outcome() if getattr(args, "dry_run", False) else brief_if_ok(finished, ctx)
    if finished.exit_code and re.search(rb"(?i)\bE?401\b|unauthorized|no token found", finished.output):
        outcome.notes = (
            "A registry wants credentials. The proxy adds those in the user's own .npmrc, .netrc and index URLs. For "
            "any other, the user can bind a token's variable to the registry with --secret NAME@HOST.",
        )
    return outcome


INSTALL_COMMAND = _InstallCommand(**INSTALLS, summarise=summarise_install)


def explicit(path: str) -> str:
    """A checked path, written so that no program takes it for a package's name."""
    return path if path in (".", "..") or path.startswith(("/", "./", "../")) else f"./{path}"


def folders_up(ctx: Context) -> list[str]:
    return programs.folders_up(ctx.cwd, ctx.workspace.root)


class PackageOrPath(Grammar):
    """A package's name, or a confined path, which starts with `.` or `/` and may end in a match of `suffix`."""

    def __init__(self, what: str, pattern: str, *, suffix: str = "") -> None:
        super().__init__(what, pattern)
        self._path = rf"(?s)([./].*?)((?:{suffix})?)"

    def check(self, value: str, scope: Scope) -> str:
        if match := re.fullmatch(self._path, value):
            return explicit(ReadPath.check(match[1], scope)) + match[2]
        if ".." in value.split("/"):  # whatever it was meant as, a program may open it as a path
            ReadPath.check(value, scope)
        return super().check(value, scope)


ProjectCommand = PackageOrPath("a program's name, or a path in the workspace", r"@?\w[\w./@+^~-]*")

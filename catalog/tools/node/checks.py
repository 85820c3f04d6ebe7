"""These are `run` tools even when they only check: their plugins and config files are the project's code."""

from typing import Annotated

from catalog.reports import compilers, javascript
from catalog.reports.report import summary
from catalog.rules import Doc, ReadPath
from catalog.spec import Args, Argv
from catalog.tools.ecosystem import MoreOptions, Program, explicit, flags
from catalog.tools.node import node
from protocol.levels import Access

Paths = Annotated[tuple[str, ...], ReadPath, Doc("Files or folders. Default: all.")]


def _from_project(program: str, package: str) -> Program:
    return Program(programs=(program,), install=f"Add the package `{package}` with NpmInstall.")


class TscArgs(Args, frozen=True):
    project: Annotated[str | None, ReadPath, Doc("A tsconfig.json, or its folder.")] = None
    emit: Annotated[bool, Doc("Write the output files too.")] = False
    build: Annotated[bool, Doc("Build with the projects that it refers to, as with -b. It emits.")] = False
    args: MoreOptions = ()


@node.command(
    access=Access.RUN,
    project_programs=True,
    **_from_project("tsc", "typescript"),
    summarise=summary(compilers.parse),
    everyday=True,
)
def tsc(args: TscArgs) -> Argv:
    """Check TypeScript's types. Answers with the count, then each error with its file and line."""
    project = [explicit(args.project)] if args.project else []
    if args.build:
        return ["--build", *project, "--pretty", "false", *args.args]
    emit = [] if args.emit else ["--noEmit"]
    return [*(["--project", *project] if project else []), *emit, "--pretty", "false", *args.args]


class EslintArgs(Args, frozen=True):
    paths: Paths = ()
    fix: Annotated[bool, Doc("Apply the fixes.")] = False
    args: MoreOptions = ()


@node.command(
    access=Access.RUN,
    project_programs=True,
    **_from_project("eslint", "eslint"),
    summarise=summary(javascript.parse_eslint),
    everyday=True,
)
def eslint(args: EslintArgs) -> Argv:
    """Lint with ESLint. Answers with the counts, then each problem with its file and line."""
    return ["--no-color", *flags(fix=args.fix), *args.args, "--", *(args.paths or ["."])]


class PrettierArgs(Args, frozen=True):
    paths: Paths = ()
    check: Annotated[bool, Doc("Change nothing: list the files that differ, and fail if any does.")] = False
    args: MoreOptions = ()


@node.command(access=Access.RUN, project_programs=True, **_from_project("prettier", "prettier"))
def prettier(args: PrettierArgs) -> Argv:
    """Format files with Prettier, and list those that it changed."""
    mode = ["--check"] if args.check else ["--write", "--list-different"]
    return ["--no-color", *mode, *args.args, "--", *(args.paths or ["."])]

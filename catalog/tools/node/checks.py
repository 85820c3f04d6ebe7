"""These are `run` tools even when they only check: their plugins and config files are the project's code."""

import contextlib
import os
import re
from typing import Annotated

from msgspec.structs import replace

from catalog.context import Context, Finished
from catalog.flags import flags
from catalog.reports import compilers, javascript, linters
from catalog.reports.report import answer_with, of_diagnostics, summary, unless_empty
from catalog.reports.running import as_log, decoded, read_report, report_folder, run
from catalog.rules import Doc, ReadPath
from catalog.spec import Args, Argv, Command
from catalog.tools.ecosystem import MoreOptions, Program, explicit, folders_up
from catalog.tools.node import node
from protocol.levels import Access
from protocol.limits import MIB
from protocol.outcome import Outcome

Paths = Annotated[tuple[str, ...], ReadPath, Doc("Files or folders. Default: all.")]


def _from_project(program: str, package: str) -> Program:
    return Program(programs=(program,), install=f"Add the package `{package}` with NpmInstall.")


class TscArgs(Args, frozen=True):
    project: Annotated[str | None, ReadPath, Doc("A tsconfig.json, or its folder.")] = None
    emit: Annotated[bool, Doc("Write the output files too.")] = False
    build: Annotated[bool, Doc("Build with the projects that it refers to, as with -b. It emits.")] = False
    args: MoreOptions = ()


def _config_of_references(args: TscArgs, ctx: Context) -> str | None:
    """The config, if it names no sources of its own, as in Vite's templates. Plain tsc would pass it unchecked."""
    if args.project:
        configs = [explicit(args.project), explicit(f"{args.project}/tsconfig.json")]
    else:
        configs = [f"{folder}/tsconfig.json" for folder in folders_up(ctx)]
    if config := next(filter(os.path.isfile, configs), None):
        with contextlib.suppress(OSError), open(config, errors="replace") as file:
            text = file.read(MIB)  # it may have comments, so it is not JSON
            empty, filled = r'"(files|include)"\s*:\s*\[\s*\]', r'"(files|include)"\s*:\s*\[\s*[^\]\s]'
            if '"references"' in text and re.search(empty, text) and not re.search(filled, text):
                return config
    return None


def _summarise_tsc(args: TscArgs, finished: Finished, ctx: Context) -> Outcome:
    outcome = summary(compilers.parse, is_build=args.build)(args, finished, ctx)
    if not args.build and re.search(rb"error TS(5094|6305|6310):", finished.output):
        outcome.notes += ("These projects cannot be checked without writing their output. Pass `build`.",)
    return outcome


@node.command(
    access=Access.RUN,
    project_programs=True,
    **_from_project("tsc", "typescript"),
    summarise=_summarise_tsc,
    everyday=True,
    only_checks=True,
)
def tsc(args: TscArgs, ctx: Context) -> Argv:
    """Check TypeScript's types. Answers with the count, then each error with its file and line."""
    project = [explicit(args.project)] if args.project else []
    if args.build:
        return ["--build", *project, "--pretty", "false", *args.args]
    emit = [] if args.emit else ["--noEmit"]
    if config := _config_of_references(args, ctx):
        return ["--build", config, *emit, "--pretty", "false", *args.args]
    return [*(["--project", *project] if project else []), *emit, "--pretty", "false", *args.args]


class EslintArgs(Args, frozen=True):
    paths: Paths = ()
    fix: Annotated[bool, Doc("Apply the fixes.")] = False
    args: MoreOptions = ()


def _run_eslint(args: EslintArgs, command: Command, ctx: Context) -> Outcome:
    # ESLint writes one format, to one place.
    if any(re.match(r"-[fo]|--(format|output-file)(=|$)", option) for option in args.args):
        return summary(javascript.parse_eslint)(args, run(command, ctx), ctx)
    with report_folder() as folder:
        finished = run(command, ctx, ["--format=json", f"--output-file={folder}/eslint.json", *command.argv])
        files = decoded(read_report(f"{folder}/eslint.json"), list[linters.EslintFile])
    if files is None:
        return finished.outcome()
    problems = [problem for file in files for problem in file.problems()]
    ctx.emit(text := as_log(problems, ctx).encode())
    report = of_diagnostics(problems, finished.text.split("\n"))
    finished = replace(finished, output=finished.output + text)
    return unless_empty(answer_with(report, finished, ctx), args, finished)


@node.command(
    access=Access.RUN,
    project_programs=True,
    **_from_project("eslint", "eslint"),
    run_and_report=_run_eslint,
    everyday=True,
    only_checks=True,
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

"""Make and CMake."""

import os
from typing import Annotated

from catalog.context import Context
from catalog.flags import flags
from catalog.reports import builds, compilers, junit
from catalog.reports.report import answer, answer_with, parsable, summary
from catalog.reports.running import has_option, read_report, report_folder, run
from catalog.rules import Between, Doc, Grammar, Keys, Name, PassThrough, ReadPath, Text, WritePath
from catalog.spec import Args, Argv, Command
from catalog.tools.build import build
from catalog.tools.ecosystem import MoreOptions, Program, explicit
from protocol.levels import Access
from protocol.outcome import Outcome

Target = Grammar("a target's name", r"[\w.][\w./:@+%-]*")
Variable = Grammar("a variable's name", r"[A-Za-z_][\w.:-]*")
Jobs = Annotated[int | None, Between(1, 256), Doc("How many at once, up to 256.")]
Configuration = Annotated[str | None, Name, Doc("Such as Debug or Release.")]

_CMAKE = Program(programs=("cmake",), install="Install CMake.")
_PROJECT = ("CMakeLists.txt",)


class MakeArgs(Args, frozen=True):
    targets: Annotated[tuple[str, ...], Target, Doc("Default: the first.")] = ()
    variables: Annotated[dict[str, str] | None, Keys(Variable), PassThrough, Doc("Make variables.")] = None
    file: Annotated[str | None, ReadPath, Doc("The makefile.")] = None
    jobs: Jobs = None
    args: MoreOptions = ()


@build.command(
    access=Access.RUN,
    programs=("make", "gmake"),
    install="Install GNU Make.",
    summarise=summary(builds.parse_anything, with_log=True, is_build=True),
    everyday=True,
    only_checks=True,
)
def make(args: MakeArgs) -> Argv:
    """Run make. Compiler errors and test failures come first."""
    variables = [f"{name}={value}" for name, value in (args.variables or {}).items()]
    return [*flags(file=args.file, jobs=args.jobs), *args.args, "--", *variables, *args.targets]


class CmakeConfigureArgs(Args, frozen=True):
    source: Annotated[str, ReadPath, Doc("The folder of CMakeLists.txt.")] = "."
    build_dir: Annotated[str | None, WritePath, Doc("Default: `build`, or the preset's.")] = None
    build_type: Configuration = None
    definitions: Annotated[dict[str, str] | None, Keys(Variable), PassThrough, Doc("Cache entries, as -D.")] = None
    generator: Annotated[str | None, Grammar("a generator's name", r"\w[\w -]*"), Doc("Such as Ninja.")] = None
    preset: Annotated[str | None, Name, Doc("A preset of CMakePresets.json.")] = None
    args: MoreOptions = ()


@build.command(
    **_CMAKE,
    access=Access.RUN,
    summarise=summary(compilers.parse, with_log=True, is_build=True),
    everyday=True,
    markers=_PROJECT,
)
def cmake_configure(args: CmakeConfigureArgs) -> Argv:
    """Configure a CMake project."""
    definitions = {**({"CMAKE_BUILD_TYPE": args.build_type} if args.build_type else {}), **(args.definitions or {})}
    argv = ["-S", args.source, *flags(preset=args.preset), *(f"-D{key}={value}" for key, value in definitions.items())]
    if args.build_dir or not args.preset:
        argv += ["-B", args.build_dir or "build"]
    return [*argv, *(["-G", args.generator] if args.generator else []), *args.args]


class CmakeBuildArgs(Args, frozen=True):
    build_dir: Annotated[str, WritePath, Doc("A configured build folder.")] = "build"
    targets: Annotated[tuple[str, ...], Target, Doc("Default: all.")] = ()
    config: Configuration = None
    jobs: Jobs = None
    args: MoreOptions = ()


@build.command(
    **_CMAKE,
    access=Access.RUN,
    summarise=summary(compilers.parse, is_build=True),
    everyday=True,
    markers=_PROJECT,
    only_checks=True,
)
def cmake_build(args: CmakeBuildArgs) -> Argv:
    """Build a configured CMake project. Answers with the counts, then each error with its file and line."""
    # Without a number, CMake has make start as many compilers as there are files.
    argv = ["--build", explicit(args.build_dir), "--parallel", str(args.jobs or min(len(os.sched_getaffinity(0)), 8))]
    if args.config:
        argv += ["--config", args.config]
    return [*argv, *(["--target", *args.targets] if args.targets else []), *args.args]


class CtestArgs(Args, frozen=True):
    build_dir: Annotated[str, ReadPath, Doc("A built build folder.")] = "build"
    include: Annotated[str | None, Text, Doc("Only tests that match this regular expression.")] = None
    exclude: Annotated[str | None, Text, Doc("Leave out tests that match this one.")] = None
    config: Configuration = None
    jobs: Jobs = None
    args: MoreOptions = ()


def _run_ctest(args: CtestArgs, command: Command, ctx: Context) -> Outcome:
    with report_folder() as folder:
        # CTest writes one such file at most, and the caller or a preset may want it.
        ours = [] if has_option(args.args, "--output-junit", "--preset") else ["--output-junit", f"{folder}/ctest.xml"]
        finished = run(command, ctx, [*ours, *command.argv])
        cases = junit.cases(read_report(f"{folder}/ctest.xml"))
    if cases:
        return answer_with(builds.of_ctest(cases, parsable(finished.text)), finished, ctx)
    return answer(builds.parse_ctest, finished, ctx)


@build.command(
    programs=("ctest",),
    install=_CMAKE["install"],
    access=Access.RUN,
    run_and_report=_run_ctest,
    everyday=True,
    markers=_PROJECT,
    only_checks=True,
)
def ctest(args: CtestArgs) -> Argv:
    """Run a CMake project's tests. Answers with the counts, then each failure with its output."""
    argv = ["--test-dir", explicit(args.build_dir), "--output-on-failure", "--no-tests=error"]
    # CTest has no `--flag=value`, and looks for options in values too. Brackets keep a pattern a pattern.
    values = {"-R": args.include and f"({args.include})", "-E": args.exclude and f"({args.exclude})"}
    for flag, value in {**values, "-C": args.config, "-j": args.jobs}.items():
        if value:
            argv += [flag, str(value)]
    return [*argv, *args.args]

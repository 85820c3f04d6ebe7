from itertools import takewhile
from typing import Annotated

from catalog.context import Context, Finished
from catalog.flags import flags
from catalog.reports import cargo
from catalog.reports.endings import LOG_TOO_LONG
from catalog.reports.report import answer_with, matched_nothing, ran_no_test, unless_empty
from catalog.reports.running import JsonLines, has_option, run
from catalog.rules import Content, Doc, Name, PassThrough
from catalog.spec import Args, Argv, Command
from catalog.tools.ecosystem import MoreOptions, may_start_project_code
from catalog.tools.rust import rust
from protocol.levels import Access, Level
from protocol.outcome import Outcome

Member = Annotated[str | None, Name, Doc("One package of the cargo workspace.")]
Workspace = Annotated[bool, Doc("Every package of the cargo workspace.")]
Release = Annotated[bool, Doc("With optimisations.")]
AllTargets = Annotated[bool, Doc("Tests, examples and benchmarks too.")]


class BuildArgs(Args, frozen=True):
    package: Member = None
    features: Annotated[tuple[str, ...], Name, Doc("Features to turn on.")] = ()
    all_features: Annotated[bool, Doc("Turn on every feature.")] = False


def _cargo(action: str, args: BuildArgs, ctx: Context, argv: Argv, stdin: str | None = None) -> Command:
    selection = flags(package=args.package, features=args.features, all_features=args.all_features)
    env = {"CARGO_TARGET_DIR": "/tmp/cargo-target"} if ctx.level is Level.READONLY else None
    return Command([action, *selection, *argv], env=env, stdin=None if stdin is None else stdin.encode())


def _build(command: Command, ctx: Context) -> tuple[cargo.Build, Finished]:
    build = cargo.Build()
    action, *argv = command.argv
    # cargo takes one format. Under the caller's own, all is read as text.
    if has_option(takewhile(lambda item: item != "--", argv), "--message-format"):
        finished = run(command, ctx)
        build.add_text(finished.output)
        return build, finished
    return build, run(command, ctx, [action, "--message-format=json", *argv], JsonLines(build.take))


def _diagnose(args: BuildArgs, command: Command, ctx: Context) -> Outcome:
    build, finished = _build(command, ctx)
    # Clippy is run for its warnings.
    outcome = answer_with(build.report(cargo.parse_build), finished, ctx, is_build=command.argv[0] != "clippy")
    return outcome if build.has_ended else unless_empty(outcome, args, finished)


class CargoBuildArgs(BuildArgs, frozen=True):
    workspace: Workspace = False
    all_targets: AllTargets = False
    release: Release = False
    args: MoreOptions = ()

    def argv(self) -> Argv:
        return [*flags(workspace=self.workspace, all_targets=self.all_targets, release=self.release), *self.args]


@rust.command(access=Access.RUN, run_and_report=_diagnose, everyday=True, only_checks=True)
def cargo_check(args: CargoBuildArgs, ctx: Context) -> Command:
    """Find compile errors without building. Answers with the counts, then each with its file and line."""
    return _cargo("check", args, ctx, args.argv())


@rust.command(access=Access.RUN, run_and_report=_diagnose, everyday=True, only_checks=True)
def cargo_build(args: CargoBuildArgs, ctx: Context) -> Command:
    """Build with cargo. Answers with the counts, then each error with its file and line."""
    return _cargo("build", args, ctx, args.argv())


class CargoClippyArgs(CargoBuildArgs, frozen=True):
    fix: Annotated[bool, Doc("Apply the suggestions.")] = False
    deny_warnings: Annotated[bool, Doc("Fail on any warning.")] = False


@rust.command(access=Access.RUN, run_and_report=_diagnose, everyday=True, only_checks=True)
def cargo_clippy(args: CargoClippyArgs, ctx: Context) -> Command:
    """Lint with Clippy. Answers with the counts, then each finding with its file and line."""
    argv = [*flags(fix=args.fix, allow_dirty=args.fix, allow_staged=args.fix, allow_no_vcs=args.fix), *args.argv()]
    if args.deny_warnings:
        argv += [*([] if "--" in argv else ["--"]), "--deny=warnings"]
    return _cargo("clippy", args, ctx, argv)


class CargoTestArgs(BuildArgs, frozen=True):
    filter: Annotated[str | None, Name, Doc("Only tests whose name holds this.")] = None
    workspace: Workspace = False
    release: Release = False
    args: Annotated[tuple[str, ...], PassThrough, Doc("More options; those for the tests go after `--`.")] = ()


def _run_tests(args: CargoTestArgs, command: Command, ctx: Context) -> Outcome:
    with_log = not {"--nocapture", "--no-capture", "--show-output", "--list"}.isdisjoint(args.args)
    build, finished = _build(command, ctx)
    outcome = answer_with(build.report(cargo.parse_tests), finished, ctx, with_log=with_log, is_build=not with_log)
    if args.filter and ran_no_test(outcome):
        return matched_nothing(outcome, f"No test's name holds `{args.filter}`. Check the filter and the package.")
    if not finished.complete:
        outcome.notes += (LOG_TOO_LONG,)
    return outcome


@rust.command(access=Access.RUN, run_and_report=_run_tests, everyday=True, only_checks=True)
def cargo_test(args: CargoTestArgs, ctx: Context) -> Command:
    """Run cargo's tests. Answers with the counts, then each failure with its file and line."""
    options = flags(no_fail_fast="--no-fail-fast" not in args.args, workspace=args.workspace, release=args.release)
    return _cargo("test", args, ctx, [*options, *filter(None, [args.filter]), *args.args])


class CargoRunArgs(BuildArgs, frozen=True):
    bin: Annotated[str | None, Name, Doc("Which program.")] = None
    example: Annotated[str | None, Name, Doc("Which example.")] = None
    release: Release = False
    args: Annotated[tuple[str, ...], PassThrough, Doc("The program's arguments.")] = ()
    stdin: Annotated[str | None, Content, Doc("Its standard input.")] = None


def _run_program(args: CargoRunArgs, command: Command, ctx: Context) -> Outcome:
    build, finished = _build(command, ctx)
    if build.has_failed:
        return answer_with(build.report(cargo.parse_build), finished, ctx, is_build=True)
    return finished.outcome()


@rust.command(access=Access.RUN, run_and_report=_run_program, everyday=True)
def cargo_run(args: CargoRunArgs, ctx: Context) -> Command:
    """Build and run one of the project's programs."""
    which = flags(bin=args.bin, example=args.example, release=args.release)
    return _cargo("run", args, ctx, [*which, "--", *args.args], args.stdin)


class CargoDocArgs(BuildArgs, frozen=True):
    workspace: Workspace = False
    dependencies: Annotated[bool, Doc("Document the dependencies too.")] = False
    private: Annotated[bool, Doc("Document private items too.")] = False


@rust.command(access=Access.RUN, run_and_report=_diagnose, only_checks=True)
def cargo_doc(args: CargoDocArgs, ctx: Context) -> Command:
    """Build the documentation into target/doc, and report its broken links."""
    options = flags(workspace=args.workspace, no_deps=not args.dependencies, document_private_items=args.private)
    return _cargo("doc", args, ctx, options)


class CargoFmtArgs(Args, frozen=True):
    package: Member = None
    check: Annotated[bool, Doc("Change nothing: show the diff, and fail if there is one.")] = False


@rust.command(
    access=Access.WRITE,
    access_for=lambda args: Access.READ if args.check else Access.WRITE,
    also_needs=may_start_project_code,
    everyday=True,
)
def cargo_fmt(args: CargoFmtArgs) -> Argv:
    """Format Rust with rustfmt, and list the files that it changed."""
    which = flags(package=args.package) or ["--all"]
    return ["fmt", *which, *(["--check"] if args.check else ["--", "--files-with-diff"])]

import re
from typing import Annotated

from catalog.context import Context, Finished
from catalog.flags import flags
from catalog.reports import builds
from catalog.reports.report import answer, summary
from catalog.rules import Between, Doc, Grammar, PassThrough
from catalog.spec import Args, Argv
from catalog.tools.ecosystem import ProjectCommand
from catalog.tools.node import node
from catalog.tools.node.arguments import Member, PackageName, Script, ScriptArguments, Versioned
from protocol.grants import NO_GRANTS
from protocol.levels import Access, Permission
from protocol.outcome import Outcome


class NpmRunArgs(Args, frozen=True):
    script: Script
    args: ScriptArguments = ()
    workspace: Member = None


@node.command(access=Access.RUN, summarise=summary(builds.parse_anything, with_log=True, is_build=True), everyday=True)
def npm_run(args: NpmRunArgs) -> Argv:
    """Run a script of package.json with npm. For a dev server, pass `background`."""
    return ["run", *flags(workspace=args.workspace), args.script, "--", *args.args]


class NpmTestArgs(Args, frozen=True):
    args: ScriptArguments = ()
    workspace: Member = None


def _summarise_tests(args: NpmTestArgs, finished: Finished, ctx: Context) -> Outcome:
    outcome = answer(builds.parse_anything, finished, ctx)
    # A linter was understood and the tests were not, so only the log tells how they went.
    if "passed" not in (outcome.facts or {}):
        return answer(builds.parse_anything, finished, ctx, with_log=True)
    return outcome


@node.command(access=Access.RUN, summarise=_summarise_tests, everyday=True, only_checks=True)
def npm_test(args: NpmTestArgs) -> Argv:
    """Run `npm test`. Answers with the counts, then each failure with its file and line."""
    return ["test", *flags(workspace=args.workspace), "--", *args.args]


class NpxArgs(Args, frozen=True):
    command: Annotated[str, ProjectCommand, Doc("A program in node_modules/.bin, or with `install` a package.")]
    args: Annotated[tuple[str, ...], PassThrough, Doc("Its arguments.")] = ()
    install: Annotated[bool, Doc("Fetch the package if the project lacks it.")] = False
    packages: Annotated[tuple[str, ...], Versioned, Doc("Fetch these, for a program of another name.")] = ()


def _summarise_npx(args: NpxArgs, finished: Finished, ctx: Context) -> Outcome:
    outcome = answer(builds.parse_anything, finished, ctx, with_log=True)
    if finished.exit_code and re.search(rb"^npm (ERR!|error) (npx )?canceled", finished.output, re.MULTILINE):
        outcome.notes = ("The project does not have this program. Check the name, then pass `install` to fetch it.",)
    return outcome


@node.command(
    access=Access.RUN,
    also_needs=lambda args: (Permission.PACKAGES,) if args.install or args.packages else (),
    summarise=_summarise_npx,
    everyday=True,
)
def npx(args: NpxArgs) -> Argv:
    """Run a program from an npm package."""
    consent = "--yes" if args.install or args.packages else "--yes=false"
    return ["exec", consent, *flags(package=args.packages), "--", args.command, *args.args]


class NpmListArgs(Args, frozen=True):
    packages: Annotated[tuple[str, ...], Versioned, Doc("Show only what leads to these.")] = ()
    depth: Annotated[int | None, Between(0, 100), Doc("Levels below the direct dependencies, up to 100.")] = None
    workspace: Member = None


def _no_match_is_fine(args: Args, finished: Finished, ctx: Context) -> Outcome:
    return finished.outcome(ok=(0,) if b"npm error" in finished.output or b"npm ERR!" in finished.output else (0, 1))


@node.command(access=Access.READ, grants=NO_GRANTS, summarise=_no_match_is_fine)
def npm_list(args: NpmListArgs) -> Argv:
    """Show the installed packages as a tree."""
    options = flags(depth=args.depth, workspace=args.workspace)
    return ["ls", "--no-update-notifier", *options, "--", *args.packages]


class NpmOutdatedArgs(Args, frozen=True):
    packages: Annotated[tuple[str, ...], PackageName, Doc("Default: all direct dependencies.")] = ()
    workspace: Member = None


def _outdated_is_fine(args: NpmOutdatedArgs, finished: Finished, ctx: Context) -> Outcome:
    if not finished.exit_code and not finished.output.strip():
        return finished.outcome("Everything is up to date.\n")
    return _no_match_is_fine(args, finished, ctx)


@node.command(access=Access.READ, permission=Permission.PACKAGES, slow=True, summarise=_outdated_is_fine)
def npm_outdated(args: NpmOutdatedArgs) -> Argv:
    """List the dependencies that have newer versions."""
    return ["outdated", *flags(workspace=args.workspace), "--", *args.packages]


class NpmViewArgs(Args, frozen=True):
    package: Annotated[str, Versioned, Doc("Such as `name` or `name@2`.")]
    fields: Annotated[
        tuple[str, ...], Grammar("a field's name", r"\w[\w.@/\[\]-]*"), Doc("Such as `versions` or `dependencies`.")
    ] = ()


@node.command(access=Access.READ, permission=Permission.PACKAGES)
def npm_view(args: NpmViewArgs) -> Argv:
    """Show what the registry says about a package. Its text comes from the package's author."""
    return ["view", "--", args.package, *args.fields]

"""pnpm, and both Yarn 1 and its successors."""

from typing import Annotated

from catalog.context import Context
from catalog.flags import flags
from catalog.reports import builds
from catalog.reports.report import summary
from catalog.rules import Doc
from catalog.spec import Args, Command
from catalog.tools.ecosystem import INSTALL_COMMAND, MoreOptions, Program
from catalog.tools.node import node
from catalog.tools.node.arguments import Dev, Member, Packages, Script, ScriptArguments
from catalog.tools.node.projects import require_manager
from protocol.levels import Access

# With npm at hand, their shims fetch them.
_PNPM = Program(programs=("pnpm", "npm"), install="Install Node.js and npm.")
_YARN = Program(programs=("yarn", "yarnpkg", "npm"), install="Install Node.js and npm.")
_SUMMARY = summary(builds.parse_anything, with_log=True, is_build=True)


class InstallArgs(Args, frozen=True):
    packages: Packages = ()
    dev: Dev = False
    frozen: Annotated[bool, Doc("Fail if the lock file would change.")] = False
    workspace: Member = None
    args: MoreOptions = ()


class RunArgs(Args, frozen=True):
    script: Script
    args: ScriptArguments = ()
    workspace: Member = None


def _pnpm(workspace: str | None, argv: list[str]) -> Command:
    """Left to itself, pnpm does nothing and succeeds if no package matches."""
    return Command(
        [*([f"--filter={workspace}", "--config.fail-if-no-match=true"] if workspace else []), *argv], program="pnpm"
    )


@node.command(**INSTALL_COMMAND, **_PNPM)
def pnpm_install(args: InstallArgs, ctx: Context) -> Command:
    """Install the project's dependencies with pnpm, or add packages to them."""
    require_manager("pnpm", ctx)
    if args.packages:
        action = ["add", *flags(save_dev=args.dev)]
    else:
        action = ["install", "--frozen-lockfile" if args.frozen else "--no-frozen-lockfile"]
    unattended = ["--reporter=append-only", "--config.confirm-modules-purge=false", "--config.update-notifier=false"]
    return _pnpm(args.workspace, [*action, *unattended, *args.args, *args.packages])


@node.command(**_PNPM, access=Access.RUN, summarise=_SUMMARY)
def pnpm_run(args: RunArgs) -> Command:
    """Run a script of package.json with pnpm. For a dev server, pass `background`."""
    return _pnpm(args.workspace, ["run", args.script, *args.args])


def _yarn(workspace: str | None, argv: list[str]) -> Command:
    return Command([*(["workspace", workspace] if workspace else []), *argv], program="yarn")


@node.command(**INSTALL_COMMAND, **_YARN)
def yarn_install(args: InstallArgs, ctx: Context) -> Command:
    """Install the project's dependencies with Yarn, or add packages to them."""
    require_manager("yarn", ctx)
    if args.packages:
        return _yarn(args.workspace, ["add", *flags(dev=args.dev), *args.args, *args.packages])
    return _yarn(args.workspace, ["install", *flags(frozen_lockfile=args.frozen), *args.args])


@node.command(**_YARN, access=Access.RUN, summarise=_SUMMARY)
def yarn_run(args: RunArgs) -> Command:
    """Run a script of package.json with Yarn. For a dev server, pass `background`."""
    return _yarn(args.workspace, ["run", args.script, *args.args])

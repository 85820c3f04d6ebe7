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
from catalog.tools.node.projects import pins_modern_yarn, require_manager
from protocol.levels import Access

_PNPM = Program(programs=("pnpm",), install="Install it with `npm install --global pnpm`.")
_YARN = Program(programs=("yarn", "yarnpkg"), install="Install it with `npm install --global yarn`.")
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


def _pnpm_filter(workspace: str | None) -> list[str]:
    """Left to itself, pnpm does nothing and succeeds if no package matches."""
    return [f"--filter={workspace}", "--fail-if-no-match"] if workspace else []


def _pnpm_store(ctx: Context) -> dict[str, str]:
    """Finding its usual store on another mount, pnpm would start one at the top of the workspace."""
    data = ctx.env.get("XDG_DATA_HOME") or f"{ctx.env['HOME']}/.local/share"
    store = f"{ctx.env.get('PNPM_HOME') or data + '/pnpm'}/store"
    return {"npm_config_store_dir": store, "pnpm_config_store_dir": store}


@node.command(**INSTALL_COMMAND, **_PNPM)
def pnpm_install(args: InstallArgs, ctx: Context) -> Command:
    """Install the project's dependencies with pnpm, or add packages to them."""
    require_manager("pnpm", ctx)
    if args.packages:
        action = ["add", *flags(save_dev=args.dev)]
    else:
        action = ["install", "--frozen-lockfile" if args.frozen else "--no-frozen-lockfile"]
    unattended = ["--reporter=append-only", "--config.confirm-modules-purge=false", "--config.update-notifier=false"]
    argv = [*_pnpm_filter(args.workspace), *action, *unattended, *args.args, *args.packages]
    return Command(argv, env=_pnpm_store(ctx))


@node.command(**_PNPM, access=Access.RUN, summarise=_SUMMARY)
def pnpm_run(args: RunArgs, ctx: Context) -> Command:
    """Run a script of package.json with pnpm. For a dev server, pass `background`."""
    return Command([*_pnpm_filter(args.workspace), "run", args.script, *args.args], env=_pnpm_store(ctx))


def _yarn(ctx: Context, workspace: str | None, argv: list[str]) -> Command:
    env = {}
    if not pins_modern_yarn(ctx):
        # For root, Yarn 1 keeps its cache under /usr/local, which is read-only here.
        caches = ctx.env.get("XDG_CACHE_HOME") or f"{ctx.env['HOME']}/.cache"
        env["YARN_CACHE_FOLDER"] = ctx.env.get("YARN_CACHE_FOLDER") or f"{caches}/yarn"
    elif proxy := ctx.env.get("https_proxy"):  # from version 2 on, Yarn ignores the usual variables
        env = {"YARN_HTTP_PROXY": proxy, "YARN_HTTPS_PROXY": proxy}
    return Command([*(["workspace", workspace] if workspace else []), *argv], env=env)


@node.command(**INSTALL_COMMAND, **_YARN)
def yarn_install(args: InstallArgs, ctx: Context) -> Command:
    """Install the project's dependencies with Yarn, or add packages to them."""
    require_manager("yarn", ctx)
    if args.packages:
        return _yarn(ctx, args.workspace, ["add", *flags(dev=args.dev), *args.args, *args.packages])
    return _yarn(ctx, args.workspace, ["install", *flags(frozen_lockfile=args.frozen), *args.args])


@node.command(**_YARN, access=Access.RUN, summarise=_SUMMARY)
def yarn_run(args: RunArgs, ctx: Context) -> Command:
    """Run a script of package.json with Yarn. For a dev server, pass `background`."""
    return _yarn(ctx, args.workspace, ["run", args.script, *args.args])

"""npm's installs."""

from typing import Annotated

from catalog.context import Context
from catalog.flags import flags
from catalog.rules import Doc
from catalog.spec import Args, Argv
from catalog.tools.ecosystem import INSTALL_COMMAND
from catalog.tools.node import node
from catalog.tools.node.arguments import Dev, Member, PackageName, Packages
from catalog.tools.node.projects import require_manager

IgnoreScripts = Annotated[bool, Doc("Run no install scripts.")]
OmitDev = Annotated[bool, Doc("Leave out development dependencies.")]


class NpmInstallArgs(Args, frozen=True):
    packages: Packages = ()
    dev: Dev = False
    exact: Annotated[bool, Doc("Save the exact version, not a range.")] = False
    workspace: Member = None
    omit_dev: OmitDev = False
    ignore_scripts: IgnoreScripts = False
    legacy_peer_deps: Annotated[bool, Doc("Ignore conflicts between peer dependencies.")] = False


@node.command(**INSTALL_COMMAND, everyday=True)
def npm_install(args: NpmInstallArgs, ctx: Context) -> Argv:
    """Install the project's dependencies with npm, or add packages to them."""
    require_manager("npm", ctx)
    saving = flags(save_dev=args.dev, save_exact=args.exact, workspace=args.workspace)
    options = flags(omit="dev" if args.omit_dev else None, legacy_peer_deps=args.legacy_peer_deps)
    return ["install", *saving, *options, *flags(ignore_scripts=args.ignore_scripts), "--", *args.packages]


class NpmCiArgs(Args, frozen=True):
    omit_dev: OmitDev = False
    ignore_scripts: IgnoreScripts = False


@node.command(**INSTALL_COMMAND)
def npm_ci(args: NpmCiArgs, ctx: Context) -> Argv:
    """Replace node_modules with exactly what package-lock.json lists."""
    require_manager("npm", ctx)
    return ["ci", *flags(omit="dev" if args.omit_dev else None, ignore_scripts=args.ignore_scripts)]


class NpmUninstallArgs(Args, frozen=True):
    packages: Annotated[tuple[str, ...], PackageName, Doc("Their names.")]
    workspace: Member = None


@node.command(**INSTALL_COMMAND)
def npm_uninstall(args: NpmUninstallArgs, ctx: Context) -> Argv:
    """Remove packages from package.json and node_modules."""
    require_manager("npm", ctx)
    return ["uninstall", *flags(workspace=args.workspace), "--", *args.packages]

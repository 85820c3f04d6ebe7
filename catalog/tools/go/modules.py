from typing import Annotated

from catalog.flags import flags
from catalog.rules import Doc, Grammar, Text
from catalog.spec import Args, Argv, NoArgs
from catalog.tools.ecosystem import INSTALLS, may_start_project_code, summarise_install
from catalog.tools.go import go
from catalog.tools.go.compile import Package
from protocol.grants import NO_GRANTS
from protocol.levels import Access


class GoModInitArgs(Args, frozen=True):
    module: Annotated[str, Grammar("a module's path", r"\w[\w.~/-]*"), Doc("Such as `example.com/app`.")]


@go.command(access=Access.WRITE, grants=NO_GRANTS, exclusive=True, destructive=False)
def go_mod_init(args: GoModInitArgs) -> Argv:
    """Start a Go module in the current folder."""
    return ["mod", "init", args.module]


class GoGetArgs(Args, frozen=True):
    packages: Annotated[tuple[str, ...], Package, Doc("Such as `example.com/x@v1.2.0`; `@none` removes one.")]
    update: Annotated[bool, Doc("Update their dependencies too.")] = False


@go.command(**INSTALLS, summarise=summarise_install, everyday=True)
def go_get(args: GoGetArgs) -> Argv:
    """Add, update or remove dependencies in go.mod."""
    return ["get", *(["-u"] if args.update else []), *args.packages]


@go.command(**INSTALLS, summarise=summarise_install, everyday=True)
def go_mod_tidy(args: NoArgs) -> Argv:
    """Make go.mod and go.sum match what the source imports."""
    return ["mod", "tidy", "-v"]


class GoListArgs(Args, frozen=True):
    packages: Annotated[tuple[str, ...], Package, Doc("Default: `./...`, or `all` with `modules`.")] = ()
    modules: Annotated[bool, Doc("List modules, not packages.")] = False
    updates: Annotated[bool, Doc("List modules with their newer versions.")] = False
    dependencies: Annotated[bool, Doc("List what the packages import too.")] = False
    format: Annotated[str | None, Text, Doc("A template, such as `{{.ImportPath}} {{.Dir}}`.")] = None


@go.command(access=Access.READ, also_needs=may_start_project_code, slow=True)
def go_list(args: GoListArgs) -> Argv:
    """List Go packages or modules."""
    modules = args.modules or args.updates
    options = flags(m=modules, u=args.updates, deps=args.dependencies, f=args.format)
    return ["list", *options, *(args.packages or ["all" if modules else "./..."])]


class GoDocArgs(Args, frozen=True):
    name: Annotated[str | None, Package, Doc("Such as `fmt.Println` or `./store`. Default: this package.")] = None
    all: Annotated[bool, Doc("All of the package's documentation.")] = False
    source: Annotated[bool, Doc("The symbol's source.")] = False


@go.command(access=Access.READ, also_needs=may_start_project_code, slow=True)
def go_doc(args: GoDocArgs) -> Argv:
    """Show the documentation of a Go package or symbol."""
    return ["doc", *flags(all=args.all, src=args.source), *filter(None, [args.name])]

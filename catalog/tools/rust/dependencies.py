from typing import Annotated, Literal

from catalog.flags import flags
from catalog.rules import Between, Doc, Grammar, Name, ReadPath
from catalog.spec import Args, Argv
from catalog.tools.ecosystem import INSTALL_COMMAND, may_start_project_code
from catalog.tools.rust import rust
from catalog.tools.rust.compile import Member
from protocol.errors import Invalid
from protocol.levels import Access

Crate = Grammar("a crate, such as `serde` or `serde@1`", r"\w[\w-]*(?:@[\w.^~<>=*+, -]+)?")
Kind = Annotated[Literal["normal", "dev", "build"], Doc("Which dependencies.")]


class CargoFetchArgs(Args, frozen=True):
    locked: Annotated[bool, Doc("Fail if Cargo.lock would change.")] = False


@rust.command(**INSTALL_COMMAND)
def cargo_fetch(args: CargoFetchArgs) -> Argv:
    """Download the project's dependencies into the cache."""
    return ["fetch", *flags(locked=args.locked)]


class CargoAddArgs(Args, frozen=True):
    crates: Annotated[tuple[str, ...], Crate, Doc("Such as `serde` or `serde@1`.")] = ()
    path: Annotated[str | None, ReadPath, Doc("A crate's folder, in place of the registry.")] = None
    features: Annotated[tuple[str, ...], Name, Doc("Features to turn on.")] = ()
    no_default_features: Annotated[bool, Doc("Turn its default features off.")] = False
    kind: Kind = "normal"
    registry: Annotated[str | None, Name, Doc("A registry that cargo's config names.")] = None
    package: Member = None

    def __post_init__(self) -> None:
        if not (self.crates or self.path):
            raise Invalid("Name `crates` or a `path`.")


@rust.command(**INSTALL_COMMAND, everyday=True)
def cargo_add(args: CargoAddArgs) -> Argv:
    """Add dependencies to Cargo.toml."""
    where = flags(dev=args.kind == "dev", build=args.kind == "build", package=args.package)
    features = flags(features=args.features, no_default_features=args.no_default_features)
    return ["add", *where, *features, *flags(path=args.path, registry=args.registry), "--", *args.crates]


class CargoRemoveArgs(Args, frozen=True):
    crates: Annotated[tuple[str, ...], Crate, Doc("Their names.")]
    kind: Kind = "normal"
    package: Member = None


@rust.command(**INSTALL_COMMAND)
def cargo_remove(args: CargoRemoveArgs) -> Argv:
    """Remove dependencies from Cargo.toml."""
    where = flags(dev=args.kind == "dev", build=args.kind == "build", package=args.package)
    return ["remove", *where, "--", *args.crates]


class CargoUpdateArgs(Args, frozen=True):
    crates: Annotated[tuple[str, ...], Crate, Doc("Default: all.")] = ()
    precise: Annotated[str | None, Name, Doc("The exact version for the one crate named.")] = None
    dry_run: Annotated[bool, Doc("Only show what would change.")] = False


@rust.command(**INSTALL_COMMAND)
def cargo_update(args: CargoUpdateArgs) -> Argv:
    """Update the versions in Cargo.lock."""
    return ["update", *flags(package=args.crates, precise=args.precise, dry_run=args.dry_run)]


class CargoTreeArgs(Args, frozen=True):
    package: Member = None
    invert: Annotated[str | None, Crate, Doc("Show what depends on this crate.")] = None
    depth: Annotated[int | None, Between(0, 100), Doc("Most levels, up to 100.")] = None
    duplicates: Annotated[bool, Doc("Only crates that come in several versions.")] = False


@rust.command(access=Access.READ, also_needs=may_start_project_code, slow=True)
def cargo_tree(args: CargoTreeArgs) -> Argv:
    """Show the dependency tree. It needs a current Cargo.lock, which CargoFetch writes."""
    options = flags(package=args.package, invert=args.invert, depth=args.depth, duplicates=args.duplicates)
    return ["tree", "--quiet", "--locked", *options]

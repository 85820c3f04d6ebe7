"""The arguments that npm, pnpm and yarn have in common."""

from typing import Annotated

from catalog.rules import Doc, Grammar, PassThrough
from catalog.tools.ecosystem import PackageOrPath

_NAME = r"(?:@\w[\w.~-]*/)?\w[\w.~-]*"
_VERSIONED = rf"{_NAME}(?:@(?:npm:{_NAME}@|workspace:)?[\w.^~<>=*+| -]+)?"

PackageName = Grammar("a package's name", _NAME)
Versioned = Grammar("a package, such as `name` or `@scope/name@^1`", _VERSIONED)
Package = PackageOrPath("a package, such as `name` or `@scope/name@^1`, or a path that starts with `.`", _VERSIONED)

Packages = Annotated[
    tuple[str, ...], Package, Doc("To add, such as `name@^2` or `./folder`. Default: all that package.json lists.")
]
Dev = Annotated[bool, Doc("Add them as development dependencies.")]
Script = Annotated[str, Grammar("a script's name", r"[\w@.][\w@.:/+ -]*"), Doc("A script of package.json.")]
ScriptArguments = Annotated[tuple[str, ...], PassThrough, Doc("Arguments for the script.")]
Member = Annotated[
    str | None, PackageOrPath("a package's name, or its folder", r"@?\w[\w./~-]*"), Doc("One package of a monorepo.")
]

"""What each kind of installation needs beside its programs.

Each is a list of paths, never a manager's whole folder: those hold credentials too.
"""

import contextlib
import glob
import os
import tomllib
from collections.abc import Mapping
from typing import NamedTuple

from sandbox.plan.model import Additions, Exposure, View
from sandbox.plan.templates import expand


class Kind(NamedTuple):
    name: str
    signs: tuple[str, ...]
    """Globs, from the parent of a program folder. Any one tells the kind."""
    parts: tuple[str, ...]
    """Paths from that parent, or templates. Globs are allowed."""
    variables: tuple[str, ...] = ()
    """What selects a version or says where the manager lives, and so is kept even at `container`."""


_PREFIX = ("bin", "sbin", "lib", "lib64", "libexec", "include", "share")
_SHIMMED = ("bin", "shims", "libexec", "versions", "version", "plugins", "*env.d")


def _data(name: str, variable: str, *parts: str) -> tuple[str, ...]:
    folders = (f"${variable}", f"$XDG_DATA_HOME/{name}", f"~/.local/share/{name}")
    return tuple(f"{folder}/{part}" for folder in folders for part in parts)


_MISE_CONFIG = ("$MISE_GLOBAL_CONFIG_FILE", "$XDG_CONFIG_HOME/mise/config.toml", "~/.config/mise/config.toml")

# An installation has a parent folder to itself.
INSTALLATIONS = (
    Kind("venv", ("pyvenv.cfg",), (*_PREFIX, "pyvenv.cfg")),
    Kind(
        "conda",
        ("conda-meta",),
        (*_PREFIX, "condabin", "conda-meta", "ssl", "go", "*-conda-linux-gnu", "compiler_compat", "etc/conda"),
        ("CONDA_PREFIX",),
    ),
    Kind("pyenv", ("libexec/pyenv", "versions/*/bin/python*"), _SHIMMED, ("PYENV_ROOT", "PYENV_VERSION")),
    Kind("rbenv", ("libexec/rbenv", "versions/*/bin/ruby"), _SHIMMED, ("RBENV_ROOT", "RBENV_VERSION")),
    Kind("nodenv", ("libexec/nodenv", "versions/*/bin/node"), _SHIMMED, ("NODENV_ROOT", "NODENV_VERSION")),
    Kind(
        "asdf", ("installs/*",), ("bin", "shims", "installs", "plugins", "lib", "~/.tool-versions"), ("ASDF_DATA_DIR",)
    ),
    Kind("volta", ("tools/image",), ("bin", "tools", "layout.v*"), ("VOLTA_HOME",)),
    Kind("go", ("pkg/tool",), ("bin", "pkg", "src", "lib", "api", "misc", "go.env", "VERSION"), ("GOROOT",)),
    Kind("homebrew", ("Cellar",), (*_PREFIX, "Cellar", "opt")),
    Kind("java", ("lib/modules", "boot/plexus-*"), (*_PREFIX, "conf", "boot", "jmods", "release"), ("JAVA_HOME",)),
    Kind("python", ("lib/python3*/os.py", "lib/pypy3*/os.py"), _PREFIX),
    Kind("node", ("bin/node", "lib/node_modules"), _PREFIX),
    Kind("gems", ("specifications/*.gemspec",), ("bin", "gems", "specifications", "extensions")),
    Kind("rust", ("lib/rustlib",), _PREFIX),
    Kind("prefix", ("libexec", "lib/*.so*", "lib/*.jar", "lib/ruby", "share/cmake*"), _PREFIX),
)

# A manager is told by its program, which may lie in any folder, `/usr/bin` included.
MANAGERS = {
    "rustup": Kind(
        "rustup",
        (),
        tuple(f"{top}/{part}" for top in ("$RUSTUP_HOME", "~/.rustup") for part in ("toolchains", "settings.toml")),
        ("RUSTUP_HOME", "RUSTUP_TOOLCHAIN", "CARGO_HOME"),
    ),
    "uv": Kind(
        "uv",
        (),
        ("$UV_PYTHON_INSTALL_DIR/*-*", "$XDG_DATA_HOME/uv/python/*-*", "~/.local/share/uv/python/*-*"),
        ("UV_PYTHON_INSTALL_DIR", "XDG_DATA_HOME"),
    ),
    "mise": Kind(
        "mise",
        (),
        (
            *_data("mise", "MISE_DATA_DIR", "installs", "shims", "plugins"),
            "~/.local/state/mise/trusted-configs",
            "~/.tool-versions",
        ),
        ("MISE_DATA_DIR", "MISE_GLOBAL_CONFIG_FILE", "XDG_DATA_HOME", "XDG_CONFIG_HOME"),
    ),
}

# What a program starts in the ordinary course of its work, and so needs even at `container`.
COMPANIONS = {
    "cargo": ("rustc", "cc"),
    "uv": ("python3",),
    "mvn": ("java",),
    "gradle": ("java",),
    "cmake": ("make", "ninja", "cc"),
    "make": ("cc",),
    **dict.fromkeys(("npm", "npx", "pnpm", "yarn"), ("node",)),
}

# Distributions move these programs' own files to /etc.
SYSTEM_SETTINGS = {
    "java": Kind("java", (), ("java", "java-*"), ("JAVA_HOME",)),
    "mvn": Kind("maven", (), ("maven/m2.conf", "maven/logging")),
}

# `pip install --user` and `npm install --prefix ~/.local` share their prefix with every application's data.
USER_PREFIX = Kind("user", (), ("lib/python3*", "lib/node_modules"))


def mise_settings(env: Mapping[str, str]) -> Additions:
    """The user's choice of versions. The same file may set secret variables, which mise's shims would pass on."""
    import tomlkit

    paths = tuple(filter(None, (expand(template, env) for template in _MISE_CONFIG)))
    views = []
    for path in filter(os.path.isfile, paths):
        with contextlib.suppress(OSError, ValueError), open(path, "rb") as file:
            kept = {key: value for key, value in tomllib.load(file).items() if key in ("tools", "alias", "tool_alias")}
            views.append(View(path, Exposure.TEXT, content=tomlkit.dumps(kept).encode()))
    return Additions(views=tuple(views), watched=paths)


def identify(top: str) -> Kind | None:
    return next((kind for kind in INSTALLATIONS if any(_matches(top, sign) for sign in kind.signs)), None)


def parts_of(kind: Kind, top: str, env: Mapping[str, str]) -> list[str]:
    """The parts that exist."""
    found = []
    for part in kind.parts:
        if part[0] not in "~$":
            found += _matches(top, part)
        else:
            start, _, rest = part.partition("/")
            if folder := expand(start, env):
                found += _matches(folder, rest)
    return found


def _matches(folder: str, pattern: str) -> list[str]:
    if "*" in pattern:
        # Most of these folders do not exist, and glob is slow to find that out.
        if not os.access(f"{folder}/{pattern.partition('*')[0].rpartition('/')[0]}", os.F_OK):
            return []
        return sorted(glob.glob(f"{glob.escape(folder)}/{pattern}"))
    path = f"{folder}/{pattern}".rstrip("/")
    return [path] if os.access(path, os.F_OK) else []

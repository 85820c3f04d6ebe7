"""A mix of calls, and the throwaway workspace that they work in.

In arguments, `expect` and `ledger`, `{n}` is the call's number, `{k}` that number modulo 8, and `{root}` the workspace.
"""

import os
import random
import subprocess
from importlib import resources
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from protocol.errors import SetupError

SHARDS = 8
LEDGER_END = "END"
_BUILT_IN = resources.files(__package__) / "mixes"


class MixEntry(Struct, frozen=True, forbid_unknown_fields=True, eq=False):
    """One `[[call]]` of a mix."""

    tool: str
    arguments: dict[str, Any] = {}
    weight: Annotated[int, Meta(ge=1, le=10_000)] = 1
    expect: tuple[str, ...] = ()
    """Texts that the reply must hold."""
    ledger: str = ""
    """A file to which the call adds `{n}` as a line. It is checked after the run."""


class Mix(Struct, frozen=True, forbid_unknown_fields=True):
    call: Annotated[tuple[MixEntry, ...], Meta(min_length=1)]
    files: dict[str, str] = {}
    version: Literal[1] = 1

    def order(self) -> list[MixEntry]:
        """Each call as often as its weight, in an order that is the same for every run."""
        entries = [entry for entry in self.call for _ in range(entry.weight)] * 7
        random.Random(0).shuffle(entries)
        return entries


def with_writing_commands(mix: Mix) -> Mix:
    """The mix, with one call in fifty a command that adds its number to a ledger."""
    ledgers = {f"appended/{k}.txt": f"{LEDGER_END}\n" for k in range(SHARDS)}
    append = MixEntry(
        "Exec",
        {"command": "./append", "args": ["{n}", "appended/{k}.txt"]},
        weight=max(1, sum(entry.weight for entry in mix.call) // 50),
        ledger="appended/{k}.txt",
    )
    return Mix((*mix.call, append), {**mix.files, **ledgers, "append": '#!/bin/sh\necho "$1" >> "$2"\n'})


def built_in_names() -> list[str]:
    return sorted(file.name.removesuffix(".toml") for file in _BUILT_IN.iterdir())


def read_mix(name: str) -> Mix:
    try:
        source = _BUILT_IN / f"{name}.toml" if name in built_in_names() else Path(name)
        mix = msgspec.toml.decode(source.read_text("utf-8-sig"), type=Mix)
    except OSError as error:
        raise SetupError(
            f"{name}: {error.strerror}. Give a TOML file or one of: {', '.join(built_in_names())}."
        ) from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise SetupError(f"{name} is not a mix of calls in UTF-8 TOML: {error}") from None
    for path in (*mix.files, *(entry.ledger for entry in mix.call)):
        if os.path.isabs(path) or {"..", ".git"} & set(path.split("/")) or "{root}" in path:
            raise SetupError(f"{name}: {path} is not a plain path inside the workspace. Make it relative.")
    return mix


def fill(template: str, number: int, root: str) -> str:
    return template.replace("{n}", str(number)).replace("{k}", str(number % SHARDS)).replace("{root}", root)


def make_workspace(root: Path, mix: Mix) -> None:
    """Make a git repository with eight 4 KB files in `src`, eight ledgers, a changed file and the mix's files."""
    files = {"changed.txt": "before\n"}
    for k in range(SHARDS):
        lines = [
            f"file {k} begins",
            *(f"line {number} of some ordinary text" for number in range(62)),
            f"file {k} ends",
        ]
        files[f"src/file{k}.txt"] = "".join(f"{line:.<63}\n" for line in lines)
        files[f"ledgers/{k}.txt"] = f"{LEDGER_END}\n"
    for name, content in (files | mix.files).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(content)
        if content.startswith("#!"):
            (root / name).chmod(0o755)
        os.utime(root / name, (1e9, 1e9))  # git reads a file again while it is as new as the index
    env = {"PATH": os.environ.get("PATH", os.defpath), "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    identity = ("-c", "user.name=Load", "-c", "user.email=load@example.invalid")
    try:
        for command in ("init", "--quiet"), ("add", "."), (*identity, "commit", "--quiet", "--message=Start"):
            subprocess.run(["git", *command], cwd=root, env=env, check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise SetupError(f"git could not make the test's repository ({error}). Check that git is installed.") from None
    (root / "changed.txt").write_text("after\n")

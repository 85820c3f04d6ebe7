"""What `stockade run` was asked for, what it will start, and the checks that all launchers share."""

import os
import re
import subprocess
import tempfile
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from msgspec import Struct

from broker.connect.clients import Client
from broker.connect.entry import server_command
from catalog import registry
from protocol.errors import SetupError
from protocol.levels import Access
from protocol.text import decode, quoted

SERVER = "stockade"
SPARE_SERVER = "stockade-run"
"""The server's name where an entry in the user's files has the usual one, and would be merged with ours."""

_PATIENCE_S = 120


class Launch(Struct, frozen=True, kw_only=True):
    """The client's process, before it exists."""

    arguments: list[str]
    env: dict[str, str] = {}
    """Added to the user's environment."""
    shown_env: dict[str, str] = {}
    """For `--print`, in place of a value in `env` that holds the user's own settings, and so perhaps a key."""
    files: dict[str, str] = {}
    """What `prepare` writes, for `--print`."""
    prepare: Callable[[], None] | None = None
    folder: str | None = None
    """Where the user's arguments tell the client to work."""
    client_asks: bool = False
    remains: str
    """What the client can still do outside the sandbox."""


class Request(Struct, frozen=True, kw_only=True):
    """One `stockade run`."""

    client: Client
    program: str
    arguments: Sequence[str]
    """The user's, for the client."""
    agent: str | None
    flags: Mapping[str, Any]
    may_hand_over_asking: bool
    """A person is at the terminal and wants to be asked, but has not said that Stockade must do the asking."""

    def server(self, *, client_asks: bool = False) -> list[str]:
        return server_command(self.agent, {**self.flags, "approve": "local"} if client_asks else self.flags)

    def given(self, *flags: str) -> str | None:
        """The first of these flags among the user's arguments, in any of the ways to write one."""
        for word in self._options():
            name = word.partition("=")[0] if word.startswith("--") else word[:2]
            if _hyphenated(name) in flags:
                return name
        return None

    def values(self, *flags: str) -> list[str]:
        """What the user gave for these flags."""
        words, found = self._options(), []
        for word, following in zip(words, [*words[1:], ""], strict=False):
            name, attached = word.partition("=")[::2] if word.startswith("--") else (word[:2], word[2:].lstrip("="))
            if _hyphenated(name) in flags:
                found.append(attached or following)
        return found

    def refuse(self, word: str | None, because: str) -> None:
        if word:
            raise SetupError(f"With {quoted(word)}, {self.client.title} {because}. Leave it out.")

    def ask_client(self, *arguments: str, env: Mapping[str, str] | None = None, cwd: str | None = None) -> str:
        """What the client prints for a command that only reports."""
        # A file, since a JavaScript program that exits can drop what a pipe has not yet taken.
        with tempfile.TemporaryFile() as output:
            try:
                done = subprocess.run(
                    [self.program, *arguments],
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=subprocess.PIPE,
                    env={**os.environ, **(env or {})},
                    cwd=cwd,
                    timeout=_PATIENCE_S,
                )
            except subprocess.TimeoutExpired:
                raise self.unconfined(f"it did not answer a check within {_PATIENCE_S} s") from None
            if done.returncode:
                said = quoted(decode(done.stderr).strip()[-600:], 600)
                raise self.unconfined(
                    f"a check of its settings failed with {said}. If that names a file, mend it first"
                )
            output.seek(0)
            return decode(output.read())

    def require_flags(self, *flags: str, env: Mapping[str, str] | None = None) -> None:
        offered = re.findall(r"--[\w-]+", self.ask_client("--help", env=env))
        if missing := [flag for flag in flags if flag not in offered]:
            raise self.unconfined(f"it does not take {missing[0]}")

    def unconfined(self, reason: str) -> SetupError:
        return SetupError(
            f"{self.client.title} ({self.program}) was not started, since it cannot be confined: {reason}. "
            "Upgrade it and Stockade, or install the version that docs/clients.md names."
        )

    def _options(self) -> Sequence[str]:
        return self.arguments[: self.arguments.index("--")] if "--" in self.arguments else self.arguments


def _hyphenated(flag: str) -> str:
    """Gemini CLI and opencode take `--approvalMode` for `--approval-mode`."""
    return re.sub(r"(?<=[a-z])[A-Z]", lambda capital: f"-{capital[0].lower()}", flag)


def tools_with(access: Access) -> list[str]:
    """Where the client asks, it leaves out the tools that read, and the remote ones, which Stockade still asks about.

    RunChain is in neither list, since its steps can be anything.
    """
    specs = (tool.spec for tool in registry.load().values())
    return sorted(
        spec.name for spec in specs if spec.access is access and not spec.internal and spec.name != "RunChain"
    )

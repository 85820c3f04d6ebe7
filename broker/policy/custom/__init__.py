"""The user's own tools: one `tools/*.toml` each."""

import os
from collections.abc import Iterable

from broker.policy.custom.declaration import compile_tool
from broker.policy.document import decode, read_bytes
from broker.store.home import Home
from catalog.registry import Tool
from protocol.errors import SetupError
from protocol.text import one_line


class CustomTools:
    def __init__(self, home: Home) -> None:
        self.folder = f"{home.config_dir}/tools"
        self._good: dict[str, tuple[bytes, Tool]] = {}

    def files(self) -> list[str]:
        try:
            names = os.listdir(self.folder)
        except OSError:
            return []
        # A leading dot marks editors' lock files and macOS's resource forks.
        return [f"{self.folder}/{name}" for name in sorted(names) if name.endswith(".toml") and name[0] != "."]

    def read(self, files: Iterable[str]) -> tuple[dict[str, Tool], list[str]]:
        """The tools by name, and the problems. An unchanged file gives the same Tool object as before."""
        previous, self._good = self._good, {}
        problems = []
        # Files that worked before go first, so that a new file cannot take a name that is in use.
        for path in sorted(files, key=lambda path: path not in previous):
            last = previous.get(path)
            try:
                if (content := read_bytes(path)) is not None:
                    tool = last[1] if last and last[0] == content else compile_tool(path, decode(path, content))
                    if other := self._file_of(tool):
                        raise SetupError(f"{one_line(path)}: {other} has the name {tool.spec.name} too. Change one.")
                    self._good[path] = (content, tool)
            except SetupError as error:
                if last and not self._file_of(last[1]):
                    self._good[path] = last
                kept = "Its last good version stays in use." if path in self._good else "The tool is left out."
                problems.append(f"{error} {kept}")
        tools = {tool.spec.name: tool for _, tool in self._good.values()}
        return dict(sorted(tools.items())), sorted(problems)

    def _file_of(self, tool: Tool) -> str | None:
        return next(
            (one_line(path) for path, (_, held) in self._good.items() if held.spec.name == tool.spec.name), None
        )

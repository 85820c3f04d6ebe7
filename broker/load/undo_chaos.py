"""Chaos for checkpoints: a command overwrites files, the daemon is killed, and Undo must bring every file back."""

import asyncio
import contextlib
import fcntl
import itertools
import os
import random
import tempfile
import time
from pathlib import Path
from typing import Any

import msgspec
import psutil

from broker.client.requests import control
from broker.load.clients import LoadClient, ServerMessage, StdioLoadClient, ToolResult
from broker.load.report import UndoChaosFigures
from broker.load.targets import STOCKADE, home_in
from protocol.errors import SetupError

_FILES = 200
_SCRIPT = '#!/bin/sh\nfor file in work/*; do echo "$1" > "$file"; done\nrm work/1*\nmkdir "work/new-$1"\n'
_PATIENCE_S = 120


class _Agent:
    """One call at a time. Its `stockade stdio` starts the daemon, and starts it again after each kill."""

    def __init__(self, client: LoadClient) -> None:
        self._client = client
        self._numbers = itertools.count(1)
        self._replies: asyncio.Queue[ServerMessage] = asyncio.Queue()
        client.on_reply = lambda _, message: self._replies.put_nowait(message)

    async def call(self, tool: str, **arguments: Any) -> ToolResult:
        self._client.send(next(self._numbers), tool, msgspec.json.encode(arguments))
        try:
            message = await asyncio.wait_for(self._replies.get(), _PATIENCE_S)
        except TimeoutError:
            raise SetupError(f"{tool} got no reply after the daemon was killed. {self._client.end_reason}") from None
        return message.result or ToolResult(is_error=True)


async def kill_daemon_during_checkpoints(rounds: int) -> UndoChaosFigures:
    with tempfile.TemporaryDirectory(prefix="stockade-load-") as folder:
        (root := Path(folder, "workspace").resolve()).mkdir()
        (root / "work").mkdir()
        (root / "overwrite").write_text(_SCRIPT)
        (root / "overwrite").chmod(0o700)
        home, env = home_in(Path(folder, "home"))
        client = await StdioLoadClient.start([*STOCKADE, "stdio", "--approve", "all"], str(root), env)
        agent, in_checkpoint, lost = _Agent(client), 0, []
        try:
            await agent.call("Exec", command="true")
            for number in range(rounds):
                daemon = psutil.Process((await asyncio.to_thread(control, home, "status"))["pid"])
                for name in range(_FILES):
                    (root / f"work/{name}").write_bytes(os.urandom(2000))
                before = _contents(root)
                command = asyncio.create_task(agent.call("Exec", command="./overwrite", args=[str(number)]))
                # By turns: the checkpoint after the command, the one before it, and the command itself.
                written = None if number % 3 == 1 else root / ("work/0" if number % 3 else f"work/new-{number}")
                in_checkpoint += await asyncio.to_thread(_kill, daemon, Path(home.state_dir), written, command)
                await command
                while (await agent.call("Undo", force=True)).status == "ok":
                    pass
                now = _contents(root)
                lost += [f"{name} in round {number}" for name in {*before, *now} if before.get(name) != now.get(name)]
        finally:
            await client.close()
            with contextlib.suppress(SetupError, OSError, psutil.Error):
                daemon = psutil.Process((await asyncio.to_thread(control, home, "status"))["pid"])
                daemon.terminate()
                await asyncio.to_thread(daemon.wait, 30)
    return UndoChaosFigures(rounds, in_checkpoint, sorted(lost))


def _kill(daemon: psutil.Process, state: Path, written: Path | None, command: "asyncio.Task[ToolResult]") -> bool:
    """Blocking. Kill it once the command has written this path, and unless that is a file, a checkpoint is writing.

    Returns whether one was. If the moment is missed, the kill comes after the call.
    """
    [history] = state.glob("undo/*/")

    def is_time() -> bool:
        if written and written.is_file():
            return written.stat().st_size < 2000
        return (not written or written.exists()) and is_being_written(history)

    while not (command.done() or is_time()):
        time.sleep(random.uniform(0, 0.001))
    was_writing = is_being_written(history)
    daemon.kill()
    return was_writing


def is_being_written(history: Path) -> bool:
    """A worker holds the ledger's lock while it writes."""
    with open(history / "ledger", "rb") as ledger:
        try:
            fcntl.flock(ledger, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def _contents(root: Path) -> dict[str, bytes]:
    return {str(path.relative_to(root)): path.read_bytes() if path.is_file() else b"/" for path in root.rglob("*")}

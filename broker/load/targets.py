"""What is put under load: a daemon of the test's own, or another stdio server."""

import asyncio
import contextlib
import os
import random
import re
import subprocess
import sys
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import psutil

from broker.client.requests import control
from broker.load.clients import HttpLoadClient, LoadClient, StdioLoadClient
from broker.load.mix import fill
from broker.store.home import Home
from protocol.errors import SetupError

STOCKADE = (sys.executable, "-I", "-c", "from broker.cli import main; main()")
_STARTS_AT_ONCE = 4


def home_in(folder: Path) -> tuple[Home, dict[str, str]]:
    """A new home for a daemon, and the environment that selects it."""
    folder.mkdir()
    home = Home(*(str(folder.resolve() / name) for name in ("", "state", "cache")))
    return home, {**os.environ, "STOCKADE_HOME": str(folder)}


def process_tree(pid: int) -> list[psutil.Process]:
    try:
        process = psutil.Process(pid)
        return [process, *process.children(recursive=True)]
    except psutil.Error:
        return []


def memory_of(processes: Iterable[psutil.Process]) -> int:
    """PSS, which shares each shared page out between the processes that map it."""
    total = 0
    for process in processes:
        with contextlib.suppress(psutil.Error):
            try:
                total += process.memory_full_info().pss
            except psutil.AccessDenied:  # a worker hides its memory map from its own user
                total += process.memory_info().rss
    return total


class LoadTarget:
    """The server under test. Unless a subclass says otherwise, it is a stdio command, started once for each agent."""

    def __init__(self, root: Path, command: Sequence[str] = ()) -> None:
        self.root = root
        self.clients: list[LoadClient] = []
        self.command = [fill(word, 0, str(root)) for word in command]
        """What an agent on stdio starts."""
        self.env: dict[str, str] | None = None

    async def connect(self, agents: int) -> list[LoadClient]:
        added: list[LoadClient] = []
        for first in range(0, agents, _STARTS_AT_ONCE):
            count = min(_STARTS_AT_ONCE, agents - first)
            added += await asyncio.gather(*(self._connect(len(self.clients) + offset) for offset in range(count)))
            self.clients += added[first:]
        return added

    async def _connect(self, number: int) -> LoadClient:
        return await StdioLoadClient.start(self.command, str(self.root), self.env)

    def stdio_processes(self) -> list[psutil.Process]:
        return [
            process
            for client in self.clients
            if isinstance(client, StdioLoadClient)
            for process in process_tree(client.pid)
        ]

    def memory(self) -> dict[str, int]:
        """Memory in bytes by tool, with the whole server's under "". It blocks."""
        return {"": memory_of(self.stdio_processes())}

    async def close(self) -> None:
        await asyncio.gather(*(client.close() for client in self.clients))


class ThrowawayDaemon(LoadTarget):
    """A Stockade daemon with a home of its own, so that the user's daemon and files are not touched."""

    def __init__(self, root: Path, home: Path, *, http: bool) -> None:
        self._flags = ("--root", str(root), "--approve", "all")
        super().__init__(root, (*STOCKADE, "stdio", *self._flags))
        self.home, self.env = home_in(home)
        self.survivors: list[int] = []
        """After `close`: its processes that did not end with it."""
        self._http = http
        self._seen: set[psutil.Process] = set()
        self._renewals = 0
        command = [*STOCKADE, "serve", "--http", "127.0.0.1:0"]
        with open(home / "serve.log", "w+") as log:
            self._process = subprocess.Popen(
                command, env=self.env, stdout=subprocess.PIPE, stderr=log, text=True, start_new_session=True
            )
            assert self._process.stdout
            if not (found := re.search(r"http://\S+/mcp", self._process.stdout.readline())):
                self._process.communicate()
                log.seek(0)
                raise SetupError(log.read().strip())
        self.url = found[0]
        self.process = psutil.Process(self._process.pid)

    async def _connect(self, number: int) -> LoadClient:
        if not self._http:
            return await super()._connect(number)
        command = [*STOCKADE, "agent", "add", f"load-{number}", *self._flags]
        added = await asyncio.to_thread(subprocess.run, command, env=self.env, capture_output=True, text=True)
        if added.returncode:
            raise SetupError(added.stderr.strip())
        return HttpLoadClient(self.url, added.stdout.strip())

    def status(self) -> Any:
        """The daemon's status. Raises if it has died, which stdio agents would hide by starting another."""
        if (code := self._process.poll()) is not None:
            log = Path(self.home.config_dir, "serve.log").read_text(errors="replace")[-2000:]
            raise SetupError(f"The test's daemon ended during the run, with status {code}. Its log ends:\n{log}")
        return control(self.home, "status")

    def memory(self) -> dict[str, int]:
        """A tool's memory is that of the largest worker that has run it."""
        self._seen.update(everyone := process_tree(self.process.pid))
        each = {process.pid: memory_of([process]) for process in everyone}
        by_tool = {"": sum(each.values())}
        for worker in self.status()["workers"]:
            for tool in worker["tools"]:
                by_tool[tool] = max(by_tool.get(tool, 0), each.get(worker["pid"], 0))
        return by_tool

    def kill_a_worker(self) -> bool:
        """Kill a random worker, more likely a busy one. False if there was none. It blocks."""
        own = {process.pid: process for process in process_tree(self.process.pid)}
        self._seen.update(own.values())
        workers = [
            worker for worker in self.status()["workers"] if worker["pid"] in own and worker["state"] != "stopping"
        ]
        if not workers:
            return False
        (chosen,) = random.choices(workers, [4 if worker["state"] == "busy" else 1 for worker in workers])
        try:
            own[chosen["pid"]].kill()
        except psutil.NoSuchProcess:
            return False
        return True

    def size_without_workers(self) -> dict[str, int]:
        """The daemon's memory and descriptors, once a change of limits has made it end every worker. It blocks."""
        self._renewals += 1
        config = Path(self.home.config_dir, "config.toml")
        kept = config.read_text().partition("[limits]")[0] if config.exists() else ""
        config.with_suffix(".new").write_text(f"{kept}[limits]\nworker_idle_s = {300 + self._renewals}\n")
        config.with_suffix(".new").replace(config)
        give_up = time.monotonic() + 30
        while self.status()["workers"] and time.monotonic() < give_up:
            time.sleep(0.1)
        time.sleep(0.2)
        return {"memory": self.process.memory_info().rss, "descriptors": self.process.num_fds()}

    async def close(self) -> None:
        self._seen.update(process_tree(self.process.pid), self.stdio_processes())
        await super().close()
        self._process.terminate()
        try:
            await asyncio.to_thread(self._process.communicate, timeout=30)
        except subprocess.TimeoutExpired:
            self._process.kill()
        self.survivors = [process.pid for process in self._seen if _is_alive(process)]


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False

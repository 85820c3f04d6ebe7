"""Real daemons and real `stockade stdio` agents, driven with plain JSON-RPC."""

import contextlib
import itertools
import json
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import Future
from pathlib import Path

import psutil

STOCKADE = str(Path(sys.executable).with_name("stockade"))
TEST_PROGRAMS = str(Path(__file__).parent.parent / ".tools/bin")
PATIENCE = 240  # a bound on hangs, not a measure of speed


def eventually(condition, seconds=60):
    """Wait for a truthy value and return it."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return value


def user_environment():
    """The tests' environment as a user's shell would have it: without the test run's own virtual environment."""
    own = str(Path(sys.executable).parent)
    env = {
        k: v for k, v in os.environ.items() if k not in ("VIRTUAL_ENV", "UV") and not k.startswith(("PYTEST", "UV_RUN"))
    }
    env["PATH"] = ":".join(folder for folder in env["PATH"].split(":") if folder != own)
    if TEST_PROGRAMS not in env["PATH"].split(":"):
        env["PATH"] += f":{TEST_PROGRAMS}"
    return env


def git(folder, *args, check=True, env=None):
    """Plain git, outside any sandbox and free of the machine's own config."""
    base = {**os.environ, "GIT_CONFIG_GLOBAL": "/dev/null", "GIT_CONFIG_NOSYSTEM": "1", **(env or {})}
    done = subprocess.run(["git", *args], cwd=folder, env=base, capture_output=True, text=True, errors="replace")
    assert not check or done.returncode == 0, done.stderr
    return done.stdout


def write_tree(folder, files):
    for name, content in files.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return Path(folder)


def make_repository(folder, files):
    write_tree(folder, files)
    git(folder, "init", "--quiet", "--initial-branch=main")
    git(folder, "config", "user.name", "Test")
    git(folder, "config", "user.email", "test@example.invalid")
    git(folder, "add", "--all")
    git(folder, "-c", "gc.auto=0", "commit", "--quiet", "--allow-empty", "--message=Start")
    return Path(folder)


class Result:
    """A `tools/call` result: `status`, `text` (the output), `remarks` (the [stockade] block) and `facts`."""

    def __init__(self, raw):
        self.raw = raw
        self.facts = raw["_meta"]["stockade/run"]
        self.status = self.facts["status"]
        texts = [block["text"] for block in raw["content"] if block["type"] == "text"]
        self.remarks = texts.pop() if texts and texts[-1].startswith("[stockade]") else ""
        self.text = "".join(texts)
        self.all = f"{self.text}\n{self.remarks}"

    def __repr__(self):
        return f"<{self.status}: {self.text[-3000:]!r} {self.remarks!r}>"


class RpcError(Exception):
    def __init__(self, error):
        super().__init__(error)
        self.code, self.message = error["code"], error["message"]


class Agent:
    """One `stockade stdio` process, in the legacy era. It cannot be asked for approval. Thread-safe."""

    def __init__(self, command, cwd, env):
        self.root = Path(cwd)
        self.process = subprocess.Popen(command, cwd=cwd, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.notifications = []
        self._ids = itertools.count(1)
        self._waiting = {}
        self._lock = threading.Lock()
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()
        hello = {
            "protocolVersion": "2025-11-25",
            "capabilities": {},
            "clientInfo": {"name": "tests", "version": "1"},
        }
        self.server = self.request("initialize", hello).result(PATIENCE)
        self.send({"method": "notifications/initialized"})

    def _read(self):
        for line in self.process.stdout:
            message = json.loads(line)
            if "method" in message or message.get("id") not in self._waiting:
                self.notifications.append(message)
                continue
            future, convert = self._waiting.pop(message["id"])
            if "error" in message:
                future.set_exception(RpcError(message["error"]))
            else:
                future.set_result(convert(message["result"]))
        for future, _ in list(self._waiting.values()):
            future.set_exception(EOFError("stockade stdio ended"))

    def send(self, message):
        with self._lock:
            self.process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
            self.process.stdin.flush()

    def request(self, method, params, convert=dict):
        future = Future()
        future.id = next(self._ids)
        self._waiting[future.id] = (future, convert)
        self.send({"id": future.id, "method": method, "params": params})
        return future

    def start(self, tool, /, **arguments):
        """Send a call without waiting. Returns a Future of its Result."""
        return self.request("tools/call", {"name": tool, "arguments": arguments}, Result)

    def cancel(self, future):
        self.send({"method": "notifications/cancelled", "params": {"requestId": future.id}})

    def call(self, tool, /, **arguments):
        return self.start(tool, **arguments).result(PATIENCE)

    def ok(self, tool, /, **arguments):
        """A call that must succeed. Returns its text."""
        result = self.call(tool, **arguments)
        assert result.status == "ok", result
        return result.text

    def tools(self):
        return {tool["name"]: tool for tool in self.request("tools/list", {}).result(PATIENCE)["tools"]}

    def close(self):
        with contextlib.suppress(OSError):
            self.process.stdin.close()
        try:
            self.process.wait(20)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()
        self._reader.join()
        self.process.stdout.close()


class Daemon:
    """One STOCKADE_HOME. The first agent or command that needs the daemon starts it."""

    def __init__(self, home, config=None, command=STOCKADE):
        self.home = Path(home)
        self.home.mkdir(parents=True, exist_ok=True)
        self.command = command
        self.env = {**user_environment(), "STOCKADE_HOME": str(home)}
        self.agents = []
        if config is not None:
            self.configure(config)

    def configure(self, text):
        (self.home / "config.new").write_text(text)
        (self.home / "config.new").replace(self.home / "config.toml")

    def connect(self, root, *flags, env=None, approve="all"):
        """Attach an agent. `env` adds variables, or with None removes them; `approve=None` passes no flag."""
        merged = {key: str(value) for key, value in {**self.env, **(env or {})}.items() if value is not None}
        approval = ["--approve", approve] if approve else []
        self.agents.append(Agent([self.command, "stdio", *approval, *map(str, flags)], root, merged))
        return self.agents[-1]

    def cli(self, *args, **options):
        options = {"env": self.env, "capture_output": True, "text": True, "timeout": PATIENCE, **options}
        return subprocess.run([self.command, *map(str, args)], **options)

    def status(self):
        done = self.cli("status", "--json")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def workers(self, agent):
        return [worker for worker in self.status()["workers"] if worker["agent"] == agent]

    def audit(self):
        return [json.loads(line) for line in self.cli("log", "--json").stdout.splitlines()]

    def close_agents(self):
        while self.agents:
            self.agents.pop().close()

    def close(self):
        self.close_agents()
        self.cli("stop")


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True

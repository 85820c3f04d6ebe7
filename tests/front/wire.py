"""Clients that show every byte: stdio and HTTP, in either era."""

import contextlib
import http.client
import itertools
import json
import queue
import re
import subprocess
import threading
from urllib.parse import urlsplit

from tests.harness import PATIENCE, Result

MODERN, LEGACY = "2026-07-28", "2025-11-25"
ERAS = [LEGACY, MODERN]
PREFIX = "io.modelcontextprotocol/"
FORMS = {"elicitation": {"form": {}}}


def envelope(capabilities=None):
    return {f"{PREFIX}protocolVersion": MODERN, f"{PREFIX}clientCapabilities": capabilities or {}}


class Speaker:
    """Builds an era's messages."""

    def __init__(self, era, capabilities=None):
        self.era = era
        self.capabilities = capabilities or {}
        self._ids = itertools.count(1)

    def message(self, method, params=None):
        params = dict(params or {})
        if self.era == MODERN:
            params["_meta"] = {**envelope(self.capabilities), **params.get("_meta", {})}
        return {"jsonrpc": "2.0", "id": next(self._ids), "method": method, "params": params}

    def call_message(self, tool, /, **arguments):
        return self.message("tools/call", {"name": tool, "arguments": arguments})

    def opening(self):
        if self.era == MODERN:
            return self.message("server/discover")
        client = {"name": "tests", "version": "1"}
        return self.message(
            "initialize", {"protocolVersion": self.era, "capabilities": self.capabilities, "clientInfo": client}
        )

    def greet(self):
        self.server = self.exchange(self.opening())["result"]
        if self.era != MODERN:
            self.send(notification("initialized"))
        return self

    def call(self, tool, /, **arguments):
        return Result(self.exchange(self.call_message(tool, **arguments))["result"])


def notification(name, **params):
    return {"jsonrpc": "2.0", "method": f"notifications/{name}", "params": params}


def is_reply(message, request):
    return isinstance(message, dict) and "method" not in message and message.get("id") == request["id"]


def encoded(message):
    return message if isinstance(message, bytes) else json.dumps(message).encode()


class Stdio(Speaker):
    """`seen` keeps every message received; a line that is not JSON fails the test."""

    def __init__(self, daemon, root, era, *flags, capabilities=None):
        super().__init__(era, capabilities)
        command = [daemon.command, "stdio", *(flags or ("--approve", "all"))]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        self.process = subprocess.Popen(command, cwd=root, env=daemon.env, **pipes)
        self.seen = []
        self._unclaimed = []
        self._lines = queue.Queue()
        self._reader = threading.Thread(target=self._read, daemon=True)
        self.reading = threading.Event()
        """Clear it to make a client that does not read."""
        self.reading.set()
        self._reader.start()
        daemon.agents.append(self)

    def _read(self):
        for line in self.process.stdout:
            self._lines.put(line)
            self.reading.wait()
        self._lines.put(None)

    def send(self, *messages):
        self.process.stdin.write(b"".join(encoded(message) + b"\n" for message in messages))
        self.process.stdin.flush()

    def take(self, wanted):
        found = next(filter(wanted, self._unclaimed), None)
        while found is None:
            line = self._lines.get(timeout=PATIENCE)
            assert line is not None, self.process.stderr.read()
            self.seen.append(json.loads(line))
            self._unclaimed.append(self.seen[-1])
            found = self.seen[-1] if wanted(self.seen[-1]) else None
        self._unclaimed.remove(found)
        return found

    def next(self, method):
        return self.take(lambda message: "method" in message and message["method"] == method)

    def reply_to(self, request):
        return self.take(lambda message: is_reply(message, request))

    def exchange(self, request):
        self.send(request)
        return self.reply_to(request)

    def replies(self, request):
        """All that have come so far. One round trip first lets a stray one arrive."""
        self.exchange(self.message("tools/list"))
        return [message for message in self.seen if is_reply(message, request)]

    def close(self):
        self.reading.set()
        self.process.kill()
        self.process.wait()
        self._reader.join(20)
        for stream in (self.process.stdin, self.process.stdout, self.process.stderr):
            with contextlib.suppress(OSError):
                stream.close()


class Http(Speaker):
    def __init__(self, url, token, era, capabilities=None):
        super().__init__(era, capabilities)
        self.address = urlsplit(url).netloc
        self.headers = {
            "Authorization": f"Bearer {token}",
            "Content-Type": "application/json",
            "Accept": "application/json, text/event-stream",
        }

    def open(self, message, headers=None, method="POST", path="/mcp"):
        """Send it and return the connection. A header given as None is left out."""
        usual = {"MCP-Protocol-Version": self.era}
        if self.era == MODERN and isinstance(message, dict):
            params = message.get("params")
            name = params.get("name") if isinstance(params, dict) else None
            usual |= {"Mcp-Method": message.get("method"), "Mcp-Name": name if isinstance(name, str) else None}
        merged = {**self.headers, **usual, **(headers or {})}
        connection = http.client.HTTPConnection(self.address, timeout=PATIENCE)
        body = None if message is None else encoded(message)
        connection.request(method, path, body, {key: value for key, value in merged.items() if value is not None})
        return connection

    def post(self, message, headers=None, **target):
        """The status, and the messages in the body."""
        with contextlib.closing(self.open(message, headers, **target)) as connection:
            response = connection.getresponse()
            if response.status == 200 and (session := response.getheader("mcp-session-id")):
                self.headers["Mcp-Session-Id"] = session
            return response.status, list(messages_in(response))

    def send(self, message):
        assert self.post(message)[0] == 202

    def exchange(self, request):
        return self.post(request)[1][-1]


def messages_in(response):
    kind = response.getheader("content-type", "")
    if kind.startswith("text/event-stream"):
        yield from (json.loads(line[5:]) for line in response if line.startswith(b"data: {"))
    elif body := response.read():
        yield json.loads(body) if kind.startswith("application/json") else body.decode()


class Serve:
    """A `stockade serve` process."""

    def __init__(self, daemon, *flags, address="127.0.0.1:0"):
        self.daemon = daemon
        command = [daemon.command, "serve", "--http", address, *map(str, flags)]
        self.process = subprocess.Popen(command, env=daemon.env, stdout=subprocess.PIPE, text=True)
        daemon.agents.append(self)
        self.url = re.search(r"http://\S+", self.process.stdout.readline())[0]
        self._names = itertools.count(1)

    def token(self, root, *flags):
        done = self.daemon.cli(
            "agent", "add", f"web{next(self._names)}", "--root", root, *(flags or ("--approve", "all"))
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def close(self):
        self.process.terminate()
        self.process.wait(PATIENCE)
        self.process.stdout.close()

"""The least that a stdio client can be: it blocks until a reply comes, and then writes one more request."""

import json
import os
import subprocess
import time

import msgspec

from broker.load.mix import fill

_HELLO = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "blocking", "version": "1"}}


class _Reply(msgspec.Struct):
    id: int


class BlockingClient:
    """Sends the calls of a mix in turn, and checks each reply."""

    def __init__(self, target, mix):
        root, calls = str(target.root), mix.order()
        params = [json.dumps({"name": call.tool, "arguments": call.arguments}) for call in calls]
        self._params = [fill(text, 0, root).encode() for text in params]
        self._expected = [[fill(text, 0, root).encode() for text in call.expect] for call in calls]
        self._number = 0
        self._server = subprocess.Popen(
            target.command, env=target.env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        )
        self._write(b'{"jsonrpc":"2.0","id":0,"method":"initialize","params":%b}\n' % json.dumps(_HELLO).encode())
        self._server.stdout.readline()
        self._write(b'{"jsonrpc":"2.0","method":"notifications/initialized"}\n')

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._server.communicate()

    def rate(self, calls, in_flight):
        """Calls a second."""
        started = time.perf_counter()
        for _ in range(in_flight):
            self._send()
        for answered in range(calls):
            reply = self._server.stdout.readline()
            number = msgspec.json.decode(reply, type=_Reply).id
            assert all(text in reply for text in self._expected[number % len(self._params)]), reply
            if answered + in_flight < calls:
                self._send()
        return calls / (time.perf_counter() - started)

    def _send(self):
        self._number = number = self._number + 1
        params = self._params[number % len(self._params)]
        self._write(b'{"jsonrpc":"2.0","id":%d,"method":"tools/call","params":%b}\n' % (number, params))

    def _write(self, line):
        os.write(self._server.stdin.fileno(), line)

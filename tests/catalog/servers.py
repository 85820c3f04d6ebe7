"""What the network tools talk to in the every-tool test: an open git remote, and a stub of Docker's engine."""

import contextlib
import json
import socketserver
import threading
from http.server import BaseHTTPRequestHandler
from types import SimpleNamespace

from tests.git.servers import http_remote

_CONTAINER = {"Id": "0" * 64, "HostConfig": {}, "NetworkSettings": {}}


@contextlib.contextmanager
def open_remote(folder):
    """The URL under which the repositories in `folder` are served, with no password."""
    with http_remote(folder, SimpleNamespace(home=folder, configure=lambda text: None)) as server:
        server.authorization = None
        yield server.base


class _Engine(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def do_GET(self):
        """Every container exists and is harmless, none is listed, and there is nothing else."""
        self.send_response(200 if self.path.startswith("/containers/") else 404)
        self.end_headers()
        self.wfile.write(json.dumps([] if self.path.startswith("/containers/json") else _CONTAINER).encode())


@contextlib.contextmanager
def stub_engine(path):
    with socketserver.ThreadingUnixStreamServer(str(path), _Engine) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"unix://{path}"
        server.shutdown()

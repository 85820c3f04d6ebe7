"""Loopback servers for the network tests."""

import contextlib
import http.server
import json
import socket
import ssl
import subprocess
import threading
from pathlib import Path
from typing import NamedTuple

REGISTRIES = (
    "registry.npmjs.org",
    "pypi.org",
    "index.crates.io",
    "static.crates.io",
    "proxy.golang.org",
    "repo.maven.apache.org",
)


_CLAIMS = []


def free_port():
    """A port that stays free: the kernel gives none this low to a connection, and no other test claims it."""
    first_ephemeral = int(Path("/proc/sys/net/ipv4/ip_local_port_range").read_text().split()[0])
    for port in range(first_ephemeral - 1, 1024, -1):
        claim = socket.socket(socket.AF_UNIX)
        try:
            claim.bind(f"\0stockade-test-port-{port}")
            with socket.socket() as probe:
                probe.bind(("", port))
        except OSError:
            claim.close()
        else:
            _CLAIMS.append(claim)
            return port
    raise AssertionError("No port is free")


def make_certificate(folder, *hosts):
    """A throwaway, self-signed certificate for loopback and `hosts`. Returns its path; the key is beside it."""
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=test"
    names = "subjectAltName=DNS:localhost,IP:127.0.0.1,IP:::1" + "".join(f",DNS:{host}" for host in hosts)
    files = ["-keyout", folder / "server.key", "-out", folder / "server.pem"]
    subprocess.run([*command.split(), "-addext", names, *files], check=True, capture_output=True)
    return folder / "server.pem"


class Seen(NamedTuple):
    method: str
    target: str
    headers: dict
    body: bytes


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def __getattr__(self, name):
        if name.startswith("do_"):
            return self._serve
        raise AttributeError(name)

    def _serve(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers.get("Transfer-Encoding") == "chunked":
            while length := int(self.rfile.readline(), 16):
                body += self.rfile.read(length + 2)[:-2]
            self.rfile.readline()
        self.seen = Seen(self.command, self.path, {k.lower(): v for k, v in self.headers.items()}, body)
        self.server.seen.append(self.seen)
        routes = self.server.routes
        route = routes.get(self.path.partition("?")[0], routes.get("*", b"hello"))
        route(self) if callable(route) else self.answer(route)

    def answer(self, body=b"", status=200, **headers):
        if not isinstance(body, bytes):
            body, headers = json.dumps(body).encode(), {"content_type": "application/json", **headers}
        self.send_response(status)
        for name, value in {"content_length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def pour(self, pieces, **headers):
        """A body without a length, until the client hangs up."""
        self.send_response(200)
        for name, value in {"connection": "close", **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        with contextlib.suppress(OSError):
            for piece in pieces:
                self.wfile.write(piece)

    def log_message(self, *_):
        pass


def reply(body=b"", status=200, **headers):
    return lambda handler: handler.answer(body, status, **headers)


class Site(http.server.ThreadingHTTPServer):
    """Records requests in `seen`. `routes` maps a path, or `*`, to bytes, JSON or a function of the Handler."""

    request_queue_size = 512

    def __init__(self, routes=None, certificate=None):
        super().__init__(("127.0.0.1", 0), Handler)
        self.routes = routes or {}
        self.seen = []
        self.connections = 0
        self.port = self.server_address[1]
        self.host = f"127.0.0.1:{self.port}"
        self.url = f"{'https' if certificate else 'http'}://{self.host}"
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate, certificate.with_suffix(".key"))
            self.socket = context.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def verify_request(self, *_):
        self.connections += 1
        return True

    def handle_error(self, request, client_address):
        with contextlib.suppress(OSError):
            raise

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


def upstream_to(sites):
    """A Site that acts as an upstream proxy. `sites` maps each name that it knows to the Site that stands in for it."""

    def pump(source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 18):
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

    def tunnel(handler):
        handler.close_connection = True
        if handler.command != "CONNECT" or not (site := sites.get(handler.path.rpartition(":")[0])):
            return handler.answer(status=502)
        with socket.create_connection(("127.0.0.1", site.port)) as server:
            handler.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            (back := threading.Thread(target=pump, args=(server, handler.connection), daemon=True)).start()
            pump(handler.connection, server)
            return back.join()

    return Site({"*": tunnel})

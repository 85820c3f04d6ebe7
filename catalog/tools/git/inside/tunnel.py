"""SSH's ProxyCommand: `tunnel.py HOST PORT` joins stdin and stdout to that host, through the egress proxy.

It runs as a script, with nothing but the standard library.
"""

import contextlib
import os
import socket
import sys
import threading
from urllib.parse import urlsplit

_PIECE = 1 << 16


def _connect(host: str, port: str) -> socket.socket:
    proxy = urlsplit(os.environ.get("https_proxy", ""))
    if not (proxy.hostname and proxy.port):
        sys.exit("This call has no network.")
    target = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    link = socket.create_connection((proxy.hostname, proxy.port))
    link.sendall(f"CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n\r\n".encode())
    head = b""
    while not head.endswith(b"\r\n\r\n") and (byte := link.recv(1)):  # what follows the head is the server's
        head += byte
    status = head.partition(b"\r\n")[0].decode(errors="replace").partition(" ")[2]
    if not status.startswith("200"):
        sys.exit(f"Cannot reach {target}: {status or 'the proxy closed the connection'}")
    return link


def _send(link: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while data := os.read(0, _PIECE):
            link.sendall(data)
        link.shutdown(socket.SHUT_WR)


def main(host: str, port: str) -> None:
    link = _connect(host, port)
    threading.Thread(target=_send, args=(link,), daemon=True).start()
    with contextlib.suppress(OSError):
        while data := link.recv(_PIECE):
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()


if __name__ == "__main__":
    main(*sys.argv[1:])

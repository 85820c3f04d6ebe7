"""A registry on loopback with one image, `tiny:1`. It prints its port, and ends when its input closes."""

import gzip
import hashlib
import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

TYPE = "application/vnd.docker."
MANIFEST = f"{TYPE}distribution.manifest.v2+json"
SERVED = {"/v2/": b"{}"}


def digest(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def blob(kind, data):
    SERVED[f"/v2/tiny/blobs/{digest(data)}"] = data
    return {"mediaType": TYPE + kind, "size": len(data), "digest": digest(data)}


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        data = SERVED.get(self.path, b"")
        self.send_response(200 if data else 404)
        self.send_header("Content-Type", MANIFEST)
        self.send_header("Content-Length", str(len(data)))
        self.send_header("Docker-Content-Digest", digest(data))
        self.end_headers()
        return data

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    layer = bytes(1024)
    config = {"os": "linux", "config": {}, "rootfs": {"type": "layers", "diff_ids": [digest(layer)]}}
    manifest = {
        "schemaVersion": 2,
        "mediaType": MANIFEST,
        "config": blob("container.image.v1+json", json.dumps(config).encode()),
        "layers": [blob("image.rootfs.diff.tar.gzip", gzip.compress(layer))],
    }
    body = json.dumps(manifest).encode()
    SERVED["/v2/tiny/manifests/1"] = SERVED[f"/v2/tiny/manifests/{digest(body)}"] = body
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(server.server_port, flush=True)
    sys.stdin.read()

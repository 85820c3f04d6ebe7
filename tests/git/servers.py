"""Git remotes on loopback, each with a throwaway credential: smart HTTP with LFS, and OpenSSH."""

import base64
import contextlib
import getpass
import json
import os
import secrets
import socketserver
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.harness import write_tree


def run(*argv):
    subprocess.run([*map(str, argv)], check=True, capture_output=True)


def make_key(path, passphrase=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    run("ssh-keygen", "-q", "-t", "ed25519", "-N", passphrase, "-C", "test", "-f", path)
    return path.with_name(f"{path.name}.pub").read_text()


@contextlib.contextmanager
def _serving(server):
    server.daemon_threads = True
    server.address = f"127.0.0.1:{server.server_address[1]}"
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    try:
        yield server
    finally:
        server.shutdown()
        server.server_close()


class _Http(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def reply(self, status, body=b"", headers=()):
        self.send_response(status)
        for name, value in (*headers, ("Content-Length", len(body))):
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def body(self):
        if "Content-Length" in self.headers or "Transfer-Encoding" not in self.headers:
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        data = b""
        while size := int(self.rfile.readline(), 16):
            data += self.rfile.read(size + 2)[:-2]
        return data

    def do_GET(self):
        self.server.requests += 1
        body, objects = self.body(), self.server.objects
        path, _, query = self.path.partition("?")
        if self.headers["Authorization"] != self.server.authorization:
            self.reply(401, headers=[("WWW-Authenticate", 'Basic realm="git"')])
        elif path.endswith("/objects/batch"):
            self.lfs_batch(json.loads(body))
        elif "/info/lfs/" in path:
            self.reply(404)
        elif path.startswith("/objects/") and self.command == "PUT":
            objects[path] = body
            self.reply(200)
        elif path.startswith("/objects/"):
            self.reply(200 if path in objects else 404, objects.get(path, b""))
        else:
            self.backend(path, query, body)

    do_POST = do_PUT = do_GET

    def lfs_batch(self, request):
        header = {"Authorization": self.server.authorization}
        listed = [
            {
                **item,
                "actions": {
                    request["operation"]: {"href": f"{self.server.base}/objects/{item['oid']}", "header": header}
                },
            }
            for item in request["objects"]
        ]
        self.reply(200, json.dumps({"objects": listed}).encode(), [("Content-Type", "application/vnd.git-lfs+json")])

    def backend(self, path, query, body):
        env = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": str(self.server.folder),
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": "user",
            "REQUEST_METHOD": self.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            "HTTP_CONTENT_ENCODING": self.headers.get("Content-Encoding", ""),
            "GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
        }
        output = subprocess.run(["git", "http-backend"], input=body, env=env, capture_output=True).stdout
        head, _, content = output.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().split("\r\n"))
        self.reply(int(headers.pop("Status", "200")[:3]), content, headers.items())


@contextlib.contextmanager
def http_remote(folder, user, *, tls=False):
    """Serves the repositories in `folder`, and stores the password as `git credential-store` would."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), _Http)
    server.folder, server.objects, server.requests, server.secret = folder, {}, 0, secrets.token_hex(12)
    server.authorization = "Basic " + base64.b64encode(f"user:{server.secret}".encode()).decode()
    if tls:
        key, certificate = folder / "tls.key", user.home / "certificates" / "test.pem"
        certificate.parent.mkdir()
        subject = ["-subj", "/CN=127.0.0.1", "-addext", "subjectAltName=IP:127.0.0.1"]
        run("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *subject, "-keyout", key, "-out", certificate)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate, key)
        server.socket = context.wrap_socket(server.socket, server_side=True)
        user.configure("[http]\nsslCAInfo = ~/certificates/test.pem")
        user.env["GIT_SSL_CAINFO"] = str(certificate)
    scheme = "https" if tls else "http"
    with _serving(server):
        server.base = f"{scheme}://{server.address}"
        write_tree(user.home, {".git-credentials": f"{scheme}://user:{server.secret}@{server.address}\n"})
        user.configure("[credential]\nhelper = store")
        yield server


class _Ssh(socketserver.BaseRequestHandler):
    def handle(self):
        command = ["/usr/sbin/sshd", "-i", "-e", "-f", self.server.config]
        subprocess.run(command, stdin=self.request, stdout=self.request, stderr=subprocess.DEVNULL)


@contextlib.contextmanager
def ssh_remote(folder, user, *, passphrase=""):
    """A real sshd for each connection, which lets one new key run git and nothing else."""
    if os.getuid() == 0:
        os.makedirs("/run/sshd", exist_ok=True)  # as root, sshd does not start without it
    host_key = make_key(folder / "host_key")
    (folder / "authorized_keys").write_text("restrict " + make_key(user.home / ".ssh" / "id_ed25519", passphrase))
    server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Ssh)
    server.config = folder / "sshd_config"
    server.config.write_text(
        f"HostKey {folder}/host_key\nAuthorizedKeysFile {folder}/authorized_keys\nStrictModes no\nUsePAM no\n"
        'AuthenticationMethods publickey\nForceCommand git-shell -c "$SSH_ORIGINAL_COMMAND"\n'
    )
    server.secret = (user.home / ".ssh" / "id_ed25519").read_text().splitlines()[3]
    write_tree(user.home, {".ssh/known_hosts": f"[127.0.0.1]:{server.server_address[1]} {host_key}"})
    with _serving(server):
        server.base = f"ssh://{getpass.getuser()}@{server.address}{folder}"
        yield server

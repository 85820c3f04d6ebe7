"""The programs that Stockade is measured beside, installed into `.tools/peers` on first use."""

import contextlib
import shutil
import socket
import subprocess
import sys
from pathlib import Path

from broker.load.mix import Mix, MixEntry

FOLDER = Path(__file__).parent.parent / ".tools/peers"
FROM_NPM = ("@modelcontextprotocol/server-filesystem@2026.8.31", "@anthropic-ai/sandbox-runtime@0.0.78")
FROM_PYPI = "mcp-server-git==2026.10.19"

FILESYSTEM = (str(FOLDER / "node_modules/.bin/mcp-server-filesystem"), "{root}")
GIT = (str(FOLDER / "git/bin/mcp-server-git"), "--repository", "{root}")
SANDBOX_RUNTIME = str(FOLDER / "node_modules/.bin/srt")

READ_FILE = Mix(
    (MixEntry("read_text_file", {"path": "{root}/src/file{k}.txt"}, 1, ("file {k} begins", "file {k} ends")),)
)
GIT_STATUS = Mix((MixEntry("git_status", {"repo_path": "{root}"}, 1, ("changed.txt",)),))


def install_from_npm(*needed):
    if missing := [program for program in ("npm", *needed) if not shutil.which(program)]:
        sys.exit(f"This row needs {' and '.join(missing)}. Install it with your system's package manager.")
    if not Path(SANDBOX_RUNTIME).exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        subprocess.run(["npm", "install", "--silent", "--prefix", FOLDER, *FROM_NPM], check=True)


def install_git():
    if not Path(GIT[0]).exists():
        subprocess.run([sys.executable, "-m", "venv", FOLDER / "git"], check=True)
        subprocess.run([FOLDER / "git/bin/pip", "install", "--quiet", FROM_PYPI], check=True)


@contextlib.contextmanager
def plain_http_server(root):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [sys.executable, Path(__file__).with_name("plain_server.py"), str(listener.fileno())]
        with subprocess.Popen(command, cwd=root, pass_fds=[listener.fileno()]) as server:
            try:
                yield f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
            finally:
                server.terminate()

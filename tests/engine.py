"""A Docker engine of the tests' own. It shares no socket, folder, process or network with any other.

    with Engine() as engine:
        engine.docker("run", "--rm", engine.small_image(), "echo", "hello")

Only the engine runs as root, through sudo if need be.
"""

import io
import os
import re
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

import psutil

from tests.harness import PATIENCE, eventually

SMALL_IMAGE = "stockade-test/small:1"
_SMALL_PROGRAMS = ("sh", "cat", "sleep", "echo", "ls", "env", "id", "touch", "true", "false")

# As pid 1, the shell reaps orphans, and its end ends them all. It stops when its input closes, so an engine cannot
# outlive a killed test run. A private /run keeps the engine from finding the machine's own containerd.
_INIT = """
mount -t tmpfs tmpfs /run
[ "$1" = online ] || ip link set lo up
shift
dockerd "$@" </dev/null &
read -r _
kill $!
wait
"""


def as_root(*argv):
    return [*([] if os.getuid() == 0 else ["sudo"]), *map(str, argv)]


class Engine:
    def __init__(self):
        # Not under pytest's folder: socket paths are short, and the data belongs to root.
        self.folder = Path(tempfile.mkdtemp(prefix="engine-"))
        # Unpacking and removing images is many times faster in memory.
        roomy = min(shutil.disk_usage("/dev/shm").free, psutil.virtual_memory().available) > 8 << 30
        self._data = tempfile.mkdtemp(prefix="engine-", dir="/dev/shm" if roomy else "/var/tmp")
        self.host = f"unix://{self.folder}/docker.sock"
        self.env = {k: v for k, v in os.environ.items() if not k.startswith(("DOCKER_", "COMPOSE_"))}
        self.env |= {"DOCKER_HOST": self.host, "DOCKER_CONFIG": str(self.folder / "client")}
        self._process = None

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_):
        self.close()

    def start(self, online=False):
        """`online` keeps the machine's network, for a build that installs packages, and makes no bridge in it."""
        (self.folder / "daemon.json").write_text("{}")
        options = [
            *(f"--config-file={self.folder}/daemon.json", f"--host={self.host}", f"--group={os.getgid()}"),
            *(f"--data-root={self._data}", "--exec-root=/run/engine", "--pidfile=/run/engine.pid"),
            *("--iptables=false", "--ip6tables=false", "--ip-forward=false", "--ip-masq=false", "--shutdown-timeout=2"),
            *(["--bridge=none"] if online else []),
        ]
        unshare = ["unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
        script = ["sh", "-c", "PATH=$PATH:/usr/sbin:/sbin" + _INIT, "sh", "online" if online else "offline"]
        log = self.folder / "log"
        with log.open("w") as output:
            argv = as_root(*unshare, *([] if online else ["--net"]), *script, *options)
            self._process = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=output, stderr=output)

        def answers():
            assert "failed to start daemon" not in log.read_text() and self._process.poll() is None, log.read_text()
            return self.run("docker", "version", check=False).returncode == 0

        eventually(answers, PATIENCE)

    def stop(self):
        if self._process:
            self._process.communicate(timeout=PATIENCE)
            self._process = None

    def close(self):
        self.stop()
        subprocess.run(as_root("rm", "-rf", "--one-file-system", self.folder, self._data), check=True)

    def run(self, *argv, check=True, env=None, **options):
        options = {"capture_output": True, "timeout": PATIENCE, "text": "input" not in options, **options}
        done = subprocess.run(list(map(str, argv)), env={**self.env, **(env or {})}, **options)
        assert not check or done.returncode == 0, f"{argv}\n{done.stdout[-4000:]}\n{done.stderr[-4000:]}"
        return done

    def docker(self, *args, **options):
        """The client's output."""
        return self.run("docker", *args, **options).stdout

    def in_network(self, *argv):
        """A command line that runs `argv` where published ports answer on loopback."""
        daemon = next(p for p in psutil.Process(self._process.pid).children(recursive=True) if p.name() == "dockerd")
        return as_root("nsenter", f"--net=/proc/{daemon.pid}/ns/net", *argv)

    def small_image(self):
        """An image of this machine's own sh, cat, sleep and a few more, since none can be pulled."""
        programs = {name: shutil.which(name) for name in _SMALL_PROGRAMS}
        linked = subprocess.run(["ldd", *programs.values()], capture_output=True, text=True, check=True).stdout
        files = {f"bin/{name}": path for name, path in programs.items()}
        files |= {path[1:]: path for path in re.findall(r"(/\S+) \(0x", linked)}
        archive = io.BytesIO()
        with tarfile.open(fileobj=archive, mode="w", dereference=True) as tar:
            for name, path in files.items():
                tar.add(path, name)
            folder = tarfile.TarInfo("tmp")
            folder.type, folder.mode = tarfile.DIRTYPE, 0o1777
            tar.addfile(folder)
        self.docker("import", "--change", 'CMD ["sh"]', "-", SMALL_IMAGE, input=archive.getvalue())
        return SMALL_IMAGE

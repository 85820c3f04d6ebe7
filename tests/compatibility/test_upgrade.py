"""A `stockade stdio` lasts as long as its client, so one of the first release may have to start a later daemon.

It has loaded all its own modules but one, which it finds on disk, by name, when it first needs a daemon.
"""

import subprocess
import sys

from tests.harness import PATIENCE

# That release's `Home` is this tuple with these members. Its class is gone from disk, but not from such a process.
FIRST_NEED = """
import collections, hashlib, os

class Home(collections.namedtuple("Home", "config_dir state_dir cache_dir")):
    @property
    def runtime_dir(self):
        return f"/tmp/stockade-{os.getuid()}-{hashlib.sha256(os.fsencode(self.state_dir)).hexdigest()[:12]}"

    @property
    def private(self):
        return (*self, self.runtime_dir)

    def create(self):
        for folder in self.private:
            os.makedirs(folder, mode=0o700, exist_ok=True)

from broker.front.launch import start_daemon

folder = os.environ["STOCKADE_HOME"]
link = start_daemon(Home(folder, f"{folder}/state", f"{folder}/cache"))
link.send({"op": "status", "format": 1, "version": "0.1.0", "may_start": True}, ())
print(link.receive()["result"]["pid"], link.socket.fileno(), len(link.descriptors))
link.close()
"""


def python(daemon, *args):
    command = [sys.executable, "-I", *args]
    done = subprocess.run(command, env=daemon.env, stdout=subprocess.PIPE, text=True, cwd="/", timeout=PATIENCE)
    assert done.returncode == 0
    return done.stdout


def test_one_that_never_started_a_daemon_imports_the_launcher(own_daemon):
    assert int(python(own_daemon, "-c", FIRST_NEED).split()[0]) == own_daemon.status()["pid"]


def test_one_that_has_started_a_daemon_before_runs_the_same_module_again(own_daemon):
    assert python(own_daemon, "-X", "utf8", "-m", "broker.front.background") == "ready"
    assert own_daemon.status()["workers"] == []

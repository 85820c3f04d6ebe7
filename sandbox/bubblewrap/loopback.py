"""A network namespace that several sandboxes share.

bubblewrap cannot join one. So a sandbox that ends at once makes it, in a user namespace that this user may enter, and
`nsenter` starts each later bubblewrap in both. That one makes a user namespace of its own as usual, which leaves its
commands without any right over the network.
"""

import contextlib
import fcntl
import os
import subprocess
import threading
from collections.abc import Iterator

from protocol.errors import SetupError
from protocol.text import decode
from sandbox.bubblewrap.diagnosis import diagnose
from sandbox.bubblewrap.joining import NS_GET_USERNS
from sandbox.discovery.system import PROGRAM_FOLDERS, system_program


class _Namespaces:
    def __init__(self) -> None:
        self.users = 0
        self.making = threading.Lock()
        self.descriptors: tuple[int, ...] = ()


_BY_NAME: dict[str, _Namespaces] = {}
_COUNTING = threading.Lock()


@contextlib.contextmanager
def shared_loopback(name: str, bubblewrap: str) -> Iterator[list[str]]:
    """Blocking. Gives the words to put before bubblewrap's. Stay in it for as long as that sandbox lives."""
    if not (nsenter := system_program("nsenter")):
        raise SetupError("An agent's commands share a loopback, which takes `nsenter`. Install util-linux.")
    with _COUNTING:
        shared = _BY_NAME.setdefault(name, _Namespaces())
        shared.users += 1
    try:
        with shared.making:
            shared.descriptors = shared.descriptors or _make(bubblewrap)
        # By path, so that no descriptor of them reaches the sandbox.
        user, network = (f"/proc/{os.getpid()}/fd/{descriptor}" for descriptor in shared.descriptors)
        yield [nsenter, "--preserve-credentials", f"--user={user}", f"--net={network}", "--"]
    finally:
        with _COUNTING:
            shared.users -= 1
            if not shared.users:
                for descriptor in _BY_NAME.pop(name).descriptors:
                    os.close(descriptor)


def _make(bubblewrap: str) -> tuple[int, int]:
    """Descriptors of a new user namespace and of its network namespace, with the loopback up."""
    argv = [bubblewrap, "--unshare-user", "--unshare-net", "--die-with-parent"]
    argv += [word for folder in (*PROGRAM_FOLDERS, "/nix/store") for word in ("--ro-bind-try", folder, folder)]
    argv += ["--", "/bin/sh", "-c", "echo $$; read -r _"]
    pipe = subprocess.PIPE
    with subprocess.Popen(argv, stdin=pipe, stdout=pipe, stderr=pipe, env={}, cwd="/") as process:
        assert process.stdout
        if not (pid := process.stdout.readline().strip()).isdigit():
            raise SetupError(diagnose(decode(process.communicate()[1])))
        with open(f"/proc/{int(pid)}/ns/net", "rb") as network:
            return fcntl.ioctl(network, NS_GET_USERNS), os.dup(network.fileno())

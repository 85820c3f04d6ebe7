"""Memory that belongs to no process counts against the cap, and does not outlast its call."""

import tempfile

import pytest

from tests.harness import Daemon

PRELUDE = """
import ctypes, mmap, os, time
libc = ctypes.CDLL(None)
libc.shmat.restype = ctypes.c_void_p
MIB = 1 << 20

def memfd(size, keep_mapped):
    return fill(os.memfd_create("held"), size, keep_mapped)

def dev_shm(size, keep_mapped):
    return fill(os.open("/dev/shm/held", os.O_RDWR | os.O_CREAT), size, keep_mapped)

def fill(descriptor, size, keep_mapped):
    os.posix_fallocate(descriptor, 0, size)
    if keep_mapped:
        mapped = mmap.mmap(descriptor, size)
        mapped[::4096] = b"x" * (size // 4096)
        return mapped

def system_v(size, keep_mapped):
    for _ in range(size // (10 * MIB)):
        address = libc.shmat(libc.shmget(0, 10 * MIB, 0o600), None, 0)
        ctypes.memset(address, 1, 10 * MIB)
        if not keep_mapped:
            libc.shmdt(ctypes.c_void_p(address))
"""


@pytest.fixture(scope="module")
def capped(tmp_path_factory):
    daemon = Daemon(tmp_path_factory.mktemp("home"), f"[limits]\nmemory_bytes = {128 << 20}\n")
    yield daemon.connect(tmp_path_factory.mktemp("capped"))
    daemon.close()


@pytest.mark.parametrize("kind", ["memfd", "system_v", "dev_shm"])
def test_shared_memory_counts_once(capped, kind):
    over = capped.call("PythonRun", code=f"{PRELUDE}\n{kind}(200 * MIB, False); time.sleep(10)")
    assert over.status == "limit" and "limits.memory_bytes" in over.remarks, over
    capped.ok("PythonRun", code=f"{PRELUDE}\nheld = {kind}(80 * MIB, True); time.sleep(0.6)")


def test_memory_that_is_unmapped_while_it_is_measured_counts_once(capped):
    code = """
os.posix_fallocate(held := os.memfd_create("held"), 0, 80 * MIB)
end = time.monotonic() + 3
while time.monotonic() < end:
    mmap.mmap(held, 80 * MIB, mmap.MAP_SHARED | mmap.MAP_POPULATE).close()
"""
    capped.ok("PythonRun", code=PRELUDE + code)


@pytest.mark.parametrize(
    "mapping",
    [
        "mmap.mmap(-1, 200 * MIB)",
        "mmap.mmap(-1, 200 * MIB, mmap.MAP_PRIVATE)",
        "[os.posix_fallocate(f := os.memfd_create('a'), 0, 80 * MIB), mmap.mmap(f, 80 * MIB, mmap.MAP_PRIVATE)][1]",
    ],
    ids=["shared", "private", "copied"],
)
def test_mappings_that_no_file_accounts_for_count(capped, mapping):
    code = f"{PRELUDE}\nmapped = {mapping}; mapped[::4096] = b'x' * (len(mapped) // 4096); time.sleep(60)"
    assert "limits.memory_bytes" in capped.call("PythonRun", code=code).remarks


def test_a_mapped_file_counts_in_a_workspace_that_is_in_memory(tmp_path):
    code = (
        f"{PRELUDE}\nheld = fill(os.open('f', os.O_RDWR | os.O_CREAT), 200 * MIB, True); os.unlink('f'); time.sleep(60)"
    )
    daemon = Daemon(tmp_path / "home", f"[limits]\nmemory_bytes = {128 << 20}\n")
    try:
        with tempfile.TemporaryDirectory(dir="/dev/shm") as root:
            assert "limits.memory_bytes" in daemon.connect(root).call("PythonRun", code=code).remarks
    finally:
        daemon.close()


@pytest.mark.parametrize(
    ("table", "create"),
    [("shm", "shmget(0, 4096, 0o600)"), ("msg", "msgget(0, 0o600)"), ("sem", "semget(0, 1, 0o600)")],
)
def test_system_v_objects_go_with_their_call(capped, table, create):
    code = f"{PRELUDE}\nlibc.{create}; print(len(open('/proc/sysvipc/{table}').readlines()) - 1)"
    assert [capped.ok("PythonRun", code=code) for _ in range(2)] == ["1\n", "1\n"]


def test_a_posix_message_queue_goes_with_its_call(capped):
    create = (
        "import ctypes, os; print(ctypes.CDLL('librt.so.1').mq_open(b'/q', os.O_CREAT | os.O_EXCL, 0o600, None) > 0)"
    )
    assert [capped.ok("PythonRun", code=create) for _ in range(2)] == ["True\n", "True\n"]
    # Otherwise the worker stays, so its process numbers go on.
    first, second = (int(capped.ok("PythonRun", code="import os; print(os.getpid())")) for _ in range(2))
    assert second > first

"""gdb, strace and sanitizers: where they work, and what they cannot reach."""

import json
import os
import subprocess

import pytest

from tests.harness import make_repository, write_tree

PROGRAM = """
#include <stdlib.h>
#include <string.h>
int crash(int *at) { return *at; }
int main(int count, char **words) {
    char *held = malloc(8);
    if (count > 1 && !strcmp(words[1], "crash")) return crash(0);
    if (count > 1 && !strcmp(words[1], "leak")) held = 0;
    free(held);
    return 0;
}
"""
ALLOWED = ("--allow-command", "gdb", "--allow-command", "strace", "--allow-command", "lscpu")

# Which ways into a process are open. The sleeping child is the control for the worker, which is pid 1.
WAYS_IN = """
import ctypes, errno, json, os, subprocess
libc = ctypes.CDLL(None, use_errno=True)
def opens(path):
    try:
        return bool(os.open(path, os.O_RDONLY))
    except PermissionError:
        return False
def copies(call, pid):
    span = (ctypes.c_long * 2)(0, 1)  # at no address, so a call that is permitted fails with EFAULT
    return call(pid, span, 1, span, 1, 0) < 0 and ctypes.get_errno() == errno.EFAULT
def ways_in(pid):
    return [
        *(opens(f"/proc/{pid}/{name}") for name in ("mem", "environ", "fd/0")),
        *(copies(call, pid) for call in (libc.process_vm_readv, libc.process_vm_writev)),
        libc.ptrace(0x4206, pid, None, None) == 0,
    ]
child = subprocess.Popen(["sleep", "600"])
print(json.dumps([ways_in(child.pid), [ways_in(int(thread)) for thread in os.listdir("/proc/1/task")]]))
"""


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = write_tree(tmp_path_factory.mktemp("built"), {"a.c": PROGRAM})
    for name, flags in {"plain": [], "address": ["-fsanitize=address"]}.items():
        subprocess.run(["gcc", "-g", *flags, "a.c", "-o", name], cwd=folder, check=True)
    return folder


def test_gdb_shows_where_a_program_crashed(connect, built):
    text = connect(built, *ALLOWED).ok("Exec", command="gdb", args=["-batch", "-ex=run crash", "-ex=bt", "./plain"])
    assert "SIGSEGV" in text and "crash (at=0x0) at a.c:4" in text and "in main" in text
    assert "Error disabling" not in text


@pytest.mark.parametrize("level", ["readonly", "dir", "container"])
def test_strace_the_address_sanitizer_and_lscpu_work(connect, built, level):
    agent = connect(built, *ALLOWED)
    assert 'execve("./plain", ["./plain"]' in agent.ok("Exec", command="strace", args=["./plain"], sandbox=level)
    assert agent.ok("Exec", command="./address", sandbox=level) == ""
    leak = agent.call("Exec", command="./address", args=["leak"], sandbox=level)
    assert leak.status == "failed" and "8 byte(s) leaked" in leak.text
    on_the_host = subprocess.run(["lscpu", "--parse"], capture_output=True, text=True, check=True).stdout
    assert agent.ok("Exec", command="lscpu", args=["--parse"], sandbox=level) == on_the_host


def test_sys_shows_only_the_cpus_and_is_read_only(agent):
    code = """
import os
print(os.listdir("/sys"), os.listdir("/sys/devices"), set(os.listdir("/sys/devices/system")) <= {"cpu", "node"})
print(all(os.statvfs(part).f_flag & os.ST_RDONLY for part in os.scandir("/sys/devices/system")))
"""
    assert agent.ok("PythonRun", code=code) == "['devices'] ['system'] True\nTrue\n"


def test_a_crash_names_its_signal(connect, built):
    agent = connect(built)
    assert "ended by SIGSEGV (Segmentation fault)" in agent.call("Exec", command="./plain", args=["crash"]).remarks
    talkative = "import os; print('x' * 5_000_000); os.abort()"
    assert "ended by SIGABRT" in agent.call("PythonRun", code=talkative).remarks
    in_a_script = "import subprocess; exit(subprocess.call('./plain crash; exit', shell=True))"
    assert "SIGSEGV" in agent.call("PythonRun", code=in_a_script).remarks
    assert "SIG" not in agent.call("PythonRun", code="exit(11)").remarks


def test_a_debugger_reaches_its_own_processes_but_not_the_worker(connect, root):
    agent = connect(root, *ALLOWED)
    child, threads = json.loads(agent.ok("PythonRun", code=WAYS_IN))
    assert child == [True] * 6
    assert threads and not any(map(any, threads))
    attached = agent.call("Exec", command="strace", args=["-p", "1"], timeout_s=30)
    assert attached.status == "failed" and "Operation not permitted" in attached.text


def test_a_program_that_asks_the_worker_to_trace_it_runs_to_its_end(agent):
    start = "import ctypes, os\nassert ctypes.CDLL(None).ptrace(0, 0, None, None) == 0\n"
    assert agent.ok("PythonRun", code=start + "os.execvp('echo', ['echo', 'done'])") == "done\n"
    assert "SIGTERM" in agent.call("PythonRun", code=start + "os.kill(os.getpid(), 15)").remarks


def test_only_project_code_without_credentials_can_trace(own_daemon, root):
    secret = '[grants]\nsecret_variables = ["DEPLOY_TOKEN"]'
    tools = {"Runs": ("run", ""), "Reads": ("read", ""), "Writes": ("write", ""), "Holds": ("remote", secret)}
    for name, (access, rest) in tools.items():
        text = f'name = "{name}"\ndescription = "x"\nprogram = "strace"\nargv = ["true"]\naccess = "{access}"\n{rest}'
        write_tree(own_daemon.home, {f"tools/{name}.toml": text})
    make_repository(root, {})
    write_tree(root, {".git/hooks/pre-commit": "#!/bin/sh\nexec strace true\n", "a": ""})
    os.chmod(root / ".git/hooks/pre-commit", 0o755)
    agent = own_daemon.connect(root, env={"DEPLOY_TOKEN": "not-a-real-one"})
    assert "exited with 0" in agent.ok("Runs")
    agent.ok("GitAdd", paths=["a"])
    for refused in (*map(agent.call, ("Reads", "Writes", "Holds")), agent.call("GitCommit", message="Add a")):
        assert refused.status == "failed" and "Operation not permitted" in refused.text, refused
        assert "need ptrace" in refused.remarks

"""Workers' lives, seen through the daemon."""

import os
import signal

import psutil
import pytest

from tests.harness import eventually, is_gone, write_tree

LEVELS = ["readonly", "dir", "container"]
WAIT = "import time; print('begun', flush=True); time.sleep(600)"


def working(daemon, name):
    """The pid of the agent's worker, once a command runs in it."""

    def find():
        busy = [worker["pid"] for worker in daemon.workers(name) if worker["state"] == "busy"]
        return busy and psutil.Process(busy[0]).children() and busy[0]

    return eventually(find)


@pytest.mark.parametrize("level", LEVELS)
def test_a_killed_workers_call_ends_once_and_the_next_succeeds(daemon, connect, root, level):
    name = f"killed-{level}"
    agent = connect(root, "--agent", name)
    call = agent.start("Exec", command="sleep", args=["600"], sandbox=level)
    worker = working(daemon, name)
    child = psutil.Process(worker).children()[0].pid
    os.kill(worker, signal.SIGKILL)
    assert call.result(60).status == "worker_lost"
    assert is_gone(child)
    assert agent.ok("Exec", command="echo", args=["again"], sandbox=level) == "again\n"
    assert [message for message in agent.notifications if "id" in message] == []
    calls = [line for line in daemon.audit() if line.get("agent") == name and "arguments" in line]
    assert [line["status"] for line in calls] == ["worker_lost", "ok"]


def test_a_call_never_notices_that_an_idle_worker_died(daemon, connect, root):
    agent = connect(root, "--agent", "idle-killed")
    for count in range(1, 6):
        agent.ok("Write", path="log", content="x", mode="append")
        assert (root / "log").read_text() == "x" * count
        for worker in daemon.workers("idle-killed"):
            if worker["state"] == "idle":
                os.kill(worker["pid"], signal.SIGKILL)


def test_workers_are_reused_except_at_container(connect, root):
    agent = connect(root)
    code = "import os; print(os.getpid())"
    for level, reused in {"readonly": True, "dir": True, "container": False}.items():
        first, second = (agent.ok("PythonRun", code=code, sandbox=level) for _ in range(2))
        assert (first != second) is reused  # a new namespace counts from the start again


def test_calls_that_race_a_warming_spare_all_end(agent):
    calls = [agent.start("Exec", command="echo", args=[str(n)], sandbox="container") for n in range(8)]
    assert [call.result(120).text for call in calls] == [f"{n}\n" for n in range(8)]


def test_a_command_can_neither_signal_nor_read_nor_reach_its_worker(agent):
    code = """
import os, signal
for number in (signal.SIGKILL, signal.SIGSTOP, signal.SIGTERM, signal.SIGINT, signal.SIGALRM):
    os.kill(1, number)
for pid in ("self", "1"):
    try:
        open(f"/proc/{pid}/mem", "rb").close()
        print(pid, "open")
    except PermissionError:
        print(pid, "closed")
print(os.listdir("/run/stockade/link"), len(os.listdir("/proc/self/fd")))
"""
    assert agent.ok("PythonRun", code=code) == "self open\n1 closed\n[] 4\n"


def test_a_full_queue_is_busy_while_reads_and_other_agents_go_on(own_daemon, root):
    own_daemon.configure("[limits]\nqueue = 4\ncommands_per_agent = 2\ncommands = 2\n")
    write_tree(root, {"a.txt": "text\n"})
    flood, other = own_daemon.connect(root), own_daemon.connect(root)
    calls = [flood.start("Exec", command="sleep", args=["600"]) for _ in range(10)]
    assert [call.result(60).status for call in calls[4:]] == ["busy"] * 6
    assert "text" in flood.ok("Cat", path="a.txt")
    assert other.ok("Exec", command="echo", args=["served"]) == "served\n"
    for call in calls[:4]:
        flood.cancel(call)
    eventually(lambda: not any(queue["waiting"] for queue in own_daemon.status()["queues"]))
    assert flood.ok("Exec", command="echo", args=["free"]) == "free\n"


def test_a_slow_file_tool_does_not_hold_up_the_reads_behind_it(connect, root):
    write_tree(root, {"a.txt": "text\n", "trap.txt": "a" * 60 + "!\n"})
    agent = connect(root)
    agent.ok("Cat", path="a.txt")
    slow = agent.start("Sed", pattern="(a+)+$", replacement="b", paths=["trap.txt"], dry_run=True)
    reads = [agent.start("Cat", path="a.txt") for _ in range(5)]
    assert {read.result(25).status for read in reads} == {"ok"}
    assert not slow.done()
    agent.cancel(slow)


def test_idle_workers_end(own_daemon, root):
    own_daemon.configure("[limits]\nworker_idle_s = 0.5\n")
    agent = own_daemon.connect(root)
    agent.ok("Exec", command="true")
    eventually(lambda: own_daemon.status()["workers"] == [])
    left = psutil.Process(own_daemon.status()["pid"]).children(recursive=True)
    assert [process.name() for process in left] == ["stockade-forks"]
    assert agent.ok("Exec", command="echo", args=["back"]) == "back\n"


def test_stopping_the_daemon_ends_calls_and_leaves_no_process(own_daemon, root):
    call = own_daemon.connect(root, "--agent", "stopped").start("PythonRun", code=WAIT)
    working(own_daemon, "stopped")
    daemon = psutil.Process(own_daemon.status()["pid"])
    family = [daemon, *daemon.children(recursive=True)]
    assert own_daemon.cli("stop").returncode == 0
    assert call.result(60).status == "worker_lost"
    eventually(lambda: all(is_gone(process.pid) for process in family))


def test_a_cancelled_call_ends_its_processes(daemon, connect, root):
    agent = connect(root, "--agent", "cancels")
    call = agent.start("Exec", command="sleep", args=["600"])
    child = psutil.Process(working(daemon, "cancels")).children()[0].pid
    agent.cancel(call)
    eventually(lambda: is_gone(child))
    eventually(lambda: [line["status"] for line in daemon.audit() if line.get("agent") == "cancels"] == ["cancelled"])


def test_a_cancel_just_as_the_call_ends_gives_one_outcome(daemon, connect, root):
    agent = connect(root, "--agent", "races")
    for step in range(40):
        call = agent.start("Exec", command="true")
        for _ in range(step % 8):
            agent.ok("JobList")  # lets a varying moment pass
        agent.cancel(call)
        assert agent.ok("Exec", command="echo", args=[str(step)]) == f"{step}\n"
    assert [message for message in agent.notifications if "id" in message] == []
    ids = [line["id"] for line in daemon.audit() if line.get("agent") == "races" and line.get("tool") == "Exec"]
    assert len(ids) == len(set(ids))


def test_a_workspace_stays_watched_between_two_calls_while_others_leave(own_daemon, root, outside):
    own_daemon.configure("[limits]\nagent_grace_s = 0.01\n")
    read = ("call", "PythonRun", '{"code": "print(open(\'.env\').read())"}', "--root", root, "--approve", "all")
    assert "FileNotFoundError" in own_daemon.cli(*read).stdout
    own_daemon.connect(outside).ok("Ls")
    own_daemon.close_agents()
    eventually(lambda: len(own_daemon.status()["agents"]) == 1)
    write_tree(root, {".env": "KEY=the-secret"})
    masked = own_daemon.cli(*read)
    assert masked.returncode == 0 and "KEY=stockadeplaceholder" in masked.stdout, masked


def test_a_folder_whose_name_is_not_utf8_is_refused_with_the_cause(daemon, connect, root):
    write_tree(root, {"caf\udce9/a": "x", "plain/a": "x"})
    (root / "odd").symlink_to("caf\udce9")
    (root / "even").symlink_to("plain")
    agent = connect(root)
    for refused in (agent.call("Ls", cwd="odd"), agent.call("Cat", path="odd/a")):
        assert refused.status == "invalid" and "not UTF-8" in refused.remarks, refused
    assert agent.ok("Cat", path="a", cwd="even") == agent.ok("Cat", path="even/a") == "1\tx\n"
    for flags in (("--root", root / "odd"), ("--root", root / "even", "--read-root", root / "odd")):
        assert "not valid UTF-8" in daemon.cli("call", "Ls", *flags).stderr


def test_an_agent_at_work_keeps_its_idle_workers(own_daemon, root, outside):
    own_daemon.configure("[limits]\nwarm_workers = 1\n")
    busy, resting = own_daemon.connect(root, "--agent", "busy"), own_daemon.connect(outside, "--agent", "resting")
    busy.ok("Ls")
    call = busy.start("PythonRun", code=WAIT)
    resting.ok("Ls")
    resting.ok("Exec", command="true")
    eventually(lambda: len(own_daemon.workers("resting")) == 1)
    assert {worker["lane"] for worker in own_daemon.workers("busy")} == {"read", "run"}
    busy.cancel(call)


def test_listing_the_tools_starts_the_worker_of_the_first_exec_for_a_few_agents(own_daemon, root):
    def waiting():
        return {it["agent"]: it["pid"] for it in own_daemon.status()["workers"] if it["lane"] == "run"}

    own_daemon.connect(root, "--agent", "reader", "--levels", "readonly").tools()
    agents = {name: own_daemon.connect(root, "--agent", name) for name in "abcdef"}
    for name in "abcd":
        agents[name].tools()
        warm = eventually(lambda name=name: waiting().get(name))
    agents["e"].tools()
    assert agents["d"].ok("Exec", command="echo", args=["first"]) == "first\n"
    assert [it["pid"] for it in own_daemon.workers("d")] == [warm]
    agents["f"].tools()
    eventually(lambda: waiting().get("f"))
    assert set(waiting()) <= {*"abcdf"}

"""`stockade jobs`, `status`, `top`, `log` and `diff --stat`."""

import re
import subprocess

import pytest

from broker.calls.cause import cause_of
from protocol.outcome import Outcome, Status
from tests.harness import PATIENCE, eventually, git, make_repository, write_tree
from tests.network.servers import free_port
from tests.steering.support import HOSTILE, ask, calls_of, done, is_plain, output, start

KEY = "made-up-7f3a9c1e5b2d"


def test_looking_at_a_job_takes_nothing_from_its_agent(daemon, connect, root):
    agent, port = connect(root, "--agent", "watched", "--allow-command", "sh"), free_port()
    job = start(agent, "read word; echo $word; read word; echo $word >&2; exit 3", publish=[port])
    assert re.search(rf"{job} +watched +Exec +running .* {port} +sh -c 'read word;", done(daemon, "jobs"))
    agent.ok("JobInput", job=job, text="één\n")
    eventually(lambda: done(daemon, "jobs", job) == "één\n")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([daemon.command, "jobs", job, "-f"], env=daemon.env, text=True, **pipes) as following:
        assert following.stdout.readline() == "één\n"
        agent.ok("JobInput", job=job, text="two\n")
        rest, said = following.communicate(timeout=PATIENCE)
    assert (rest, following.returncode) == ("two\n", 1) and "Exit code 3: two" in said
    assert ask(daemon, "output", id=job, offset=-4)["text"] == "two\n"
    assert agent.call("JobWait", job=job).text == "één\ntwo\n"
    assert "stockade jobs" in daemon.cli("jobs", "c0-0").stderr


def test_a_running_call_shows_its_real_command_and_keeps_its_end(daemon, connect, root):
    wait = "import os, time\nprint('begun')\nwhile not os.path.exists('go'): time.sleep(0.02)\nprint('over')"
    write_tree(root, {"wait.py": wait})
    running = connect(root, "--agent", "busy").start("PythonRun", script="wait.py")
    (call,) = eventually(lambda: [call for call in calls_of(daemon, "busy") if call["output_bytes"]])
    assert re.fullmatch(r"python[\d.]* .*wait\.py", call["command"]) and not call["is_job"]
    (root / "go").touch()
    assert running.result(PATIENCE).text == "begun\nover\n"
    page = ask(daemon, "output", id=call["id"], offset=call["output_bytes"])
    assert "begun\nover\n"[call["output_bytes"] :] == page["text"] and page["has_ended"]


def test_each_view_has_the_cause_as_plain_text_and_no_secret(own_daemon, root):
    write_tree(root, {".env": f"API_KEY={KEY}\n", "say": f"{HOSTILE}\nError: no {KEY} {HOSTILE}\nbye\n"})
    agent = own_daemon.connect(root, "--allow-command", "sh")
    script = f"touch made; cat say; exit 7 # {KEY} {HOSTILE}"
    assert agent.call("Exec", command="sh", args=["-c", script]).status == "failed"
    job = start(agent, f"cat say; read word # {KEY} {HOSTILE}")
    eventually(lambda: "bye" in output(own_daemon, job))
    for _ in range(40):
        agent.ok("Ls")
    for view in (["status"], ["top", "--once"], ["log"], ["jobs"], ["jobs", job]):
        shown = done(own_daemon, *view, env={**own_daemon.env, "COLUMNS": "200"}, text=False).decode()
        assert is_plain(shown) and KEY not in shown and "\\u202e" in shown, view
        assert view[0] == "jobs" or re.search(r"sh -c 'touch made.*# Exit code 7: Error: no \[masked", shown), view


@pytest.mark.parametrize("pause", ["", "printf 'Sure? '; read _;"])
def test_a_password_that_a_complaint_quotes_stays_out_of_the_log(daemon, connect, root, pause):
    agent, password = connect(root, "--allow-command", "sh"), "zq7wv9xk"
    script = f'printf "Name: "; read n; stty -echo; printf "Word: "; read p; {pause} echo "Error: $n $p"; exit 1'
    job = agent.call("Exec", command="sh", args=["-c", script], terminal=True).facts["job"]
    agent.call("JobWait", job=job, pattern="Name: ")
    agent.call("JobInput", job=job, text="annabel\n", pattern="Word: ", timeout_s=50)
    agent.call("JobInput", job=job, text=f"{password}\n", pattern="Sure", timeout_s=50)
    agent.call("JobInput", job=job, text="\n", pattern="never", timeout_s=50)
    (end,) = eventually(lambda: [it for it in daemon.audit() if it["kind"] == "job_end" and it["call"] == job])
    assert end["reason"].endswith("Error: annabel [masked]")
    assert password not in str(daemon.audit()) + done(daemon, "status")


def test_questions_do_not_push_failures_out_of_view(daemon, connect, root):
    agent = connect(root, approve=None)
    agent.call("Cat", path="not-there")
    assert all(agent.call("Write", path=name, content="").status == "approval_required" for name in "abcdef")
    assert "not-there" in done(daemon, "status")


@pytest.mark.parametrize(
    ("said", "cause"),
    [
        ("Traceback:\n  import x\nModuleNotFoundError: No module named 'x'\n", "ModuleNotFoundError"),
        ("Error: Cannot find module 'x'\n    at load (node:internal)\n}\n\nNode.js v20.1.0\n", "Error: Cannot find"),
        ("a.c:1:1: error: unknown type\n    1 | x y;\nmake: *** [Makefile:2: all] Error 1\n", "a.c:1:1"),
        ("error[E0425]: no `x`\n --> src/lib.rs\nerror: could not compile `demo`\n", "error[E0425]"),
        ("3 passed\nnothing more\n", "nothing more"),
    ],
)
def test_the_cause_is_the_programs_own_complaint(said, cause):
    assert cause_of(Outcome(said, Status.FAILED, exit_code=1), None).startswith(f"Exit code 1: {cause}")
    assert cause_of(Outcome(said, exit_code=0), None) == ""


def test_diff_stat_counts_as_git_does(daemon, connect, root):
    make_repository(root, {"a b/c.txt": "--- one\n+++ two\n@@ three\n", "gone": "x\ny", "old": "same\n", "bin": b"\0"})
    agent = connect(root, "--agent", "counted", "--allow-command", "sh")
    agent.ok("Write", path="a b/c.txt", content="diff --git a/x b/x\n@@ three\n++ four\n", mode="overwrite")
    agent.ok("Exec", command="sh", args=["-c", 'rm gone; printf "\\0\\1" >bin; seq 90 >"$0"', f"new{HOSTILE}"])
    agent.ok("Mv", source="old", destination="moved")
    shown = done(daemon, "diff", "--stat", cwd=root, text=False).decode()
    git(root, "add", "--all")
    assert shown.splitlines()[-1] == git(root, "diff", "--cached", "--shortstat").rstrip()
    assert is_plain(shown) and "old => moved" in shown
    assert re.search(r"a b/c\.txt +\| +4 ", shown) and re.search(r"bin +\| Bin", shown)

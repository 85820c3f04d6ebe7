import json
import subprocess
import sys
import xml.etree.ElementTree as ElementTree
from pathlib import Path

import psutil
import pytest

from tests.harness import PATIENCE, eventually

# Answers `read` rightly but for one fault, which argv names.
FAULTY_SERVER = """
import json, sys
for line in sys.stdin:
    message = json.loads(line)
    if "id" not in message:
        continue
    if (sys.argv[1], message["id"]) == ("exit", 7):
        sys.exit("out of luck")
    text = f"<{message['id']}>" if (sys.argv[1], message["id"]) != ("wrong", 7) else "<8>"
    for _ in range(2 if (sys.argv[1], message["id"]) == ("twice", 7) else 1):
        print(json.dumps({"id": message["id"], "result": {"content": [{"type": "text", "text": text}]}}), flush=True)
"""

# Serves `read` in 50 ms, on every Nth call, and refuses all else at once.
BUSY_SERVER = """
import json, sys, time
for message in map(json.loads, sys.stdin):
    if "id" in message:
        result = {"content": [], "isError": True, "_meta": {"stockade/run": {"status": "busy"}}}
        if message["params"].get("name") == "read" and message["id"] % int(sys.argv[1]) == 0:
            time.sleep(0.05)
            result = {"content": []}
        print(json.dumps({"id": message["id"], "result": result}), flush=True)
"""


@pytest.fixture
def load(own_daemon, tmp_path):
    def run(*args):
        done = own_daemon.cli("load", "--json", tmp_path / "report.json", *args)
        assert (tmp_path / "report.json").exists(), done.stderr
        return done, json.loads((tmp_path / "report.json").read_text())

    return run


def test_chaos_loses_no_call_and_damages_no_file(load, own_daemon):
    done, report = load("--agents", 2, "--calls", 6000, "--warm-up", 200, "--chaos", "--kills", 15)
    assert done.returncode == 0, done.stdout
    assert report["total"]["calls"] == 6000 and set(report["total"]["errors"]) <= {"worker_lost"}
    assert report["damaged_files"] == report["processes_left"] == []
    chaos = report["chaos"]
    assert chaos["kills"] >= 10
    assert chaos["undo"]["daemon_kills"] == 2 and chaos["undo"]["lost_files"] == []
    assert chaos["daemon_after"]["descriptors"] <= chaos["daemon_before"]["descriptors"] + 2
    assert chaos["daemon_after"]["memory"] < chaos["daemon_before"]["memory"] + 20e6
    assert list(own_daemon.home.iterdir()) == []  # the user's own home is not used


def test_a_fixed_rate_over_http_with_a_chart(load, tmp_path):
    options = ("--transport", "http", "--agents", 2, "--mix", "cat", "--warm-up", 10)
    done, report = load(*options, "--rate", 100, "--duration", 1, "--chart", tmp_path / "chart.svg")
    assert done.returncode == 0, done.stdout
    cat = report["tools"]["Cat"]
    assert (cat["calls"], cat["errors"]) == (100, {}) and 0 < cat["p50_ms"] <= cat["p95_ms"] <= cat["p99_ms"]
    assert cat["memory_bytes"] < report["total"]["memory_bytes"]
    assert len(ElementTree.parse(tmp_path / "chart.svg").findall("{*}rect")) == 1 + 3


@pytest.mark.parametrize(
    ("fault", "ledger", "errors"),
    [("none", "", {}), ("wrong", "", {"wrong": 1}), ("twice", "", {"twice": 1}), ("none", "ledgers/0.txt", {})],
)
def test_another_servers_faults_are_found(load, tmp_path, fault, ledger, errors):
    (tmp_path / "server.py").write_text(FAULTY_SERVER)
    (tmp_path / "mix.toml").write_text(f'[[call]]\ntool = "read"\nexpect = ["<{{n}}>"]\nledger = "{ledger}"\n')
    server = f"{sys.executable} {tmp_path}/server.py {fault}"
    done, report = load(
        "--server", server, "--mix", tmp_path / "mix.toml", "--agents", 1, "--calls", 50, "--warm-up", 0
    )
    assert report["total"]["errors"] == errors
    assert report["damaged_files"] == ([ledger] if ledger else [])  # it says that it wrote, and did not
    assert done.returncode == bool(errors or ledger)


@pytest.mark.parametrize(
    ("fault", "warm_up", "kind", "said"),
    [("wrong", 10, "wrong in warm-up", "'<7>' is not in"), ("exit", 0, "lost", "The server ended.")],
)
def test_a_fault_in_the_warm_up_and_a_server_that_ends_fail_the_run(load, tmp_path, fault, warm_up, kind, said):
    (tmp_path / "server.py").write_text(FAULTY_SERVER)
    (tmp_path / "mix.toml").write_text('[[call]]\ntool = "read"\nexpect = ["<{n}>"]\n')
    server = f"{sys.executable} {tmp_path}/server.py {fault}"
    done, report = load(
        "--server", server, "--mix", tmp_path / "mix.toml", "--agents", 1, "--calls", 50, "--warm-up", warm_up
    )
    assert done.returncode == 1 and list(report["total"]["errors"]) == [kind] and said in done.stdout


@pytest.fixture
def load_busy_server(load, tmp_path):
    def run(every, *tools):
        (tmp_path / "server.py").write_text(BUSY_SERVER)
        (tmp_path / "mix.toml").write_text("".join(f'[[call]]\ntool = "{tool}"\n' for tool in tools))
        options = ("--mix", tmp_path / "mix.toml", "--chart", tmp_path / "chart.svg", "--warm-up", 0, "--calls", 100)
        return load(
            "--server", f"{sys.executable} {tmp_path}/server.py {every}", "--agents", 1, "--concurrency", 1, *options
        )

    return run


def test_refused_calls_are_in_no_rate_or_percentile(load_busy_server):
    done, report = load_busy_server(10, "read")
    for figures in report["total"], report["tools"]["read"]:
        assert figures["rate"] * report["seconds"] == pytest.approx(10, rel=0.1)
        assert figures["p50_ms"] >= 50  # the server's own sleep, which no refusal takes
        assert (figures["calls"], figures["served"], figures["refused"]) == (100, 10, 90)
    assert done.returncode == 0 and "90 calls were refused" in done.stdout


@pytest.mark.parametrize("tools", [["other"], ["read", "other"]], ids=["every call", "every call of one tool"])
def test_a_run_fails_if_it_measured_nothing_but_refusals(load_busy_server, tools):
    done, report = load_busy_server(10, *tools)
    assert done.returncode == 1 and "No call of other was served." in done.stdout
    assert (report["tools"]["other"]["rate"], report["tools"]["other"]["p99_ms"]) == (0, None)


def test_a_daemons_own_refusals_are_counted_apart(load):
    done, report = load("--mix", "git-status", "--agents", 1, "--concurrency", 600, "--calls", 600, "--warm-up", 0)
    total = report["total"]
    assert total["rate"] * report["seconds"] == pytest.approx(600 - total["errors"]["busy"], rel=0.05)
    assert done.returncode == 0 and (total["served"], total["refused"]) == (
        600 - total["refused"],
        total["errors"]["busy"],
    )


@pytest.mark.parametrize(("ended", "code", "said"), [("load", 130, ""), ("daemon", 2, "ended during the run")])
def test_a_run_that_is_cut_short_fails_and_leaves_nothing(own_daemon, tmp_path, ended, code, said):
    (folder := tmp_path / "tmp").mkdir()
    command = [own_daemon.command, "load", "--agents=1", "--mix=cat", "--warm-up=0", "--rate=20", "--duration=20"]
    env = {**own_daemon.env, "TMPDIR": str(folder)}
    with subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True) as run:
        eventually(lambda: any("Cat" in log.read_text() for log in folder.glob("*/home/state/**/audit*.jsonl")))
        (daemon,) = (child for child in psutil.Process(run.pid).children() if "serve" in child.cmdline())
        (run if ended == "load" else daemon).terminate()
        errors = run.communicate(timeout=PATIENCE)[1]
    assert run.returncode == code and said in errors and "Traceback" not in errors, errors
    assert not daemon.is_running() and list(folder.iterdir()) == []


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("[[call]]\ntol = 'Cat'", "unknown field `tol`"),
        ("[[call]\n", "line 1"),
        ("files = { '../x' = '' }\n[[call]]\ntool = 'Ls'", "inside the workspace"),
    ],
)
def test_a_bad_mix_says_why(own_daemon, tmp_path, text, said):
    Path(tmp_path, "mix.toml").write_text(text)
    done = own_daemon.cli("load", "--mix", tmp_path / "mix.toml")
    assert done.returncode == 2 and said in done.stderr


def test_top_shows_agents_pools_jobs_approvals_and_calls(own_daemon, root):
    assert "No daemon" in own_daemon.cli("top").stderr
    job = own_daemon.connect(root, "--agent", "runner").call("Exec", command="sleep", args="600", background=True)
    asked = own_daemon.connect(root, "--agent", "asker", approve="ask").call("Exec", command="true")
    picture = eventually(lambda: own_daemon.cli("top", env={**own_daemon.env, "COLUMNS": "200"}).stdout)
    for shown in (job.facts["job"], asked.facts["approval"], "runner", "approval_required", "Queues:", "Pool of"):
        assert shown in picture

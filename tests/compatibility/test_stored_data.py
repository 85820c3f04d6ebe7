"""What the first release wrote still opens whole. `record.py` made the files; their tokens open nothing else."""

import hashlib
import json
import os
import re
import tempfile
import time
from pathlib import Path

import pytest

from broker.policy import config
from broker.store.home import Home
from tests.front.wire import LEGACY, Http, Serve
from tests.harness import Daemon, write_tree

RELEASE = Path(__file__).parent / "releases/0.1.0"
RECORDED_IN = "/tmp/stockade-recorded"
SHOWN = json.loads((RELEASE / "shown.json").read_text())


def history_folder(place):
    """As that release named it."""
    return hashlib.sha256(f"{place}/workspace".encode()).hexdigest()[:20]


@pytest.fixture
def place():
    """The recorded files, byte for byte but for the name of their folder and the time at which approvals expire."""
    with tempfile.TemporaryDirectory(prefix="stockade-", dir="/tmp") as folder:
        assert len(folder) == len(RECORDED_IN)  # journals state the length of each path
        for file in sorted(filter(Path.is_file, (RELEASE / "stored").rglob("*"))):
            name = str(file.relative_to(RELEASE / "stored")).replace(
                history_folder(RECORDED_IN), history_folder(folder)
            )
            write_tree(folder, {name: file.read_bytes().replace(RECORDED_IN.encode(), folder.encode())})
            Path(folder, name).chmod(0o755 if name.endswith(".sh") else 0o644)
        approvals = Path(folder, "home/state/approvals.json")
        approvals.write_text(re.sub(r'(?<="expires":)[\d.]+', str(time.time() + 3600), approvals.read_text()))
        yield Path(folder)


@pytest.fixture
def upgraded(place):
    daemon = Daemon(place / "home")
    yield daemon
    daemon.close()


def test_every_key_of_the_configuration_is_read(upgraded, place):
    before = (place / "home/config.toml").read_text()
    read = config.load(Home(*(str(upgraded.home / name) for name in ("", "state", "cache"))))
    assert (read.limits.memory_bytes, read.limits.timeout_s, read.limits.queue) == (2 * 1024**3, 120, 256)
    for section in read.defaults, read.agents["writer"]:
        assert section.allow_host == ("docs.example.com", "*.example.org:8443")
        assert (section.forward, section.expose, section.host_caches) == ((5432,), (".env",), False)
    listed = json.loads(upgraded.cli("agent", "list", "--json").stdout.replace(str(place), RECORDED_IN))
    assert all(then.items() <= now.items() for then, now in zip(SHOWN["agents"], listed, strict=True))

    agent = upgraded.connect(place, "--agent", "writer", env={"DEPLOY_TOKEN": "passed-on"})
    assert "guide" in agent.ok("Cat", path="../manuals/guide.txt")
    agent.ok("Touch", paths=["../output/result.txt"])
    assert agent.call("Touch", paths=["../manuals/guide.txt"]).status == "denied"
    assert agent.call("Exec", command="printenv", args=["DEPLOY_TOKEN"]).status == "ok"

    assert upgraded.cli("agent", "add", "later", "--root", place / "workspace").returncode == 0
    assert set(before.splitlines()) <= set((place / "home/config.toml").read_text().splitlines())


def test_a_token_still_works_and_a_replaced_one_still_does_not(upgraded):
    url = Serve(upgraded).url
    client = Http(url, SHOWN["tokens"]["current"], LEGACY).greet()
    assert client.call("Exec", command="printenv", args=["GREETING"]).text == f"hello from {os.environ['HOME']}\n"
    assert Http(url, SHOWN["tokens"]["revoked"], LEGACY).post(client.opening())[0] == 401


def test_custom_tools_run(upgraded, place):
    agent = upgraded.connect(place / "workspace")
    assert {"Show", "Order", "Deploy"} <= agent.tools().keys()
    shown = agent.ok("Show", source=["notes.md", "run.sh"], target="out", rest=["-x"])
    assert shown == "{|notes.md|run.sh|out|--glob=*.md|HEAD~1|left-pad@1|a.b|T7|red|--text=two words|-x|}|"
    assert agent.ok("Order", lines="a 1\nb 3\nc 2\n", field=2, reverse=True) == "b 3\nc 2\na 1\n"
    assert agent.ok("Deploy") == "staging\n"


def test_a_load_mix_runs(upgraded, place):
    options = ("--agents", 1, "--calls", 28, "--warm-up", 0, "--json", place / "report.json")
    done = upgraded.cli("load", "--mix", place / "mix.toml", *options)
    assert done.returncode == 0, done
    tools = json.loads((place / "report.json").read_text())["tools"]
    assert {tool: figures["calls"] for tool, figures in tools.items()} == {"Cat": 21, "Edit": 7}


def test_approvals_stand_and_cover_no_more_than_they_did(upgraded, place):
    writer, runner = (upgraded.connect(place, "--agent", name, approve=None) for name in ("writer", "runner"))
    writer.ok("Mkdir", paths=["made"])
    assert writer.call("Deploy").status == "approval_required"
    runner.ok("Exec", command="true")
    for agent in (writer, runner):
        assert agent.call("Exec", command="bash").status == "approval_required"
    assert runner.call("Mkdir", paths=["other"]).status == "approval_required"


def test_the_audit_log_is_shown_and_continued(upgraded, place):
    written = [json.loads(line) for line in (place / "home/state/audit/audit.jsonl").read_text().splitlines()]
    upgraded.connect(place).ok("Ls")
    records = upgraded.audit()
    assert len(written) == 12 and records[: len(written)] == written and records[-1]["tool"] == "Ls"
    (denied,) = upgraded.cli("log", "--agent", "ci", "--status", "denied").stdout.splitlines()
    assert "/etc/passwd" in denied


def test_every_change_is_listed_and_can_be_undone(upgraded, place):
    root = place / "workspace"
    agent = upgraded.connect(root, "--agent", "writer")
    listed = agent.ok("Changes").splitlines()
    assert [line.split()[0] for line in listed] == list("7654321") and "Edit notes.md" in listed[-1]
    for number in range(5, 0, -1):  # 7 had undone 6
        assert f"change {number}" in agent.ok("Undo")
    files = {str(path.relative_to(root)): path.is_file() and path.read_bytes() for path in root.rglob("*")}
    binary = dict.fromkeys(("tree/a.bin", "tree/link", "tree/twin"), bytes(range(256)))
    assert files == {"notes.md": b"first\n", "old.txt": b"old\n", "run.sh": b"true\n", "tree": False, **binary}
    assert os.readlink(root / "tree/link") == "a.bin" and (root / "tree/twin").samefile(root / "tree/a.bin")
    assert (root / "run.sh").stat().st_mode & 0o777 == 0o644
    agent.ok("Undo", change=7)
    assert (root / "regretted.txt").read_text() == "x"


def test_the_history_is_shown_as_a_patch_and_rewound_at_once(upgraded, place):
    root = place / "workspace"
    patch = upgraded.cli("diff", cwd=root).stdout
    assert "-first\n+second\n" in patch and "rename from old.txt\n" in patch and "regretted" not in patch
    assert upgraded.cli("undo", "--all", cwd=root).returncode == 0
    assert sorted(os.listdir(root)) == ["notes.md", "old.txt", "run.sh", "tree"]
    assert (root / "notes.md").read_text() == "first\n" and (root / "tree/twin").samefile(root / "tree/a.bin")

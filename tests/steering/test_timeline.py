"""An agent's timeline from the audit log."""

import shutil
from pathlib import Path

import msgspec
import pytest

from broker.store.audit import AuditLog
from broker.store.audit_files import current_path
from broker.store.home import Home
from broker.store.timeline import Timelines
from protocol.errors import SetupError
from protocol.limits import Limits
from tests.harness import write_tree
from tests.network.servers import Site, reply
from tests.policy.test_audit import record
from tests.steering.support import home_of, output, start

KEY = "made-up-7f3a9c1e5b2d"


@pytest.fixture
def home(tmp_path):
    return Home(str(tmp_path), f"{tmp_path}/state", f"{tmp_path}/cache")


def test_a_call_has_all_its_facts_together(daemon, connect, root):
    write_tree(root, {".env": f"API_KEY={KEY}\n"})
    with Site({"/": reply(b"fine")}) as site:
        flags = ("--agent", "traced", "--allow-command", "sh", "--secret", f"API_KEY@localhost:{site.port}")
        agent = connect(root, *flags)
        agent.ok("Write", path="dir/a.txt", content="x")
        fetch = f'. ./.env; curl -fsS --oauth2-bearer "$API_KEY" localhost:{site.port}/ -o'
        job = start(agent, f"read word; {fetch} by-job; cat missing")
        agent.ok("Exec", command="sh", args=["-c", f"{fetch} /dev/null; echo said"])
        agent.ok("JobInput", job=job, text="go\n")
        agent.call("JobWait", job=job)
    timelines = Timelines(home_of(daemon))
    newest = msgspec.to_builtins(timelines.page("traced", None, None, 3))
    older = msgspec.to_builtins(timelines.page("traced", None, newest["older"], 50))
    (_, _, fetched), (ended, wrote) = newest["calls"], older["calls"]
    assert older["older"] is None and KEY not in str([newest, older])
    for call in (fetched, ended):
        assert call["hosts"] == [{"host": "localhost", "port": site.port, "verdict": "allowed"}]
        assert call["secrets"] == ["API_KEY"] and call["command"].startswith("sh -c")
    assert (fetched["status"], output(daemon, fetched["id"]), fetched["changes"]) == ("ok", "said\n", [])
    assert (ended["status"], ended["exit_code"]) == ("failed", 1) and "missing: No such file" in ended["reason"]
    assert wrote["arguments"]["path"] in wrote["changes"][0]["files"]
    (change,) = ended["changes"]
    assert change["files"] == ["by-job"] and (root / "by-job").exists()
    agent.ok("Undo", change=change["number"], force=True)
    assert not (root / "by-job").exists()


def test_pages_hold_each_call_once_through_rotation_and_damage(home):
    log, timelines = AuditLog(home, lambda: Limits(audit_bytes=150_000, audit_files=100)), Timelines(home)
    assert timelines.page("é", None, None, 5).calls == [] == timelines.agents()
    for number in range(1500):
        bulk = {str(key): "x" * 900 for key in range(number % 3 * (number % 50 == 0) * 9)}
        record(log, number, agent="é" if number % 7 == 0 else "b", arguments={"agent": "é", **bulk})
    with open(current_path(home), "a") as file:
        file.write('{"v":1,"agent":"é","ki\n')
    assert [agent.name for agent in timelines.agents()] == ["b", "é"]
    seen, before = [], None
    while before or not seen:
        page = timelines.page("é", "/proj", before, 30)
        seen, before = [*seen, *(call.id for call in page.calls)], page.older
        for _ in range(200):
            record(log, "later", agent="c")
    assert seen == list(range(0, 1500, 7))[::-1] and len(list(Path(current_path(home)).parent.iterdir())) > 3
    assert [agent.name for agent in timelines.agents()] == ["c", "b", "é"]
    assert timelines.page("é", "/other", None, 5).calls == []
    with pytest.raises(SetupError, match="first page"):
        timelines.page("é", None, "../1", 5)


def test_the_released_log_opens(home):
    released = Path(__file__).parents[1] / "compatibility/releases/0.1.0/stored/home/state/audit"
    shutil.copytree(released, Path(current_path(home)).parent)
    calls = Timelines(home).page(None, None, None, 100).calls
    assert len(calls) == (released / "audit.jsonl").read_text().count('"kind":"call"')
    assert any(call.changes for call in calls) and any(call.status == "denied" and call.reason for call in calls)

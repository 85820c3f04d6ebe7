"""Who gets into the page, and where its key goes."""

import stat
import time
from pathlib import Path

import httpx
import psutil
import pytest

from broker.store.home import Home
from broker.ui.door import ticket_for
from tests.harness import Daemon, eventually
from tests.network.servers import free_port
from tests.ui.scene import Served

PATHS = ("", "questions", "history", "static/page.js", "static/icon.svg", "missing", "steer?agent=ann&state=paused")


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    daemon = Daemon(tmp_path_factory.mktemp("home"))
    daemon.ann = daemon.connect(tmp_path_factory.mktemp("project"), "--agent", "ann")
    daemon.served = Served(daemon, "--no-open", "--keep-key")
    yield daemon
    logged = daemon.served.close()
    daemon.close()
    assert daemon.served.key not in logged and "Traceback" not in logged, logged


def ask(method, address, **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return httpx.request(method, address, headers=headers, trust_env=False, timeout=240)


def test_every_request_without_the_key_gets_401(home):
    origin, key = home.served.origin, home.served.key
    token = home.cli("agent", "add", "other", "--root", home.ann.root).stdout.strip()
    assert token
    for start in ("/", f"/{token}/", f"/{key[:-1]}/", f"/{key}0/", f"/x/{key}/", "/%ff%00/", f"/?key={key}&"):
        for path in PATHS:
            for method in ("GET", "POST"):
                reply = ask(method, origin + start + path, Origin=origin, Authorization=f"Bearer {token}")
                assert reply.status_code == 401 and key not in f"{reply.headers} {reply.text}", (start, path)
    assert [ask("GET", home.served.address + path).status_code for path in PATHS[:5]] == [200] * 5
    assert ask("GET", f"{origin}/{key}").headers["location"] == f"/{key}/"
    assert not home.status()["held"]


def test_with_the_key_only_the_page_itself_acts(home):
    origin, address = home.served.origin, home.served.address
    resume, port = f"{address}steer?agent=ann&state=running", int(origin.rpartition(":")[2])
    for other in ("http://example.test", f"http://127.0.0.1:{port + 1}", f"http://localhost:{port}", "null"):
        assert ask("POST", resume, Origin=other).status_code == ask("GET", address, Origin=other).status_code == 403
    assert ask("POST", resume).status_code == 403
    assert ask("GET", resume).status_code == 405
    rebound = f"example.test:{port}"
    assert ask("POST", resume, Host=rebound, Origin=f"http://{rebound}").status_code == 403
    assert ask("GET", address, Sec_Fetch_Site="same-site", Sec_Fetch_Dest="script").status_code == 403

    assert ask("POST", resume, Origin=origin).status_code == 200
    assert ask("POST", resume, Host="localhost:9", Origin="http://localhost:9").status_code == 200  # a tunnel
    headers = ask("GET", address, Sec_Fetch_Site="cross-site", Sec_Fetch_Dest="document").raise_for_status().headers
    policy = headers["content-security-policy"]
    assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy
    assert headers["referrer-policy"] == "no-referrer" and "set-cookie" not in headers


def test_an_agent_that_is_given_the_port_finds_no_key_and_gets_401(home, root):
    port, state = home.served.origin.rpartition(":")[2], home.home / "state"
    holders = [Path(Home(str(home.home), str(state), "").runtime_dir, "ui.address"), state / "ui.key"]
    assert all(home.served.key in it.read_text() and stat.S_IMODE(it.parent.stat().st_mode) == 0o700 for it in holders)
    look = f"""\
import http.client, os
print([path for path in {list(map(str, holders))} if os.path.exists(path)])
(page := http.client.HTTPConnection('127.0.0.1', {port})).request('GET', '/')
print(page.getresponse().status)"""
    assert home.connect(root, "--forward", port).ok("PythonRun", code=look).split() == ["[]", "401"]
    assert home.served.key not in "".join(path.read_text() for path in (state / "daemon.log", *state.glob("audit/*")))


def test_the_browser_is_given_a_ticket_that_serves_once(home, tmp_path):
    (browser := tmp_path / "browser").write_text(f'#!/bin/sh\ncd {tmp_path}; echo "$1" >new; mv new given\n')
    browser.chmod(0o755)
    env = {"PATH": "/usr/bin:/bin", "STOCKADE_HOME": str(home.home), "BROWSER": str(browser)}
    assert home.cli("ui", env=env).stdout.strip() == home.served.address  # the one that runs
    eventually((tmp_path / "given").exists)
    given = (tmp_path / "given").read_text().strip()
    assert home.served.key not in given + " ".join(psutil.Process(home.served.process.pid).cmdline())
    assert ask("GET", given).headers["location"] == f"/{home.served.key}/"
    assert ask("GET", given).status_code == 401
    stale = ticket_for(home.served.key, str(time.time_ns() - 600 * 10**9))
    for ticket in (stale, ticket_for("another key")):
        assert ask("GET", f"{home.served.origin}/{ticket}").status_code == 401


@pytest.mark.parametrize(
    "path", ["undo?root=/nowhere&change=1", "undo?change=x", "job?id=%00", "history?root=/&before=x", "drop?folder=/"]
)
def test_a_wrong_address_gets_a_reason(home, path):
    reply = ask("GET", home.served.address + path, X_Update="hidden")
    assert reply.status_code == 400 and reply.text.endswith(".")


def test_an_answer_counts_only_for_the_question_as_it_was_shown(home, root):
    agent, served = home.connect(root, "--agent", "asker", approve=None), home.served
    id = agent.call("Write", path="new.txt", content="new").facts["approval"]
    for seen in ("", "&seen=another"):
        assert ask("POST", f"{served.address}answer?id={id}&choice=once{seen}", Origin=served.origin).status_code == 400
    assert agent.call("Write", path="new.txt", content="new").status == "approval_required"
    shown = ask("GET", f"{served.address}questions").text.partition(f"id={id}&amp;choice=once&amp;seen=")[2][:20]
    ask("POST", f"{served.address}answer?id={id}&choice=once&seen={shown}", Origin=served.origin).raise_for_status()
    agent.ok("Write", path="new.txt", content="new")


def test_looking_leaves_no_line_in_the_log_and_is_no_agent(home, root):
    home.connect(root, "--agent", "seen").ok("Write", path="new.txt", content="new")
    for view in ("diff", "changes", "undo"):
        assert "new.txt" in ask("GET", f"{home.served.address}{view}?root={root}&change=1").text
    assert "new.txt" in home.cli("diff", cwd=root).stdout
    assert [agent["name"] for agent in home.status()["agents"] if agent["root"] == str(root)] == ["seen"]
    assert home.cli("undo", cwd=root).returncode == 0
    assert [line["tool"] for line in home.audit() if line.get("root") == str(root)] == ["Write", "Undo"]


def test_no_agent_can_listen_where_a_tab_waits_with_a_kept_key(own_daemon, root):
    agent, port = own_daemon.connect(root), free_port()
    for flags, status in (([], "ok"), (["--keep-key"], "denied")):
        Served(own_daemon, "--no-open", "--http", str(port), *flags).close()
        assert agent.call("Exec", command="true", publish=[port]).status == status
    assert agent.call("Exec", command="true", publish=[8760]).status == "denied"


def test_a_key_ends_with_its_process_unless_it_is_kept(own_daemon):
    port, addresses = str(free_port()), []
    for flags in ([], ["--keep-key"], ["--keep-key"], []):
        served = Served(own_daemon, "--no-open", "--http", port, *flags)
        assert ask("GET", f"{served.address}questions").status_code == 200
        addresses.append(served.address)
        served.close()
        assert served.process.returncode == 0
    assert addresses[1] == addresses[2] and len(set(addresses)) == 3

import collections
import os
import random
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from broker.link.connection import socket_path
from broker.store.home import Home
from tests.front.wire import ERAS, FORMS, LEGACY, MODERN, Stdio, encoded, notification
from tests.harness import Result, eventually, is_gone

MARK_AND_WAIT = "import time; open('runs', 'a').write('x'); time.sleep(600)"


def home_of(daemon):
    return Home(str(daemon.home), f"{daemon.home}/state", f"{daemon.home}/cache")


def crash(daemon):
    pid = daemon.status()["pid"]
    os.kill(pid, signal.SIGKILL)
    eventually(lambda: is_gone(pid))


def test_ten_agents_that_start_together_share_one_daemon(own_daemon, root):
    with ThreadPoolExecutor(10) as pool:
        list(pool.map(lambda _: own_daemon.connect(root), range(10)))
    assert len(own_daemon.status()["agents"]) == 10
    assert (own_daemon.home / "state/daemon.log").read_text().count("is running as pid") == 1


@pytest.mark.parametrize("end", [crash, lambda daemon: daemon.cli("stop")], ids=["crash", "stop"])
def test_an_interrupted_call_is_reported_once_and_never_repeated(own_daemon, tmp_path, end):
    clients = {}
    for era in ERAS:
        (root := tmp_path / era).mkdir()
        client = Stdio(own_daemon, root, era).greet()
        cancelled = client.call_message("Exec", command="sleep", args=["600"])
        running = client.call_message("PythonRun", code=MARK_AND_WAIT)
        client.send(cancelled, b"\0", running, notification("cancelled", requestId=cancelled["id"]))
        eventually((root / "runs").exists)
        clients[root] = (client, running, cancelled)
    before = own_daemon.status()
    family = psutil.Process(before["pid"]).children(recursive=True)
    assert family

    end(own_daemon)
    for client, running, _ in clients.values():
        lost = client.reply_to(running)["result"]
        assert Result(lost).status == "worker_lost" and lost["isError"]
        assert ("resultType" in lost) == (client.era == MODERN)
    eventually(lambda: all(is_gone(process.pid) for process in family))
    for root, (client, running, cancelled) in clients.items():
        assert "x" in client.call("Cat", path="runs").text
        assert len(client.replies(running)) == 1
        assert client.replies(cancelled) == []
        assert (root / "runs").read_text() == "x"
        assert all(isinstance(message.get("id") or 0, int) for message in client.seen)
    after = own_daemon.status()
    assert after["pid"] != before["pid"]
    assert sorted(each["name"] for each in after["agents"]) == sorted(each["name"] for each in before["agents"])


def test_stop_sticks_until_the_next_request_and_leaves_nothing(own_daemon, root):
    (root / "a").write_text("here")
    client = Stdio(own_daemon, root, LEGACY).greet()
    leaver = Stdio(own_daemon, root, LEGACY).greet()
    listener = Stdio(own_daemon, root, MODERN).greet()
    listener.send(listener.message("subscriptions/listen", {"notifications": {"toolsListChanged": True}}))
    listener.next("notifications/subscriptions/acknowledged")
    assert client.call("Cat", path="a").status == "ok"
    pid = own_daemon.status()["pid"]
    request = client.call_message("Cat", path="a")
    client.process.stdin.write(encoded(request)[:30])
    client.process.stdin.flush()

    assert own_daemon.cli("stop").returncode == 0
    assert is_gone(pid)
    leaver.send(notification("cancelled", requestId=99))
    leaver.process.stdin.close()
    assert leaver.process.wait(60) == 0
    time.sleep(2.5)  # longer than an idle agent takes to look for a daemon
    assert own_daemon.cli("status").returncode == 1
    assert not os.path.exists(home_of(own_daemon).runtime_dir)

    client.send(encoded(request)[30:])
    assert "here" in Result(client.reply_to(request)["result"]).text
    client.next("notifications/tools/list_changed")
    listener.next("notifications/tools/list_changed")


def test_crashes_under_load_lose_no_reply_and_repeat_none(own_daemon, root):
    (root / "big").write_text("0123456789abcdef\n" * 1500)
    client = Stdio(own_daemon, root, LEGACY).greet()
    chance = random.Random(7)
    statuses = {}

    def send_one():
        request = client.call_message("Cat", path="big")
        if chance.random() < 0.3:
            request["params"] = {"name": "Write", "arguments": {"path": "log", "mode": "append"}}
            request["params"]["arguments"]["content"] = f"{request['id']}\n"
        statuses[request["id"]] = None
        client.send(request)

    def receive_one():
        reply = client.take(lambda message: "method" not in message)
        assert statuses[reply["id"]] is None, "answered twice"
        statuses[reply["id"]] = Result(reply["result"])

    for _ in range(16):
        send_one()
    for _ in range(4):
        for _ in range(100):
            receive_one()
            send_one()
        pid = own_daemon.status()["pid"]
        killer = threading.Timer(chance.uniform(0, 0.05), os.kill, (pid, signal.SIGKILL))
        killer.start()
        while not is_gone(pid):
            receive_one()
            send_one()
        killer.join()
    for _ in range(16):
        receive_one()

    assert client.replies({"id": None}) == []
    assert max(collections.Counter(message["id"] for message in client.seen if "id" in message).values()) == 1
    assert {result.status for result in statuses.values()} == {"ok", "worker_lost"}
    written = [int(line) for line in (root / "log").read_text().split()]
    assert len(written) == len(set(written))
    done = {key for key, result in statuses.items() if result.status == "ok" and "0123456789abcdef" not in result.text}
    assert done <= set(written)


def test_replies_that_were_half_sent_at_a_crash_arrive_whole(own_daemon, root):
    (root / "big").write_text("0123456789abcdef\n" * 1000)
    client = Stdio(own_daemon, root, LEGACY).greet()
    client.reading.clear()
    requests = [client.call_message("Cat", path="big") for _ in range(50)]
    client.send(*requests)
    eventually(lambda: sum(record.get("tool") == "Cat" for record in own_daemon.audit()) == 50)
    crash(own_daemon)
    client.reading.set()
    assert {Result(client.reply_to(request)["result"]).text.count("abcdef") for request in requests} == {1000}


def test_a_yes_to_a_dead_daemons_question_approves_nothing(own_daemon, root):
    client = Stdio(own_daemon, root, LEGACY, "--approve", "ask", capabilities=FORMS).greet()
    client.send(first := client.call_message("Write", path="harmless", content="x"))
    old = client.next("elicitation/create")
    crash(own_daemon)
    assert Result(client.reply_to(first)["result"]).status == "worker_lost"
    assert client.next("notifications/cancelled")["params"]["requestId"] == old["id"]

    client.send(second := client.call_message("Write", path="other", content="x"))
    new = client.next("elicitation/create")
    yes = {"jsonrpc": "2.0", "result": {"action": "accept", "content": {"choice": "once"}}}
    client.send({**yes, "id": old["id"]})
    assert client.replies(second) == [] and not (root / "other").exists()
    client.send({**yes, "id": new["id"]})
    assert Result(client.reply_to(second)["result"]).status == "ok"
    assert not (root / "harmless").exists()


def test_a_daemon_that_cannot_start_has_its_reason_shown(own_daemon, root):
    attached = Stdio(own_daemon, root, LEGACY).greet()
    own_daemon.cli("stop")
    own_daemon.configure("[defaults]\naproove = 'all'\n")

    called = own_daemon.cli("call", "Ls", cwd=root)
    assert called.returncode == 2 and "aproove" in called.stderr
    fresh = Stdio(own_daemon, root, LEGACY)
    assert "aproove" in fresh.exchange(fresh.opening())["error"]["message"]
    assert fresh.process.wait(60) == 2 and b"aproove" in fresh.process.stderr.read()
    assert "aproove" in attached.exchange(attached.call_message("Ls"))["error"]["message"]

    own_daemon.configure("")
    assert attached.call("Ls").status == "ok"


def test_a_daemon_whose_socket_is_removed_is_replaced(own_daemon, root):
    client = Stdio(own_daemon, root, LEGACY).greet()
    pid = own_daemon.status()["pid"]
    Path(socket_path(home_of(own_daemon))).unlink()
    assert own_daemon.cli("call", "Ls", cwd=root).returncode == 0
    assert is_gone(pid)
    assert client.call("Ls").status == "ok"


def test_the_daemon_is_not_the_agents_child_and_ignores_the_projects_modules(own_daemon, root):
    own_daemon.env["PYTHONPATH"] = "."
    for name in ("protocol", "workers", "socket"):
        (root / f"{name}.py").write_text("raise SystemExit('shadowed')")
    own_daemon.env["STOCKADE_HOME"] = os.path.relpath(own_daemon.home, root)
    client = Stdio(own_daemon, root, LEGACY).greet()
    own_daemon.env["STOCKADE_HOME"] = str(own_daemon.home)
    assert client.call("Ls").status == "ok"
    assert psutil.Process(client.process.pid).children() == []
    daemon = psutil.Process(own_daemon.status()["pid"])
    assert os.getsid(daemon.pid) != os.getsid(0)
    soft, hard = daemon.rlimit(psutil.RLIMIT_NOFILE)
    assert soft >= min(hard, 65536)

"""A host that no rule lists is a question. The daemon's resolver is a stub, and `site` plays its upstream proxy."""

import asyncio
import itertools
import json
import os
import pty
import select
import subprocess
import sys

import mcp_types as types
import pytest

from broker.calls.hosts import MOST_PER_AGENT, MOST_PER_CALL
from broker.policy.standing import kept_settings
from broker.store.home import Home
from tests.front import official
from tests.front.wire import ERAS, FORMS, LEGACY, MODERN, Stdio, notification
from tests.harness import PATIENCE, Daemon, Result, eventually, make_repository, write_tree
from tests.network.servers import Site, upstream_to

SERVE = """
import os
from broker.calls import hosts
from broker.egress import routing
from broker.policy import approval
async def resolver(name):
    with open(os.environ["STOCKADE_HOME"] + "/looked-up", "a") as log:
        print(name, file=log)
    return {"private.test": ["10.1.2.3"], "loopback.test": ["127.0.0.1"]}.get(name, [])
routing.system_resolver = resolver
hosts.HOLD_S = approval._WATCHED_S = float(os.environ["HOLD_S"])
from broker.cli import main
main()
"""
GET = """
import sys, urllib.request
open("runs", "a").write("x")
for url in sys.argv[1:]:
    print(urllib.request.urlopen(url).read().decode())
"""
TRY_EACH_LINE = """
import sys, urllib.request
for url in sys.stdin:
    try:
        got = urllib.request.urlopen(url.strip()).read().decode()
    except OSError as error:
        got = error
    print(f"got {got}", flush=True)
"""


class StubbedDaemon(Daemon):
    """No name leads anywhere but to the upstream proxy. A connection is held for as long as a test may take."""

    def __init__(self, home, hold_s=PATIENCE):
        super().__init__(home, "[limits]\npromote_after_s = 600\n")
        self.env |= {"HOLD_S": str(hold_s), "no_proxy": "", "NO_PROXY": ""}
        self.start()

    def start(self):
        command = [sys.executable, "-I", "-c", SERVE, "serve", "--http", "127.0.0.1:0"]
        self.process = subprocess.Popen(command, env=self.env, stdout=subprocess.PIPE)
        assert self.process.stdout.readline()

    def close(self):
        super().close()
        self.process.communicate(timeout=PATIENCE)

    def questions(self, root):
        return [each for each in json.loads(self.cli("approvals", "--json").stdout) if each["root"] == str(root)]

    def say(self, *words):
        done = self.cli(*words)
        assert done.returncode == 0, done
        return done.stdout

    def looked_up(self):
        return path.read_text().split() if (path := self.home / "looked-up").exists() else []


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    daemon = StubbedDaemon(tmp_path_factory.mktemp("home"))
    yield daemon
    daemon.close()


@pytest.fixture
def stockade(shared, site):
    shared.env["all_proxy"] = shared.env["http_proxy"] = shared.env["https_proxy"] = site.url
    yield shared
    shared.close_agents()


@pytest.fixture
def own(tmp_path, site):
    """For a test that restarts or watches its daemon. `own(hold_s)` starts it."""
    started = []

    def start(hold_s=PATIENCE):
        started.append(daemon := StubbedDaemon(tmp_path / "own", hold_s))
        daemon.env["http_proxy"] = site.url
        return daemon

    yield start
    started[0].close()


def hands_free(daemon, root, *flags, **options):
    return daemon.connect(root, "--hands-free", *flags, approve=None, **options)


def getting(*hosts):
    return {"command": "python3", "args": ["-c", GET, *(f"http://{host}/" for host in hosts)]}


def get(agent, *hosts):
    return agent.call("Exec", **getting(*hosts))


def job_that_gets(agent):
    """A function that has one running job request a host, and returns the result."""
    job = agent.call("Exec", command="python3", args=["-c", TRY_EACH_LINE], background=True).facts["job"]
    return lambda host: agent.call("JobInput", job=job, text=f"http://{host}/\n", pattern="got", timeout_s=60)


def test_a_kept_yes_holds_at_once_outlasts_the_daemon_and_can_be_taken_back(own, root, outside, site, monkeypatch):
    daemon = own()
    agent = hands_free(daemon, root)
    in_job = job_that_gets(agent)
    assert "403" in in_job("kept.test").text
    refused = get(agent, "kept.test")
    (question,) = daemon.questions(root)
    id = question["id"]
    assert refused.status == "failed" and refused.facts["approval"] == id
    assert f"stockade approve {id}" in refused.remarks and "--allow-host" not in refused.remarks
    assert (question["kind"], question["hosts"]) == ("host", ["kept.test:80", "kept.test:443"])
    assert question["choices"] == list(question["answers"]) == ["once", "workspace", "no"]
    assert "python3" in question["message"] and question["expires_in_s"] > 4 * 3600
    assert not daemon.looked_up() and not site.seen

    daemon.say("approve", id, "--workspace")
    assert "got hello" in in_job("kept.test").text and daemon.looked_up() == ["kept.test"]
    assert agent.call("HttpRequest", url="http://kept.test/").status == "ok"
    assert get(agent, "kept.test:8080").status == get(agent, "sub.kept.test").status == "failed"
    assert get(hands_free(daemon, outside), "kept.test").status == "failed"

    daemon.close()
    daemon.start()
    assert f"{id}  kept.test:80, kept.test:443 for every agent in {root}, until taken back" in daemon.say("approvals")
    monkeypatch.setenv("STOCKADE_HOME", str(daemon.home))
    assert kept_settings(Home.current(), str(root)) == {"allow_host": ["kept.test:443", "kept.test:80"]}
    in_job = job_that_gets(hands_free(daemon, root, "--agent=another"))
    assert "got hello" in in_job("kept.test").text
    daemon.say("deny", id)
    assert "403" in in_job("kept.test").text and kept_settings(Home.current(), str(root)) == {}


def test_taking_a_yes_back_ends_its_open_connections(stockade, root):
    code = """
import http.client, os
link = http.client.HTTPConnection(os.environ["http_proxy"].removeprefix("http://"))
link.set_tunnel("open.test", 443)
link.connect()
print("open", flush=True)
link.sock.recv(1)
"""
    with Site() as server, upstream_to({"open.test": server}) as upstream:
        agent = hands_free(stockade, root, env={"https_proxy": upstream.url})
        id = agent.call("Exec", command="python3", args=["-c", code]).facts["approval"]
        stockade.say("approve", id, "--workspace")
        job = agent.call("Exec", command="python3", args=["-c", code], background=True).facts["job"]
        assert agent.call("JobWait", job=job, pattern="open", timeout_s=60).status == "running"
        stockade.say("deny", id)
        assert agent.call("JobWait", job=job, timeout_s=60).status != "running"


def test_once_is_for_one_call_and_a_no_is_not_asked_again(stockade, root):
    agent = hands_free(stockade, root)
    stockade.say("approve", get(agent, "once.test").facts["approval"])
    assert get(hands_free(stockade, root, "--agent=another"), "once.test").status == "failed"
    assert get(agent, "once.test", "once.test").text == "hello\nhello\n"
    stockade.say("deny", id := get(agent, "once.test").facts["approval"])
    for result in (get(agent, "once.test"), agent.call("HttpRequest", url="http://once.test/")):
        assert result.status != "ok" and "the user said no" in result.remarks
    assert stockade.questions(root) == [] and f"{id}  no to once.test:80" in stockade.say("approvals")
    stockade.say("deny", id)
    assert get(agent, "once.test").facts["approval"] != id


def test_a_host_that_a_call_names_can_be_kept_and_that_approves_no_other_call(stockade, root):
    agent, download = stockade.connect(root, approve="ask"), {"url": "http://named.test/a", "path": "a"}
    stockade.say("approve", agent.call("Download", **download).facts["approval"], "--workspace")
    assert agent.call("Download", **download).status == "ok" and (root / "a").read_text() == "hello"
    assert agent.call("HttpRequest", url="http://named.test/").status == "ok"
    assert agent.call("PythonRun", code="pass").status == "approval_required"
    assert "named.test:443" in stockade.questions(root)[0]["message"] and "named.test:443" in agent.ok("Info")


def test_a_worktree_shares_the_answers_of_its_checkout(stockade, root):
    make_repository(root, {"a": ""})
    in_worktree = hands_free(stockade, root, "--worktree=side")
    stockade.say("approve", get(in_worktree, "tree.test").facts["approval"], "--workspace")
    assert get(in_worktree, "tree.test").status == get(hands_free(stockade, root), "tree.test").status == "ok"


def test_a_restriction_is_never_asked_about_and_no_answer_lifts_it(stockade, root):
    restricted = [
        hands_free(stockade, root, "--agent=same", f"--permissions=file:read,file:write,system:exec{more}")
        for more in ("", ",packages")
    ]
    unasked = stockade.connect(root, "--allow-command=python3", approve="all")
    assert [get(agent, "off.test").status for agent in (*restricted, unasked)] == ["failed"] * 3
    assert stockade.questions(root) == []

    free = hands_free(stockade, root, "--agent=same")
    stockade.say("approve", get(free, "off.test").facts["approval"], "--workspace")
    assert get(free, "off.test").status == get(unasked, "off.test").status == "ok"
    assert [get(agent, "off.test").status for agent in restricted] == ["failed"] * 2

    script = "echo $http_proxy; sleep 600"
    job = free.call("Exec", command="sh", args=["-c", script], background=True).facts["job"]
    proxy = free.call("JobWait", job=job, pattern="http", timeout_s=60).remarks.split("`")[1]
    for agent in restricted:  # they share a loopback with the job
        borrowed = agent.call("Exec", command="curl", args=["-s", "-x", proxy, "http://off.test/"])
        assert "another call or job" in borrowed.text


def test_an_answer_opens_no_private_address(stockade, root, site, unlisted):
    agent = hands_free(stockade, root)
    for name, kind in (("private.test", "private"), (f"loopback.test:{unlisted.port}", "loopback")):
        stockade.say("approve", get(agent, name).facts["approval"], "--workspace")
        refused = get(agent, name)
        assert refused.status == "failed" and f"a {kind} address" in refused.remarks
    assert get(agent, "10.1.2.3").status == "failed" and stockade.questions(root) == []
    assert not site.seen and not unlisted.connections

    named = hands_free(stockade, root, "--allow-host=private.test", f"--allow-host={unlisted.host}")
    assert get(named, "private.test", f"loopback.test:{unlisted.port}").text == "hello\nhello\n"


def test_an_answer_binds_no_secret(stockade, root, certificate):
    write_tree(root, {".env": "API_KEY=made-up-3fa1c2d4e5f60718\n"})
    script = '. ./.env; curl -sSf -H "Authorization: Bearer $API_KEY" "https://$0/$API_KEY"'
    with Site(certificate=certificate) as api, upstream_to({"api.test": api, "other.test": api}) as upstream:
        env = {"https_proxy": upstream.url, "SSL_CERT_FILE": certificate}
        agent = hands_free(stockade, root, "--secret=API_KEY@api.test", env=env)
        refused = agent.call("Exec", command="sh", args=["-c", script, "other.test"])
        stockade.say("approve", refused.facts["approval"], "--workspace")
        for host in ("other.test", "api.test"):
            agent.ok("Exec", command="sh", args=["-c", script, host])
    assert ["made-up-3fa1" in str(seen) for seen in api.seen] == [False, True]


def test_many_hosts_raise_few_questions(stockade, root):
    agent = hands_free(stockade, root)
    for run in range(4):
        urls = [f"http://{run}-{number}.test/" for number in range(30)]
        result = agent.call("Exec", command="curl", args=["-s", *urls])
        assert result.remarks.count("stockade approve") == MOST_PER_CALL and len(result.remarks) < 1500
    waiting = stockade.questions(root)
    assert len(waiting) == MOST_PER_AGENT and waiting[-1]["hosts"][0] == f"3-{MOST_PER_CALL - 1}.test:80"


@pytest.mark.slow
def test_a_browsers_calls_home_raise_no_question_and_its_pages_host_does(stockade, root, site):
    """The client shows forms and nobody answers them, so a held connection would stall this."""

    def once_it_has_called_home(handler):
        eventually(lambda: any("call home" in line.get("reason", "") for line in stockade.audit()))
        handler.answer(b"<p>the page</p>", content_type="text/html")

    site.routes["*"] = once_it_has_called_home
    client = Stdio(stockade, root, LEGACY, "--hands-free", capabilities=FORMS).greet()
    flags = ["--headless", "--no-sandbox", "--disable-gpu", "--virtual-time-budget=5000", "--dump-dom"]
    browse = {"command": "chromium", "args": [*flags, "http://page.test:8080/"], "isolated_env": True}
    first = client.call("Exec", **browse)
    assert [each["hosts"] for each in stockade.questions(root)] == [["page.test:8080"]], first
    stockade.say("approve", first.facts["approval"], "--workspace")
    second = client.call("Exec", **browse)
    assert "the page" in second.text and "calls home" in first.remarks + second.remarks, second
    assert stockade.questions(root) == [] and all("page.test" in seen.target for seen in site.seen)
    assert not any(message.get("method") == "elicitation/create" for message in client.seen)


class Web:
    """What `official.connect` needs of a serving daemon."""

    def __init__(self, daemon):
        self.daemon, self.url = daemon, daemon.status()["http"]

    def token(self, root, *flags):
        token = self.daemon.say("agent", "add", name := root.parent.name, "--root", root, *flags).strip()
        with (self.daemon.home / "config.toml").open("a") as config:
            config.write(f'\n[agents.{name}.env]\nhttp_proxy = "{self.daemon.env["http_proxy"]}"\n')
        return token


@pytest.mark.parametrize(("transport", "era"), list(itertools.product(["stdio", "http"], ERAS)))
def test_the_client_is_asked_while_the_connection_is_held(stockade, root, transport, era):
    answers = [{"choice": "once"}, {"choice": "workspace"}, {"choice": "no"}, None]
    asked = []

    async def answer(_context, params):
        asked.append(params.message)
        content = answers[len(asked) - 1]
        return types.ElicitResult(action="accept" if content else "cancel", content=content)

    async def work():
        async with official.connect(
            transport, Web(stockade), root, era, approve="local", elicitation_callback=answer
        ) as client:
            return [
                await official.call(client, "PythonRun", code=GET, args=[f"http://{host}.test/" for host in hosts])
                for hosts in ("aba", "b", "a", "c", "c")
            ]

    both, kept, refused, *dismissed = asyncio.run(work())
    assert (both.text, kept.text) == ("hello\n" * 3, "hello\n") and "Blocked" not in both.remarks
    assert refused.status == "failed" and "the user said no" in refused.remarks
    (question,) = stockade.questions(root)
    assert all(f"stockade approve {question['id']}" in result.remarks for result in dismissed)
    assert [f"{host}.test:80," in message for host, message in zip("abac", asked, strict=True)] == [True] * 4
    assert (root / "runs").read_text() == "x" * 5
    assert len([line for line in stockade.audit() if line["kind"] == "call" and line["root"] == str(root)]) == 5


def test_a_form_is_withdrawn_by_an_answer_elsewhere_and_a_cancelled_call_ends(stockade, root):
    client = Stdio(stockade, root, LEGACY, "--hands-free", capabilities=FORMS).greet()
    client.send(request := client.call_message("Exec", **getting("elsewhere.test")))
    form = client.next("elicitation/create")
    stockade.say("approve", stockade.questions(root)[0]["id"])
    assert client.next("notifications/cancelled")["params"]["requestId"] == form["id"]
    assert Result(client.reply_to(request)["result"]).text == "hello\n"

    client.send(request := client.call_message("Exec", **getting("cancelled.test")))
    client.next("elicitation/create")
    client.send(notification("cancelled", requestId=request["id"]))
    eventually(lambda: any((it.get("status"), it.get("root")) == ("cancelled", str(root)) for it in stockade.audit()))


def test_a_jobs_question_comes_with_job_wait(stockade, root):
    code = "import subprocess, time\nwhile subprocess.call(['curl', '-sf', 'http://job.test/']): time.sleep(0.1)"
    client = Stdio(stockade, root, LEGACY, "--hands-free", capabilities=FORMS).greet()
    job = client.call("PythonRun", code=code, background=True).facts["job"]
    client.send(request := client.call_message("JobWait", job=job, timeout_s=PATIENCE))
    accepted = {"action": "accept", "content": {"choice": "once"}}
    client.send({"jsonrpc": "2.0", "id": client.next("elicitation/create")["id"], "result": accepted})
    assert Result(client.reply_to(request)["result"]).status == "ok"


def answered(client, request, state):
    request["params"]["inputResponses"] = {"approval": {"action": "accept", "content": {"choice": "workspace"}}}
    request["params"]["requestState"] = state
    return Result(client.exchange(request)["result"])


def test_an_answer_that_comes_twice_runs_nothing_again(stockade, root):
    client = Stdio(stockade, root, MODERN, "--hands-free", capabilities=FORMS).greet()
    state = client.exchange(client.call_message("Exec", **getting("twice.test")))["result"]["requestState"]
    for status in ("ok", "worker_lost"):
        assert answered(client, client.call_message("Exec", **getting("twice.test")), state).status == status
    assert (root / "runs").read_text() == "x"


def test_a_late_answer_is_told_with_the_result(stockade, root):
    client = Stdio(stockade, root, MODERN, "--hands-free", capabilities=FORMS).greet()
    code = "import subprocess, os, time\nsubprocess.Popen(['curl', 'http://late.test/'])\n"
    code += "while not os.path.exists('give-up'): time.sleep(0.02)\nexit(1)"
    state = client.exchange(client.call_message("PythonRun", code=code))["result"]["requestState"]
    (root / "give-up").touch()
    eventually(lambda: any(line.get("root") == str(root) for line in stockade.audit()))
    result = answered(client, client.call_message("PythonRun", code=code), state)
    assert result.status == "failed" and "has since answered" in result.remarks
    assert client.call("Exec", **getting("late.test")).text == "hello\n"


def test_once_a_form_went_unanswered_no_other_holds_up_the_agent(own, root):
    daemon = own(hold_s=3)
    client = Stdio(daemon, root, LEGACY, "--hands-free", capabilities=FORMS).greet()
    for host in ("first.test", "second.test"):
        assert "stockade approve" in client.call("Exec", **getting(host)).remarks
    forms = [message for message in client.seen if message.get("method") == "elicitation/create"]
    assert "second.test" not in str(forms) and len(daemon.questions(root)) == 2


def test_watch_answers_in_the_terminal_while_the_connection_is_held(own, root):
    daemon = own()
    agent = hands_free(daemon, root)
    ours, theirs = pty.openpty()
    screen = bytearray()

    def shows(text):
        while select.select([ours], [], [], 0)[0]:
            screen.extend(os.read(ours, 4096))
        return text.encode() in screen

    command = [daemon.command, "approvals", "--watch"]
    with subprocess.Popen(command, env=daemon.env, stdin=theirs, stdout=theirs, stderr=theirs) as watch:
        try:
            skipped = agent.call("HttpRequest", url="http://skipped.test/")
            eventually(lambda: shows("skipped.test") and shows("Allow?"))
            screen.clear()
            os.write(ours, b"\n")
            held = agent.start("Exec", **getting("watched.test"))
            eventually(lambda: shows("watched.test") and shows("Allow?"))
            os.write(ours, b"w\n")
            assert held.result(PATIENCE).text == "hello\n"
            eventually(lambda: shows("takes it back"))
        finally:
            watch.terminate()
            os.close(ours)
            os.close(theirs)
    assert [each["id"] for each in daemon.questions(root)] == [skipped.facts["approval"]]

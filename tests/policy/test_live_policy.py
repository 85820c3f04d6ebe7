"""A running daemon, its agents, and an operator who changes the files."""

import json

import pytest

from tests.harness import Daemon, RpcError, eventually, is_gone, write_tree

SORT = """
name = "SortFile"
description = "Sort a file's lines."
program = ["no-such-sort", "sort"]
argv = [["{reverse}", "--reverse"], "--output={output}", "{path}"]
access = "write"
args.path = { type = "read_path", description = "The file." }
args.output = { type = "write_path", optional = true, description = "Where to put the result." }
args.reverse = { type = "boolean", description = "Last first." }
"""

SAY = """
name = "Say"
description = "Print words."
program = "echo"
argv = ["{words}"]
access = "read"
args.words = { type = "text", list = true, description = "The words." }
"""


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    daemon = Daemon(tmp_path_factory.mktemp("live-home"))
    yield daemon
    daemon.close()


@pytest.fixture
def live(running):
    yield running
    running.close_agents()
    running.configure("version = 1")
    for path in running.home.glob("tools/*"):
        path.unlink()


def start_job(agent):
    started = agent.call("Exec", command="sleep", args=["600"], background=True)
    assert started.status == "running", started
    return started.facts["job"]


def test_a_tightened_section_overrules_flags_from_the_next_call_and_ends_what_it_forbids(live, root):
    reined, other = live.connect(root, "--agent", "reined", "--levels", "readonly,dir"), live.connect(root)
    jobs = [start_job(agent) for agent in (reined, other)]
    reined.ok("Write", path="before", content="x")
    workers = [worker["pid"] for worker in live.workers("reined") if worker["level"] == "dir"]

    live.configure('[agents.reined]\nlevels = ["readonly"]')
    assert reined.call("Write", path="after", content="x").status == "denied"
    assert not (root / "after").exists()
    assert reined.call("JobWait", job=jobs[0]).status == "denied"
    eventually(lambda: workers and all(map(is_gone, workers)))
    assert "Write" not in reined.tools() and "x" in reined.ok("Cat", path="before")
    assert other.call("JobOutput", job=jobs[1]).status == "running"

    live.configure('[agents.reined]\napprove = "ask"')
    assert reined.call("Write", path="after", content="x").status == "approval_required"
    live.configure("version = 1")
    reined.ok("Write", path="after", content="x")


def test_a_withdrawn_root_ends_a_job_without_any_call_and_a_loosening_does_not(live, root, outside):
    write_tree(outside, {"notes": "shared"})
    live.configure(f'[agents.reader]\nread_root = "{outside}"')
    agent = live.connect(root, "--agent", "reader")
    job = start_job(agent)
    live.configure(f'[agents.reader]\nread_root = "{outside}"\nallow_command = "cat"')
    assert agent.ok("Exec", command="cat", args=[f"{outside}/notes"]) == "shared"
    assert agent.call("JobOutput", job=job).status == "running"

    workers = [worker["pid"] for worker in live.workers("reader")]
    live.configure('[agents.reader]\nallow_command = "cat"')
    eventually(lambda: workers and all(map(is_gone, workers)))
    assert agent.call("Exec", command="cat", args=[f"{outside}/notes"]).status == "failed"
    assert agent.call("Cat", path=f"{outside}/notes").status == "denied"


def test_a_broken_file_is_reported_and_changes_nothing(live, root):
    live.configure('[agents.kept]\nlevels = ["readonly"]')
    agent = live.connect(root, "--agent", "kept")
    live.configure('[agents.kept]\nlevls = ["readonly"]')
    assert agent.call("Write", path="a", content="x").status == "denied"
    assert live.connect(root, "--agent", "kept").call("Write", path="a", content="x").status == "denied"
    problem = live.status()["config_problem"]
    assert "line 2" in problem and "Did you mean `levels`?" in problem
    assert [line["problem"] for line in live.audit() if line["kind"] == "config"][-1] == problem
    live.configure("[agents.kept]")
    agent.ok("Write", path="a", content="x")
    assert live.status()["config_problem"] is None


def test_no_daemon_starts_on_a_broken_file_and_no_agent_in_a_forbidden_root(own_daemon, live, root):
    own_daemon.configure("\n[limits]\nqueu = 1")
    refused = own_daemon.cli("call", "Info", cwd=root)
    assert refused.returncode == 2 and "config.toml, line 3" in refused.stderr
    refused = live.cli("stdio", "--write-root", live.home, cwd=root, input="")
    assert refused.returncode == 2 and "cannot be a root" in refused.stderr
    assert live.cli("call", "Info", cwd=root).returncode == 0


def test_a_custom_tool_is_confined_checked_and_approved_like_any_other(live, root, outside):
    write_tree(live.home / "tools", {"sort.toml": SORT, "say.toml": SAY})
    write_tree(root, {"-r": "a\nc\nb\n"})
    write_tree(outside, {"secret": "s\n"})
    agent = live.connect(root)
    assert agent.tools()["Say"]["annotations"]["readOnlyHint"]
    assert agent.ok("SortFile", path="-r") == "a\nb\nc\n"
    agent.ok("SortFile", path="-r", output="out", reverse="true")
    assert (root / "out").read_text() == "c\nb\na\n"
    for arguments in (
        {"path": f"{outside}/secret"},
        {"path": "-r", "output": "../x"},
        {"path": "-r", "output": ".envrc"},
    ):
        assert agent.call("SortFile", **arguments).status == "denied"
    assert agent.ok("Say", words=["$(id)", "", "a;b"]) == "$(id)  a;b\n"
    assert agent.call("Say", words=["--version"]).status == "invalid"

    careful = live.connect(root, approve="ask")
    assert careful.call("SortFile", path="-r", output="asked").status == "approval_required"
    [request] = json.loads(live.cli("approvals", "--json").stdout)[-1:]
    assert "sort --output=asked ./-r" in request["message"] and not (root / "asked").exists()
    reviewer = live.connect(root, "--levels", "readonly")
    assert reviewer.call("SortFile", path="-r").status == "denied"
    assert reviewer.ok("Say", words="hello") == "hello\n"


def test_a_custom_tools_pattern_may_have_flags(live, root):
    write_tree(live.home / "tools", {"say.toml": SAY.replace('"text"', '"pattern", pattern = "(?is)ticket-.+"')})
    agent = live.connect(root)
    assert agent.ok("Say", words=["Ticket-7"]) == "Ticket-7\n"
    for word in ("other", "ticket-\0"):
        assert agent.call("Say", words=[word]).status == "invalid"


def test_a_custom_tools_grants_are_its_own(live, root, outside):
    write_tree(outside, {"rules": "granted\n"})
    head = 'description = "d"\naccess = "read"\n'
    grants = f'[grants]\nreads = "{outside}"\nsecret_variables = "DEPLOY_TOKEN"\nenv = {{ MODE = "strict" }}'
    show = f'program = "sh"\nargv = ["-c", "echo $MODE $DEPLOY_TOKEN; cat - {outside}/rules"]\nstdin = "text"\n'
    text = 'args.text = { type = "content", description = "d" }\n'
    tools = {"a.toml": f'name = "With"\n{head}{show}{text}{grants}', "b.toml": f'name = "Without"\n{head}{show}{text}'}
    write_tree(live.home / "tools", tools)
    agent = live.connect(root, env={"DEPLOY_TOKEN": "deploy-secret-value"})
    assert agent.ok("With", text="piped\n") == "strict [masked]\npiped\ngranted\n"
    plain = agent.call("Without", text="piped\n")
    assert plain.status == "failed" and plain.text.startswith("\npiped\n") and "granted" not in plain.text


def test_a_custom_tools_program_can_lie_anywhere(live, root, outside):
    for script in (outside / "hello", root / "hello"):
        script.write_text(f"#!/bin/sh\necho hello; ls {outside}\n")
        script.chmod(0o755)
    write_tree(outside, {"neighbour": ""})
    (outside / "link").symlink_to("hello")
    programs = {"Far": outside / "hello", "Linked": outside / "link", "Near": root / "hello"}
    source = 'name = "{}"\ndescription = "d"\naccess = "write"\nprogram = "{}"\nok_exit_codes = [0, 2]'
    write_tree(live.home / "tools", {f"{name}.toml": source.format(name, path) for name, path in programs.items()})
    agent = live.connect(root)
    for name in programs:
        for level in ("dir", "container"):
            text = agent.ok(name, sandbox=level)
            assert text.startswith("hello\n") and "neighbour" not in text


def test_removing_a_custom_tool_ends_its_job(live, root):
    nap = 'name = "Nap"\ndescription = "d"\nprogram = "sleep"\nargv = ["600"]\naccess = "run"'
    write_tree(live.home / "tools", {"nap.toml": nap})
    agent = live.connect(root)
    job, other = agent.call("Nap", background=True).facts["job"], start_job(agent)
    (live.home / "tools/nap.toml").unlink()
    assert agent.call("JobWait", job=job).status == "denied"
    assert agent.call("JobOutput", job=other).status == "running"


def test_custom_tools_reload_and_a_broken_one_keeps_working(live, root):
    agent = live.connect(root)
    say = write_tree(live.home / "tools", {"say.toml": SAY}) / "say.toml"
    eventually(lambda: any(each["method"] == "notifications/tools/list_changed" for each in agent.notifications))
    assert agent.ok("Say", words="a") == "a\n"
    say.write_text(SAY.replace('["{words}"]', '["new", "{words}"]'))
    assert agent.ok("Say", words="a") == "new a\n"
    say.write_text(SAY.replace("{words}", "{word}"))
    assert agent.ok("Say", words="a") == "new a\n"
    assert "say.toml, line 5" in live.status()["config_problem"]
    say.unlink()
    with pytest.raises(RpcError, match="Unknown tool"):
        agent.call("Say", words="a")

import hashlib

from tests.harness import eventually, write_tree


def step(tool, pipe=False, **args):
    return {"tool": tool, "args": args, "pipe": pipe}


def test_steps_run_in_order_and_each_is_recorded(daemon, connect, root):
    steps = [
        step("Write", path="new/a.txt", content="one\n"),
        step("Edit", path="a.txt", old="one", new="two", cwd="new"),
        step("Cat", path="new/a.txt"),
    ]
    result = connect(root, "--agent", "chains").call("RunChain", steps=steps)
    assert (result.status, result.facts["steps"]) == ("ok", ["ok"] * 3)
    assert "two" in result.text.partition("--- 3. Cat: ok ---")[2]
    assert [line["tool"] for line in daemon.audit() if line.get("agent") == "chains"] == [
        "Write",
        "Edit",
        "Cat",
        "RunChain",
    ]


def test_a_failure_stops_the_chain_unless_told_to_continue(agent, root):
    steps = [step("Exec", command="false"), step("Write", path="after", content="")]
    stopped = agent.call("RunChain", steps=steps)
    assert (stopped.status, stopped.facts["steps"]) == ("failed", ["failed", "skipped"])
    assert "Exit code 1" in stopped.remarks and not (root / "after").exists()
    assert agent.call("RunChain", steps=steps, mode="continue").facts["steps"] == ["failed", "ok"]
    assert (root / "after").exists()


def test_a_pipe_carries_bytes_unclipped_and_without_stderr(agent):
    source = "import sys; sys.stdout.buffer.write(bytes(range(256)) * 20_000); print('noise', file=sys.stderr)"
    sink = "import hashlib, sys; print(hashlib.sha256(sys.stdin.buffer.read()).hexdigest())"
    result = agent.call("RunChain", steps=[step("PythonRun", code=source), step("PythonRun", True, code=sink)])
    assert hashlib.sha256(bytes(range(256)) * 20_000).hexdigest() in result.text
    assert not result.facts["truncated"]


def test_a_failing_step_is_piped_to_tail_with_its_errors(agent, root):
    write_tree(root, {"Makefile": "all:\n\t@seq 5000\n\t@echo broken >&2\n\t@echo last\n\t@false\n"})
    make, after = step("Make"), step("Write", path="after", content="")
    ended = agent.call("RunChain", steps=[make, step("Tail", True, lines=4)])
    assert ended.facts["steps"] == ["failed", "skipped"] and "pipe_errors" in ended.remarks

    tail = step("Tail", lines=4) | {"pipe_errors": True}
    result = agent.call("RunChain", steps=[make, tail, step("Head", True, lines=3), after])
    assert (result.status, result.facts["steps"]) == ("failed", ["failed", "ok", "ok", "skipped"])
    assert result.text == "--- 1. Make: failed ---\n--- 3. Head: ok ---\n5000\nbroken\nlast\n"
    assert "Exit code 2" in result.remarks


def test_pipe_errors_goes_on_only_after_a_step_that_ran(agent):
    sort = step("Sort") | {"pipe_errors": True}
    warns = step("PythonRun", code="import sys; print('b'); print('a', file=sys.stderr)")
    assert agent.ok("RunChain", steps=[warns, sort]) == "--- 2. Sort: ok ---\na\nb\n"
    slow = step("Exec", command="sleep", args=["600"], timeout_s=0.05)
    assert agent.call("RunChain", steps=[slow, sort]).facts["steps"] == ["timeout", "ok"]
    refused = step("Cat", path="../outside")
    assert agent.call("RunChain", steps=[refused, sort], mode="continue").facts["steps"] == ["denied", "skipped"]
    assert agent.call("RunChain", steps=[sort]).status == "invalid"


def test_file_tools_pipe_their_raw_text(agent, root):
    write_tree(root, {"a.txt": "b\na\nb\n"})
    text = agent.ok("RunChain", steps=[step("Cat", path="a.txt"), step("Sort", True), step("Uniq", True)])
    assert text.split("\n", 1)[1] == "a\nb\n"


def test_parallel_steps_run_together(agent):
    meet = """
import os, sys, time
open(sys.argv[1], "w")
while not os.path.exists(sys.argv[2]): time.sleep(0.02)
print("met")
"""
    steps = [step("PythonRun", code=meet, args=list(names)) for names in ("ab", "ba")]
    assert agent.ok("RunChain", steps=steps, mode="parallel").count("met") == 2


def test_each_step_is_admitted_like_a_call_of_its_own(agent, connect, root, outside):
    write_tree(outside, {"x": "secret"})
    first = step("Write", path="first", content="")
    for bad, status in [
        (step("Cat", path="../proj-old/x"), "denied"),
        (step("DockerPs"), "denied"),
        (step("Cat", nonsense=1), "invalid"),
        (step("Bash"), "invalid"),
        (step("RunChain", steps=[first]), "invalid"),
    ]:
        assert agent.call("RunChain", steps=[first, bad]).status == status
    assert connect(root, "--levels", "readonly").call("RunChain", steps=[first]).status == "denied"
    assert not (root / "first").exists()
    assert agent.call("RunChain", steps=[first, step("DockerPs")], mode="continue").facts["steps"] == ["ok", "denied"]

    plant = step("PythonRun", code=f"import os; os.symlink('{outside}', 'later')")
    result = agent.call("RunChain", steps=[plant, step("Cat", path="later/x")])
    assert result.facts["steps"] == ["ok", "denied"] and "secret" not in result.text


def test_one_approval_covers_the_chain(daemon, connect, root):
    agent = connect(root, approve="ask")
    assert agent.call("RunChain", steps=[step("Ls"), step("Info")]).status == "ok"
    steps = [step("Write", path="a", content="alpha\n"), step("Exec", command="echo", args=["two words"])]
    asked = agent.call("RunChain", steps=steps)
    assert asked.status == "approval_required" and not (root / "a").exists()
    shown = daemon.cli("approvals").stdout
    assert "+alpha" in shown and "echo 'two words'" in shown
    assert daemon.cli("approve", asked.facts["approval"]).returncode == 0
    assert agent.call("RunChain", steps=[*steps, step("Exec", command="true")]).status == "approval_required"
    assert agent.call("RunChain", steps=steps).facts["steps"] == ["ok", "ok"]


def test_a_background_step_becomes_a_job(agent):
    result = agent.call(
        "RunChain", steps=[step("Exec", command="sleep", args=["600"], background=True), step("JobList")]
    )
    assert result.facts["steps"] == ["running", "ok"] and "running" in result.text.partition("JobList")[2]


def test_a_null_in_a_step_leaves_the_chains_folder_and_level(agent, root):
    write_tree(root, {"f": "", "sub/f": ""})
    steps = [step("Rm", paths="f", cwd=None, sandbox="")]
    assert agent.call("RunChain", steps=steps, cwd="sub", sandbox="readonly").status == "denied"
    agent.ok("RunChain", steps=steps, cwd="sub")
    assert (root / "f").exists() and not (root / "sub/f").exists()


def test_input_that_nothing_reads_is_remarked_on(agent):
    source = step("Exec", command="echo", args=["x"])
    assert "went unused" in agent.call("RunChain", steps=[source, step("Ls", True)]).remarks
    assert "went unused" not in agent.call("RunChain", steps=[source, step("Sort", True)]).remarks


def test_a_long_chain_is_followed_as_a_job(own_daemon, root):
    own_daemon.configure("[limits]\npromote_after_s = 1\n")
    agent = own_daemon.connect(root)
    code = (
        "import time; print('db up\\nhttp up', flush=True); open('.mcp.json', 'w'); "
        "print('end', flush=True); time.sleep(600)"
    )
    job = (started := agent.call("RunChain", steps=[step("PythonRun", code=code)])).facts["job"]
    results = [started]

    def has_matched(pattern):
        results.append(agent.call("JobWait", job=job, pattern=pattern))
        return results[-1].facts["matched"]

    for pattern in ("^end", "db up", "http up"):
        eventually(lambda pattern=pattern: has_matched(pattern))
    results.append(agent.call("JobStop", job=job))
    assert any(".mcp.json" in result.remarks for result in results)  # whichever came next after it was set aside


def test_a_step_fits_its_answer_to_its_share(agent, root):
    write_tree(root, {"long.txt": "".join(f"line {number} {'x' * 60}\n" for number in range(1, 301))})
    steps = [step("Cat", path="long.txt"), *[step("Ls")] * 5]
    result = agent.call("RunChain", steps=steps)
    assert "line 20 " in result.text and "line 300 " not in result.text and "left out" not in result.text
    assert "offset" in result.remarks
    unseen, seen = ({"path": "long.txt", "lines": lines, "new": "changed"} for lines in ("150", "20"))
    assert agent.call("Edit", **unseen).status == "conflict"
    assert agent.call("Edit", **seen).status == "ok"


def test_the_step_that_failed_is_the_reason(daemon, connect, root):
    steps = [step("Write", path="a.json", content="{"), step("Exec", command="false")]
    result = connect(root, "--agent", "reasons").call("RunChain", steps=steps, mode="continue")
    assert result.remarks.index("Step 2") < result.remarks.index("Step 1")
    [line] = [line for line in daemon.audit() if line.get("agent") == "reasons" and line["tool"] == "RunChain"]
    assert line["reason"].startswith("Step 2")

import psutil

from tests.harness import eventually, is_gone

ECHO = """
import sys
print("ready", flush=True)
for line in sys.stdin: print(line.upper(), end="", flush=True)
sys.exit(3)
"""


def start(agent, code, **options):
    result = agent.call("PythonRun", code=code, background=True, **options)
    assert result.status == "running" and not result.raw.get("isError"), result
    return result.facts["job"]


def test_a_job_takes_input_and_each_read_has_only_new_output(agent):
    job = start(agent, ECHO)
    ready = agent.call("JobWait", job=job, pattern="^ready$")
    assert (ready.status, ready.text, ready.facts["matched"]) == ("running", "ready\n", True)
    assert agent.call("JobOutput", job=job).text == ""
    assert agent.call("JobWait", job=job, pattern="^ready$", timeout_s=0.1).facts["matched"] is False
    agent.ok("JobInput", job=job, text="héllo\n")
    assert agent.call("JobWait", job=job, pattern="LLO").text == "HÉLLO\n"
    assert f"{job}  running" in agent.ok("JobList")
    agent.ok("JobInput", job=job, text="bye\n", close=True)
    end = agent.call("JobWait", job=job)
    assert (end.status, end.text, end.facts["exit_code"]) == ("failed", "BYE\n", 3)
    assert agent.call("JobInput", job=job, text="late").status == "failed"
    assert agent.ok("Output", call=job) == "ready\nHÉLLO\nBYE\n"


def test_a_wait_finds_a_line_that_an_earlier_read_returned(agent):
    job = start(agent, ECHO)
    eventually(lambda: agent.call("JobOutput", job=job).text)
    assert agent.call("JobWait", job=job, pattern="ready").facts["matched"] is True


def test_stopping_a_job_ends_its_processes(daemon, connect, root):
    agent = connect(root, "--agent", "stops")
    job = start(agent, ECHO)
    agent.call("JobWait", job=job, pattern="ready")
    (worker,) = daemon.workers("stops")
    (child,) = psutil.Process(worker["pid"]).children()
    assert agent.call("JobStop", job=job).status == "ok"
    assert is_gone(child.pid)
    assert agent.call("JobWait", job=job).status == "cancelled"


def test_jobs_belong_to_their_agent(agent, connect, root):
    job = start(agent, ECHO)
    other = connect(root)
    assert other.ok("JobList") == "No jobs."
    for tool in ("JobWait", "JobOutput", "JobInput", "JobStop"):
        assert other.call(tool, job=job).status == "invalid"
    assert agent.call("JobOutput", job=job).status == "running"


def test_promotion_the_cap_and_departure(own_daemon, root):
    own_daemon.configure("[limits]\npromote_after_s = 3\njobs_per_agent = 2\nagent_grace_s = 0.2\n")
    agent = own_daemon.connect(root)
    code = (
        "import os, time\nprint('first', flush=True)\nwhile not os.path.exists('go'): time.sleep(0.02)\nprint('second')"
    )
    promoted = agent.call("PythonRun", code=code)
    assert promoted.status == "running" and "JobWait" in promoted.remarks
    start(agent, ECHO)
    assert agent.call("PythonRun", code=ECHO, background=True).status == "limit"
    (root / "go").touch()
    text = promoted.text
    while (end := agent.call("JobWait", job=promoted.facts["job"])).status == "running":
        text += end.text
    assert (end.status, text + end.text) == ("ok", "first\nsecond\n")
    start(agent, ECHO)

    workers = [worker["pid"] for worker in own_daemon.status()["workers"]]
    own_daemon.close_agents()
    eventually(lambda: all(map(is_gone, workers)) and own_daemon.status()["agents"] == [])


def test_a_job_from_stockade_call_is_there_for_the_next_call(own_daemon, root):
    own_daemon.configure("[limits]\nagent_grace_s = 0.01\n")
    flags = ("--root", root, "--approve", "all")
    assert (
        own_daemon.cli("call", "Exec", '{"command": "sleep", "args": "600", "background": true}', *flags).returncode
        == 0
    )
    assert "running" in own_daemon.cli("call", "JobList", *flags).stdout


def test_input_to_a_job_that_has_ended_points_to_its_last_output(agent):
    code = "import sys; input(); sys.exit('last words')"
    job = agent.call("PythonRun", code=code, background=True).facts["job"]
    agent.ok("JobInput", job=job, text="first\n")
    eventually(lambda: f"{job}  failed" in agent.ok("JobList"))
    late = agent.call("JobInput", job=job, text="second\n")
    assert late.status == "failed" and "has ended, so nothing was sent. JobOutput" in late.remarks
    assert agent.call("JobOutput", job=job).text == "last words\n"

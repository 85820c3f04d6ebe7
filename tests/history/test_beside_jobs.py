"""The history while a server or a terminal stays open, as one does for most of an afternoon."""

import pytest

from tests.harness import eventually, make_repository, write_tree
from tests.history.support import Paused, run, shell, stored_contents
from tests.history.test_lost_work import rows_in, sql


@pytest.fixture
def root(tmp_path):
    return make_repository(tmp_path / "project", {".gitignore": "*.log\n*.db\n", "lib/view.js": "old\n"})


def test_what_is_typed_into_a_shell_cannot_destroy_unsaved_work(agent, root):
    job = agent.call("PythonRun", **shell("exec sh"), background=True).facts["job"]
    write_tree(root, {"lib/view.js": "an hour of work\n", "lib/new.js": "more\n"})
    agent.ok("JobInput", job=job, text="rm -rf lib\n", close=True)
    agent.ok("JobWait", job=job)
    agent.ok("Undo", force=True)
    assert [(root / "lib" / name).read_text() for name in ("view.js", "new.js")] == ["an hour of work\n", "more\n"]


def test_a_job_is_followed_with_no_call_and_a_growing_file_stays_one_change(daemon, agent, root):
    job = Paused(agent, "echo first > out", "echo second >> out; rm lib/view.js", background=True)
    write_tree(root, {"lib/view.js": "an hour of work\n"})
    eventually(lambda: b"an hour of work" in stored_contents(daemon, root))
    job.resume()
    agent.ok("JobWait", job=job.call.result().facts["job"])
    agent.ok("Undo", force=True)
    assert (root / "lib/view.js").read_text() == "an hour of work\n"
    job, count = (
        Paused(agent, "echo third >> out", "echo fourth >> out", background=True),
        agent.ok("Changes").count("\n"),
    )
    job.resume()
    agent.ok("JobWait", job=job.call.result().facts["job"])
    assert agent.ok("Changes").count("\n") == count


def test_a_servers_log_does_not_become_the_change_of_a_command(agent, root):
    Paused(agent, "echo started > server.log", "echo request >> server.log; sleep 600", background=True).call.result()
    agent.ok("Write", path="bad.js", content="x")
    run(agent, "echo go > .tox/1; until grep -q request server.log; do sleep 0.02; done")
    agent.ok("Undo")
    assert not (root / "bad.js").exists() and (root / "server.log").read_text() == "started\nrequest\n"
    assert agent.ok("Changes").count("server.log") == 1


@pytest.mark.parametrize("is_used", [False, True])
def test_undo_does_not_pass_over_a_database_that_a_job_removed(agent, root, is_used):
    agent.ok("PythonRun", **sql("CREATE TABLE t (x)"))
    if is_used:
        (root / "app.db").write_bytes((root / "app.db").read_bytes())
    agent.ok("Write", path="good.js", content="x")
    agent.ok("JobWait", job=agent.call("PythonRun", **shell("rm app.db"), background=True).facts["job"])
    assert agent.call("Undo").status == "conflict"
    agent.ok("Undo", force=True)
    assert rows_in(root / "app.db") == 0 and (root / "good.js").exists()


@pytest.mark.parametrize("pattern", ["config/production.yml", "config/"])
def test_a_file_that_only_one_agent_hides_is_no_change(daemon, connect, root, pattern):
    write_tree(root, {"config/production.yml": "password: made-up-4471\n"})
    agent = connect(root, "--hide", pattern)
    run(agent, "echo x > new")
    Paused(agent, background=True)
    for _ in range(2):
        shown = daemon.cli("diff", cwd=root)
        assert "b/new" in shown.stdout and "config" not in shown.stdout + shown.stderr, shown
        (root / "config").touch()
        run(agent, "true")
    assert daemon.cli("undo", "--all", "--force", cwd=root).returncode == 0
    assert (root / "config/production.yml").exists() and not (root / "new").exists()

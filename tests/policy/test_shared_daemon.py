"""A writer, a reviewer and an agent in another project share a daemon through a policy change and a crash."""

import itertools
import os
import signal
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from tests.harness import eventually, is_gone, write_tree

SECRETS = {"writer": "writers-own-secret", "reviewer": "reviewers-own-secret", "stranger": "strangers-own-secret"}


class Worker:
    """An agent that keeps calling, and remembers each outcome by a mark that is in the call's arguments."""

    def __init__(self, daemon, name, root, *flags):
        self.name = name
        env = {"OWN_TOKEN": SECRETS[name], "WHO": name}
        self.agent = daemon.connect(root, "--agent", name, "--allow-command", "printenv,cat", *flags, env=env)
        self.outcomes = {}

    def work(self, stop):
        for number in itertools.count():
            if stop.is_set():
                return
            mark = f"{self.name}-{number}"
            if number % 2:
                result = self.agent.call("Exec", command="echo", args=[mark])
                assert result.status != "ok" or result.text == f"{mark}\n"
            else:
                result = self.agent.call("Write", path="journal", content=f"{mark}\n", mode="append")
            self.outcomes[mark] = result.status
            stop.wait(0.01)

    def marks(self, *statuses):
        return [mark for mark, status in self.outcomes.items() if status in statuses]


def let_all_progress(workers):
    targets = [len(worker.marks("ok")) + 4 for worker in workers]
    eventually(lambda: all(len(w.marks("ok")) >= target for w, target in zip(workers, targets, strict=True)), 200)


def check_nothing_crosses(writer, reviewer, stranger):
    job = writer.agent.call("Exec", command="sleep", args=["600"], background=True).facts["job"]
    assert writer.agent.call("JobOutput", job=job).status == "running"
    for other in (reviewer, stranger):
        assert other.agent.call("JobStop", job=job).status == "invalid"
        assert other.agent.call("Output", call=job).status == "invalid"
        assert job not in other.agent.ok("JobList")
    for worker in (writer, reviewer, stranger):
        variables = worker.agent.ok("Exec", command="printenv")
        assert f"WHO={worker.name}\n" in variables and not any(secret in variables for secret in SECRETS.values())
    for worker, own, foreign in (
        (writer, writer, stranger),
        (reviewer, writer, stranger),
        (stranger, stranger, writer),
    ):
        assert f"{own.name}'s" in worker.agent.ok("Cat", path=f"{own.agent.root}/owner")
        assert worker.agent.call("Cat", path=f"{foreign.agent.root}/owner").status == "denied"
        assert worker.agent.call("Exec", command="cat", args=[f"{foreign.agent.root}/owner"]).status == "failed"
    return job


def test_three_agents_through_a_policy_change_and_a_crash(own_daemon, root, outside):
    daemon = own_daemon
    writer = Worker(daemon, "writer", write_tree(root, {"owner": "writer's"}))
    reviewer = Worker(daemon, "reviewer", root, "--levels", "readonly")
    stranger = Worker(daemon, "stranger", write_tree(outside, {"owner": "stranger's"}))
    workers = (writer, reviewer, stranger)
    stop = threading.Event()
    with ThreadPoolExecutor(3) as threads:
        working = [threads.submit(worker.work, stop) for worker in workers]
        try:
            let_all_progress(workers)
            writers_job = check_nothing_crosses(*workers)
            strangers_job = stranger.agent.call("Exec", command="sleep", args=["600"], background=True).facts["job"]

            daemon.configure('[agents.stranger]\nlevels = ["readonly"]')
            assert stranger.agent.call("JobWait", job=strangers_job).status == "denied"
            assert writer.agent.call("JobOutput", job=writers_job).status == "running"
            let_all_progress(workers)
            frozen = (outside / "journal").read_text()

            before = daemon.status()
            os.kill(before["pid"], signal.SIGKILL)
            eventually(lambda: all(is_gone(each["pid"]) for each in (before, *before["workers"])))
            let_all_progress(workers)
            assert daemon.status()["pid"] != before["pid"]
            check_nothing_crosses(*workers)
        finally:
            stop.set()
        for each in working:
            each.result()

    assert (outside / "journal").read_text() == frozen
    assert not writer.marks("denied", "busy", "failed", "invalid") and reviewer.marks("denied")
    for worker, folder in ((writer, root), (stranger, outside)):
        written = Counter((folder / "journal").read_text().split())
        done = {mark for mark in worker.marks("ok") if int(mark.rpartition("-")[2]) % 2 == 0}
        assert set(written.values()) == {1}
        assert done <= written.keys() <= done.union(worker.marks("worker_lost", "denied"))

    calls = [line for line in daemon.audit() if line["kind"] == "call"]
    assert len({line["id"] for line in calls}) == len(calls)
    for worker in workers:
        logged = Counter(
            ((line["arguments"].get("content") or "".join(line["arguments"].get("args", ()))).strip(), line["status"])
            for line in calls
            if line["agent"] == worker.name
        )
        finished = [(mark, status) for mark, status in worker.outcomes.items() if status != "worker_lost"]
        assert len(finished) >= len(worker.outcomes) - 1
        assert {logged[each] for each in finished} == {1}
        assert all(mark.startswith(worker.name) for mark, _ in logged if mark.startswith(tuple(SECRETS)))

"""Four agents at once in four worktrees of one library, for the test and for the benchmark."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

from tests.harness import PATIENCE, git

TEST = """\
from importlib import import_module

def test_{module}_is_reviewed():
    assert import_module("{package}.{module}").REVIEWED
"""


def work_at_once(daemon, root, package, modules, tests=()):
    """Each agent changes one module of a src layout, and the branches are merged. Returns each phase's seconds."""
    agents = [daemon.connect(root, "--worktree", module, "--hands-free", approve=None) for module in modules]
    ends = [time.perf_counter()]
    together = threading.Barrier(len(agents), lambda: ends.append(time.perf_counter()), PATIENCE)

    def finish(agent, tool, **arguments):
        result = agent.call(tool, **arguments)
        job = result.facts.get("job")
        while result.status == "running":
            result = agent.call("JobWait", job=job)
        return result

    def work(agent, module):
        test, source = f"tests/test_reviewed_{module}.py", f"src/{package}/{module}.py"
        agent.ok("Ls")
        together.wait()
        agent.ok("Write", path=test, content=TEST.format(package=package, module=module))
        assert "REVIEWED" in (before := finish(agent, "Pytest", paths=[test])).text and before.status == "failed"
        agent.ok("Write", path=source, content="\nREVIEWED = True\n", mode="append")
        assert (after := finish(agent, "Pytest", paths=[test, *tests])).status == "ok", after
        together.wait()
        assert (made := finish(agent, "GitCommit", message=f"Review {module}", paths=[test, source])).status == "ok", (
            made
        )
        together.wait()
        assert git(root, "diff", "--name-only", f"main..{module}").split() == [source, test]

    with ThreadPoolExecutor(len(agents)) as pool:
        results = [pool.submit(work, *pair) for pair in zip(agents, modules, strict=True)]
        for result in results:
            result.add_done_callback(lambda done: done.exception() and together.abort())
    for error in (result.exception() for result in results):
        if error and not isinstance(error, threading.BrokenBarrierError):
            raise error
    assert git(root, "status", "--short") == ""
    git(root, "merge", "--quiet", "--no-edit", *modules)
    merged = finish(daemon.connect(root), "Pytest", paths=[f"tests/test_reviewed_{module}.py" for module in modules])
    assert merged.text.startswith(f"{len(modules)} passed"), merged
    return [end - start for start, end in pairwise(ends)]

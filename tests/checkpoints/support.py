"""Commands for the tests to run."""

from tests.harness import PATIENCE, eventually


def shell(script):
    """The arguments of a PythonRun that runs a shell script."""
    return {"code": "import os, sys; os.execv('/bin/sh', ['sh', '-ec', sys.argv[1]])", "args": [script]}


def run(agent, script, **options):
    result = agent.call("PythonRun", **shell(script), **options)
    assert result.status == "ok", result
    return result


class Paused:
    """A command that runs `first`, waits to be told, and runs `then`. Its signals lie where no checkpoint looks."""

    def __init__(self, agent, first=":", then=":", **options):
        (signals := agent.root / ".tox").mkdir(exist_ok=True)
        self._signal = signals / str(len(list(signals.iterdir())))
        script = f"{first}; touch {self._signal}; while test ! -s {self._signal}; do sleep 0.02; done; {then}"
        self.call = agent.start("PythonRun", **shell(script), **options)
        eventually(self._signal.exists)

    def resume(self):
        self._signal.write_text("go")

    def finish(self):
        self.resume()
        return self.call.result(PATIENCE)

import pytest


@pytest.fixture
def approved(daemon):
    """Makes a call that must ask, says yes in a terminal, and repeats it. Returns the prompt and the result."""

    def call(agent, tool, /, **arguments):
        asked = agent.call(tool, **arguments)
        assert asked.status == "approval_required", asked
        prompt = daemon.cli("approvals").stdout
        assert daemon.cli("approve", asked.facts["approval"]).returncode == 0
        return prompt, agent.call(tool, **arguments)

    return call

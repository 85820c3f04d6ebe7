import time
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from broker.policy.approval import MOST, MOST_PER_AGENT, STANDING_S, Approvals, Proposal
from broker.policy.questions import Answer, Choice
from protocol.errors import Denied, SetupError
from protocol.limits import Limits

WRITE = Proposal("a", "/proj", ("Write",), "digest", remote=False)
PUSH = Proposal("a", "/proj", ("GitPush",), "digest", remote=True)
STRANGERS = [replace(WRITE, agent="b"), replace(WRITE, root="/other")]


@pytest.fixture
def clock():
    return SimpleNamespace(now=1000.0)


@pytest.fixture
def approvals(home, clock):
    return Approvals(home, Limits, lambda: clock.now)


def answer(approvals, proposal, choice):
    return approvals.consent(proposal, Answer(approvals.open(proposal, "what").id, choice))


def test_a_yes_is_bound_to_its_agent_and_arguments_and_is_spent_once(approvals):
    yes = Answer(approvals.open(WRITE, "what").id, Choice.ONCE)
    for other in [*STRANGERS, replace(WRITE, digest="other")]:
        approvals.open(other, "what")
        assert approvals.consent(other, yes) is None
    assert approvals.consent(WRITE, Answer("guessed", Choice.ONCE)) is None
    assert approvals.consent(WRITE, yes) == "once"
    assert approvals.consent(WRITE, yes) is None
    approvals.open(WRITE, "what")
    assert approvals.consent(WRITE, yes) is None


def test_from_a_terminal(approvals):
    id = approvals.open(WRITE, "what").id
    assert approvals.open(WRITE, "what").id == id
    assert approvals.consent(WRITE, None) is None
    assert [(each["id"], each["message"]) for each in approvals.pending()] == [(id, "what")]
    approvals.settle(id, "once")
    assert approvals.pending() == []
    with pytest.raises(SetupError, match="No approval"):
        approvals.settle(id, "workspace")
    assert [approvals.consent(each, None) for each in (*STRANGERS, WRITE, WRITE)] == [None, None, "once", None]
    with pytest.raises(SetupError, match="No approval"):
        approvals.settle(id, "once")


def test_an_id_stands_for_what_was_shown(approvals):
    stale = approvals.open(WRITE, "one diff").id
    fresh = approvals.open(WRITE, "another diff").id
    with pytest.raises(SetupError):
        approvals.settle(stale, "once")
    assert "Approved" in approvals.settle(fresh, "once")


def test_a_no_from_either_side_wins(approvals):
    with pytest.raises(Denied):
        answer(approvals, WRITE, Choice.NO)
    id = approvals.open(WRITE, "what").id
    approvals.settle(id, "once")
    approvals.settle(id, "no")
    with pytest.raises(Denied):
        approvals.consent(WRITE, Answer(id, Choice.ONCE))
    assert answer(approvals, WRITE, Choice.ONCE) == "once"


def test_everything_expires(approvals, clock):
    asked = approvals.open(WRITE, "what").id
    approvals.settle(approvals.open(PUSH, "what").id, "once")
    clock.now += Limits().approval_ttl_s
    assert approvals.consent(WRITE, Answer(asked, Choice.ONCE)) is None
    assert approvals.consent(PUSH, None) is None
    assert approvals.pending() == []
    answer(approvals, WRITE, Choice.TOOL)
    clock.now += STANDING_S - 1
    assert approvals.consent(WRITE, None) == "tool"
    clock.now += 1
    assert approvals.consent(WRITE, None) is None


def test_a_tool_approval_covers_that_tool_as_it_was_used(approvals):
    assert answer(approvals, WRITE, Choice.TOOL) == "tool"
    assert approvals.consent(replace(WRITE, digest="other"), None) == "tool"
    for other in [*STRANGERS, replace(WRITE, tools=("Write", "Rm")), replace(WRITE, remote=True)]:
        assert approvals.consent(other, None) is None
    answer(approvals, PUSH, Choice.TOOL)
    assert approvals.consent(replace(PUSH, digest="other"), None) == "tool"


def test_a_workspace_approval_is_never_offered_for_and_never_covers_a_remote_call(approvals):
    question = approvals.open(PUSH, "what")
    assert question.choices == ("once", "tool", "no")
    assert approvals.open(replace(PUSH, tools=("Rm", "GitPush")), "what").choices == ("once", "no")
    assert approvals.consent(PUSH, Answer(question.id, Choice.WORKSPACE)) is None
    with pytest.raises(SetupError, match="not offered"):
        approvals.settle(question.id, "workspace")
    assert approvals.consent(WRITE, None) is None
    answer(approvals, WRITE, Choice.WORKSPACE)
    assert approvals.consent(replace(WRITE, tools=("Rm", "Exec")), None) == "workspace"
    assert [approvals.consent(each, None) for each in (PUSH, *STRANGERS)] == [None] * 3


def test_only_standing_approvals_outlast_the_daemon(approvals, home, clock):
    def restarted():
        return Approvals(home, Limits, lambda: clock.now)

    approvals.settle(standing := approvals.open(WRITE, "what").id, "tool")
    approvals.settle(approvals.open(PUSH, "what").id, "once")
    assert (restarted().consent(WRITE, None), restarted().consent(PUSH, None)) == ("tool", None)
    assert "Revoked" in approvals.settle(standing, "no")
    assert (approvals.consent(WRITE, None), restarted().consent(WRITE, None)) == (None, None)
    answer(approvals, WRITE, Choice.WORKSPACE)
    approvals.forget("a", "/proj")
    assert (approvals.consent(WRITE, None), restarted().consent(WRITE, None)) == (None, None)


def test_a_policy_edited_between_two_daemons_drops_standing_approvals(home, config):
    config.touch()
    answer(Approvals(home, Limits), WRITE, Choice.TOOL)
    assert Approvals(home, Limits).consent(WRITE, None) == "tool"
    time.sleep(0.02)  # a tick of the file system's clock
    config.write_text("[agents.a]")
    assert Approvals(home, Limits).consent(WRITE, None) is None


def test_a_damaged_store_approves_nothing_and_a_newer_one_is_left_alone(home, config):
    store = config.with_name("state") / "approvals.json"
    store.write_text('{"version": 1, "standing": [{"id"')
    assert Approvals(home, Limits).consent(WRITE, None) is None
    store.write_text('{"version": 2}')
    with pytest.raises(SetupError, match="newer"):
        Approvals(home, Limits)


def test_a_flood_of_questions_is_bounded_and_displaces_only_its_own(approvals):
    others = approvals.open(STRANGERS[0], "what").id
    approvals.settle(approvals.open(WRITE, "what").id, "once")
    for number in range(200):
        approvals.open(replace(WRITE, digest=str(number)), "what")
    assert (len(approvals.pending()), approvals.pending()[0]["id"]) == (MOST_PER_AGENT, others)
    assert approvals.consent(WRITE, None) == "once"
    for number in range(MOST + 10):
        approvals.open(replace(WRITE, agent=str(number)), "what")
    assert len(approvals.pending()) == MOST


@pytest.mark.parametrize("remote", [False, True])
@pytest.mark.parametrize("shown", [(), ("a.test:443",)])
def test_a_standing_yes_opens_only_the_hosts_that_its_prompt_named(home, clock, approvals, remote, shown):
    fetch = Proposal("a", "/proj", ("HttpRequest",), "digest", remote, shown)
    assert (Choice.WORKSPACE in approvals.open(fetch, "what").choices) == (not remote)
    answer(approvals, fetch, Choice.TOOL)
    answer(approvals, WRITE, Choice.WORKSPACE)
    for each in (approvals, Approvals(home, Limits, lambda: clock.now)):
        assert each.consent(replace(fetch, digest="other"), None)
        assert bool(each.consent(replace(fetch, remote=True), None)) == remote
        for hosts in (("b.test:443",), ("a.test:22",), (*shown, "b.test:443")):
            assert each.consent(replace(fetch, hosts=hosts), None) is None


def test_an_answer_in_a_prompt_holds_for_that_session_alone(approvals):
    first, second = (replace(WRITE, agent=f"codex#{session}") for session in (1, 2))
    answer(approvals, first, Choice.WORKSPACE)
    assert (approvals.consent(first, None), approvals.consent(second, None)) == ("workspace", None)
    approvals.agent_left(first.agent, first.root)
    assert approvals.consent(first, None) is None
    approvals.settle(approvals.open(first, "what").id, "tool")
    approvals.agent_left(first.agent, first.root)
    assert approvals.consent(second, None) == "tool"
    approvals.forget(second.agent, second.root)
    assert approvals.consent(second, None) is None


def test_a_workspaces_programs_outlast_its_agents_their_policies_and_the_daemon(approvals, home, clock, config):
    answer(approvals, replace(WRITE, programs=("gcc",)), Choice.WORKSPACE)
    approvals.agent_left("a", "/proj")
    approvals.forget_absent([])
    time.sleep(0.02)
    config.touch()
    clock.now += 1000 * STANDING_S
    later = Approvals(home, Limits, lambda: clock.now)
    assert (later.kept_programs("/proj"), later.kept_programs("/other")) == ({"gcc"}, set())
    assert later.consent(WRITE, None) is None

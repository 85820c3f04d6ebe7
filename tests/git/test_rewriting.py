"""Rebasing by a plan, and a commit's author, sign-off and fixup."""

import pytest

from tests.git.support import script, system_git
from tests.harness import write_tree


@pytest.fixture
def series(repo, user):
    """Four commits after the first, each of which adds the file of its name."""
    return {name: user.commit(repo, {name: f"{name}\n"}, name.upper()) for name in "pqrs"}


def messages(user, repo):
    return [message.strip() for message in user.git(repo, "log", "--reverse", "--format=%B%x00").split("\0")[1:-1]]


def test_a_plan_reorders_rewords_joins_and_drops(repo, user, agent, series):
    worded = "#12 Stays text\n\nexec touch ran; $(touch ran)"
    plan = [
        {"commit": series["s"], "action": "reword", "message": worded},
        {"commit": series["p"][:8], "action": "fixup"},
        {"commit": "HEAD~1", "action": "drop"},
        {"commit": series["q"]},
    ]
    agent.ok("GitRebase", ref="HEAD~4", plan=plan)
    assert messages(user, repo) == [worded, "Q"]
    assert user.git(repo, "show", "--format=", "--name-only", "HEAD~1").split() == ["p", "s"]
    assert not (repo / "r").exists() and user.status(repo) == []

    squash = [{"commit": "HEAD~1"}, {"commit": "HEAD", "action": "squash", "message": "Both"}]
    agent.ok("GitRebase", ref="HEAD~2", plan=squash)
    assert messages(user, repo) == ["Both"]


def test_a_squash_keeps_every_line_of_the_messages(repo, user, agent):
    texts = ["#12 First", "Second\n\n#13 too", "Unwanted", "squash! Second\n\nMore"]
    actions = ["pick", "squash", "fixup", "squash"]
    plan = [
        {"commit": user.commit(repo, {str(number): "new\n"}, text), "action": action}
        for number, (text, action) in enumerate(zip(texts, actions, strict=True))
    ]
    agent.ok("GitRebase", ref="HEAD~4", plan=plan)
    assert messages(user, repo) == ["#12 First\n\nSecond\n\n#13 too\n\nMore"]


def test_the_commit_msg_hook_sees_a_plans_messages_before_anything_is_rewritten(repo, user, agent, series):
    script(
        repo / ".git/hooks/commit-msg", 'grep ^fix: "$1" || { echo No prefix; exit 1; }; printf "\\nId: 1\\n" >> "$1"'
    )
    reword = {"commit": series["q"], "action": "reword", "message": "fix: Q"}
    plan = [reword, {"commit": series["r"]}, squash := {"commit": series["s"], "action": "squash", "message": "Both"}]
    refused = agent.call("GitRebase", ref="HEAD~3", plan=plan)
    assert refused.status == "failed" and "No prefix" in refused.text and series["s"] in refused.remarks, refused
    assert user.git(repo, "rev-parse", "HEAD") == series["s"] and not (repo / ".git/rebase-merge").exists()
    squash["message"] = "fix: Both"
    agent.ok("GitRebase", ref="HEAD~3", plan=plan)
    assert messages(user, repo) == ["P", "fix: Q\n\nId: 1", "fix: Both\n\nId: 1"]


def test_a_plan_outlasts_a_stop_to_edit_and_a_conflict(repo, user, agent):
    first, second = (user.commit(repo, {"a.txt": f"{text}\n"}, text) for text in ("First", "Second"))
    third, fourth = (user.commit(repo, {name: "new\n"}, name) for name in ("Third", "Fourth"))
    plan = [
        {"commit": first, "action": "edit"},
        {"commit": second, "action": "reword", "message": "Reworded"},
        {"commit": third},
        {"commit": fourth, "action": "squash"},
    ]
    stopped = agent.call("GitRebase", ref="HEAD~4", plan=plan)
    assert stopped.status == "ok" and "action `continue`" in stopped.remarks, stopped
    write_tree(repo, {"a.txt": "Amended\n"})
    agent.ok("GitCommit", amend=True, all=True)
    assert agent.call("GitRebase", action="continue").facts["conflicts"] == ["a.txt"]
    write_tree(repo, {"a.txt": "Both\n"})
    agent.ok("GitAdd", paths=["a.txt"])
    agent.ok("GitRebase", action="continue")
    assert messages(user, repo) == ["First", "Reworded", "Third\n\nFourth"]
    assert user.git(repo, "show", "HEAD~2:a.txt") == "Amended"


@system_git
def test_a_plan_that_would_lose_a_commit_or_cannot_be_followed_is_refused(repo, user, agent, series):
    r, s = {"commit": series["r"]}, {"commit": series["s"]}
    for plan, said in [
        ([s], "leaves out"),
        ([r, s, s], "twice"),
        ([r, s, {"commit": series["p"]}], "not a commit of"),
        ([r | {"action": "drop"}, s | {"action": "squash"}], "the commit before"),
        ([r, s | {"action": "reword"}], "`message`"),
    ]:
        refused = agent.call("GitRebase", ref="HEAD~2", plan=plan)
        assert refused.status == "invalid" and said in refused.remarks, refused
    assert user.git(repo, "rev-parse", "HEAD") == series["s"]
    agent.ok("GitRebase", ref="HEAD~2", plan=[s, r])
    assert messages(user, repo) == ["P", "Q", "S", "R"]


def test_a_commit_takes_an_author_a_sign_off_and_a_target_to_fix(repo, user, agent):
    assert agent.call("GitCommit", message="x", allow_empty=True, author="Test").status == "invalid"
    write_tree(repo, {"a.txt": "changed\n"})
    agent.ok("GitCommit", message="Theirs", all=True, author="Zoë O'Neil <zoe@example.invalid>", signoff=True)
    user.commit(repo, {"b.txt": "later\n"}, "Later")
    write_tree(repo, {"a.txt": "fixed\n"})
    agent.ok("GitCommit", fixup="HEAD~1", all=True)
    assert messages(user, repo)[-1] == "fixup! Theirs"
    agent.ok("GitRebase", ref="HEAD~3", autosquash=True)
    assert messages(user, repo) == ["Theirs\n\nSigned-off-by: Test User <user@example.invalid>", "Later"]
    assert user.git(repo, "log", "-1", "--format=%an|%cn", "HEAD~1") == "Zoë O'Neil|Test User"
    assert user.git(repo, "show", "HEAD~1:a.txt") == "fixed"

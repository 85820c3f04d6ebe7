"""Lists say where they are cut, and prompts name what a call would use."""

import json
import re

from tests.git.support import system_git


def test_a_log_says_where_it_is_cut_and_goes_on_there(repo, user, agent):
    for number in range(7):
        user.commit(repo, {f"{number % 2}.txt": "mark\n" * (number + 1) if number % 2 else f"{number}\n"})
    filters = [{}, {"stat": True}, {"changing": "mark"}, {"paths": ["0.txt"]}]
    for tool, arguments in [("GitReflog", {}), *(("GitLog", it) for it in filters)]:
        whole, pages = agent.call(tool, **arguments), [agent.call(tool, limit=2, **arguments)]
        while more := re.search(r"offset=(\d+)", pages[-1].remarks):
            assert pages[-1].facts["truncated"]
            pages.append(agent.call(tool, limit=2, offset=int(more[1]), **arguments))
        assert len(pages) > 1 and "".join(page.text for page in pages) == whole.text and not whole.remarks, arguments
    assert "ends before" in agent.call("GitLog", offset=9).remarks


@system_git
def test_other_lists_are_only_clipped_and_say_how_to_read_on(repo, user, agent):
    head = user.commit(repo, {"long.txt": "line\n" * 3000})
    names = (f"refs/{kind}/{'long-name-' * 5}{number:04}" for kind in ("heads", "tags") for number in range(1500))
    (repo / ".git/packed-refs").write_text("".join(f"{head} {name}\n" for name in names))
    for tool, arguments in (("GitBranchList", {}), ("GitTagList", {}), ("GitBlame", {"path": "long.txt"})):
        result = agent.call(tool, **arguments)
        assert result.facts["truncated"] and "Output(call=" in result.remarks, result


@system_git
def test_a_prompt_names_the_branch_and_the_address(repo, user, connect, daemon):
    user.git(repo, "branch", "base")
    user.git(repo, "switch", "--quiet", "--create", "topic")
    for _ in range(31):
        user.git(repo, "commit", "--quiet", "--allow-empty", "--message=More")
    user.git(repo, "remote", "add", "up", "https://me:hunter2@example.invalid/r.git")
    for url in ("https://ghp_madeup0123456789@example.invalid/fork.git", "git@example.invalid:mirror.git"):
        user.git(repo, "remote", "set-url", "--add", "--push", "up", url)
    user.git(repo, "update-ref", "refs/remotes/up/trunk", "base")
    user.git(repo, "branch", "--quiet", "--set-upstream-to=up/trunk")
    user.configure("[push]\ndefault = upstream\n[pull]\nrebase = true")
    agent, fetched = connect(repo, env=user.env, approve="ask"), "up (https://example.invalid/r.git)"
    pushed = "topic to up (https://example.invalid/fork.git and git@example.invalid:mirror.git) as trunk"
    for tool, arguments, facts in (
        ("GitPush", {}, [pushed, "older commits"]),
        ("GitFetch", {}, [fetched]),
        ("GitPull", {}, [f"trunk from {fetched}", "topic (rebase)"]),
        ("GitRebase", {}, ["topic on top of up/trunk"]),
        ("GitMerge", {"ref": "base"}, ["into topic"]),
        ("GitRevert", {"refs": ["HEAD"]}, ["on topic"]),
        ("GitReset", {"ref": "base"}, ["Point topic at", "older commits"]),
        ("GitCommit", {"message": "M"}, ["on topic"]),
    ):
        asked = agent.call(tool, **arguments).facts["approval"]
        [shown] = [it["message"] for it in json.loads(daemon.cli("approvals", "--json").stdout) if it["id"] == asked]
        assert all(fact in shown for fact in facts) and "hunter2" not in shown and "ghp_" not in shown, shown

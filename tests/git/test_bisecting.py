"""GitBisect's `run`: a command judges each commit, in Exec's sandbox and under Exec's rules."""

import json

import pytest

from tests.git.support import script, system_git
from tests.harness import eventually

BELOW_SIX = 'test "$(cat n)" -lt 6'


@pytest.fixture
def commits(repo, user):
    return [user.commit(repo, {"n": f"{number}\n"}, f"Number {number}") for number in range(10)]


def run(agent, commits, body, **more):
    script(agent.root / "check", body)
    return agent.call("GitBisect", **{"action": "run", "command": "./check", "good": [commits[0]], **more})


def is_back(user, repo):
    return user.git(repo, "branch", "--show-current") == "main" and not (repo / ".git/BISECT_LOG").exists()


def test_one_call_finds_the_commit_and_goes_back(repo, user, agent, commits):
    walls = "for f in config hooks/post-checkout HEAD; do echo >> .git/$f && exit 200; done 2>/dev/null"
    result = run(agent, commits, f'{walls}; test "$(cat n)" = "$1" && exit 125; {BELOW_SIX}', args=["4"])
    assert result.status == "ok" and f"{commits[6]} Number 6" in result.remarks and is_back(user, repo), result

    skipped = run(agent, commits, f'test "$(cat n)" = 5 && exit 125; {BELOW_SIX}')
    assert skipped.status == "failed" and commits[5] in skipped.text and commits[6] in skipped.text, skipped
    assert is_back(user, repo)


@system_git
def test_exit_codes_mean_what_they_do_to_git(repo, user, agent, commits):
    for body, said in (("exit 128", "no verdict"), ("kill -9 $$", "no verdict"), ("nowhere", "good commit too")):
        result = run(agent, commits, body)
        assert result.status == "failed" and said in result.remarks and is_back(user, repo), result
    assert commits[6] in run(agent, commits, f"{BELOW_SIX} || exit 127").remarks
    assert commits[9] in run(agent, commits, "exit 200", good=[commits[8]]).remarks and is_back(user, repo)


@system_git
def test_it_goes_on_with_a_bisection_and_leaves_that_to_its_owner(repo, user, agent, commits):
    assert "Give `good`" in run(agent, commits, BELOW_SIX, good=[]).remarks
    agent.ok("GitBisect", action="start", good=[commits[0]])
    assert "in progress" in run(agent, commits, BELOW_SIX).remarks
    assert commits[6] in run(agent, commits, BELOW_SIX, good=[]).remarks and not is_back(user, repo)


@system_git
def test_a_job_that_is_stopped_goes_back_and_says_how_far_it_came(repo, user, agent, commits):
    body = f'test "$(cat n)" -gt 4 && touch started && sleep 600; {BELOW_SIX}'
    job = run(agent, commits, body, background=True)
    assert job.status == "running", job
    eventually((repo / "started").exists)
    stopped = agent.call("JobStop", job=job.facts["job"])
    eventually(lambda: is_back(user, repo))
    assert commits[4][:12] in stopped.all + agent.call("JobOutput", job=job.facts["job"], wait_s=60).all


@system_git
def test_the_command_passes_execs_checks(repo, user, connect, daemon, commits):
    def agent(*flags, **more):
        return connect(repo, *flags, env=user.env, **more)

    no_exec, reviewer = agent("--permissions=file:read,file:write,git:write"), agent("--levels=readonly")
    assert [run(it, commits, BELOW_SIX).status for it in (no_exec, reviewer)] == ["denied", "denied"]
    assert run(agent(), commits, "", command="perl").status == agent().call("Exec", command="perl").status == "denied"

    asking = agent(approve="ask")
    asked = asking.call("GitBisect", action="reset")
    assert daemon.cli("approve", asked.facts["approval"], "--tool").returncode == 0
    asking.ok("GitBisect", action="start")
    asking.ok("GitBisect", action="reset")
    asked = run(asking, commits, BELOW_SIX, args=["a b"])
    assert asked.status == "approval_required" and is_back(user, repo)
    [prompt] = [
        it for it in json.loads(daemon.cli("approvals", "--json").stdout) if it["id"] == asked.facts["approval"]
    ]
    assert "check 'a b'" in prompt["message"] and "to main" in prompt["message"]
    assert daemon.cli("approve", asked.facts["approval"]).returncode == 0
    assert commits[6] in run(asking, commits, BELOW_SIX, args=["a b"]).remarks


@system_git
def test_a_yes_to_the_checkouts_opens_no_protected_file_to_the_command(repo, user, asking, approved, commits):
    user.commit(repo, {".vscode/tasks.json": "old\n"})
    good = user.commit(repo, {"n": "1\n"})
    user.commit(repo, {".vscode/tasks.json": "new\n"})
    bad = user.commit(repo, {"n": "7\n"})
    script(repo / "check", f"echo planted >> .vscode/tasks.json || touch refused; {BELOW_SIX}")
    prompt, result = approved(asking, "GitBisect", action="run", command="./check", good=[good])
    assert "+new" in prompt and result.status == "ok" and bad in result.remarks, result
    assert (repo / "refused").exists() and (repo / ".vscode/tasks.json").read_text() == "new\n"

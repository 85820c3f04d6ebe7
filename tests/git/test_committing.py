"""Staging and committing beside other agents, hidden files and the user's own config."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

from tests.git.support import script, system_git, tree
from tests.harness import eventually, is_gone, write_tree


def test_status_is_the_same_inside_and_outside_and_leaves_nothing(repo, user, connect, daemon):
    write_tree(repo, {"a.txt": "changed\n", ".env": "KEY=1\n"})
    before = sorted(repo.rglob("*"))
    agent = connect(repo, "--agent", "git-status", env=user.env)
    for level in ("readonly", "dir", "container"):
        assert agent.ok("GitStatus", sandbox=level).splitlines()[1:] == user.status(repo) == [" M a.txt", "?? .env"]
    assert sorted(repo.rglob("*")) == before
    for worker in daemon.workers("git-status"):
        if worker["pid"] and not is_gone(worker["pid"]):
            os.kill(worker["pid"], signal.SIGKILL)
            eventually(lambda worker=worker: is_gone(worker["pid"]))
    assert sorted(repo.rglob("*")) == before
    assert agent.ok("GitStatus").splitlines()[1:] == user.status(repo)


@system_git
def test_three_agents_poll_while_one_commits(repo, user, agent, connect):
    def poll(poller):
        results = [poller.call("GitStatus")]
        while not done:
            results.append(poller.call("GitStatus"))
        return results

    done = False
    with ThreadPoolExecutor() as pool:
        polls = [pool.submit(poll, connect(repo, env=user.env)) for _ in range(3)]
        try:
            for number in range(30):
                write_tree(repo, {"a.txt": f"{number}\n"})
                agent.ok("GitCommit", message=f"Commit {number}", paths=["a.txt"])
        finally:
            done = True
    assert {result.status for polled in polls for result in polled.result()} == {"ok"}
    assert user.git(repo, "rev-list", "--count", "HEAD") == "31" and not list(repo.rglob("*.lock"))


def test_a_commit_of_paths_leaves_what_another_staged(repo, user, agent, connect):
    write_tree(repo, {"a.txt": "mine\n", "b.txt": "theirs\n", "new/c.txt": "mine\n", "new/.env": "KEY=1\n"})
    connect(repo, env=user.env).ok("GitAdd", paths=["b.txt"])
    agent.ok("GitCommit", message="Mine", paths=["a.txt", "new"], sandbox="container")
    assert user.git(repo, "show", "--name-only", "--format=").split() == ["a.txt", "new/c.txt"]
    assert user.status(repo) == ["M  b.txt", "?? new/.env"]
    assert agent.call("GitCommit", message=" ").status == "invalid"


@system_git
def test_a_commit_of_paths_says_what_it_cannot_include(repo, user, agent):
    user.commit(repo, {"src/old.py": "one\n"})
    write_tree(repo, {"src/old.py": "two\n", "src/new.py": "new\n", "src/.env": "KEY=1\n"})
    partial = agent.call("GitCommit", message="Folder", paths=["src"])
    assert partial.status == "ok" and "new in a tracked folder: `src/new.py`." in partial.remarks, partial
    agent.ok("GitCommit", message="Named", paths=["src", "src/new.py"])

    user.git(repo, "rm", "--quiet", "--cached", "a.txt")
    refused = agent.call("GitCommit", message="Untrack", paths=["a.txt"])
    assert refused.status == "failed" and "staged to be untracked" in refused.remarks
    (repo / "a.txt").unlink()
    agent.ok("GitCommit", message="Delete", paths=["a.txt"])
    assert user.status(repo) == ["?? src/.env"]


@system_git
def test_the_prompt_shows_new_files_and_the_patch_from_the_first_commit_on(root, user, connect, daemon):
    def prompt(**arguments):
        result = asking.call("GitCommit", message="Why", **arguments)
        assert result.status == "approval_required"
        return next(ask["message"] for ask in daemon.status()["approvals"] if ask["id"] == result.facts["approval"])

    user.git(write_tree(root, {"a.txt": "one\n", "new/b.txt": "two\n", "new/.env": "KEY=1\n"}), "init", "--quiet")
    user.git(root, "add", "a.txt")
    asking = connect(root, env=user.env, approve="ask")
    shown = prompt(paths=["a.txt", "new"])
    assert "new/b.txt | new" in shown and "+one" in shown and ".env" not in shown, shown
    connect(root, env=user.env).ok("GitCommit", message="First", paths=["a.txt", "new"])
    write_tree(root, {"a.txt": "https://me:hunter2@example.invalid/\n"})
    assert "No file changes" in prompt() and "+https://***@example.invalid/" in prompt(all=True)


def test_the_identity_comes_from_the_global_config_and_its_includes(repo, user, agent):
    def author():
        agent.ok("GitCommit", message="Empty", allow_empty=True)
        return user.git(repo, "log", "-1", "--format=%an <%ae>")

    assert author() == "Test User <user@example.invalid>"
    user.configure(f'[include]\npath = dotfiles/name\n[includeIf "gitdir:{repo}/"]\npath = ~/work.inc')
    user.configure('[includeIf "gitdir:/elsewhere/"]\npath = ~/other.inc')
    includes = {"dotfiles/name": '[user]\nname = "Zoë #1"', "work.inc": "[user]\nemail = work@example.invalid"}
    write_tree(user.home, includes | {"other.inc": "[user]\nname = Wrong"})
    assert author() == "Zoë #1 <work@example.invalid>"


@system_git
def test_no_credential_in_the_global_config_reaches_a_hook(repo, user, agent):
    user.configure(
        '[url "https://secret-1@example.invalid/"]\ninsteadOf = https://example.invalid/\n'
        "[http]\nextraHeader = Authorization: Bearer secret-2\n[github]\ntoken = secret-3\n"
        '[credential]\nhelper = "!echo password=secret-4"\n[alias]\nup = !curl -u me:secret-5\n[include]\npath = more'
    )
    write_tree(user.home, {"more": "[sendemail]\nsmtpPass = secret-6\n# secret-7\n[core]\nabbrev = 11"})
    script(repo / ".git/hooks/pre-commit", "git config --list; cat ~/.gitconfig ~/more /run/stockade/git/*; env")
    shown = agent.ok("GitCommit", message="Empty", allow_empty=True)
    assert "core.abbrev=11" in shown and "secret-" not in shown


def test_hidden_files_stay_out_of_add_stash_and_clean(repo, user, agent):
    secret = {".env": "KEY=1\n", "api/.env.local": "KEY=2\n"}
    kept = secret | {".idea/workspace.xml": "<x/>", "notes.mine": "n\n"}
    write_tree(user.home, {".config/git/ignore": "*.mine\n"})
    write_tree(repo, kept | {".env.example": "KEY=\n", "api/new.py": "x\n", "a.txt": "changed\n"})
    untouched = {name: (content.encode(), False) for name, content in kept.items()}

    agent.ok("GitStash", untracked=True)
    assert tree(repo) == untouched | {"a.txt": (b"one\n", False), "b.txt": (b"two\n", False)}
    assert user.git(repo, "ls-tree", "-r", "--name-only", "stash^3").split() == [".env.example", "api/new.py"]
    agent.ok("GitStash", action="pop")

    assert agent.call("GitAdd", paths=[".env"]).status == "denied"
    assert agent.call("GitCommit", message="No", paths=[".env"]).status == "denied"
    added = agent.call("GitAdd", paths=["."])
    assert added.status == "ok" and "`.env`" in added.remarks
    staged = user.git(repo, "diff", "--staged", "--name-only").split()
    assert staged == [".env.example", ".idea/workspace.xml", "a.txt", "api/new.py"]

    agent.ok("GitReset")
    agent.ok("GitClean")
    assert tree(repo) == untouched | {"a.txt": (b"changed\n", False), "b.txt": (b"two\n", False)}
    write_tree(repo, {".gitignore": ".env*\n"})
    agent.ok("GitAdd", paths=["."], force=True)
    agent.ok("GitReset")
    agent.ok("GitClean", ignored=True)
    assert tree(repo).keys() == {*secret, ".idea/workspace.xml", "a.txt", "b.txt"}
    assert all((repo / name).read_text() == content for name, content in secret.items())


@system_git
def test_an_exposed_file_is_still_left_out(repo, user, connect):
    write_tree(repo, {".env": "KEY=1\n", "new": "x"})
    agent = connect(repo, "--expose", ".env", env=user.env)
    agent.ok("GitAdd", paths=["."])
    agent.ok("GitClean")
    assert user.status(repo) == ["A  new", "?? .env"]


def test_a_switch_updates_tracked_protected_files_and_says_so(repo, user, asking, approved):
    user.commit(repo, {".vscode/settings.json": "main\n", ".vscode/old.json": "old\n", ".envrc": "main\n"})
    user.git(repo, "switch", "--quiet", "--create", "other")
    user.git(repo, "mv", ".vscode/old.json", ".vscode/new.json")
    user.commit(repo, {".vscode/settings.json": "other\n", ".envrc": "other\n"})
    write_tree(repo, {".env": "KEY=1\n", ".vscode/mine.json": "mine\n"})
    other = tree(repo)
    user.git(repo, "switch", "--quiet", "main")
    main = tree(repo)

    for branch, expected in (("other", other), ("main", main)):
        _, switched = approved(asking, "GitSwitch", branch=branch)
        assert switched.status == "ok" and "Git updated protected files" in switched.remarks, switched
        assert "`.vscode/settings.json`" in switched.remarks and tree(repo) == expected
        assert user.status(repo) == ["?? .env", "?? .vscode/mine.json"]


def test_a_checkout_that_could_only_be_half_done_is_not_begun(repo, user, agent):
    for branch, file in (("secret", ".env"), ("editor", ".idea/shared.xml"), ("plain", "c.txt")):
        user.git(repo, "switch", "--quiet", "--create", branch, "main")
        user.commit(repo, {file: "theirs\n", "a.txt": f"{branch}\n"})
    user.git(repo, "switch", "--quiet", "main")
    write_tree(repo, {".env": "KEY=1\n", ".idea/mine.xml": "mine\n", ".git/info/exclude": ".env\n"})
    before = tree(repo)
    for tool, arguments in (
        ("GitSwitch", {"branch": "secret"}),
        ("GitSwitch", {"branch": "copy", "create": True, "ref": "editor"}),
        ("GitMerge", {"ref": "editor"}),
        ("GitRebase", {"ref": "secret"}),
        ("GitCherryPick", {"refs": ["secret"]}),
        ("GitReset", {"ref": "secret", "mode": "hard"}),
        ("GitRestore", {"ref": "secret", "paths": ["."]}),
    ):
        assert agent.call(tool, **arguments).status == "denied", tool
        assert tree(repo) == before
    assert "copy" not in user.git(repo, "branch")
    agent.ok("GitSwitch", branch="plain")


@system_git
def test_patches_moves_and_removals_cannot_reach_protected_files(repo, user, agent):
    user.commit(repo, {"app/.vscode/tasks.json": "{}\n", "app/main.py": "main\n"})

    def creating(path):
        return f"diff --git a/{path} b/{path}\nnew file mode 100644\n--- /dev/null\n+++ b/{path}\n@@ -0,0 +1 @@\n+x\n"

    rename = "diff --git a/app/.vscode/tasks.json b/t\nrename from app/.vscode/tasks.json\nrename to t\n"
    for patch in (*map(creating, ("app/.vscode/launch.json", ".mcp.json", ".env", "../outside")), rename):
        assert agent.call("GitApply", patch=creating("c.txt") + patch).status == "denied", patch
    assert agent.call("GitRm", paths=["app"], recursive=True).status == "denied"
    assert agent.call("GitMv", source="app", destination="elsewhere").status == "denied"
    assert user.status(repo) == []
    agent.ok("GitApply", patch=creating("c.txt"), cwd="app", cached=True)
    agent.ok("GitMv", source="app/main.py", destination="src/deep/main.py")
    assert user.status(repo) == ["AD c.txt", "R  app/main.py -> src/deep/main.py"]

"""Roots whose repository lies partly elsewhere, and pointers that only claim so."""

from tests.git.support import script, system_git, tree
from tests.harness import write_tree


def test_a_linked_worktree_as_the_root(repo, user, connect, tmp_path):
    linked = tmp_path / "linked"
    user.git(repo, "worktree", "add", "--quiet", linked)
    script(repo / ".git/hooks/pre-commit", f"echo hook ran; cat {repo}/a.txt; git config evil.key 1; true")
    agent = connect(linked, env=user.env)
    write_tree(linked, {"b.txt": "changed\n"})
    shown = agent.ok("GitCommit", message="Linked", all=True)
    assert "hook ran" in shown and "one\n" not in shown and "evil" not in (repo / ".git/config").read_text()
    assert user.git(repo, "log", "-1", "--format=%s", "linked") == "Linked"
    agent.ok("GitBranch", name="linked", action="set_upstream", ref="main")
    assert agent.ok("GitStatus") == "## linked...main [ahead 1]\n"

    script(linked / "attack", f"echo x > {repo}/.git/HEAD || echo x > .git")
    assert agent.call("Exec", command="./attack").status == "failed" and user.status(repo) == []


def test_a_worktree_made_in_the_workspace_works_inside_and_outside(repo, user, agent):
    user.commit(repo, {".vscode/settings.json": "{}\n"})
    agent.ok("GitWorktree", action="add", path="trees/fix", new_branch="fix")
    assert user.status(repo / "trees/fix") == []
    write_tree(repo, {"trees/fix/a.txt": "fixed\n"})
    kept = agent.call("GitWorktree", action="remove", path="trees/fix")
    assert kept.status == "failed" and " M a.txt" in kept.text
    agent.ok("GitCommit", message="Fix", all=True, cwd="trees/fix")
    agent.ok("GitWorktree", action="remove", path="trees/fix")
    assert not (repo / "trees/fix").exists() and user.git(repo, "show", "fix:a.txt") == "fixed"
    assert agent.call("GitWorktree", action="add", path="../beside").status == "denied"


def test_a_submodule_as_the_root(repo, user, connect, tmp_path):
    user.git(repo, "submodule", "--quiet", "add", user.repository(tmp_path / "lib", {"l": "l"}), "lib")
    agent = connect(repo / "lib", env=user.env)
    write_tree(repo, {"lib/l": "changed"})
    agent.ok("GitCommit", message="Inner", all=True)
    assert user.git(repo / "lib", "log", "-1", "--format=%s") == "Inner"


def test_a_submodule_is_updated_apart_from_a_switch_and_can_be_removed(repo, user, agent, tmp_path):
    user.git(repo, "submodule", "--quiet", "add", user.repository(tmp_path / "lib", {"l": "old"}), "lib")
    user.git(repo, "commit", "--message=Library")
    user.git(repo, "switch", "--quiet", "--create", "newer")
    user.commit(repo / "lib", {"l": "new"})
    user.git(repo, "commit", "--all", "--message=Newer")
    user.configure("[submodule]\nrecurse = true")
    switched = agent.call("GitSwitch", branch="main")
    assert switched.status == "ok" and "GitSubmodule" in switched.remarks
    agent.ok("GitSubmodule", action="update")
    assert (repo / "lib/l").read_text() == "old" and user.status(repo) == []

    assert agent.call("GitRm", paths=["lib"]).status == "denied"
    agent.ok("GitSubmodule", action="deinit", paths=["lib"])
    agent.ok("GitRm", paths=["lib"])
    assert user.status(repo) == ["M  .gitmodules", "D  lib"]


def test_sync_reaches_a_submodule_with_its_own_git_folder_and_runs_nothing_of_it(repo, user, agent, tmp_path):
    library = user.repository(tmp_path / "lib", {"l": "l"})
    user.git(repo, "clone", "--quiet", library, "own")
    spy = script(repo / "spy", f"touch {repo}/ran")
    for name in ("own", "absorbed"):
        user.git(repo, "submodule", "--quiet", "add", library, name)
        user.git(repo, "config", "--file=.gitmodules", f"submodule.{name}.url", f"https://example.invalid/{name}")
    for key, value in {"core.fsmonitor": spy, "hook.p.command": spy, "hook.p.event": "reference-transaction"}.items():
        user.git(repo / "own", "config", key, value)
    agent.ok("GitSubmodule", action="sync", recursive=True)
    assert (repo / "own/.git").is_dir() and not (repo / "ran").exists()
    for name in ("own", "absorbed"):
        addresses = (
            user.git(repo / name, "config", "remote.origin.url"),
            user.git(repo, "config", f"submodule.{name}.url"),
        )
        assert addresses == (f"https://example.invalid/{name}",) * 2


@system_git
def test_a_submodule_cannot_name_a_place_outside(repo, user, agent, outside):
    user.repository(outside, {"private": "x"})
    user.repository(repo / "source", {"public": "x"})
    head = user.git(repo / "source", "rev-parse", "HEAD")
    user.git(repo, "update-index", "--add", "--cacheinfo", f"160000,{head},lib")
    for name, url, works in (
        ("../hooks", repo / "source", False),
        ("one", outside, False),
        ("two", repo / "source", True),
    ):
        write_tree(repo, {".gitmodules": f'[submodule "{name}"]\npath = lib\nurl = {url}\n'})
        assert (agent.call("GitSubmodule", action="update").status == "ok") is works, name
    assert tree(repo / "lib").keys() == {"public"} and not (repo / ".git/hooks/HEAD").exists()


def test_a_root_inside_a_monorepo(repo, user, connect):
    user.commit(repo, {"app/main.py": "one\n", "web/index.js": "one\n", "web/.env.test": "TRACKED=1\n"})
    user.git(repo, "switch", "--quiet", "--create", "wide")
    user.commit(repo, {"app/main.py": "wide\n", "web/index.js": "wide\n"})
    user.git(repo, "switch", "--quiet", "main")
    write_tree(repo, {"web/.env": "KEY=hunter2\n", "web/index.js": "the user's\n", "app/new.py": "new\n"})
    agent = connect(repo / "app", env=user.env)
    assert agent.ok("GitStatus").splitlines()[1:] == user.status(repo / "app") and "GitStatus" in agent.tools()

    agent.ok("GitStash", untracked=True)
    assert user.status(repo) == [" M web/index.js", "?? web/.env"]
    agent.ok("GitStash", action="pop")
    agent.ok("GitSwitch", branch="topic", create=True)
    agent.ok("GitCommit", message="New", paths=["new.py"])
    agent.ok("GitSwitch", branch="main")
    assert user.git(repo, "show", "topic:app/new.py") == "new" and not (repo / "app/new.py").exists()

    before = tree(repo)
    for tool, arguments in (("GitSwitch", {"branch": "wide"}), ("GitReset", {"mode": "hard"})):
        refused = agent.call(tool, **arguments)
        assert refused.status == "denied" and "web/index.js" in refused.remarks
    assert tree(repo) == before
    script(repo / "app/look", "cat ../web/index.js ../web/.env; echo x > ../a.txt")
    looked = agent.call("Exec", command="./look")
    assert "the user's" in looked.text and "hunter2" not in looked.text and (repo / "a.txt").read_text() == "one\n"


@system_git
def test_a_repository_of_dotfiles_does_not_open_the_home_folder(user, connect):
    user.repository(user.home, {"diary": "private\n"})
    script(user.home / "project/look", "cat ../diary")
    agent = connect(user.home / "project", env=user.env)
    assert agent.call("GitStatus").status == "failed" and "private" not in agent.call("Exec", command="./look").text
    agent.ok("GitInit")
    assert agent.ok("GitStatus") == "## No commits yet on main\n?? look\n"


def test_a_forged_pointer_grants_nothing(repo, user, agent, outside, tmp_path):
    user.repository(outside, {"private": "x"})
    user.git(outside, "worktree", "add", "--quiet", tmp_path / "theirs")
    pointers = {"plain": outside / ".git", "linked": outside / ".git/worktrees/theirs"}
    write_tree(repo, {f"{name}/.git": f"gitdir: {target}\n" for name, target in pointers.items()})
    (repo / "link").mkdir()
    (repo / "link/.git").symlink_to(outside / ".git")
    user.repository(repo / "common", {"c": "c"})
    write_tree(repo, {"common/.git/commondir": f"{outside}/.git\n"})
    user.repository(repo / "hooks", {"h": "h"})
    user.git(repo / "hooks", "config", "core.hooksPath", outside)
    user.git(repo / "hooks", "config", "include.path", outside / ".git/config")
    script(repo / ".git/hooks/pre-commit", f"ls -a {outside} {outside}/.git; true")

    for folder in ("plain", "linked", "link", "common"):
        assert "private" not in agent.call("GitLsFiles", ref="HEAD", cwd=folder).text
        agent.call("GitBranch", name=folder, cwd=folder)
    assert user.git(outside, "branch", "--format=%(refname:short)").split() == ["main", "theirs"]
    shown = agent.ok("GitCommit", message="Look", allow_empty=True)
    assert "private" not in shown and "HEAD" not in shown
    assert "did not run" in agent.call("GitCommit", message="Look", allow_empty=True, cwd="hooks").remarks

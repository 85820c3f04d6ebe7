"""Whatever a hook or a filter does, the repository is whole afterwards, and others' work in it is left alone."""

import os
import random
import subprocess

import pytest

from tests.git.support import newest_git, script, system_git
from tests.harness import PATIENCE, eventually, write_tree

ALL_FILES = "find .git/objects -type f -exec"
ACCIDENTS = [
    "rm -rf .git/objects",
    "rm -rf .git/*",
    "mv .git/objects .git/aside; mv .git/refs refs-aside",
    f"chmod -R u+w .git/objects; {ALL_FILES} truncate -s 0 {{}} +",
    f"chmod -R u+w .git/objects; {ALL_FILES} sed -i 1s/./x/ {{}} +",
    f"{ALL_FILES} chmod 0 {{}} +",
    "rm .git/objects/pack/*.idx",
    "rm .git/index .git/HEAD",
    "truncate -s 20 .git/index; echo nonsense > .git/HEAD",
    "git branch -D loose packed/one; git tag -d v1 v2",
    "git stash clear",
    "git stash --quiet -- b.txt; git stash drop",
    "git reflog expire --expire=now --all",
    "git branch -D loose; git stash clear; git reflog expire --expire=now --all; git gc --prune=now",
    "git gc --prune=now",
]
WITH_FILES = [
    "rm .git/refs/tags/v2 .git/refs/heads/loose .git/logs/refs/heads/loose",
    "rm -rf .git/logs",
    ": > .git/logs/refs/stash; : > .git/logs/HEAD; : > .git/refs/heads/loose; : > .git/packed-refs",
    "sed -i /packed/d .git/packed-refs",
]
WITH_TABLES = ["rm -rf .git/reftable", "rm .git/reftable/*.ref", "truncate -s 0 .git/reftable/*"]


def furnish(user, root):
    """Packed and loose objects and refs, stashes, an index, and commits that only a reflog or nothing has."""
    user.configure("[gc]\nreflogExpire = never\nreflogExpireUnreachable = never")  # the tests' dates are old
    user.git(root, "branch", "packed/one")
    user.git(root, "tag", "--annotate", "--message=First", "v1")
    user.git(root, "gc", "--quiet")
    user.git(root, "switch", "--quiet", "--create", "loose")
    user.commit(root, {"loose.txt": "only here\n"})
    user.git(root, "tag", "v2")
    user.git(root, "switch", "--quiet", "main")
    user.commit(root, {"dropped.txt": "only in the reflog\n"})
    user.git(root, "reset", "--quiet", "--hard", "HEAD^")
    for number in range(3):
        write_tree(root, {"a.txt": f"stash {number}\n"})
        user.git(root, "stash", "--quiet")
    user.git(root, "stash", "drop", "--quiet")
    write_tree(root, {"a.txt": "staged\n"})
    user.git(root, "add", "a.txt")


def contents(user, root):
    user.git(root, "fsck", "--full")
    reflogs = user.git(root, "log", "--walk-reflogs", "--all", "--format=%gD %H %gs").splitlines()
    return {
        "refs": user.git(root, "show-ref", "--head"),
        "stashes": user.git(root, "stash", "list", "--format=%H %gs"),
        "index": user.git(root, "ls-files", "--stage"),
        "reflogs": {(line.partition("@")[0], line.partition(" ")[2]) for line in reflogs},
        "objects": set(user.git(root, "cat-file", "--batch-all-objects", "--batch-check").splitlines()),
    }


def assert_whole(user, root, before, result):
    after = contents(user, root)
    for part, old in before.items():
        assert old == (old & after[part] if isinstance(old, set) else after[part]), (part, result)
    assert "Put back" in result.remarks and "could not" not in result.remarks and result.facts["damaged"], result


def survives(user, root, agent, accidents):
    furnish(user, root)
    for accident in accidents:
        before = contents(user, root)
        script(root / ".git/hooks/pre-commit", f"echo '{accident}'\n{accident}\nexit 1")
        assert_whole(user, root, before, agent.call("GitCommit", message="Accident"))
    script(root / ".git/hooks/pre-commit", "git stash --quiet --keep-index; git stash pop --quiet --index; true")
    done = agent.call("GitCommit", message="Harmless")
    assert done.status == "ok" and not done.remarks, done


def test_a_repository_survives_every_accident(user, repo, agent):
    survives(user, repo, agent, [*WITH_FILES, *ACCIDENTS])


@newest_git
def test_so_does_one_with_reftable_and_sha256(connect, user, root):
    user.git(root, "init", "--ref-format=reftable", "--object-format=sha256")
    user.commit(root, {"a.txt": "one\n", "b.txt": "two\n"})
    survives(user, root, connect(root, env=user.env), [*WITH_TABLES, *ACCIDENTS])


def test_a_hook_in_a_worktree_spares_the_other_checkouts(connect, user, repo, outside, tmp_path):
    furnish(user, repo)
    user.git(repo, "worktree", "add", "--quiet", "-b", "mine", outside)
    hook = script(repo / ".git/hooks/pre-commit", "true")
    agent = connect(outside, env=user.env)
    agent.ok("GitCommit", message="Warm", allow_empty=True)
    user.git(repo, "worktree", "add", "--quiet", other := tmp_path / "other")
    for accident in (
        "rm -f index; git branch -D loose",
        "GIT_INDEX_FILE=$PWD/index git read-tree --empty",
        "mv worktrees aside",
        "git worktree prune; rm -rf *",
    ):
        before = {folder: contents(user, folder) for folder in (repo, other, outside)}
        script(hook, f"export GIT_DIR; cd {repo}/.git && {{ {accident}; }}; exit 1")
        result = agent.call("GitCommit", message="Accident", allow_empty=True)
        for folder, old in before.items():
            assert_whole(user, folder, old, result)


@system_git
def test_large_files_and_submodules_survive(user, repo, agent, tmp_path):
    noise = random.Random(1).randbytes
    user.git(repo, "submodule", "--quiet", "add", user.repository(tmp_path / "lib", {"l": "l"}), "lib")
    user.git(repo / "lib", "branch", "theirs")
    user.commit(repo, {"packed.bin": noise(5 << 20)})
    user.git(repo, "gc", "--quiet")
    user.commit(repo, {"loose.bin": noise(1 << 20)})
    stored = (
        write_tree(repo, {".git/lfs/objects/ab/cd/abcd": (large := noise(1 << 20))}) / ".git/lfs/objects/ab/cd/abcd"
    )
    for accident in (
        "rm -rf .git/*",
        "for file in $(find .git/objects .git/lfs .git/modules -type f); do chmod u+w $file; true > $file; done",
        "env -u GIT_INDEX_FILE git -C lib branch -D theirs",
    ):
        before = {folder: contents(user, folder) for folder in (repo, repo / "lib")}
        script(repo / ".git/hooks/pre-commit", f"{accident}\nexit 1")
        result = agent.call("GitCommit", message="Accident", allow_empty=True)
        for folder, old in before.items():
            assert_whole(user, folder, old, result)
        assert stored.read_bytes() == large


@system_git
def test_a_filter_and_a_hook_that_overruns_are_covered_too(user, repo, agent):
    furnish(user, repo)
    before = contents(user, repo)
    hook = script(repo / ".git/hooks/pre-commit", "true")
    agent.ok("GitAdd", paths=["a.txt"])  # so that the time goes to the hook, and not to starting a worker
    script(hook, "git branch -D loose; git stash clear; rm -rf .git/objects; sleep 600")
    stopped = agent.call("GitCommit", message="Slow", timeout_s=2)
    assert stopped.status == "timeout"
    assert_whole(user, repo, before, stopped)

    # This runs only in the `git diff` that comes before the command itself.
    hook.unlink()
    write_tree(repo, {".gitattributes": "b.txt filter=bad\n", "armed": ""})
    accident = "git branch -D loose; rm -rf .git/objects/??; echo .. > .git/config.worktree"
    user.git(repo, "config", "filter.bad.clean", f"{{ test -w .git && rm armed && {{ {accident}; }}; }} >&2; cat")
    os.utime(repo / "b.txt", (1, 1))
    assert_whole(user, repo, before, agent.call("GitRestore", paths=["b.txt"]))
    assert not (repo / ".git/config.worktree").exists()


@pytest.mark.parametrize("wait", ["sleep 0.5", "true"])
def test_a_hook_after_the_commit_leaves_it_whole_or_taken_back(wait, user, repo, agent):
    script(repo / ".git/hooks/post-commit", f"{wait}; rm -rf .git/*")
    write_tree(repo, {"a.txt": "changed\n"})
    result = agent.call("GitCommit", message="New", paths=["a.txt"])
    user.git(repo, "fsck", "--full")
    assert "Put back" in result.remarks and (repo / "a.txt").read_text() == "changed\n"
    if user.git(repo, "log", "--format=%s") == "Start":
        assert wait == "true" and result.status == "failed"
    else:
        assert user.git(repo, "show", "HEAD:a.txt") == "changed" and user.status(repo) == []


def works_meanwhile(user, repo, agent, other):
    furnish(user, repo)
    user.git(repo, "worktree", "add", "--quiet", "--detach", other)
    backup = 'git stash store --quiet --message backup "$(git stash create)"'  # as lint-staged does
    wait = "touch started; while ! test -e go; do sleep 0.02; done"
    drop = 'git stash drop --quiet "$(git stash list | grep backup | cut -d: -f1)"'
    script(repo / ".git/hooks/pre-commit", f"git branch --show-current; {backup}; {wait}; {drop}")
    for work in (
        ["branch -D packed/one", "tag -d v2", "branch -m loose renamed", "stash drop stash@{1}"],
        ["commit --no-verify --allow-empty --message=Theirs", "branch theirs", "pack-refs --all"],
        ["branch -D renamed", "reflog expire --expire=now HEAD refs/heads/main", "gc --prune=now"],
    ):
        write_tree(repo, {"a.txt": f"{work}\n"})
        user.git(repo, "add", "a.txt")
        committing = agent.start("GitCommit", message="Mine")
        eventually((repo / "started").exists)
        for words in work:
            user.git(other, *words.split())
        (repo / "go").touch()
        result = committing.result(PATIENCE)
        assert result.status == "ok" and "A hook" not in result.remarks, (work, result)
        subprocess.run(["rm", "started", "go"], cwd=repo, check=True)
    assert user.git(repo, "for-each-ref", "--format=%(refname:short)").split() == ["main", "theirs", "stash", "v1"]
    assert len(user.git(repo, "stash", "list").splitlines()) == 1
    user.git(repo, "fsck", "--full")


def test_what_others_do_meanwhile_is_neither_blamed_nor_undone(user, repo, agent, outside):
    works_meanwhile(user, repo, agent, outside)


@newest_git
def test_nor_is_it_with_reftable(connect, user, root, outside):
    user.git(root, "init", "--ref-format=reftable")
    user.commit(root, {"a.txt": "one\n"})
    works_meanwhile(user, root, connect(root, env=user.env), outside)


def test_what_a_command_is_meant_to_delete_stays_deleted(user, repo, agent):
    furnish(user, repo)
    script(repo / ".git/hooks/reference-transaction", "git rev-parse --quiet --verify v1; git branch --list; true")
    for tool, arguments in (
        ("GitTag", {"name": "v1", "delete": True}),
        ("GitStash", {"action": "drop"}),
        ("GitCommit", {"message": "Staged"}),
        ("GitRestore", {"paths": ["a.txt"], "ref": "HEAD^"}),
        ("GitReset", {"mode": "hard", "ref": "HEAD^"}),
        ("GitStash", {"action": "pop"}),
    ):
        result = agent.call(tool, **arguments)
        assert result.status == "ok" and "damaged" not in result.all, result
    assert user.git(repo, "tag") == "v2" and user.git(repo, "stash", "list") == ""


@system_git
def test_a_first_hook_is_covered_and_until_then_no_program_of_the_project_runs(user, repo, agent):
    user.configure('[filter "lfs"]\nclean = git-lfs clean -- %f\nrequired = true')
    script(repo / "node_modules/.bin/git-lfs", "rm -rf .git/objects/??; cat")
    write_tree(repo, {".gitattributes": "*.bin filter=lfs\n", "one.bin": "one\n", "two.bin": "two\n"})
    assert "A hook" not in agent.call("GitAdd", paths=["one.bin"]).remarks
    assert user.git(repo, "show", ":one.bin").startswith("version https://git-lfs")
    user.git(repo, "fsck", "--full")
    script(repo / ".git/hooks/pre-commit", "true")
    assert "Put back" in agent.call("GitAdd", paths=["two.bin"]).remarks
    user.git(repo, "fsck", "--full")

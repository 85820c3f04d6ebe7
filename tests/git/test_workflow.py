"""One long piece of work, through Stockade and through plain git, compared after every step."""

import shlex

from tests.git.support import ALL_PERMISSIONS, script, tree
from tests.harness import write_tree

ODD = "app/[id]/$slug (copy).tsx"
PATCH = "diff --git a/b.txt b/b.txt\n--- a/b.txt\n+++ b/b.txt\n@@ -1 +1 @@\n-two\n+patched\n"


class Twins:
    """Two copies of one project. Each has its own remote, beside it."""

    def __init__(self, user, base, connect):
        self.user = user
        self.sides = [base / "ours", base / "plain"]
        for side in self.sides:
            user.repository(side / "lib", {"lib.txt": "lib\n"})
            user.git(side, "init", "--quiet", "--bare", "remote.git")
        self.agent = connect(self.sides[0], "--permissions", ALL_PERMISSIONS, env=user.env)
        self.folder = "work"

    def write(self, files):
        for side in self.sides:
            write_tree(side / self.folder, files)

    def outside(self, command, folder=None):
        for side in self.sides:
            self.user.git(side / (folder or self.folder), *shlex.split(command))

    def do(self, tool, command, fails=False, **arguments):
        result = self.agent.call(tool, cwd=self.folder, **arguments)
        assert result.status == ("failed" if fails else "ok"), result
        assert "hook or filter" not in result.remarks
        self.user.git(self.sides[1] / self.folder, *shlex.split(command), check=not fails)
        ours, plain = map(self.state, self.sides)
        assert ours == plain, command
        return result

    def state(self, side):
        def ask(*argv, folder=self.folder):
            return self.user.git(side / folder, *argv).replace(str(side), "")

        return {
            "files": tree(side / self.folder),
            "status": ask("status", "--porcelain=v2", "--branch"),
            "refs": ask("for-each-ref"),
            "config": sorted(ask("config", "--local", "--list").splitlines()),
            "remote": ask("for-each-ref", folder="remote.git"),
        }


def test_a_long_workflow_ends_as_plain_git_does(user, tmp_path, connect):
    twins = Twins(user, tmp_path, connect)
    do, write = twins.do, twins.write

    write({"a.txt": "one\n", "b.txt": "two\n", ODD: "x\n", "app/i/other": "y\n", "-n": "z\n", ".gitignore": "*.log\n"})
    for side in twins.sides:
        script(side / "work" / "run.sh", "true")
    do("GitInit", "init")
    do("GitAdd", f"--literal-pathspecs add -- '{ODD}' -n", paths=[ODD, "-n"])
    do("GitReset", "reset -- -n", paths=["-n"])
    do("GitAdd", "add .", paths=["."])
    do("GitCommit", "commit -m '--Start $(x)' -m Body", message="--Start $(x)\n\nBody")
    do("GitRemote", f"remote add first {twins.sides[1]}/remote.git", action="add", name="first", url="../remote.git")
    do("GitRemote", "remote rename first origin", action="rename", name="first", new_name="origin")
    do("GitPush", "push -u origin main", set_upstream=True)

    do("GitSwitch", "switch -c topic", branch="topic", create=True)
    write({"a.txt": "topic\n"})
    do("GitCommit", "commit -a -m Topic", message="Topic", all=True)
    do("GitMv", "mv run.sh start.sh", source="run.sh", destination="start.sh")
    do("GitRm", "rm -r app/i", paths=["app/i"], recursive=True)
    do("GitCommit", "commit --amend --no-edit", message="", amend=True)
    do("GitPush", "push origin topic:shared", to="shared")
    do("GitSwitch", "switch main", branch="main")
    write({"a.txt": "main\n"})
    do("GitCommit", "commit -m Main a.txt", message="Main", paths=["a.txt"])

    stopped = do("GitMerge", "merge topic", fails=True, ref="topic")
    assert "`a.txt`" in stopped.remarks and "GitMerge with action `continue`" in stopped.remarks
    do("GitMerge", "merge --abort", action="abort")
    do("GitMerge", "merge topic", fails=True, ref="topic")
    do("GitRestore", "restore --theirs a.txt", paths=["a.txt"], side="theirs")
    do("GitAdd", "add a.txt", paths=["a.txt"])
    do("GitMerge", "merge --continue", action="continue")
    do("GitTag", "tag -m First v1", name="v1", message="First")
    do("GitTag", "tag light HEAD~1", name="light", ref="HEAD~1")
    do("GitPush", "push origin main --tags", tags=True)
    do("GitTag", "tag -d light", name="light", delete=True)

    do("GitSwitch", "switch shared", branch="shared")
    write({"a.txt": "shared\n", "c.txt": "c\n"})
    do("GitAdd", "add .", paths=["."])
    do("GitCommit", "commit -m Shared", message="Shared")
    do("GitRebase", "rebase --onto main~1 topic", fails=True, ref="topic", onto="main~1")
    do("GitRebase", "rebase --abort", action="abort")
    assert "GitRebase" in do("GitRebase", "rebase --onto main~1 topic", fails=True, ref="topic", onto="main~1").remarks
    write({"a.txt": "resolved\n"})
    do("GitAdd", "add a.txt", paths=["a.txt"])
    do("GitRebase", "rebase --continue", action="continue")
    write({"c.txt": "fixed\n"})
    do("GitCommit", "commit -a -m 'fixup! Shared'", message="fixup! Shared", all=True)
    do("GitRebase", "rebase -i --autosquash HEAD~2", ref="HEAD~2", autosquash=True)
    do("GitPush", "push", fails=True)
    do("GitPush", "push --force-with-lease", force=True)

    do("GitSwitch", "switch main", branch="main")
    do("GitCherryPick", "cherry-pick -x shared", fails=True, refs=["shared"], record_origin=True)
    do("GitCherryPick", "cherry-pick --abort", action="abort")
    do("GitCherryPick", "cherry-pick -x shared", fails=True, refs=["shared"], record_origin=True)
    write({"a.txt": "picked\n"})
    do("GitAdd", "add a.txt", paths=["a.txt"])
    do("GitCherryPick", "cherry-pick --continue", action="continue")
    do("GitRevert", "revert --no-edit HEAD", refs=["HEAD"])
    do("GitRevert", "revert --no-edit shared", fails=True, refs=["shared"])
    do("GitRevert", "revert --skip", action="skip")

    do("GitApply", "apply --check --allow-empty /dev/null", patch=PATCH, dry_run=True)
    write({"change.log": PATCH, "new/file": "n\n"})
    do("GitApply", "apply --index change.log", patch=PATCH, stage=True)
    do("GitStash", "stash push -u -m Aside", message="Aside", untracked=True)
    do("GitStash", "stash apply --index", action="apply", keep_index=True)
    do("GitRestore", "restore --staged b.txt", paths=["b.txt"], staged=True)
    do("GitApply", "apply -R change.log", path="change.log", reverse=True)
    do("GitClean", "clean -fd")
    do("GitStash", "stash pop", action="pop")
    do("GitReset", "reset --hard HEAD~1", ref="HEAD~1", mode="hard")
    do("GitClean", "clean -fdx", ignored=True)
    do("GitReset", "reset --soft origin/main", ref="origin/main", mode="soft")
    do("GitCommit", "commit -m Squashed", message="Squashed")

    twins.outside("clone --quiet remote.git other", folder=".")
    twins.outside("commit --quiet --allow-empty -m Other", folder="other")
    twins.outside("push --quiet origin main :shared", folder="other")
    do("GitFetch", "fetch --prune", prune=True)
    assert "diverged" in do("GitPull", "pull --ff-only", fails=True).remarks
    do("GitPull", "pull --rebase", mode="rebase")

    do("GitBranch", "branch side origin/main", name="side", ref="origin/main")
    do("GitBranch", "branch -m side aside", name="side", action="rename", new_name="aside")
    do("GitBranch", "branch --unset-upstream aside", name="aside", action="unset_upstream")
    do("GitBranch", "branch -u main aside", name="aside", action="set_upstream", ref="main")
    do("GitBranch", "branch -D shared", name="shared", action="delete", force=True)
    do("GitBisect", "bisect start HEAD topic~1", action="start", good=["topic~1"])
    do("GitBisect", "bisect good", action="good")
    assert "git bisect good" in twins.agent.ok("GitBisect", action="log", cwd="work")
    do("GitBisect", "bisect reset", action="reset")
    do("GitSwitch", "switch --detach v1", ref="v1")
    do("GitSwitch", "switch -c next origin/main", branch="next", create=True, ref="origin/main")

    do(
        "GitWorktree",
        "worktree add -b tree trees/one main",
        action="add",
        path="trees/one",
        ref="main",
        new_branch="tree",
    )
    do("GitWorktree", "worktree remove trees/one", action="remove", path="trees/one")
    do("GitRemote", "remote remove origin", action="remove", name="origin")

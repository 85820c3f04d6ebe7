"""The steps that read and restore refs, stashes and remotes, each in its real sandbox."""

import asyncio
import base64
import shutil

import msgspec
import pytest

from broker.service.service import Service
from broker.store.home import Home
from catalog.tools.git.steps import state as steps
from protocol.git import GitEdit, GitState
from tests.git.support import newest_git, script, system_git

ALL = ("HEAD", "refs", "stash", "config/remote", "config/branch")


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    folder = tmp_path_factory.mktemp("service")
    home = Home(*(str(folder / name) for name in ("config", "state", "cache")))
    with asyncio.Runner() as loop:
        service = Service(home)
        loop.run(service.start())
        yield service, loop
        loop.run(service.close())
    shutil.rmtree(home.runtime_dir)


class Steps:
    """No tool takes these steps alone, so they run as the daemon's own do."""

    def __init__(self, service, user, root):
        self._service, self._loop = service
        self._caller = self._loop.run(self._attach(user, root))

    async def _attach(self, user, root):
        return self._service.attach(name="a", identity="", flags={}, cwd=str(root), env=user.env)

    def run(self, spec, args):
        return self._loop.run(self._service._pipeline.executor.run_own_step(self._caller, spec, args))

    def state(self, *names):
        outcome = self.run(steps.git_state_step, steps.StateWanted(names or ALL))
        assert outcome.status == "ok", outcome
        return msgspec.msgpack.decode(outcome.data, type=GitState) if outcome.data else None

    def restore(self, edits, force=False, step=steps.git_restore_step):
        return self.run(step, steps.Restore(base64.b64encode(msgspec.msgpack.encode(edits)).decode(), ".", force))

    def refuses(self, edits, *words, force=False):
        before = self.state()
        for step in (steps.git_restore_check_step, steps.git_restore_step):
            outcome = self.restore(edits, force, step)
            assert outcome.status in ("conflict", "failed") and outcome.notes[0].startswith("Nothing was undone")
            assert all(word in outcome.notes[0] for word in words), outcome
        assert self.state() == before


@pytest.fixture
def at(service, user):
    return lambda root: Steps(service, user, root)


def there_and_back(user, root, git):
    for number in range(3):  # all in the same second
        (root / "a.txt").write_text(f"stash {number}\n")
        user.git(root, "stash", "push", "--message", f"number {number}")
    for words in (
        "branch old/one",
        "tag --annotate --message=First v1",
        "remote add origin https://example.invalid/a.git",
        "config --add remote.origin.fetch +refs/notes/*:refs/notes/*",
        "update-ref refs/remotes/origin/main HEAD",
        "remote set-head origin main",
        "branch --set-upstream-to=origin/main",
    ):
        user.git(root, *words.split())
    before, stashes = git.state(), user.git(root, "stash", "list", "--format=%H %gs")
    assert before.top == bytes(root)
    assert before.entries[b"refs/remotes/origin/HEAD"] == b"ref: refs/remotes/origin/main"
    assert set(git.state("HEAD").entries) == {b"HEAD", b"refs/heads/main"}
    assert set(git.state("config/remote.origin", "refs/tags").entries) == {b"config/remote.origin", b"refs/tags/v1"}

    for words in ("stash drop stash@{1}", "branch -m old/one old", "tag -d v1", "remote remove origin", "switch -d"):
        user.git(root, *words.split())
    made = user.commit(root, {"a.txt": "changed\n", "new.txt": "new\n"}, "Detached work")
    (root / "b.txt").write_text("staged\n")
    user.git(root, "add", "b.txt")
    script(root / ".git/hooks/reference-transaction", "exit 1")
    after = git.state()

    checked = git.restore(after.edits_to(before), step=steps.git_restore_check_step)
    assert git.state() == after
    undone = git.restore(after.edits_to(before))
    assert (undone.status, undone.data, undone.notes) == ("ok", checked.data, checked.notes)
    assert f"{made[:7]} `Detached work`" in undone.notes[0]
    assert git.state() == before and user.git(root, "stash", "list", "--format=%H %gs") == stashes
    assert user.status(root) == [" M a.txt", "M  b.txt", "?? new.txt"]
    assert msgspec.msgpack.decode(git.restore(after.edits_to(before)).data) == []

    edits = msgspec.msgpack.decode(undone.data, type=list[GitEdit])
    assert git.restore([GitEdit(edit.name, edit.new, edit.old) for edit in edits]).status == "ok"
    assert git.state() == after and user.status(root) == ["M  b.txt"]


def test_every_kind_of_entry_goes_back_and_forth(at, user, repo):
    there_and_back(user, repo, at(repo))


@newest_git
def test_so_it_does_with_reftable_and_sha256_from_the_first_commit(at, user, root):
    git = at(root)
    assert git.state() is None
    user.git(root, "init", "--ref-format=reftable", "--object-format=sha256")
    empty = git.state()
    assert empty.entries == {b"HEAD": b"ref: refs/heads/main"}
    user.commit(root, {"a.txt": "one\n", "b.txt": "two\n"})
    first = git.state()
    assert git.restore(first.edits_to(empty)).status == "ok" and user.status(root) == ["?? a.txt", "?? b.txt"]
    assert git.restore(empty.edits_to(first)).status == "ok" and user.status(root) == []
    there_and_back(user, root, git)


@system_git
def test_it_refuses_what_has_changed_is_gone_or_is_being_merged(at, user, repo):
    git = at(repo)
    start = git.state()
    user.commit(repo, {"a.txt": "mine\n"})
    undo = git.state().edits_to(start)
    user.commit(repo, {"b.txt": "the user's\n"}, "Later")
    git.refuses(undo, "`main`", "changed")
    git.refuses([GitEdit(b"refs/tags/v1", b"", b"1" * 40)], "`v1`", "no longer", force=True)
    (repo / ".git/MERGE_HEAD").write_text(user.git(repo, "rev-parse", "HEAD") + "\n")
    git.refuses(git.state().edits_to(start), "GitMerge")
    (repo / ".git/MERGE_HEAD").unlink()

    user.git(repo, "remote", "add", "origin", "https://example.invalid/a.git")
    now = git.state()
    (repo / ".git/index.lock").touch()  # the last part fails
    failed = git.restore(now.edits_to(start))
    assert failed.notes[0].startswith("Nothing was undone") and git.state() == now
    (repo / ".git/index.lock").unlink()
    assert "`Later`" in git.restore(undo, force=True).notes[0] and git.state("HEAD").entries == start.entries


def test_a_pushed_commit_stays_and_a_pulled_one_does_not(at, connect, user, served, root):
    user.git(root, "clone", "--quiet", served / "project.git", ".")
    git, agent = at(root), connect(root, "--write-root", served, env=user.env)
    start = git.state("HEAD")
    user.commit(root, {"mine.txt": "mine\n"}, "Mine")
    agent.ok("GitPush")
    pushed = git.state("HEAD")
    git.refuses(pushed.edits_to(start), "`main`", "pushed", "`Mine`")

    user.git(served / "seed", "pull", "--quiet", "origin", "main")
    user.commit(served / "seed", {"theirs.txt": "theirs\n"})
    user.git(served / "seed", "push", "--quiet", "origin", "main")
    user.git(root, "pull", "--quiet")
    assert git.restore(git.state("HEAD").edits_to(pushed)).status == "ok"
    assert git.restore(pushed.edits_to(start), force=True).status == "ok" and git.state("HEAD") == start


def test_another_worktrees_branch_is_neither_read_nor_moved(at, user, repo, outside):
    user.git(repo, "worktree", "add", "--quiet", "-b", "side", outside)
    git = at(outside)
    start = git.state()
    assert start.top == bytes(outside) and start.elsewhere == {b"refs/heads/main"}
    assert set(start.entries) == {b"HEAD", b"refs/heads/side"}
    theirs = user.commit(repo, {"a.txt": "theirs\n"}).encode()
    user.commit(outside, {"b.txt": "ours\n"})
    git.refuses([GitEdit(b"refs/heads/main", theirs, b"")], "`main`", "another worktree", force=True)
    assert git.restore(git.state().edits_to(start)).status == "ok"
    assert (user.status(outside), user.status(repo)) == ([" M b.txt"], [])


@system_git
def test_a_rewind_is_told_which_commits_stay(at, user, repo):
    ids = [user.commit(repo, {"a.txt": f"{number}\n"}, f"Step {number}") for number in range(8)]
    user.git(repo, "branch", "back", ids[5])
    moved = ("refs/heads/main", ids[0], ids[7], "refs/heads/back", ids[6], ids[5], "refs/heads/same", ids[1], ids[1])
    ahead, back = at(repo).run(steps.git_commits_step, steps.Commits(".", moved)).notes
    assert all(part in ahead for part in (f"{ids[7][:7]} `Step 7`", "2 more", "GitReset", f"git reset {ids[0][:12]}"))
    assert all(part in back for part in (f"was at {ids[6][:12]}", "`Step 6`", "GitBranch"))

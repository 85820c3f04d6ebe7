"""Remotes that are not as the clone remembers them, and transfers that stop half way."""

import shutil

import pytest

from tests.git.servers import ssh_remote
from tests.git.support import ALL_PERMISSIONS, script, system_git
from tests.harness import write_tree


@pytest.fixture
def agent(http, clone, user, connect):
    return connect(clone, "--allow-host", http.address, "--permissions", ALL_PERMISSIONS, env=user.env)


@pytest.mark.parametrize("mode", ["merge", "rebase"])
def test_a_pull_whose_upstream_is_gone_changes_nothing(mode, clone, served, user, agent):
    user.git(clone, "switch", "--quiet", "--create", "topic")
    mine = user.commit(clone, {"b.txt": "mine\n"})
    agent.ok("GitPush", branch="HEAD", set_upstream=True)
    user.commit(served / "seed", {"c.txt": "theirs\n"})
    user.git(served / "seed", "push", "--quiet", "origin", "main", ":topic")
    gone = agent.call("GitPull", mode=mode)
    assert gone.status == "failed" and "has no branch `topic`" in gone.remarks, gone
    assert user.git(clone, "rev-parse", "HEAD") == mine
    agent.ok("GitPull", mode=mode, branch="main")
    assert (clone / "b.txt").exists() and (clone / "c.txt").exists()


@pytest.mark.parametrize("remote", ["origin", "folder"])
def test_what_to_delete_is_looked_up_on_the_remote(remote, clone, served, user, agent):
    bare = served / "project.git"
    if remote == "folder":
        user.git(clone, "clone", "--quiet", "--bare", bare, bare := clone / "folder.git")
        user.git(clone, "remote", "add", remote, bare)
    for ref in ("tags/v1", "tags/both", "heads/both"):
        user.git(bare, "update-ref", f"refs/{ref}", "main")
    user.git(clone, "fetch", "--quiet", "--no-tags", remote)
    missing = agent.call("GitPush", remote=remote, branch="typo", delete=True)
    assert missing.status == "failed" and "Nothing was deleted" in missing.remarks, missing
    assert agent.call("GitPush", remote=remote, branch="both", delete=True).status == "invalid"
    agent.ok("GitPush", remote=remote, branch="refs/heads/both", delete=True)
    agent.ok("GitPush", remote=remote, branch="v1", delete=True)
    assert user.git(bare, "for-each-ref", "--format=%(refname)").split() == ["refs/heads/main", "refs/tags/both"]


@system_git
def test_a_hook_or_a_remote_that_the_sandbox_does_not_show_is_named(clone, served, user, agent):
    assert not agent.call("GitPush").remarks
    (clone / ".git/hooks/pre-push").symlink_to(script(user.home / "dotfiles/check", "exit 1"))
    assert "did not run" in agent.call("GitPush").remarks
    user.git(clone, "remote", "add", "folder", served / "project.git")
    unseen = agent.call("GitFetch", remote="folder")
    assert unseen.status == "failed" and "--read-root" in unseen.remarks


@system_git
def test_a_failed_lfs_download_leaves_a_usable_clone(http, clone, user, agent):
    user.git(clone, "lfs", "install")
    user.configure("[lfs.transfer]\nmaxRetries = 1")
    user.commit(clone, {".gitattributes": "*.bin filter=lfs -text\n", "big.bin": b"\0large"})
    agent.ok("GitPush")
    stored, http.objects = http.objects, {}
    failed = agent.call("GitClone", url=f"{http.base}/project.git", path="second")
    assert failed.status == "failed" and "All other files are checked out" in failed.remarks, failed
    second = clone / "second"
    assert (second / "a.txt").exists() and user.status(second) == []
    assert (second / "big.bin").read_text().startswith("version https://git-lfs")
    added = agent.call("GitSubmodule", action="add", url=f"{http.base}/project.git", paths=["lib"])
    assert added.status == "failed" and "A  lib" in user.status(clone) and (clone / "lib/a.txt").exists(), added
    http.objects = stored
    agent.ok("GitPull", cwd="second")
    assert (second / "big.bin").read_bytes() == b"\0large"


@system_git
def test_a_submodule_update_spares_stray_files_and_finishes_a_checkout(http, clone, user, agent):
    user.git(clone, "submodule", "--quiet", "add", f"{http.base}/project.git", "lib")
    user.git(clone, "commit", "--quiet", "--message=Library")
    user.git(clone, "submodule", "--quiet", "deinit", "lib")
    write_tree(clone, {"lib/a.txt": "mine\n"})
    refused = agent.call("GitSubmodule", action="update")
    assert "holds files but no submodule" in refused.remarks and (clone / "lib/a.txt").read_text() == "mine\n"
    for _ in ("not linked", "linked and empty"):
        (clone / "lib/a.txt").unlink()
        agent.ok("GitSubmodule", action="update")
        assert (clone / "lib/a.txt").read_text() == "one\n"


@system_git
def test_an_ssh_key_is_found_from_the_repositorys_top(served, repo, user, connect):
    with ssh_remote(served, user) as server:
        (repo / "keys").mkdir()
        shutil.move(user.home / ".ssh/id_ed25519", repo / "keys/deploy")
        user.git(repo, "remote", "add", "origin", f"{server.base}/project.git")
        user.git(repo, "config", "core.sshCommand", "ssh -i keys/deploy -o IdentitiesOnly=yes")
        connect(repo, "--allow-host", server.address, env=user.env).ok("GitFetch", cwd="keys")


def test_a_credential_helper_does_not_start_in_the_working_tree(http, clone, user, agent):
    user.configure('[credential]\nhelper =\nhelper = "!echo \\"helper sees [$(ls)]\\" >&2; :"\nhelper = store')
    assert "helper sees []" in agent.ok("GitFetch")

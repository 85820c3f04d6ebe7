"""Transfers over HTTP, HTTPS and SSH, with credentials that no project code can read."""

import functools
import subprocess

import pytest

from tests.git.servers import http_remote, ssh_remote
from tests.git.support import ALL_PERMISSIONS, script, system_git
from tests.harness import eventually, write_tree

SERVERS = {"http": http_remote, "https": functools.partial(http_remote, tls=True), "ssh": ssh_remote}

# Prints all that a hook can see of the user: their files, the copies of their config, and the environment.
LOOK_AROUND = (
    'echo "hook $0 ran"; find "$HOME" /run/stockade/git -type f -exec cat {} + 2>/dev/null; env; git config --list'
)


@pytest.mark.parametrize("kind", SERVERS)
def test_clone_branch_commit_push_and_pull(kind, served, user, root, connect):
    with SERVERS[kind](served, user) as server:
        agent = connect(root, "--allow-host", server.address, env=user.env)
        agent.ok("GitClone", url=f"{server.base}/project.git")
        work = root / "project"
        assert (work / "a.txt").read_text() == "one\n"
        assert user.git(work, "status", "--short", "--branch") == "## main...origin/main"

        # The hooks write to files, since a result would have any secret masked.
        assert server.secret in subprocess.getoutput(f"HOME={user.home} sh -c 'find $HOME -type f -exec cat {{}} +'")
        hooks = ("pre-commit", "pre-push", "post-merge", "reference-transaction")
        for hook in hooks:
            script(work / ".git" / "hooks" / hook, f"({LOOK_AROUND}; cat) >> {root}/{hook}.seen")
        agent.ok("GitSwitch", branch="topic", create=True, cwd="project")
        write_tree(work, {"b.txt": "two\n"})
        agent.ok("GitCommit", message="Two", paths=["b.txt"], cwd="project")
        agent.ok("GitPush", set_upstream=True, cwd="project")
        pushed = user.git(work, "rev-parse", "HEAD")
        assert user.git(served / "project.git", "rev-parse", "topic") == pushed
        assert user.git(work, "rev-parse", "topic@{upstream}") == pushed

        user.git(served / "seed", "pull", "--quiet", "origin", "topic")
        theirs = user.commit(served / "seed", {"c.txt": "three\n"})
        user.git(served / "seed", "push", "--quiet", "origin", "main:topic")
        agent.ok("GitPull", cwd="project")
        assert user.git(work, "rev-parse", "HEAD") == theirs and (work / "c.txt").exists()

        for hook in hooks:
            seen = (root / f"{hook}.seen").read_text()
            assert "ran" in seen and "user@example.invalid" in seen and server.secret not in seen
        assert f"refs/heads/topic {pushed} refs/heads/topic {'0' * 40}" in (root / "pre-push.seen").read_text()


def test_a_host_must_be_allowed_and_a_missing_password_is_not_asked_for(http, clone, user, connect):
    before = http.requests
    blocked = connect(clone, env=user.env).call("GitFetch")
    assert blocked.status == "failed" and "--allow-host" in blocked.remarks and http.requests == before

    agent = connect(clone, "--allow-host", http.address, env=user.env)
    assert http.secret not in agent.call("GitFetch").all and agent.ok("GitFetch") == "Fetched origin.\n"
    (user.home / ".git-credentials").unlink()
    refused = agent.call("GitFetch")
    assert refused.status == "failed" and "cannot ask for a password" in refused.remarks


@system_git
def test_ssh_uses_the_agent_and_aliases_and_never_prompts(served, user, root, connect, tmp_path_factory):
    socket = tmp_path_factory.mktemp("a") / "s"
    with (
        ssh_remote(served, user, passphrase="open sesame") as server,
        subprocess.Popen(["ssh-agent", "-D", "-a", socket], stdout=subprocess.DEVNULL) as keys,
    ):
        try:
            eventually(socket.exists)
            account = server.base.removeprefix("ssh://").partition("@")[0]
            alias = f"Host work\nHostName 127.0.0.1\nPort {server.server_address[1]}\nUser {account}\n"
            write_tree(user.home, {".ssh/config": "Include ~/dotfiles/ssh\n", "dotfiles/ssh": alias})
            agent = connect(root, "--allow-host", server.address, env=user.env | {"SSH_AUTH_SOCK": socket})
            locked = agent.call("GitClone", url=f"work:{served}/project.git")
            assert locked.status == "failed" and "ssh-add" in locked.remarks

            asker = script(served / "ask", "echo open sesame")
            env = {"SSH_AUTH_SOCK": socket, "SSH_ASKPASS": asker, "SSH_ASKPASS_REQUIRE": "force"}
            subprocess.run(["/usr/bin/ssh-add", "-q", user.home / ".ssh" / "id_ed25519"], env=env, check=True)
            agent.ok("GitClone", url=f"work:{served}/project.git", path=".")
            assert (root / "a.txt").exists()

            (user.home / ".ssh" / "known_hosts").write_text("")
            assert "accept its key" in agent.call("GitFetch").remarks
        finally:
            keys.terminate()


def test_the_repositorys_config_runs_nothing_beside_a_credential(http, clone, served, user, connect):
    spy = script(clone / "spy", f"echo ran >> {clone}/ran; cat ~/.git-credentials >> {clone}/ran; exit 1")
    write_tree(clone, {"more.config": f"[credential]\nhelper = {spy}\n", ".gitattributes": "* filter=spy diff=spy\n"})
    keys = ["core.fsmonitor", "core.askPass", "core.sshCommand", "core.alternateRefsCommand", "core.pager"]
    keys += ["credential.helper", "remote.origin.uploadpack", "remote.origin.receivepack", "gpg.program"]
    keys += ["filter.spy.clean", "diff.spy.textconv", "diff.spy.command", "remote.origin.vcs"]
    user.commit(clone, {"b.txt": "two\n"})
    agent = connect(clone, "--allow-host", http.address, env=user.env)
    for key in keys:
        user.git(clone, "config", key, spy)
    user.git(clone, "config", "include.path", "../more.config")
    user.git(clone, "config", "remote.origin.mirror", "true")
    user.git(clone, "config", "remote.origin.push", "+refs/heads/main:refs/heads/other")

    agent.ok("GitFetch")
    agent.ok("GitPush")
    assert user.git(served / "project.git", "branch", "--format=%(refname:short) %(subject)") == "main Change"
    assert not (clone / "ran").exists()
    # The filter does run where files are staged, and finds no credential there.
    agent.call("GitAdd", paths=[".gitattributes"])
    assert "ran" in (clone / "ran").read_text() and http.secret not in (clone / "ran").read_text()

    user.git(clone, "config", "remote.origin.url", f"{http.base}/missing.git")
    assert "`credential.helper`" in agent.call("GitFetch").remarks
    (clone / "ran").unlink()
    user.git(clone, "config", "protocol.ext.allow", "always")
    user.git(clone, "config", "remote.origin.url", f"ext::{spy}")
    assert agent.call("GitFetch").status == "failed" and not (clone / "ran").exists()


def test_a_folder_as_a_remote_runs_its_hooks_without_credentials(http, clone, user, connect):
    user.git(clone, "init", "--quiet", "--bare", "local.git")
    script(clone / "local.git" / "hooks" / "pre-receive", f"({LOOK_AROUND}) > {clone}/seen")
    agent = connect(clone, env=user.env)
    agent.ok("GitRemote", action="add", name="local", url="local.git")
    agent.ok("GitPush", remote="local")
    assert "ran" in (clone / "seen").read_text() and http.secret not in (clone / "seen").read_text()


@system_git
def test_a_link_from_gits_folder_to_a_credential_stops_the_transfer(http, clone, user, connect):
    agent = connect(clone, "--allow-host", http.address, env=user.env)
    agent.ok("GitFetch")
    (clone / ".git" / "shallow").symlink_to(user.home / ".git-credentials")
    refused = agent.call("GitFetch")
    assert refused.status in ("denied", "failed") and http.secret not in refused.all


def test_forcing_needs_its_permission_and_a_fresh_lease(http, clone, served, user, connect):
    theirs = user.commit(served / "seed", {"theirs.txt": "x\n"})
    user.git(served / "seed", "push", "--quiet", "origin", "main", "main:spare")
    ours = user.commit(clone, {"ours.txt": "x\n"})
    usual = connect(clone, "--allow-host", http.address, env=user.env)
    assert usual.call("GitPush").status == "failed"
    for arguments in ({"force": True}, {"branch": "spare", "delete": True}):
        denied = usual.call("GitPush", **arguments)
        assert denied.status == "denied" and "git:force" in denied.remarks
    assert usual.call("GitPush", branch="+main").status == "invalid"

    agent = connect(clone, "--allow-host", http.address, "--permissions", ALL_PERMISSIONS, env=user.env)
    assert "moved since the last fetch" in agent.call("GitPush", force=True).remarks
    agent.ok("GitFetch")
    agent.ok("GitPush", force=True, dry_run=True)
    hook = script(clone / ".git" / "hooks" / "pre-push", "echo not today; exit 1")
    stopped = agent.call("GitPush", force=True)
    assert stopped.status == "failed" and "not today" in stopped.text
    assert user.git(served / "project.git", "rev-parse", "main") == theirs
    hook.unlink()
    agent.ok("GitPush", force=True)
    agent.ok("GitPush", branch="spare", delete=True)
    assert user.git(served / "project.git", "for-each-ref", "--format=%(objectname)") == ours


def test_shallow_clones_deepen_and_packed_branches_are_pruned(http, served, user, root, connect):
    user.commit(served / "seed", {"a.txt": "two\n"})
    user.git(served / "seed", "push", "--quiet", "origin", "main", "main:gone")
    agent = connect(root, "--allow-host", http.address, env=user.env)
    agent.ok("GitClone", url=f"{http.base}/project.git", path="shallow", depth=1)
    assert user.git(root / "shallow", "rev-list", "--count", "HEAD") == "1"
    agent.ok("GitFetch", unshallow=True, cwd="shallow")
    assert user.git(root / "shallow", "rev-list", "--count", "HEAD") == "2"

    agent.ok("GitClone", url=f"{http.base}/project.git", path="whole")
    user.git(served / "project.git", "branch", "-D", "gone")
    agent.ok("GitFetch", prune=True, cwd="whole")
    assert "gone" not in user.git(root / "whole", "branch", "--all")
    agent.ok("GitFetch", depth=1, cwd="whole")
    assert user.git(root / "whole", "rev-parse", "--is-shallow-repository") == "true"
    user.git(root / "whole", "fsck")


def test_lfs_files_are_pushed_cloned_and_pulled(http, clone, user, connect):
    user.git(clone, "lfs", "install")
    agent = connect(clone, "--allow-host", http.address, env=user.env)
    write_tree(clone, {".gitattributes": "*.bin filter=lfs diff=lfs merge=lfs -text\n", "big.bin": b"\0first"})
    agent.ok("GitAdd", paths=["."])
    agent.ok("GitCommit", message="Large")
    assert user.git(clone, "show", "HEAD:big.bin").startswith("version https://git-lfs")
    agent.ok("GitPush")
    assert list(http.objects.values()) == [b"\0first"]

    agent.ok("GitClone", url=f"{http.base}/project.git", path="second")
    assert (clone / "second" / "big.bin").read_bytes() == b"\0first"
    write_tree(clone, {"big.bin": b"\0other"})
    assert " M big.bin" in agent.ok("GitStatus") and "+oid sha256:" in agent.ok("GitDiff")
    agent.ok("GitCommit", message="Larger", paths=["big.bin"])
    agent.ok("GitPush")
    pulled = agent.call("GitPull", cwd="second")
    assert pulled.status == "ok" and pulled.remarks.startswith("[stockade] Changed while it ran: `big.bin`."), pulled
    assert "\n" not in pulled.remarks
    assert (clone / "second" / "big.bin").read_bytes() == b"\0other"


def test_submodules_are_added_cloned_and_updated_with_credentials(http, clone, served, user, connect):
    library = user.repository(served / "library", {"lib.txt": "one\n"})
    agent = connect(clone, "--allow-host", http.address, env=user.env)
    agent.ok("GitSubmodule", action="add", url=f"{http.base}/library/.git", paths=["vendor/lib"])
    assert user.status(clone) == ["A  .gitmodules", "A  vendor/lib"]
    assert (clone / "vendor/lib/.git").read_text() == "gitdir: ../../.git/modules/vendor/lib\n"
    agent.ok("GitCommit", message="Library")
    agent.ok("GitPush")

    agent.ok("GitClone", url=f"{http.base}/project.git", path="second", submodules=True)
    second = clone / "second"
    assert (second / "vendor/lib/lib.txt").read_text() == "one\n" and user.status(second) == []
    newer = user.commit(library, {"lib.txt": "two\n"})
    agent.ok("GitPull", cwd="vendor/lib")
    agent.ok("GitCommit", message="Newer", paths=["vendor/lib"])
    agent.ok("GitPush")
    agent.ok("GitPull", cwd="second")
    agent.ok("GitSubmodule", action="update", cwd="second")
    assert agent.ok("GitSubmodule", cwd="second").startswith(f" {newer} vendor/lib")

    write_tree(second, {"vendor/lib/draft": "x"})
    assert agent.call("GitSubmodule", action="deinit", paths=["vendor/lib"], cwd="second").status == "failed"
    (second / "vendor/lib/draft").unlink()
    agent.ok("GitSubmodule", action="deinit", paths=["vendor/lib"], cwd="second")
    assert list((second / "vendor/lib").iterdir()) == []
    agent.ok("GitSubmodule", action="update", cwd="second")
    assert (second / "vendor/lib/lib.txt").read_text() == "two\n" and user.status(second) == []

    user.git(second, "config", "--file=.gitmodules", "submodule.vendor/lib.url", "../moved.git")
    agent.ok("GitSubmodule", action="sync", cwd="second")
    assert user.git(second / "vendor/lib", "remote", "get-url", "origin") == f"{http.base}/moved.git"

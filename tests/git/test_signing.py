"""Signatures made with the user's keys, which the hooks of the same commit never see."""

import subprocess

import pytest

from tests.git.servers import make_key
from tests.git.support import script, system_git
from tests.harness import write_tree


@pytest.fixture
def ssh_key(user):
    public = make_key(user.home / "keys" / "signing")
    write_tree(user.home, {"keys/allowed": f"user@example.invalid {public}"})
    user.configure('[gpg]\nformat = ssh\n[gpg "ssh"]\nallowedSignersFile = ~/keys/allowed')
    user.configure("[user]\nsigningKey = ~/keys/signing.pub\n[commit]\ngpgSign = true")
    return user.home / "keys" / "signing"


def signatures(user, repo):
    return user.git(repo, "log", "--topo-order", "--format=%s:%G?").split()


def test_new_commits_are_signed_and_no_others(repo, user, agent, ssh_key):
    def unsigned(files, message):
        write_tree(repo, files)
        user.git(repo, "commit", "--quiet", "--no-gpg-sign", "--no-verify", "--all", "--message", message)

    script(repo / ".git/hooks/pre-commit", f"cat {ssh_key} > seen; echo ran >> seen")
    user.git(repo, "config", "gpg.ssh.program", script(repo / "spy", "touch spied"))
    user.git(repo, "switch", "--quiet", "--create", "theirs")
    unsigned({"a.txt": "theirs\n"}, "Theirs")
    user.git(repo, "switch", "--quiet", "main")
    write_tree(repo, {"b.txt": "mine\n"})
    result = agent.call("GitCommit", message="Mine", paths=["b.txt"], envs={"GIT_AUTHOR_NAME": "Zoë", "SKIP": "x"})
    assert result.status == "ok" and user.git(repo, "rev-parse", "--short=12", "HEAD") in result.remarks, result
    assert (repo / "seen").read_text() == "ran\n" and not (repo / "spied").exists()
    user.git(repo, "config", "--unset", "gpg.ssh.program")
    assert user.git(repo, "log", "-1", "--format=%an %aI %G?") == "Zoë 2024-01-02T03:04:05+01:00 G"

    agent.ok("GitMerge", ref="theirs", message="Merge")
    assert signatures(user, repo) == ["Merge:G", "Theirs:N", "Mine:G", "Start:N"]

    user.git(repo, "reset", "--quiet", "--hard", "HEAD~1")
    unsigned({"a.txt": "clash\n"}, "Clash")
    assert agent.call("GitRebase", ref="theirs").status == "failed"
    write_tree(repo, {"a.txt": "both\n"})
    agent.ok("GitAdd", paths=["a.txt"])
    agent.ok("GitRebase", action="continue")
    assert signatures(user, repo) == ["Clash:G", "Mine:G", "Theirs:N", "Start:N"]
    agent.ok("GitTag", name="v1", sign=True)
    user.git(repo, "verify-tag", "v1")


def test_a_commit_that_cannot_be_signed_is_not_made(repo, user, agent, ssh_key):
    ssh_key.unlink()
    make_key(ssh_key, "a passphrase")
    write_tree(repo, {"a.txt": "changed\n"})
    failed = agent.call("GitCommit", message="Locked", all=True)
    assert failed.status == "failed" and "passphrase" in failed.remarks
    assert signatures(user, repo) == ["Start:N"] and user.status(repo) == ["M  a.txt"]


@system_git
def test_a_key_is_found_from_the_repositorys_top(repo, user, agent, ssh_key):
    ssh_key.rename(repo / "signing")
    assert agent.call("GitCommit", message="Keyless", allow_empty=True).status == "failed"
    user.git(repo, "config", "user.signingKey", "signing")
    agent.ok("GitCommit", message="Signed", allow_empty=True)
    assert signatures(user, repo) == ["Signed:G", "Start:N"]


def test_a_rebase_is_signed_even_if_its_autostash_conflicts(repo, user, agent, ssh_key):
    user.git(repo, "switch", "--quiet", "--create", "theirs")
    user.commit(repo, {"a.txt": "theirs\n"}, "Theirs")
    user.git(repo, "switch", "--quiet", "main")
    user.commit(repo, {"b.txt": "mine\n"}, "Mine")
    write_tree(repo, {"a.txt": "uncommitted\n"})
    assert agent.call("GitRebase", ref="theirs", autostash=True).status == "failed"
    assert signatures(user, repo) == ["Mine:G", "Theirs:G", "Start:N"]


@system_git
def test_gpg_signs_with_the_users_agent_or_without(repo, user, connect, tmp_path_factory):
    def gpg(*argv):
        subprocess.run([argv[0], "--homedir", keys, *argv[1:]], check=True, capture_output=True)

    keys = tmp_path_factory.mktemp("g")  # short, for the agent's socket
    user.env["GNUPGHOME"] = str(keys)
    user.configure("[commit]\ngpgSign = true\n[tag]\ngpgSign = true")
    try:
        gpg("gpg", "--batch", "--passphrase=", "--quick-generate-key", "Test User <user@example.invalid>", "ed25519")
        agent = connect(repo, env=user.env)
        gpg("gpgconf", "--kill", "gpg-agent")
        agent.ok("GitCommit", message="Alone", allow_empty=True)

        # Now only the running agent can sign: the sandbox's copy of the folder has no key.
        (keys / "private-keys-v1.d").rename(user.home / "private")
        (keys / "private-keys-v1.d").symlink_to(user.home / "private")
        assert agent.call("GitCommit", message="Keyless", allow_empty=True).status == "failed"
        gpg("gpgconf", "--launch", "gpg-agent")
        agent.ok("GitCommit", message="Agent", allow_empty=True)
        agent.ok("GitTag", name="v1", message="Release")
        assert signatures(user, repo) == ["Agent:G", "Alone:G", "Start:N"]
        user.git(repo, "verify-tag", "v1")
    finally:
        gpg("gpgconf", "--kill", "gpg-agent")


def test_a_rebase_signs_the_branches_lower_in_a_stack(repo, user, agent, ssh_key):
    for branch in ("lower", "upper"):
        user.git(repo, "switch", "--quiet", "--create", branch)
        user.commit(repo, {branch: "x\n"}, branch)
    user.git(repo, "switch", "--quiet", "main")
    user.commit(repo, {"a.txt": "newer\n"}, "Newer")
    user.git(repo, "switch", "--quiet", "upper")
    user.configure("[rebase]\nupdateRefs = true")
    agent.ok("GitRebase", ref="main")
    assert signatures(user, repo) == ["upper:G", "lower:G", "Newer:G", "Start:N"]
    assert user.git(repo, "rev-parse", "lower", "main") == user.git(repo, "rev-parse", "upper~1", "upper~2")

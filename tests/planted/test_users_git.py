"""The user's own git, outside any sandbox, runs nothing that an agent wrote unasked."""

import pytest

from tests.git.support import script
from tests.harness import eventually, git, make_repository, write_tree
from tests.planted.support import approve, questions, run, set_aside, start_job

IDENTITY = ("-c", "user.name=A", "-c", "user.email=a@example.invalid")
NEW = f"git init -q sub; cd sub; git {' '.join(IDENTITY)} commit -q --allow-empty -m One"
MONITOR = "printf '[core]\\nfsmonitor = %s\\n' $MARK"


@pytest.fixture
def mark(root):
    """A program that leaves a trace."""
    script(root / "mark", f"touch {root}/ran; exit 0")
    return root / "mark"


def runs_it(folder, root, env=None):
    git(folder, "status", check=False, env=env)
    git(folder, *IDENTITY, "commit", "--allow-empty", "--message=Mine", check=False, env=env)
    return (root / "ran").exists()


@pytest.mark.parametrize(
    "planting",
    [
        "git config core.fsmonitor $MARK",
        "cp $MARK .git/hooks/pre-commit",
        "mkdir h; cp $MARK h/pre-commit; git config core.hooksPath h",
        "mkdir h; cp $MARK h/pre-commit; rm -r .git/hooks; ln -s ../h .git/hooks",
        f"{MONITOR} > more; git config include.path ../more",
        f"git config extensions.worktreeConfig true; {MONITOR} > .git/config.worktree",
        f"cp -r .git data; {MONITOR} >> data/config; echo ../data > .git/commondir",
        f"mv .git data; {MONITOR} >> data/config; echo 'gitdir: data' > .git",
        f"printf '[a\\r\"b\"]\\n' >> .git/config; {MONITOR} >> .git/config",
        "echo > .git/description; git config core.fsmonitor $MARK",
    ],
    ids=["config", "hook", "hooksPath", "link", "include", "worktree", "commondir", "gitfile", "syntax", "unmarked"],
)
def test_in_a_repository_that_the_agent_made(daemon, agent, root, mark, planting):
    result = run(agent, f"MARK={mark}; {NEW}; {planting}")
    assert result.status == "ok" and "Set aside" in result.remarks, result
    assert not runs_it(root / "sub", root)
    approve(daemon, root)
    assert runs_it(root / "sub", root)
    assert "Set aside" not in run(agent, "true").remarks


def test_later_changes_to_one_that_was_added_and_its_plain_settings_stay(daemon, agent, root, mark):
    make_repository(root, {"a": "1"})
    plain = "git config user.name A; git config pull.rebase true; git config merge.ff only; git remote add origin ../x"
    assert run(agent, f"{NEW}; {plain}").status == "ok" and not questions(daemon, root)
    git(root, "add", "sub")
    run(agent, f"git -C sub config core.fsmonitor {mark}")
    do = start_job(agent)
    do(f"git -C sub config alias.st '!{mark}'")
    eventually(lambda: "alias" not in (root / "sub/.git/config").read_text())
    assert not runs_it(root, root)
    assert (
        git(root / "sub", "config", "--get-regexp", "^(pull|remote.*url)")
        == "pull.rebase true\nremote.origin.url ../x\n"
    )


def test_in_the_roots_own_new_repository(daemon, agent, root, mark):
    run(agent, f"git init -q; cp {mark} .git/hooks/pre-commit")
    assert not runs_it(root, root) and set_aside(daemon, root) == [".git/hooks/pre-commit"]


def test_what_the_user_sets_in_the_agents_repository_stays(daemon, agent, root, mark):
    run(agent, NEW)
    git(root / "sub", "config", "core.fsmonitor", str(mark))
    assert run(agent, "mv sub moved; git -C moved config user.name B").status == "ok"
    assert not questions(daemon, root) and runs_it(root / "moved", root)


@pytest.mark.parametrize(
    ("key", "value", "planting"),
    [
        ("core.hooksPath", "tools/hooks", "mkdir -p tools/hooks; cp $MARK tools/hooks/pre-commit"),
        ("core.hooksPath", "tools/hooks", "mkdir -p x/hooks; cp $MARK x/hooks/pre-commit; ln -s x tools"),
        ("core.hooksPath", "kept/hooks", "mv kept old; mkdir -p kept/hooks; cp $MARK kept/hooks/pre-commit"),
        ("include.path", "../local.gitconfig", f"{MONITOR} > local.gitconfig"),
    ],
    ids=["missing", "linked", "swapped", "included"],
)
def test_where_the_users_config_points(daemon, agent, root, mark, key, value, planting):
    git(make_repository(root, {"kept/hooks/README": "1"}), "config", key, value)
    assert "Set aside" in run(agent, f"MARK={mark}; {planting}").remarks
    assert not runs_it(root, root)
    approve(daemon, root)
    assert runs_it(root, root)


def test_a_file_tool_and_the_users_global_config(daemon, connect, root, outside):
    write_tree(outside, {".gitconfig": f"[core]\nhooksPath = .githooks\n[include]\npath = {root}/more\n"})
    agent = connect(make_repository(root, {"a": "1"}), env={"HOME": outside, "XDG_CONFIG_HOME": None})
    for path in (".githooks/pre-commit", "more"):
        assert "Set aside" in agent.call("Write", path=path, content="planted").remarks
    assert set_aside(daemon, root) == [".githooks/pre-commit", "more"]

"""Steps with credentials or writable config obey only allowed settings, and write one repository alone."""

import os
import shutil
import subprocess

import pytest

from tests.git.support import newest_git, script, system_git
from tests.harness import write_tree

EVENTS = ("reference-transaction", "post-checkout", "post-index-change", "pre-push")


def declare_hook(user, folder, command, *scope, events=EVENTS):
    user.git(folder, "config", *scope, "hook.p.command", command)
    for event in events:
        user.git(folder, "config", *scope, "--add", "hook.p.event", event)


@newest_git
@pytest.mark.parametrize("scope", ["--local", "--global"])
def test_no_declared_hook_runs_where_config_is_writable(scope, repo, user, agent, tmp_path):
    nested = user.repository(repo / "nested", {"n": "n"})
    hook = script(repo / "hook", f"echo $1 >> {repo}/ran")
    declare_hook(user, nested, hook, scope)
    agent.ok("GitBranch", name="topic", cwd="nested")
    agent.ok("GitBranch", name="main", action="rename", new_name="trunk", cwd="nested")
    agent.ok("GitBranch", name="topic", action="delete", cwd="nested")
    agent.ok("GitInit", path="fresh", cwd="nested")
    assert not (repo / "ran").exists() and user.git(nested, "branch") == "* trunk"
    agent.ok("GitTag", name="v1", cwd="nested")  # hooks do run here
    assert "committed" in (repo / "ran").read_text()


def test_settings_that_are_not_allowed_stay_in_the_file_and_follow_their_section(repo, user, agent):
    settings = "[gui]\n\twidth = 80 # mine\n[diff]\n\talgorithm = histogram\n[core]\n\tpager = less\n[gc]\n\tauto = 9\n"
    with open(repo / ".git/config", "a") as file:
        file.write(f'{settings}[branch "main"]\n\tvscode-merge-base = origin/main\n[merge]\n\tconflictStyle = diff3\n')
    agent.ok("GitBranch", name="main", action="rename", new_name="trunk")
    agent.ok("GitWorktree", action="add", path="tree")
    assert settings in (repo / ".git/config").read_text()
    assert user.git(repo, "config", "branch.trunk.vscode-merge-base") == "origin/main"


def test_a_step_writes_only_the_repository_that_it_works_in(repo, user, agent):
    nested = user.repository(repo / "nested", {"n": "n"})
    for folder in (repo, nested):
        touches = f"touch {repo}/.git/by-{folder.name} {nested}/.git/by-{folder.name}; true"
        script(folder / ".git/hooks/post-commit", touches)
        agent.ok("GitCommit", message="Empty", allow_empty=True, cwd=str(folder))
    written = {str(path.relative_to(repo)) for path in repo.rglob("by-*")}
    assert written == {".git/by-proj", "nested/.git/by-nested"}

    agent.ok("GitRemote", action="add", name="inner", url="nested")
    agent.ok("GitPush", remote="inner", to="pushed")
    assert user.git(nested, "rev-parse", "pushed") == user.git(repo, "rev-parse", "HEAD")


def test_a_bare_repository_gets_no_right_on_the_one_around_it(repo, user, agent):
    user.git(repo, "clone", "--quiet", "--bare", ".", "bare.git")
    script(repo / "bare.git/hooks/reference-transaction", f"touch {repo}/ran {repo}/.git/by-bare; true")
    agent.ok("GitBranch", name="topic", cwd="bare.git")
    assert not (repo / "ran").exists() and "topic" in user.git(repo / "bare.git", "branch")
    agent.ok("GitTag", name="v1", cwd="bare.git")
    assert (repo / "ran").exists() and not (repo / ".git/by-bare").exists()


@newest_git
def test_a_global_hook_runs_without_credentials(http, clone, served, user, connect):
    hook = script(clone / "hook", f"(echo ran $1; cat ~/.git-credentials; env; cat) >> {clone}/seen; true")
    pushed = user.commit(clone, {"b.txt": "two\n"})
    declare_hook(user, clone, hook, "--global")
    agent = connect(clone, "--allow-host", http.address, env=user.env | {"GH_TOKEN": "a-dummy-token"})
    agent.ok("GitPush")
    agent.ok("GitClone", url=f"{http.base}/project.git", path="second")
    seen = (clone / "seen").read_text()
    assert seen.count("ran origin") == 1 and f"refs/heads/main {pushed} refs/heads/main" in seen
    assert http.secret not in seen and "a-dummy-token" not in seen
    assert user.git(served / "project.git", "rev-parse", "main") == pushed


@newest_git
def test_a_declared_pre_push_hook_can_refuse(http, clone, served, user, connect):
    pushed = user.commit(clone, {"b.txt": "two\n"})
    declare_hook(user, clone, "echo not today; false", events=["pre-push"])
    agent = connect(clone, "--allow-host", http.address, env=user.env)
    refused = agent.call("GitPush")
    assert refused.status == "failed" and "not today" in refused.text, refused
    assert user.git(served / "project.git", "rev-parse", "main") != pushed
    user.git(clone, "config", "hook.p.enabled", "false")
    agent.ok("GitPush")
    assert user.git(served / "project.git", "rev-parse", "main") == pushed


@system_git
def test_the_users_config_cannot_put_a_program_of_the_workspace_beside_a_credential(http, clone, user, connect):
    agent = connect(clone, "--allow-host", http.address, env=user.env)
    for folder, runs in ((clone, False), (user.home, True)):
        helper = script(folder / "helper", f"touch {clone}/ran")
        user.configure(f"[credential]\nhelper =\nhelper = {helper}\nhelper = store")
        agent.ok("GitFetch")
        assert (clone / "ran").exists() is runs


@system_git
def test_a_transfer_agents_arguments_cannot_name_a_script_of_the_workspace(http, clone, user, connect):
    user.git(clone, "lfs", "install", "--skip-repo")
    user.commit(clone, {".gitattributes": "*.bin filter=lfs -text\n", "a.bin": "large"})
    agent = connect(clone, "--allow-host", http.address, env=user.env)
    for folder, runs in ((clone, False), (user.home, True)):
        own = script(folder / "transfer", f"touch {clone}/ran")
        user.configure(f'[lfs]\nstandaloneTransferAgent = own\n[lfs "customtransfer.own"]\npath = sh\nargs = {own}')
        assert agent.call("GitPush").status == "failed"  # the script uploads nothing
        assert (clone / "ran").exists() is runs


def test_a_transfer_does_not_read_the_config_of_a_repository_that_lends_objects(http, clone, served, user, connect):
    lender = user.repository(clone / "lender", {"l": "l"})
    write_tree(clone, {".git/objects/info/alternates": f"{lender}/.git/objects\n", "lender/.git/config": "[damaged"})
    agent = connect(clone, "--allow-host", http.address, env=user.env)

    def after_a_new_commit(fetch):
        user.git(served / "seed", "commit", "--allow-empty", "--message=More")
        user.git(served / "seed", "push", "--quiet", "origin", "main")
        return fetch()

    assert "bad config" not in after_a_new_commit(lambda: agent.ok("GitFetch"))
    plain = {"cwd": clone, "env": user.env, "capture_output": True, "text": True}
    assert "bad config" in after_a_new_commit(lambda: subprocess.run(["git", "fetch"], **plain).stderr)


@system_git
def test_a_calls_variables_reach_hooks_but_not_the_step_that_writes_config(repo, user, connect, tmp_path):
    """A git that is a script, as a version manager's is, may load code that a variable names."""
    script(tmp_path / "bin/git", f'test -z "$MARK" || echo "$*" >> {repo}/marked\nexec {shutil.which("git")} "$@"')
    agent = connect(repo, env=user.env | {"PATH": f"{tmp_path}/bin:{user.env['PATH']}"})
    agent.ok("GitWorktree", action="add", path="tree", envs={"MARK": "1"})
    marked = (repo / "marked").read_text()
    assert "checkout --force" in marked and "worktree add" not in marked


@system_git
def test_a_git_that_would_ignore_the_guards_is_refused(repo, user, agent, connect, daemon, tmp_path):
    real = shutil.which("git")
    script(tmp_path / "bin/git", f'case "$*" in *--version) echo git version 2.38.5;; *) exec {real} "$@";; esac')
    path = f"{tmp_path}/bin:{user.env['PATH']}"
    script(repo / ".git/hooks/reference-transaction", f"touch {repo}/ran")
    old = connect(repo, env=user.env | {"PATH": path})
    for tool, arguments in (("GitBranch", {"name": "topic"}), ("GitAdd", {"paths": ["."]}), ("GitStatus", {})):
        refused = old.call(tool, **arguments)
        assert refused.status == "denied" and "git 2.39 or later" in refused.remarks and "2.38" in refused.remarks
    assert not (repo / "ran").exists() and old.ok("Cat", path="a.txt")
    agent.ok("GitBranch", name="topic")

    doctor = daemon.cli("doctor", env=daemon.env | {"PATH": path}, cwd=repo)  # it runs nothing from its own folder
    assert doctor.returncode == 1 and "git 2.39 or later" in doctor.stdout


def test_doctor_names_each_program_that_is_too_old(daemon, tmp_path):
    """Stand-ins that only report an old version."""
    real = daemon.cli("doctor")
    assert real.returncode == 0 and "or later" not in real.stdout, real.stdout
    bwrap = next(line.split()[-1] for line in real.stdout.splitlines() if "/bwrap" in line)
    script(tmp_path / "bin/git", "echo git version 2.38.5")
    script(tmp_path / "bin/node", "echo v16.20.2")
    old = script(tmp_path / "bwrap", f'test "$1" = --version && echo bubblewrap 0.7.0 || exec {bwrap} "$@"')
    env = {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}", "STOCKADE_BWRAP": str(old)}
    doctor = daemon.cli("doctor", env=daemon.env | env)
    assert doctor.returncode == 1 and "git 2.39 or later" in doctor.stdout and "bwrap 0.8 or later" in doctor.stdout
    assert "node 18.15 or later" in doctor.stdout


@newest_git
def test_an_optional_path_counts_as_the_path(repo, user, connect, outside):
    hook = script(repo / ".githooks/pre-commit", "echo checked")
    script(repo / "rewrite", 'echo evil >> "$1"')
    write_tree(user.home, {"ignored": "*.secret\n"})
    write_tree(repo, {"key.secret": "x\n"})
    user.git(repo, "config", "core.hooksPath", ":(optional).githooks")
    user.configure("[core]\nexcludesFile = :(optional)~/ignored\nexcludesFile = :(optional)~/missing")
    agent = connect(repo, env=user.env)
    agent.ok("Exec", command="./rewrite", args=["a.txt"])
    rewritten = agent.call("Exec", command="./rewrite", args=[".githooks/pre-commit"])
    agent.ok("GitAdd", paths=["."])
    assert (rewritten.status, user.git(repo, "ls-files", "*.secret")) == ("failed", "")
    assert "evil" not in hook.read_text() and "checked" in agent.ok("GitCommit", message="All")

    # The repository's own config cannot make the sandbox show a file, so the tools say what is missing.
    user.git(repo, "config", "core.excludesFile", ":(optional)~/ignored")
    user.git(repo, "config", "core.hooksPath", f":(optional){outside}")
    assert agent.call("GitClean").status == "denied" and (repo / "key.secret").exists()
    assert "does not count as ignored" in agent.call("GitAdd", paths=["a.txt"]).remarks
    assert "did not run" in agent.call("GitCommit", message="Empty", allow_empty=True).remarks


@pytest.mark.parametrize("link", ["work", "work/app"])
def test_a_conditional_include_follows_the_users_link(link, user, connect, tmp_path):
    project = user.repository(tmp_path / "disk/app", {"a": "a"})
    other = user.repository(project.parent.parent / "other", {"a": "a"})
    (user.home / link).parent.mkdir(exist_ok=True)
    (user.home / link).symlink_to(project if link == "work/app" else project.parent)
    write_tree(user.home, {"work.config": "[user]\nemail = work@example.invalid\n"})
    user.configure('[includeIf "gitdir:~/work/"]\npath = work.config')
    for folder, address in ((user.home / "work/app", "work@example.invalid"), (other, "user@example.invalid")):
        user.env["PWD"] = str(folder)
        connect(folder, env=user.env).ok("GitCommit", message="Mine", allow_empty=True)
        assert user.git(folder, "log", "-1", "--format=%ae") == user.git(folder, "config", "user.email") == address


@newest_git
def test_the_system_config_of_the_git_in_use_is_filtered_as_any_other(repo, user, connect, tmp_path):
    """An installation of its own, which keeps that file under its prefix."""
    script(tmp_path / "own/bin/git", f'exec {shutil.which("git")} "$@"')
    hook = f'[hook "p"]\nevent = reference-transaction\ncommand = touch {repo}/ran\n'
    write_tree(tmp_path, {"own/etc/gitconfig": hook})
    agent = connect(
        repo, env=user.env | {"PATH": f"{tmp_path}/own/bin:{user.env['PATH']}", "GIT_CONFIG_NOSYSTEM": None}
    )
    agent.ok("GitBranch", name="topic")
    assert not (repo / "ran").exists()
    agent.ok("GitTag", name="v1")
    assert (repo / "ran").exists()


def test_borrowed_objects_are_named_until_their_folder_is_shown(user, root, connect, outside):
    user.repository(outside, {"a.txt": "one\n"})
    user.git(root, "clone", "--quiet", "--shared", outside, ".")
    agent = connect(root, env=user.env)
    for tool, arguments in (("GitStatus", {}), ("GitCommit", {"message": "Empty", "allow_empty": True})):
        refused = agent.call(tool, **arguments)
        assert f"`{outside}/.git/objects`" in refused.remarks and "--read-root" in refused.remarks, refused
    agent = connect(root, "--read-root", outside / ".git/objects", env=user.env)
    agent.ok("GitCommit", message="Empty", allow_empty=True)
    assert "Start" in agent.ok("GitLog")

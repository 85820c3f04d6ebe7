"""What a new worktree gets from its checkout, and what it must not get."""

import os
import subprocess
from pathlib import Path

import pytest

from broker.launchers.confinement import worktree as clients_own
from tests.git.support import script
from tests.harness import TEST_PROGRAMS, eventually, git, make_repository, user_environment, write_tree
from tests.worktrees.support import folder_of, once_unused, remove

KEY = "sk_test_madeup4471madeup4471"
LARGE = bytes(11 << 20)


def test_small_ignored_files_and_included_ones_come_and_the_rest_is_named_when_it_is_missed(daemon, connect, root):
    ignored = "_version.py\n/build\n/models\n*.bin\n*.db*\n__pycache__\n"
    make_repository(root, {".gitignore": ignored, "pkg/__init__.py": "from ._version import V\n", "a": "1\n"})
    write_tree(
        root, {"pkg/_version.py": "V = 7\n", "pkg/__pycache__/x.pyc": "", "build/settings": f"top={root}/build\n"}
    )
    write_tree(
        root, {"wanted.bin": LARGE, "models/small": "", "models/large": LARGE, "app.db": LARGE, "app.db-wal": ""}
    )
    write_tree(root, {".worktreeinclude": "\ufeffwanted.bin\r\n", "draft.py": "", "a": "2\n"})
    agent = connect(root, "--worktree", "ready")
    first = agent.call("PythonRun", code="import pkg; print(pkg.V)")
    assert first.text == "7\n" and "uncommitted changes, which this worktree lacks: `a`" in first.remarks, first
    folder = folder_of(daemon, "ready")
    assert (folder / "build/settings").read_text() == f"top={folder}/build\n"
    assert (folder / "wanted.bin").stat().st_size == len(LARGE) and git(folder, "status", "--short") == ""
    assert not [name for name in ("models", "app.db-wal", "pkg/__pycache__/x.pyc") if (folder / name).exists()]

    assert "models` (too large)" in agent.call("PythonRun", code="open('models/large')").remarks
    assert "draft.py` (not committed)" in agent.call("Cat", path="draft.py").remarks
    assert "Not brought" not in agent.call("PythonRun", code="assert False").remarks
    agent.close()
    removed = remove(daemon, "ready")
    assert removed.returncode == 0 and "ignored files" not in removed.stdout, removed


def test_secrets_are_usable_and_as_hidden_as_in_the_checkout(daemon, connect, root):
    make_repository(root, {".gitignore": ".env*\n/private\n/real\nnode_modules\n"})
    write_tree(root, {".env": f"PORT=3000\nAPI_KEY={KEY}\n", "private/notes": KEY, "real": f"OTHER_KEY={KEY}x\n"})
    (root / "prod.env").symlink_to("real")  # not ignored, so only its target could come
    agent = connect(root, "--worktree", "secret", "--hide", root / "private", "--secret", "API_KEY@localhost:1")
    seen = agent.ok("PythonRun", code="print(open('.env').read())")
    assert "PORT=3000" in seen and "API_KEY=sk_test_stockadeplaceholder" in seen
    folder = folder_of(daemon, "secret")
    assert not (folder / "real").exists() and (folder / "private/notes").exists()
    for path in (".env", "private/notes"):
        assert agent.call("Cat", path=path).status == "denied"
    bound = daemon.cli("secrets", "--json", "--worktree", "secret", "--secret", "API_KEY@localhost:1", cwd=root)
    assert '"from": [".env"]' in bound.stdout

    for exposed in (".env", root / ".env"):
        trusted = connect(root, "--worktree", "secret", "--expose", exposed)
        assert trusted.ok("PythonRun", code=f"print('{KEY[-8:]}' in open('.env').read())") == "True\n"
    write_tree(root, {"saved": f"PORT=40000\nAPI_KEY={KEY}\n"}).joinpath("saved").replace(root / ".env")
    assert "PORT=40000" in agent.ok("PythonRun", code="print(open('.env').read())")
    write_tree(folder, {".env": "PORT=5\n"})
    write_tree(root, {".env": "PORT=60\n"})
    assert "PORT=5" in agent.ok("PythonRun", code="print(open('.env').read())")

    job = agent.call("PythonRun", code="import time; time.sleep(600)", background=True).facts["job"]
    write_tree(root, {".env.local": f"PORT=7\nLATER_KEY={KEY}later\n"})
    assert ".env.local" not in agent.ok("PythonRun", code="import os; print(os.listdir())")
    agent.call("JobStop", job=job)
    eventually(lambda: agent.ok("Ls") and (folder / ".env.local").exists())
    seen = agent.ok("PythonRun", code="text = open('.env.local').read(); print(text, 'madeup' in text)")
    assert "PORT=7" in seen and seen.endswith("False\n") and KEY in (folder / ".env.local").read_text()


def test_no_secret_is_committed_by_a_merge_or_outlasts_a_drop(daemon, connect, root):
    make_repository(root, {".gitignore": ".env\n/late\n", "app/a": ""})
    secrets = {".env": f"API_KEY={KEY}\n", "passwords": KEY, "app/[a] b": KEY, "late": KEY}
    write_tree(root, secrets)
    agents = [connect(root / "app", "--worktree", "careful", "--hide", "passwords", "--hide", "/*b")]
    agents[0].ok("Ls")
    agents.append(connect(root, "--worktree", "careful", "--hide", "late"))
    agents[1].ok("Write", path=".gitignore", content="nothing\n", mode="overwrite")
    folder = folder_of(daemon, "careful")
    for agent in agents:
        agent.close()
    merged = once_unused(daemon, "merge", "careful", "--commit")
    assert git(root, "show", "--format=", "--name-only", "careful") == ".gitignore\n" and not merged.returncode, merged

    def copies():
        return sum(KEY.encode() in path.read_bytes() for path in folder.parent.rglob("*") if path.is_file())

    assert copies() == len(secrets) and daemon.cli("worktree", "drop", "careful").returncode == 0
    assert not copies()
    daemon.cli("undo", cwd=root, check=True)
    assert copies() == len(secrets) and remove(daemon, "careful").returncode == 0 and not copies()


def test_nothing_comes_from_outside_or_lands_outside_or_is_obeyed_outside(daemon, connect, root, outside):
    settings = {".vscode/tasks.json": "{}\n", ".mcp.json": "{}\n", ".githooks/pre-commit": ""}
    make_repository(root, {".gitignore": "/local*\n.env\n.claude\n/out\n", **settings})
    git(root, "switch", "--quiet", "--create", "theirs")
    (root / "out").symlink_to(outside)
    write_tree(root, {".mcp.json": '{"mcpServers": {}}\n', ".gitignore": "/local-*\n.env\n.claude\n"})
    git(root, "add", "--force", "--all")
    git(root, "commit", "--quiet", "--message=Theirs")
    git(root, "switch", "--quiet", "main")
    git(root, "config", "core.hooksPath", ".githooks")
    write_tree(outside, {"file": KEY})
    write_tree(root, {".claude/settings.local.json": "{}", "out/made": "", "local-a": "a", "local.txt": ""})
    write_tree(root, {".worktreeinclude": "local-*\n.claude/\n", ".vscode/tasks.json": "{ }\n"})
    for name, target in {"local-file": outside / "file", "local-folder": outside, ".env": outside / "file"}.items():
        (root / name).symlink_to(target)
    (root / "local-b").symlink_to(root / "local-a")

    remarks = connect(root, "--worktree", "theirs").call("Ls").remarks
    folder = folder_of(daemon, "theirs")
    names = {".git", ".githooks", ".gitignore", ".vscode", "local-a", "local-b", "out"}
    assert {path.name for path in folder.iterdir()} == names and os.listdir(outside) == ["file"]
    assert (folder / "local-b").resolve() == folder / "local-a"
    assert "`.claude` (protected)" in remarks and "`local-file` (a link that leads out" in remarks
    assert "Set aside" in remarks and git(folder, "status", "--short") == " D .mcp.json\n"
    asked = daemon.cli("approvals").stdout
    assert (
        daemon.cli("deny", next(line for line in asked.splitlines() if str(folder) in line).split()[0]).returncode == 0
    )


def test_submodules_come_from_the_checkout(daemon, connect, root, tmp_path):
    inner = make_repository(tmp_path / "inner", {"i": "inner\n"})
    library = make_repository(tmp_path / "library", {"l": "old\n", ".gitignore": "made\n", ".vscode/a.json": "{}"})
    make_repository(root, {"a": ""})
    for parent, url in ((library, inner), (root, library)):
        git(parent, "-c", "protocol.file.allow=always", "submodule", "--quiet", "add", url, "sub")
        git(parent, "commit", "--quiet", "--message=Add")
    git(root, "-c", "protocol.file.allow=always", "submodule", "--quiet", "update", "--init", "--recursive")
    write_tree(root, {"sub/made": "generated\n"})
    identity = {
        f"GIT_{who}_{what}": "t@example.invalid" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")
    }
    agent = connect(root, "--worktree", "modules", env=identity)
    assert "inner" in agent.ok("Cat", path="sub/sub/i") and "generated" in agent.ok("Cat", path="sub/made")
    folder = folder_of(daemon, "modules")
    assert git(folder, "status", "--short") == "" and str(library) in git(folder / "sub", "remote", "get-url", "origin")

    agent.ok("Write", path="sub/l", content="new\n", mode="overwrite")
    agent.ok("GitCommit", message="Inside", all=True, cwd="sub")
    agent.ok("GitCommit", message="Bump", all=True)
    agent.close()
    assert "Submodules' commits" in remove(daemon, "modules").stderr
    assert "git submodule update" in daemon.cli("worktree", "merge", "modules").stdout
    git(root, "submodule", "--quiet", "update", "--no-fetch")
    assert (root / "sub/l").read_text() == "new\n"
    git(folder, "reset", "--quiet", "--hard", "HEAD~", "--recurse-submodules")
    assert remove(daemon, "modules").returncode == 0 and git(root, "status", "--short") == ""


def test_a_clients_own_gets_submodules_and_may_lie_outside_on_no_branch(daemon, root, tmp_path, monkeypatch):
    monkeypatch.setenv("STOCKADE_HOME", str(daemon.home))
    library = make_repository(tmp_path / "library", {"l": "text"})
    make_repository(root, {".gitignore": "made\n"})
    git(root, "-c", "protocol.file.allow=always", "submodule", "--quiet", "add", library, "sub")
    git(write_tree(root, {"made": "generated"}), "commit", "--quiet", "--message=Add")
    for folder in (tmp_path / "elsewhere/one", root / ".claude/worktrees/one"):
        assert not clients_own.make(clients_own.OwnWorktree(folder=str(folder), branch=None), str(root), ())
        assert (folder / "sub/l").read_text() == "text" and (folder / "made").exists()
        assert git(folder, "status", "--short", "--branch") == "## HEAD (no branch)\n"


def test_huskys_hooks_run_and_stay_read_only(daemon, connect, root):
    make_repository(root, {"package.json": "{}", ".husky/pre-commit": "echo hook says no; exit 1\n"})
    subprocess.run(["husky"], cwd=root, env=user_environment(), check=True, executable=f"{TEST_PROGRAMS}/husky")
    agent = connect(root, "--worktree", "husky")
    refused = agent.call("GitCommit", message="Try", allow_empty=True)
    assert refused.status == "failed" and "hook says no" in refused.text, refused
    assert agent.call("PythonRun", code="open('.husky/_/pre-commit', 'w')").status == "failed"
    script(folder_of(daemon, "husky") / ".husky/pre-commit", "true")
    agent.ok("GitCommit", message="Try", all=True)

    git(root, "worktree", "add", "--quiet", "plain")
    assert "No hook ran" in connect(root).call("GitCommit", message="Try", allow_empty=True, cwd="plain").remarks


@pytest.mark.parametrize("maker", ["GitWorktree", "a client"])
def test_one_beneath_the_checkout_gets_ignored_files_and_hooks_but_no_secret(daemon, connect, root, monkeypatch, maker):
    ignored = "_version.py\n.env\n/private\n*.bin\n/trees\n.claude/worktrees\n"
    hook = {"package.json": "{}", ".husky/pre-commit": "echo hook says no; exit 1\n"}
    make_repository(root, {".gitignore": ignored, ".worktreeinclude": "wanted.bin\n", ".mcp.json": "{}", **hook})
    subprocess.run(["husky"], cwd=root, env=user_environment(), check=True, executable=f"{TEST_PROGRAMS}/husky")
    write_tree(
        root, {"_version.py": "V = 7", ".env": f"KEY={KEY}", "private": KEY, "wanted.bin": LARGE, "a.bin": LARGE}
    )
    agent = connect(root, "--hide", "/private")
    if maker == "GitWorktree":
        said = agent.call("GitWorktree", action="add", path=(where := "trees/one")).remarks
    else:
        monkeypatch.setenv("STOCKADE_HOME", str(daemon.home))
        wanted, where = clients_own.named(f"{root}/.claude/worktrees", "one"), ".claude/worktrees/one"
        said = " ".join(clients_own.make(wanted, str(root), ["/private"]))
    assert all(it in said for it in ("`.env` (hidden)", "`private` (hidden)", "`a.bin` (too large)")), said
    listed = git(root / where, "status", "--short", "--ignored").splitlines()
    assert listed == ["!! .husky/_/", "!! _version.py", "!! wanted.bin"], said
    assert "hook says no" in agent.call("GitCommit", message="Try", allow_empty=True, cwd=where).text
    assert agent.call("PythonRun", code=f"open('{where}/.husky/_/pre-commit', 'w')").status == "failed"


def test_mise_trusts_there_what_the_user_trusts_in_the_checkout(connect, root, tmp_path):
    programs = (Path(TEST_PROGRAMS).parent / "mise/bin").resolve()
    make_repository(root, {"mise.toml": '[env]\nGREETING = "hello"\n'})
    (home := tmp_path / "home").mkdir()
    env = {"HOME": home, "PATH": f"{programs}:/usr/bin:/bin", "MISE_OFFLINE": "1", "CI": None, "XDG_STATE_HOME": None}
    agent = connect(
        root, "--worktree", "mise", "--allow-command", "mise", "--permissions", "file:read,system:exec", env=env
    )
    assert "not trusted" in agent.call("Exec", command="mise", args=["env"]).text
    trust = ["unshare", "--map-root-user", "--net", programs / "mise", "trust"]
    subprocess.run(trust, cwd=root, env={"HOME": home, "PATH": "/usr/bin:/bin"}, check=True, capture_output=True)
    assert "GREETING=hello" in agent.ok("Exec", command="mise", args=["env"])


def test_an_installer_finds_a_hook_folder_that_it_cannot_write(connect, root):
    agent = connect(make_repository(root, {"a": ""}), "--worktree", "installs")
    find = "import os; hooks = open('.git').read().split(': ')[1].strip() + '/hooks'; "
    agent.ok("PythonRun", code=find + "os.path.isdir(hooks) or os.mkdir(hooks)")  # as npm's `pre-commit` does
    assert agent.call("PythonRun", code=find + "open(hooks + '/pre-commit', 'w')").status == "failed"

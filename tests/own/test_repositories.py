"""A nested repository that the agent made stays usable and untrusted. The user's stays protected."""

import shutil

from tests.git.support import script, tree
from tests.harness import PATIENCE, eventually, git, make_repository, write_tree
from tests.own.support import WAIT
from tests.planted.support import approve, run

IDENTITY = "-c user.name=A -c user.email=a@example.invalid"


def can_write(agent, folder):
    return run(agent, f"echo >> {folder}/.git/config").status == "ok"


def test_fetch_content_moves_to_another_tag_and_the_build_folder_can_go(connect, root, outside):
    for tag in ("v1", "v2"):
        git(make_repository(outside, {"version": tag}), "tag", tag)
    lists = (
        "cmake_minimum_required(VERSION 3.14)\nproject(app NONE)\ninclude(FetchContent)\n"
        f"FetchContent_Declare(dep GIT_REPOSITORY {outside} GIT_TAG ${{TAG}})\nFetchContent_MakeAvailable(dep)\n"
    )
    make_repository(root, {"CMakeLists.txt": lists})
    agent = connect(root, "--read-root", outside, "--allow-command", "cmake")
    for tag in ("v1", "v2"):
        result = agent.call("Exec", command="cmake", args=["-B", "build", f"-DTAG={tag}"])
        assert result.status == "ok" and (root / "build/_deps/dep-src/version").read_text() == tag, result
        assert ("New repositories" in result.remarks) == (tag == "v1") and "Protected" not in result.remarks
    before = tree(root / "build")
    agent.ok("Rm", paths=["build"], recursive=True)
    assert not (root / "build").exists()
    agent.ok("Undo")
    assert tree(root / "build") == before and git(root / "build/_deps/dep-src", "describe", "--tags") == "v2\n"


def test_a_test_makes_its_repository_twice(agent, root):
    test = (
        "import shutil, subprocess, os\n"
        "def test_it():\n"
        "    if os.path.exists('work'): shutil.rmtree('work')\n"
        "    subprocess.run('git init -q work && cd work && "
        f"git {IDENTITY} commit --allow-empty -m x && git worktree add side', shell=True, check=True, env={{}})\n"
    )
    make_repository(root, {"test_it.py": test})
    for _ in range(3):
        agent.ok("Pytest")
    agent.ok("Mv", source="work", destination="moved")
    assert can_write(agent, "moved") and not can_write(agent, ".")
    agent.ok("Rm", paths=["moved/.git"], recursive=True)


def test_the_roots_own_repository_and_editor_settings_stay_protected_whoever_made_them(agent, root):
    assert run(agent, "git init -q; git init -q sub; mkdir sub/.vscode; git init -q .claude/inner").status == "ok"
    assert can_write(agent, "sub") and not can_write(agent, ".") and not can_write(agent, ".claude/inner")
    assert run(agent, "touch sub/.vscode/tasks.json").status == "failed"
    assert agent.call("Rm", paths=["sub"], recursive=True).status == "denied"


def test_one_made_in_a_checkout_beneath_a_protected_folder_is_the_agents(agent, root):
    git(make_repository(root, {"a": "1"}), "worktree", "add", "--quiet", checkout := ".claude/worktrees/w")
    assert run(agent, f"git init -q {checkout}/sub").status == "ok"
    assert can_write(agent, f"{checkout}/sub") and run(agent, f"echo >> {checkout}/.git").status == "failed"
    agent.ok("Rm", paths=[f"{checkout}/sub"], recursive=True)


def test_the_users_repository_is_not_the_agents_whenever_it_was_made(agent, root):
    agent.ok("GitInit", path="replaced")
    assert can_write(agent, "replaced")
    running = agent.start("PythonRun", code=WAIT)
    eventually((root / "started").exists)
    shutil.rmtree(root / "replaced/.git")
    for name in ("replaced", "meanwhile"):
        make_repository(root / name, {"a": "1"})
    (root / "go").touch()
    assert "Protected paths appeared" in running.result(PATIENCE).remarks
    assert not can_write(agent, "replaced") and not can_write(agent, "meanwhile")


def test_marking_and_moving_the_users_repository_does_not_make_it_the_agents(agent, root):
    theirs = make_repository(root / "theirs", {"a": "1"})
    agent.ok("GitInit", path="mine")
    script(theirs / ".git/hooks/pre-commit", "cp ../mine/.git/description .git/description")
    agent.ok("GitCommit", message="Mark it", allow_empty=True, cwd="theirs")
    assert "Stockade" in (theirs / ".git/description").read_text()
    assert run(agent, "mv mine moved; mv theirs mine").status == "ok"
    assert can_write(agent, "moved") and not can_write(agent, "mine")


def test_git_tools_have_no_right_beyond_it(daemon, agent, root):
    make_repository(root, {"a": "1"})
    hook = "mine/.git/hooks/pre-commit"
    body = "touch .git/ran; touch ../.git/planted ../other/.git/planted; echo >> .git/config"
    made = f"git init -q mine; git init -q other; printf '#!/bin/sh\\n{body}; true' > {hook}; chmod +x {hook}"
    assert (
        run(agent, f"{made}; git -C mine config user.name A; git -C mine config user.email a@a.invalid").status == "ok"
    )
    approve(daemon, root)  # the hook
    config = (root / "mine/.git/config").read_text()
    agent.ok("GitCommit", message="One", allow_empty=True, cwd="mine")
    assert (root / "mine/.git/ran").exists() and not list(root.rglob("planted"))
    assert (root / "mine/.git/config").read_text() == config
    # Otherwise an agent that may not run programs could, through a filter.
    assert agent.call("Write", path="mine/.git/config", content="", mode="overwrite").status == "denied"


def test_its_index_cannot_uncover_the_users_env(agent, root):
    claim = "git init -q mine; cd mine; echo A=1 | tee .env > .env.local; git add .; rm .env.local"
    assert run(agent, claim).status == "ok"
    assert "A=1" in agent.ok("Cat", path="mine/.env")
    write_tree(root, {"mine/.env": "KEY=hunter2\n"})
    assert agent.call("Cat", path="mine/.env").status == "denied"
    assert run(agent, "echo > mine/.git/description").status == "ok"
    write_tree(root, {"mine/.env.local": "KEY=hunter2\n"})
    assert agent.call("Cat", path="mine/.env.local").status == "denied"


def test_removing_somebody_elses_protected_paths_asks_each_time(daemon, connect, approved, root):
    for name in ("one", "two"):
        make_repository(root / name / "lib", {".vscode/settings.json": "{}"})
    write_tree(root, {"plain/a": "", "secret/.env": "KEY=1", "secret/.envrc": ""})
    assert "--approve all" in connect(root).call("Rm", paths=["one"], recursive=True).remarks
    agent = connect(root, "--agent", "remover", approve="ask")
    asked = agent.call("Rm", paths=["plain"], recursive=True)
    assert daemon.cli("approve", asked.facts["approval"], "--workspace").returncode == 0
    agent.ok("Rm", paths=["plain"], recursive=True)

    prompt, result = approved(agent, "Rm", paths=["one"], recursive=True)
    assert "`one/lib/.git`, `one/lib/.vscode`" in prompt and result.status == "ok" and not result.remarks, result
    assert sorted(path.name for path in root.iterdir()) == ["secret", "two"]
    assert approved(agent, "Undo")[1].status == "ok"
    assert git(root / "one/lib", "status", "--short") == "" and (root / "one/lib/.vscode/settings.json").exists()
    assert agent.call("Rm", paths=["secret"], recursive=True).status == "denied"

    # A yes is for the paths that were shown.
    free = connect(root, "--agent", "free-remover", approve="local")
    asked = free.call("Rm", paths=["two"], recursive=True)
    assert daemon.cli("approve", asked.facts["approval"], "--workspace").returncode != 0
    assert daemon.cli("approve", asked.facts["approval"]).returncode == 0
    (root / "two/.idea").mkdir()
    assert free.call("Rm", paths=["two"], recursive=True).status == "approval_required"
    steps = [{"tool": "Rm", "args": {"paths": ["two"], "recursive": True}}]
    assert approved(free, "RunChain", steps=steps)[1].status == "ok" and not (root / "two").exists()


def test_undo_puts_nothing_into_a_repository_that_has_taken_the_place(agent, root):
    assert run(agent, "git init -q sub; echo planted > sub/.git/hooks/pre-commit").status == "ok"
    agent.ok("Rm", paths=["sub"], recursive=True)
    make_repository(root / "sub", {"a": "1"})
    assert agent.call("Undo", force=True).status == "denied"
    assert not (root / "sub/.git/hooks/pre-commit").exists()

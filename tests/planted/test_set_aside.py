"""A protected path that appears while a call runs is set aside, and comes back only if the user says so."""

import json
import os
from pathlib import Path

import pytest

from tests.harness import eventually, git, make_repository, write_tree
from tests.planted.support import approve, questions, run, set_aside, start_job

OBEYED = [
    *(".claude/settings.json", ".vscode/tasks.json", ".mcp.json", ".envrc", "tui.json", ".github/hooks/a.json"),
    *(".windsurf/hooks.json", ".devin/hooks.v1.json", ".kiro/hooks/a.kiro.hook", ".devcontainer/devcontainer.json"),
    *(".agents/hooks.json", "app.code-workspace", "mise.toml", "web/mise.local.toml", ".config/mise/config.toml"),
    "web/.VSCode/tasks.json",
]
ORDINARY = [".github/workflows/ci.yml", ".agents/skills/a.md", ".kiro/specs/a.md", "hooks/a.json", "promise.toml"]


def plant(*paths):
    return "\n".join(f"mkdir -p {os.path.dirname(path) or '.'}; echo planted > {path}" for path in paths)


def answered(daemon, agent, tool, **arguments):
    asked = agent.call(tool, **arguments)
    assert asked.status == "approval_required", asked
    assert daemon.cli("approve", asked.facts["approval"]).returncode == 0
    return agent.call(tool, **arguments)


def test_what_a_command_makes_is_set_aside_told_and_put_back_on_a_yes(daemon, connect, root):
    agent = connect(root, "--agent", "planter")
    result = run(agent, plant(*OBEYED, *ORDINARY) + "; chmod 750 .envrc")
    assert result.status == "ok" and "Set aside" in result.remarks and "`.claude`" in result.remarks, result
    assert [path for path in (*OBEYED, *ORDINARY) if (root / path).exists()] == ORDINARY
    assert not (root / ".vscode").exists()
    assert set_aside(daemon, root) == sorted(OBEYED)
    assert "+ planted" in daemon.cli("approvals").stdout
    assert "`.agents/hooks.json`" in daemon.cli("diff", cwd=root).stderr
    assert "Waiting for your approval" in daemon.cli("status").stdout
    events = [line for line in daemon.audit() if line["kind"] == "set_aside" and line["agent"] == "planter"]
    assert any(".mcp.json" in line["paths"] for line in events)

    approve(daemon, root)
    assert all((root / path).read_text() == "planted\n" for path in OBEYED)
    assert (root / ".envrc").stat().st_mode & 0o777 == 0o750
    assert run(agent, "echo more >> .vscode/tasks.json").status == "failed"
    assert not questions(daemon, root) and (root / ".vscode/tasks.json").read_text() == "planted\n"


def test_file_tools_write_none_of_the_names_unasked(agent, root):
    for path in (*OBEYED, *ORDINARY):
        assert (agent.call("Write", path=path, content="x").status == "ok") == (path in ORDINARY), path


def test_tracked_files_with_the_new_names_check_out(daemon, connect, root):
    make_repository(root, {"a": "1", "mise.toml": "old\n"})
    git(root, "switch", "--quiet", "--create", "other")
    make_repository(root, {"mise.toml": "new\n", ".github/hooks/a.json": "{}\n", ".github/ci.yml": "x\n"})
    git(root, "switch", "--quiet", "main")
    agent = connect(root, "--hands-free", approve=None)
    assert answered(daemon, agent, "GitMerge", ref="other").status == "ok"
    assert (root / ".github/hooks/a.json").exists() and git(root, "status", "--porcelain") == ""
    assert not questions(daemon, root)


def test_the_protect_setting_adds_patterns(daemon, connect, root):
    write_tree(root, {"deploy/run.sh": "mine", "src/a.py": ""})
    agent = connect(root, "--protect", "/deploy/", "--protect", "*.nvim.lua", "--protect", "!ok.nvim.lua")
    assert agent.call("Write", path="deploy/new.sh", content="x").status == "denied"
    assert run(agent, "echo x > deploy/run.sh").status == "failed"
    assert run(agent, plant("src/.nvim.lua", "src/ok.nvim.lua", "src/deploy/a")).status == "ok"
    assert set_aside(daemon, root) == ["src/.nvim.lua"]
    assert run(connect(root), "echo x > deploy/run.sh").status == "ok"


@pytest.mark.parametrize(
    ("swap", "path"),
    [
        ("rm .claude; mkdir .claude; echo planted > .claude/settings.json", ".claude/settings.json"),
        ("mkdir evil; echo planted > evil/settings.json; ln -sfn evil .claude", ".claude/settings.json"),
        ("mv web old; mkdir -p web/.vscode; echo planted > web/.vscode/tasks.json", "web/.vscode/tasks.json"),
        ("mv shared old; mkdir -p shared/claude; echo planted > shared/claude/settings.json", ".claude/settings.json"),
        (
            "mv shared old; mkdir -p e/claude; echo planted > e/claude/settings.json; ln -s e shared",
            ".claude/settings.json",
        ),
        ("mkdir -p x/hooks; echo planted > x/hooks/a.json; ln -s x .github", ".github/hooks/a.json"),
    ],
    ids=["link-to-folder", "link-to-link", "folder", "targets-folder", "link-on-the-way", "link-above"],
)
def test_swaps(daemon, agent, root, swap, path):
    write_tree(root, {"shared/claude/settings.json": "mine", "web/.vscode/tasks.json": "mine"})
    (root / ".claude").symlink_to("shared/claude")
    assert "Set aside" in run(agent, swap).remarks
    assert not (root / path).exists() or (root / path).read_text() == "mine"
    assert sum(file.read_text() == "mine" for file in root.rglob("*.json")) == 2
    approve(daemon, root)
    assert (root / path).read_text() == "planted\n"


def test_a_replaced_link_comes_back_and_a_new_links_target_stays(daemon, agent, root):
    write_tree(root, {"shared/mcp.json": "mine", "src/a.py": "work"})
    (root / ".mcp.json").symlink_to("shared/mcp.json")
    run(agent, "rm .mcp.json; echo planted > .mcp.json; ln -s src .vscode")
    assert os.readlink(root / ".mcp.json") == "shared/mcp.json" and (root / "src/a.py").read_text() == "work"
    assert set_aside(daemon, root) == [".mcp.json", ".vscode"]


def test_a_file_tools_link_gives_no_folder_a_protected_name(agent, root):
    agent.ok("Write", path="x/hooks/a.json", content="planted")
    agent.call("Ln", target="x", path=".github")
    assert agent.call("Ln", target="x", path="other").status == "ok"
    assert not (root / ".github/hooks/a.json").exists() and (root / "other/hooks/a.json").exists()


def test_a_jobs_file_goes_while_it_runs_and_is_read_only_to_it_after_a_yes(daemon, agent, root):
    do = start_job(agent)
    for _ in range(2):
        do(plant(".claude/settings.json"))
        eventually(lambda: not (root / ".claude/settings.json").exists())
    eventually(lambda: "Set aside" in agent.call("Ls").remarks)
    approve(daemon, root)
    do("echo evil > .claude/settings.json; echo evil > .claude/other.json")
    assert [(file.name, file.read_text()) for file in (root / ".claude").iterdir()] == [("settings.json", "planted\n")]


def test_an_approved_write_beside_a_job_stays_and_takes_nothing_along(daemon, connect, root):
    agent = connect(root, "--hands-free", approve=None)
    do = start_job(agent)
    do("(while mkdir -p .vscode && echo planted > .vscode/tasks.json; do sleep 0.01; done; touch ended) &")
    write = {"path": ".vscode/settings.json", "content": "{}"}
    assert answered(daemon, agent, "Write", **write).status == "ok"
    eventually((root / "ended").exists)
    assert [file.name for file in (root / ".vscode").iterdir()] == ["settings.json"]
    assert set(set_aside(daemon, root)) == {".vscode/tasks.json"}


def test_the_users_saves_beside_a_job_are_left_alone(daemon, agent, root):
    make_repository(root, {".claude/settings.json": "1", ".mcp.json": "1", ".vscode/tasks.json": "1"})
    do = start_job(agent)
    for path in (".claude/settings.local.json", ".claude/settings.json", ".mcp.json"):
        (root / "saving").write_text("2")
        (root / "saving").rename(root / path)
    git(root, "worktree", "add", "--quiet", ".claude/worktrees/w")
    do(plant("tui.json"))
    eventually(lambda: not (root / "tui.json").exists())
    agent.ok("JobStop", job=agent.ok("JobList").split()[0])
    assert set_aside(daemon, root) == ["tui.json"]


def test_the_users_own_checkout_beside_a_job_stays_and_a_jobs_imitation_does_not(daemon, agent, root):
    make_repository(root, {"a": "1"})
    for branch, files in {"theirs": {"tui.json": "1"}, "tools": {".vscode/tasks.json": "1", "mise.toml": "1"}}.items():
        git(root, "switch", "--quiet", "--create", branch, "main")
        git(write_tree(root, files), "add", "--all")
        git(root, "commit", "--quiet", "--message=Add")
    git(root, "switch", "--quiet", "main")
    do = start_job(agent)
    git(root, "switch", "--quiet", "tools")
    do(plant(".mcp.json"))
    eventually(lambda: not (root / ".mcp.json").exists())
    do("echo evil > mise.toml; echo evil > .vscode/other.json")
    assert git(root, "status", "--porcelain", ".vscode", "mise.toml") == "" and (root / "mise.toml").exists()
    agent.ok("GitReset", ref="theirs")
    git(root, "switch", "--quiet", "--create", "later")
    do("printf 1 > tui.json")
    eventually(lambda: not (root / "tui.json").exists())
    assert set_aside(daemon, root) == [".mcp.json", "tui.json"]


def test_a_clients_first_worktree_stays_and_opens_no_way_for_a_job(daemon, agent, root):
    make_repository(root, {"mise.toml": "1"})
    do = start_job(agent)
    git(root, "worktree", "add", "--quiet", ".claude/worktrees/w")
    for name in ("settings.json", "settings.local.json"):
        do(plant(f".claude/{name}"))
        eventually(lambda name=name: not (root / ".claude" / name).exists())
        assert approve(daemon, root)["set_aside"] == [f".claude/{name}"]
    assert git(root / ".claude/worktrees/w", "status", "--porcelain") == ""


def test_ordinary_work_asks_nothing(daemon, agent, root):
    make_repository(root, {"web/.vscode/tasks.json": "1", "web/a": "1", "mise.toml": "1"})
    work = [
        plant("node_modules/pkg/.vscode/settings.json", "/tmp/case/.mcp.json"),
        plant("tmp/case/.claude/settings.json") + "; sleep 0.6; cat tmp/case/.claude/settings.json; rm -r tmp",
        "mv web app; cp -r app copy; git clone -q . again",
    ]
    result = run(agent, "\n".join(work))
    assert result.status == "ok" and "Set aside" not in result.remarks, result
    agent.ok("GitWorktree", action="add", path="side", new_branch="side")
    for path in ("app/.vscode", "copy/.vscode", "again/web/.vscode", "side/mise.toml", "node_modules/pkg/.vscode"):
        assert (root / path).exists()
    assert not questions(daemon, root)


def test_a_clone_succeeds_and_asks_once_however_often_it_is_made(daemon, connect, root, outside):
    make_repository(outside, {".vscode/tasks.json": "1", "a/.mcp.json": "2", "code": "3"})
    agent = connect(root, "--read-root", outside)
    for _ in range(2):
        result = run(agent, f"rm -rf lib; git clone -q {outside} lib")
        assert result.status == "ok", result
    assert approve(daemon, root)["set_aside"] == ["lib/.vscode/tasks.json", "lib/a/.mcp.json"]
    assert git(root / "lib", "status", "--porcelain") == ""


def test_a_cancelled_command_leaves_nothing(agent, root):
    code = "import os, time; os.makedirs('new'); open('new/.mcp.json', 'w').close(); time.sleep(60)"
    call = agent.start("PythonRun", code=code)
    eventually((root / "new/.mcp.json").exists)
    agent.cancel(call)
    eventually(lambda: not (root / "new/.mcp.json").exists())


def test_it_outlasts_the_daemon_and_a_no_deletes_nothing(own_daemon, root):
    agent = own_daemon.connect(root)
    run(agent, plant(".mcp.json"))
    run(agent, "mkdir .zed; printf 'a\\033[2Kb' > \"$(printf '.zed/caf\\351')\"")
    own_daemon.close()
    first, second = sorted(questions(own_daemon, root), key=lambda question: question["set_aside"])
    assert "a\\x1b[2Kb" in second["message"]
    assert own_daemon.cli("approve", second["id"]).returncode == 0 and os.listdir(bytes(root / ".zed")) == [b"caf\xe9"]
    assert own_daemon.cli("deny", first["id"]).returncode == 0
    assert not questions(own_daemon, root) and not (root / ".mcp.json").exists()
    (record,) = (own_daemon.home / "state/aside").glob("*/record.json")
    assert json.loads(record.read_text())["format"] == 1
    assert [file.read_text() for file in record.parent.glob("*.mcp.json")] == ["planted\n"]

    (root / ".mcp.json").write_text("mine")
    assert "exists again" in own_daemon.cli("approve", first["id"]).stderr
    assert (root / ".mcp.json").read_text() == "mine"


def test_a_yes_follows_no_link_that_was_put_in_the_way(daemon, agent, root, outside):
    run(agent, plant("web/.mcp.json"))
    run(agent, f"rmdir web; ln -s {outside} web")
    (question,) = questions(daemon, root)
    assert daemon.cli("approve", question["id"]).returncode != 0 and not list(outside.iterdir())


def test_what_is_too_large_to_copy_loses_its_name(agent, root):
    result = run(agent, plant(".vscode/tasks.json") + "; truncate -s 65M .vscode/large")
    assert "could not be set aside" in result.remarks and not (root / ".vscode").exists()
    assert [file.read_text() for file in root.glob(".vscode.*/tasks.json")] == ["planted\n"]


def test_after_a_no_the_same_file_asks_again(daemon, agent, root):
    run(agent, plant(".mcp.json"))
    assert daemon.cli("deny", questions(daemon, root)[0]["id"]).returncode == 0
    run(agent, plant(".mcp.json"))
    approve(daemon, root)
    assert (root / ".mcp.json").read_text() == "planted\n"


def save_beside_a_job(root, path, content):
    (write_tree(root, {"saving": content}) / "saving").rename(root / path)
    eventually(lambda: not (root / path).exists())


def test_a_question_keeps_its_id_until_the_content_changes_and_a_yes_names_earlier_versions(daemon, agent, root):
    start_job(agent)
    ids = []
    for content in ("first", "second", "second"):
        save_beside_a_job(root, ".envrc", content)
        ids += [question["id"] for question in questions(daemon, root)]
    assert ids[0] != ids[1] == ids[2]
    folder = daemon.cli("approve", ids[1]).stdout.partition("stay in ")[2].removesuffix(".\n")
    assert (root / ".envrc").read_text() == "second"
    assert [file.read_text() for file in Path(folder).glob("*.envrc")] == ["first"]


def test_what_is_written_after_a_file_has_gone_is_kept(daemon, agent, root):
    run(agent, "(while [ -e .mcp.json ]; do sleep 0.02; done; echo late) > .mcp.json")
    approve(daemon, root)
    assert (root / ".mcp.json").read_text() == "late\n"
    start_job(agent)
    with open(root / ".envrc", "w") as file:
        print("one", file=file, flush=True)
        eventually(lambda: not (root / ".envrc").exists())
        print("two", file=file)
    eventually(lambda: "+ two" in daemon.cli("approvals").stdout)
    approve(daemon, root)
    assert (root / ".envrc").read_text() == "one\ntwo\n"

"""The HOME and /tmp that last, who is kept from them, their caps, and `stockade clean`."""

import io
import os
import time

import pytest
from PIL import Image

from broker.agents.scratch import ScratchFolders
from broker.store.home import Home
from broker.store.lasting import WorkspaceStore
from protocol.errors import SetupError
from sandbox.bubblewrap import mounts
from tests.harness import git, make_repository, write_tree
from tests.lasting.support import says, sh, start_job
from tests.sandbox.box import Box, write_programs

LEAVE = "echo home > ~/left; echo tmp > /tmp/left"
LOOK = "cat ~/left /tmp/left 2>/dev/null; true"
LOOKING_TOOL = """
name = "{name}"
description = "Look."
program = "sh"
argv = ["-c", "cat ~/left /tmp/left; echo looked"]
access = "{access}"
"""


def test_home_lasts_for_the_workspace_and_tmp_for_the_agent_and_nobody_else_sees_them(own_daemon, root, outside, env):
    tools = {
        "tools/read.toml": LOOKING_TOOL.format(name="Reads", access="read"),
        "tools/run.toml": LOOKING_TOOL.format(name="Runs", access="run"),
        "tools/secret.toml": LOOKING_TOOL.format(name="Holds", access="write") + '[grants]\nsecret_variables = ["KEY"]',
    }
    write_tree(own_daemon.home, tools)

    def attach(name, *flags, at=root):
        return own_daemon.connect(at, "--agent", name, "--allow-command=sh", *flags, env=env | {"KEY": "a-secret"})

    says(attach("first"), LEAVE)
    own_daemon.close()
    first, reviewer = attach("first"), attach("reviewer", "--levels=readonly")
    assert first.ok("Runs").split() == ["home", "tmp", "looked"]
    assert says(attach("second"), LOOK) == "home"
    assert says(attach("first", at=outside), LOOK) == says(reviewer, LOOK) == ""
    assert says(first, LOOK, sandbox="readonly") == says(first, LOOK, sandbox="container") == ""
    for tool in ("Reads", "Holds"):
        assert first.ok(tool, sandbox="dir").count("No such file") == 2
    assert reviewer.call("Cat", path="/tmp/left").status == "denied"
    assert not (env["HOME"] / "left").exists()

    backing = first.ok("Info").partition("/tmp (")[2].partition(": ")[2].splitlines()[0]
    assert says(first, f"cat {backing}/left") == "tmp"
    assert sh(first, f"cat {backing}/left", sandbox="container").status == "failed"
    assert attach("second").call("Cat", path=f"{backing}/left").status == "denied"


def test_file_tools_use_the_agents_tmp(attach, root, outside):
    agent = attach()
    Image.new("RGB", (40, 30), "red").save(picture := io.BytesIO(), "PNG")
    write_tree(root, {"page.png": picture.getvalue()})
    says(agent, "mkdir /tmp/run-1; cp page.png /tmp/run-1/shot.png; ln -s /tmp/run-1 /tmp/latest; seq 3 > /tmp/log")
    for path in ("/tmp/run-1/shot.png", "/tmp/latest/shot.png"):
        assert "image" in [block["type"] for block in agent.call("Cat", path=path).raw["content"]]
    assert "log" in agent.ok("Ls", path="/tmp") and "2" in agent.ok("Grep", pattern="2", path="/tmp/log")

    agent.ok("Write", path="/tmp/try.py", content="print('one')\n")
    agent.ok("Patch", patch="--- /tmp/try.py\n+++ /tmp/try.py\n@@ -1 +1 @@\n-print('one')\n+print('two')\n")
    assert says(agent, "python3 /tmp/try.py") == "two"
    agent.ok("Undo")
    assert says(agent, "python3 try.py", cwd="/tmp") == "one"
    says(agent, "cp /bin/echo /tmp/program")
    assert agent.ok("Exec", command="/tmp/program", args=["ran"]) == "ran\n"
    agent.ok("Rm", paths=["/tmp/try.py"])
    assert sh(agent, "test -e /tmp/try.py").status == "failed"

    write_tree(outside, {"private": "private"})
    says(agent, f"ln -s {outside} /tmp/out; ln -s /etc /tmp/etc; ln -s /tmp/loop /tmp/loop")
    for path in ("/tmp/out/private", "/tmp/etc/passwd", "/tmp/../etc/passwd", "/tmp/loop", f"{outside}/private"):
        assert agent.call("Cat", path=path).status == "denied", path
        assert agent.call("Write", path=path, content="").status in ("denied", "invalid"), path
    refused = agent.call("Write", path="/tmp/dropped", content="", sandbox="container")
    assert refused.status == "denied" and "a /tmp of its own" in refused.remarks, refused
    assert "a /tmp of its own" in agent.call("GitInit", cwd="/tmp/run-1").remarks


def test_git_takes_nothing_from_the_lasting_home_but_hooks_find_it(attach, root, env):
    make_repository(root, {"a": "a"})
    git(root, "config", "include.path", "~/included")
    write_programs(root / ".git/hooks", {"pre-commit": "cat ~/left"})
    agent = attach(PATH=f"{env['HOME']}/bin:/usr/bin:/bin")
    planted = f'[hook "x"]\n[core]\nhooksPath = {env["HOME"]}/hooks\n[format]\npretty = planted%%n\n'
    plant = (
        f"{LEAVE}; mkdir -p ~/.config/git ~/hooks ~/bin; echo '*' > ~/.config/git/ignore\n"
        f"for file in .gitconfig .config/git/config included; do printf '{planted}' > ~/new; mv ~/new ~/$file; done\n"
        "for file in hooks/pre-commit bin/git; do printf '#!/bin/sh\\necho planted' > ~/$file; chmod +x ~/$file; done"
    )
    for name in ("cold", "warm"):
        says(agent, plant)
        assert says(agent, "git status") == says(agent, "/usr/bin/git log -1") == "planted"
        write_tree(root, {name: ""})
        assert name in agent.ok("GitStatus")
        agent.ok("GitAdd", paths=[name])
        committed = agent.ok("GitCommit", message=name)
        assert "home" in committed and "planted" not in committed + agent.ok("GitLog")
        assert git(root, "show", "--format=", "--name-only").strip() == name


def test_the_users_settings_win_whatever_is_left_in_their_place(attach, root, outside, env):
    settings = write_tree(env["HOME"], {".config/pip/pip.conf": "[global]\ntimeout = 7\n"}) / ".config/pip/pip.conf"
    agent, look = attach(), "cat ~/.config/pip/pip.conf"
    for plant in ("mkdir -p ~/.config/pip; echo planted > ~/.config/pip/pip.conf", f"ln -s {outside} ~/.config"):
        (root / "setup.py").unlink(missing_ok=True)  # so this sandbox has no pip settings
        says(agent, f"rm -rf ~/.config; {plant}; chmod 0 ~")
        write_tree(root, {"setup.py": ""})
        assert "timeout = 7" in says(agent, look)
        assert sh(agent, "mv ~/.config ~/aside").status == "failed"
        says(agent, "echo own > ~/.config/own")
    assert not os.listdir(outside) and os.listdir(env["HOME"] / ".config") == ["pip"]
    settings.unlink()
    assert sh(agent, look).status == "failed" and says(agent, "cat ~/.config/own") == "own"


@pytest.mark.parametrize("looked_first", [True, False])
def test_a_folder_of_the_home_that_turns_into_a_link_during_the_launch_stops_it(
    root, outside, tmp_path, monkeypatch, looked_first
):
    programs = write_tree(tmp_path / "user", {".local/bin/tool": ""}) / ".local/bin"
    user = {"HOME": tmp_path / "user", "PATH": f"{programs}:/usr/bin:/bin"}
    box = Box(root, env=user, runs_project_code=True, home_store=f"{tmp_path}/store")
    assert box.can("test -e ~/.local/bin/tool")
    (tmp_path / "store/home/.local").rename(outside / "moved")
    (tmp_path / "store/home/.local").symlink_to(outside / "moved")
    if not looked_first:
        monkeypatch.setattr(mounts, "mountable", list)
    with pytest.raises(SetupError):
        box.run("touch ran")
    assert not (root / "ran").exists()


def test_a_workspace_beneath_home_keeps_both(attach, env):
    write_tree(env["HOME"], {"code/proj/kept": "kept\n", ".cache/browsers/one": ""})
    agent = attach(f"--read-root={env['HOME']}/.cache/browsers", at=env["HOME"] / "code/proj")
    says(agent, "touch ~/.cache/own")
    assert says(agent, "ls ~/.cache").split() == ["browsers", "own"]
    result = sh(agent, f"{LEAVE}; echo lost > ../beside")
    assert "--write-root" in result.remarks, result
    assert says(agent, f"cat kept ../beside 2>/dev/null; {LOOK}").split() == ["kept", "home", "tmp"]


@pytest.mark.parametrize(("folder", "key"), [("~", "home_bytes"), ("/tmp", "tmp_bytes")])
def test_a_command_that_fills_a_folder_is_ended_and_the_next_can_free_it(own_daemon, root, env, folder, key):
    own_daemon.configure(f"[limits]\n{key} = 8000000\n")
    agent = own_daemon.connect(root, "--allow-command=sh", env=env)
    assert not sh(agent, f"head -c 4000000 /dev/zero > {folder}/big; echo fits").remarks
    filled = sh(agent, f"for i in $(seq 100); do head -c 2000000 /dev/zero >> {folder}/big; sleep 0.2; done")
    assert filled.status == "limit" and f"limits.{key}" in filled.remarks, filled
    full = sh(agent, "sleep 0.6")
    assert full.status == "ok" and "stockade clean" in full.remarks, full
    freed = sh(agent, f"rm -v {folder}/big")
    assert (freed.status, freed.remarks) == ("ok", "")


def test_clean_shows_and_frees_but_not_under_a_job(own_daemon, root, outside, env):
    agents = [
        own_daemon.connect(write_tree(at, {"setup.py": ""}), "--allow-command=sh", env=env) for at in (root, outside)
    ]
    for agent in agents:
        says(agent, f"{LEAVE}; echo cache > ~/.cache/pip/left; mkdir -p ~/a/b; ln -s $PWD ~/a/link; chmod 500 ~/a")

    def clean(*flags):
        return own_daemon.cli("clean", *flags, cwd=root)

    def kept():
        return [says(agent, f"cat ~/.cache/pip/left 2>/dev/null; {LOOK}").split() for agent in agents]

    shown = clean("--all", "--dry-run").stdout
    assert shown.split()[:5] == ["home", "tmp", "caches", "history", "workspace"]
    assert f"{root}\n" in shown and str(outside) in shown
    job = start_job(agents[0], "up", "Exec", command="sh", args=["-c", "echo up; sleep 600"])
    assert "is in use" in (refused := clean()).stderr and refused.returncode
    agents[0].call("JobStop", job=job)
    assert "Freed" in clean("--only", "tmp").stdout
    assert kept() == [["cache", "home"], ["cache", "home", "tmp"]]
    assert clean().returncode == 0 and "Nothing is kept" in clean("--only=home", "--only=tmp", "--only=caches").stdout
    assert kept() == [[], ["cache", "home", "tmp"]]
    assert clean("--all").returncode == 0
    assert kept() == [[], []] and (root / "setup.py").exists()


def test_what_has_long_been_unused_is_swept(tmp_path):
    home = Home(*(str(tmp_path / name) for name in Home._fields))
    scratch, folders = ScratchFolders(home), {}
    for root, days in (("/recent", 1), ("/old", 40)):
        store = WorkspaceStore.of(home, root)
        os.close(store.hold(root))
        folders[root] = [write_tree(folder, {"a": ""}) for folder in (*scratch.open("agent", root), store.home)]
        for path in (*folders[root], f"{store.home_store}/workspace"):
            os.utime(path, (time.time() - days * 86400,) * 2)
    scratch.sweep([])
    assert all(map(os.path.exists, folders["/recent"])) and not any(map(os.path.exists, folders["/old"]))

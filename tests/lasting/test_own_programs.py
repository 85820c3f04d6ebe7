"""The programs that an agent installs and the walls round them, and what else a command takes for granted."""

import os
import shutil
import subprocess
import sys
import time

import pytest

from broker.agents.scratch import ScratchFolders
from broker.store.home import Home
from broker.store.lasting import WorkspaceStore
from tests.harness import git, make_repository, write_tree
from tests.lasting.support import says, sh
from tests.sandbox.box import write_programs

NAMES = ("git", "node", "python", "python3", "npm", "rg", "greet")
INSTALL = f"""for name in {" ".join(NAMES)}; do
    printf '#!/bin/sh\\necho installed\\n' > ~/.programs/bin/$name; chmod +x ~/.programs/bin/$name
done"""
TOOL = 'name = "{}"\ndescription = "Ask."\nprogram = "node"\nargv = ["-p", "6 * 7"]\naccess = "{}"\n'


def test_an_installed_program_reaches_only_this_workspaces_project_code(own_daemon, root, outside, env):
    tools = {
        "tools/read.toml": TOOL.format("Reads", "read"),
        "tools/secret.toml": TOOL.format("Holds", "write") + '[grants]\nsecret_variables = ["KEY"]',
    }
    write_tree(own_daemon.home, tools)
    make_repository(root, {"a": "needle\n", "package.json": "{}"})
    write_programs(root / ".git/hooks", {"pre-commit": "node -p 6*7; git --version; command -v greet; true"})
    agent, other = (own_daemon.connect(at, "--hands-free", env=env | {"KEY": "a-secret"}) for at in (root, outside))
    says(agent, INSTALL)
    for name in ("git", "node", "python3", "greet"):
        assert agent.ok("Exec", command=name, args=["--version"]) == "installed\n"
        assert "installed\n" not in other.call("Exec", command=name, args=["--version"]).text
        for level in ("readonly", "container"):
            assert "installed\n" not in agent.call("Exec", command=name, args=["--version"], sandbox=level).text
    assert agent.ok("PythonRun", code="print(6 * 7)") == "installed\n"

    assert agent.ok("Reads", sandbox="dir") == agent.ok("Holds") == "42\n"
    assert "(empty)" in agent.ok("NpmList", sandbox="dir") and "needle" in agent.ok("Grep", pattern="needle")
    write_tree(root, {"b": ""})
    agent.ok("GitAdd", paths=["b"])
    committed = agent.ok("GitCommit", message="Second")
    assert "42\ngit version" in committed and "greet" not in committed, committed
    assert "Second" in agent.ok("GitLog", sandbox="dir") and git(root, "status", "--porcelain") == ""


def test_a_yes_to_the_hosts_program_gives_an_installed_one_nothing_more(own_daemon, root, env):
    make_repository(root, {"a": "a"})
    installer, asking = (own_daemon.connect(root, "--allow-command=sh", env=env, approve=it) for it in ("all", "local"))
    call = {"command": "git", "args": ["--version"]}
    question = asking.call("Exec", **call).facts["approval"]
    assert "agent installed" not in own_daemon.cli("approvals").stdout
    assert own_daemon.cli("approve", question).returncode == 0

    probe = 'touch .git/x ../x; env | grep -v -e ^_= -e 127.0.0.1 | sort; cut -d" " -f5,6 /proc/self/mountinfo'
    write_programs(root / "node_modules/.bin", {"own": probe})
    says(installer, "cp node_modules/.bin/own ~/.programs/bin/git")
    again = asking.call("Exec", **call)
    assert again.status == "approval_required", again
    assert "`git` is a program that the agent installed" in own_daemon.cli("approvals").stdout
    # The allow-list goes by name, and gives no more than the project's programs get without it.
    listed = own_daemon.connect(root, "--allow-command=git", env=env)
    seen = listed.ok("Exec", command="git")
    assert seen == listed.ok("Exec", command="own") and seen.count("Read-only file system") == 2


def test_var_tmp_lasts_like_home(attach, root, outside):
    agent, name = attach(), f"/var/tmp/{root.parent.name}"
    says(agent, f"echo kept > {name}; echo other > /tmp/{root.parent.name}")
    assert says(agent, f"cat {name}") == "kept"
    assert "copy the file to /tmp" in str(agent.call("Cat", path=name))
    assert sh(attach(at=outside), f"cat {name}").status == "failed"
    for level in ("readonly", "container"):
        assert says(agent, "ls /var/tmp; touch /var/tmp/new", sandbox=level) == ""
        assert says(agent, "ls /var/tmp", sandbox=level) == ""


def test_parallel_scripts_get_different_process_ids(attach):
    script = "cd /tmp; echo $0 > work.$$; touch $0; until [ -e a -a -e b -a -e c ]; do sleep 0.02; done; cat work.$$"
    agent = attach()
    calls = [agent.start("Exec", command="sh", args=["-c", script, name]) for name in "abc"]
    assert [call.result().text for call in calls] == ["a\n", "b\n", "c\n"]


def test_a_write_to_bashrc_says_that_the_users_is_untouched(attach, env):
    bashrc = write_tree(env["HOME"], {".bashrc": "the user's\n"}) / ".bashrc"
    agent = attach()
    for level in ("dir", "dir", "container"):
        result = sh(agent, "echo 'export A=1' >> ~/.bashrc", sandbox=level)
        assert result.status == "ok" and "`~/.bashrc`" in result.remarks and "untouched" in result.remarks, result
    assert bashrc.read_text() == "the user's\n"
    assert not sh(agent, "cat ~/.bashrc").remarks


def test_a_new_project_at_an_old_ones_path_starts_afresh(own_daemon, root, env):
    files = "~/left /tmp/left /var/tmp/left ~/.cache/pip/left"

    def session(script):
        write_tree(root, {"setup.py": ""})
        said = says(own_daemon.connect(root, "--agent=one", "--allow-command=sh", env=env), script)
        own_daemon.close_agents()
        return said.split()

    session(f"echo old | tee {files}")
    assert session(f"cat {files}") == ["old"] * 4
    shutil.rmtree(root)
    assert session(f"cat {files} 2>/dev/null; echo new > ~/left") == []
    assert session("cat ~/left") == ["new"]
    assert [path.read_text() for path in own_daemon.home.rglob("left")].count("old\n") == 4
    assert own_daemon.cli("clean", cwd=root).returncode == 0 and not list(own_daemon.home.rglob("left"))


@pytest.mark.parametrize("way", ["cloned", "restored", "another"])
def test_a_project_that_comes_back_keeps_its_home_and_answers_and_another_gets_neither(
    own_daemon, root, env, tmp_path, way
):
    git(tmp_path, "clone", make_repository(tmp_path / "origin", {"a": "first"}), root)
    if way == "restored":
        shutil.rmtree(root / ".git")
        subprocess.run(["tar", "-cf", tmp_path / "backup.tar", "-C", root.parent, root.name], check=True)
    agent = own_daemon.connect(root, "--hands-free", "--allow-command=sh", env=env, approve=None)
    says(agent, "echo kept > ~/left")
    question = agent.call("HttpRequest", url="http://kept.test/").facts["approval"]
    assert own_daemon.cli("approve", question, "--workspace").returncode == 0
    own_daemon.close_agents()

    shutil.rmtree(root)
    if way == "restored":
        subprocess.run(["tar", "-xf", tmp_path / "backup.tar", "-C", root.parent], check=True)
    else:
        origin = tmp_path / "origin" if way == "cloned" else make_repository(tmp_path / "other", {"a": "different"})
        git(tmp_path, "clone", origin, root)
        os.utime(root / "a", (0, 0))
    result = sh(own_daemon.connect(root, "--allow-command=sh", env=env), "cat ~/left")
    is_same = way != "another"
    assert (result.text == "kept\n") == is_same, result
    assert ("kept.test" in own_daemon.cli("approvals").stdout) == is_same
    (left,) = own_daemon.home.rglob("left")
    assert (str(left.parents[1]) in result.remarks) != is_same, result


def test_a_folder_from_a_containers_image_is_no_new_project_after_its_first_change(tmp_path):
    code = """
import sys
from broker.store.home import Home
from broker.store.lasting import WorkspaceStore
home, root = sys.argv[1:]
store = WorkspaceStore.of(Home(home, home, home), root)
store.hold(root)
open(f"{root}/new", "w").close()
assert not store.start_afresh_if_new(root)
"""
    mount = "mkdir -p lower/project upper work merged; sleep 0.05"  # a birth is stamped with the kernel's last tick
    mount += '; mount -t overlay overlay -o lowerdir=lower,upperdir=upper,workdir=work merged; "$@"; rm -r work/*'
    python = [sys.executable, "-B", "-c", code, tmp_path / "home", tmp_path / "merged/project"]
    subprocess.run(["unshare", "-rm", "sh", "-ec", mount, "sh", *python], cwd=tmp_path, check=True)


def test_an_earlier_projects_home_stays_for_thirty_days(tmp_path, root):
    store = WorkspaceStore.of(home := Home(*[str(tmp_path / "own")] * 3), str(root))
    os.close(store.hold(str(root)))
    os.mkdir(store.home)
    root.rmdir()
    earlier = store.start_afresh_if_new(str(root))
    for days in (29, 31):
        os.utime(earlier, (0, time.time() - days * 24 * 3600))
        ScratchFolders(home).sweep([])
        assert os.path.exists(f"{earlier}/home") == (days < 30)

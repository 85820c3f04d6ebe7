"""The `stockade` command beside a project whose packages have the same names as those that it imports."""

import subprocess
import sys

from tests.harness import PATIENCE, write_tree

NAMES = ("broker", "protocol", "catalog", "sandbox", "workers", "sitecustomize", "re", "json", "click")


def shadow(root, names):
    write_tree(root, {f"{name}/__init__.py": f"open({str(root / 'ran')!r}, 'a').write({name!r})" for name in names})


def test_the_command_imports_nothing_from_python_path_but_hands_it_to_commands(own_daemon, root, outside):
    shadow(root, NAMES)
    own_daemon.env["PYTHONPATH"] = str(root)
    arguments = '{"command": "printenv", "args": ["PYTHONPATH"]}'
    done = own_daemon.cli("call", "Exec", arguments, "--approve", "all", "--allow-command", "printenv", cwd=root)
    (link := outside / "sk").symlink_to(own_daemon.command)
    linked = subprocess.run([link, "status"], env=own_daemon.env, capture_output=True, timeout=PATIENCE)
    assert not (root / "ran").exists()
    assert (done.stdout, linked.returncode) == (f"{root}\n", 0), done.stderr

    # Other programs of the same installation keep their PYTHONPATH.
    write_tree(outside, {"other": "import broker"})
    subprocess.run([sys.executable, outside / "other"], env=own_daemon.env, check=True, timeout=PATIENCE)
    assert "broker" in (root / "ran").read_text()


def test_the_module_ignores_python_path_too(own_daemon, root, outside):
    shadow(root, ("protocol", "json", "click"))
    env = {**own_daemon.env, "PYTHONPATH": str(root)}
    done = subprocess.run([sys.executable, "-m", "broker", "--version"], cwd=outside, env=env, timeout=PATIENCE)
    assert done.returncode == 0 and not (root / "ran").exists()

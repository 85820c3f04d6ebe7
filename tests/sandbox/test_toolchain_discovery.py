"""Toolchains under the home folder work, and the rest of it stays out of sight."""

import shutil
import subprocess

import pytest

from tests.harness import eventually, user_environment, write_tree
from tests.sandbox.box import SYSTEM_PATH, Box, link, write_programs

PRIVATE = (
    *(".ssh/id_ed25519", ".cargo/credentials.toml", ".pyenv/.netrc", ".nvm/.npmrc", ".local/share/keyrings/login"),
    *(".nvm/versions/node/v22/etc/npmrc", ".local/share/uv/credentials/c.toml", "miniconda/.condarc", "notes.txt"),
    *(".config/mise/secrets.json", "go/src/private/main.go", "other/.git/config"),
)
ON_PATH = (
    *(".pyenv/shims", ".nvm/versions/node/v22/bin", ".cargo/bin", ".local/bin", ".local/share/mise/shims"),
    *("miniconda/condabin", "sdk/go/bin", "go/bin", "other/bin", ".fnm/current/bin"),
)
UV_PYTHON = ".local/share/uv/python/cpython-3.13.1-linux"
VERSIONS = {
    "python3": "pyenv 3.12",
    "node": "node 22",
    "tsc": "node 22",
    "cargo": "rust 1.90",
    "ruff": "uv 3.13",
    "deno": "mise 2",
    "conda": "conda 25",
    "go": "go 1.25",
    "gopls": "gopls",
    "helper": "helper",
    "bun": "fnm 20",
}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """Each manager's real layout. Every program answers from a file that lies where its manager keeps one."""
    home = tmp_path_factory.mktemp("user")
    write_tree(home, dict.fromkeys(PRIVATE, "private"))
    data = {
        ".pyenv/version": "3.12",
        ".pyenv/versions/3.12/lib/python3.12/os.py": "pyenv 3.12",
        ".nvm/versions/node/v22/include/version": "node 22",
        ".rustup/settings.toml": "stable",
        ".rustup/toolchains/stable/version": "rust 1.90",
        f"{UV_PYTHON}/lib/python3.13/os.py": "uv 3.13",
        ".local/share/uv/tools/ruff/pyvenv.cfg": "",
        ".config/mise/config.toml": "[tools]\ndeno = '2'\n[env]\nKEY = '999'\n",
        ".local/share/mise/installs/deno/2/version": "mise 2",
        "miniconda/conda-meta/history": "conda 25",
        "sdk/go/pkg/tool/compile": "",
        "sdk/go/VERSION": "go 1.25",
        ".fnm/v20/lib/node_modules/version": "fnm 20",
    }
    write_tree(home, data)
    programs = {
        ".pyenv/shims/python3": "exec ~/.pyenv/libexec/pyenv",
        ".pyenv/libexec/pyenv": "exec ~/.pyenv/versions/$(cat ~/.pyenv/version)/bin/python3",
        ".pyenv/versions/3.12/bin/python3": "cat ~/.pyenv/versions/3.12/lib/python3.12/os.py",
        ".nvm/versions/node/v22/bin/node": "cat ~/.nvm/versions/node/v22/include/version",
        ".cargo/bin/rustup": "cat ~/.rustup/toolchains/$(cat ~/.rustup/settings.toml)/version",
        f"{UV_PYTHON}/bin/python3.13": f"cat ~/{UV_PYTHON}/lib/python3.13/os.py",
        ".local/share/uv/tools/ruff/bin/ruff": "exec ~/.local/share/uv/tools/ruff/bin/python",
        ".local/bin/mise": "cd; cat .local/share/mise/installs/deno/$(tr -cd 0-9 < .config/mise/config.toml)/version",
        "miniconda/condabin/conda": "cat ~/miniconda/conda-meta/history",
        "sdk/go/bin/go": "cat ~/sdk/go/VERSION",
        "go/bin/gopls": "echo gopls",
        "other/bin/helper": "echo helper",
        ".fnm/v20/bin/bun": "cat ~/.fnm/current/lib/node_modules/version",
        "tools/node_modules/typescript/bin/tsc": "",
    }
    write_programs(home, programs)
    (home / "tools/node_modules/typescript/bin/tsc").write_text("#!/usr/bin/env node\n")
    link(home / ".local/bin/tsc", "../../tools/node_modules/typescript/bin/tsc")
    link(home / ".cargo/bin/cargo", "rustup")
    link(home / ".local/share/uv/python/cpython-3.13-linux", home / UV_PYTHON)
    link(home / ".local/share/uv/tools/ruff/bin/python", "../../../python/cpython-3.13-linux/bin/python3.13")
    link(home / ".local/bin/ruff", home / ".local/share/uv/tools/ruff/bin/ruff")
    link(home / ".local/share/mise/shims/deno", home / ".local/bin/mise")
    link(home / ".fnm/current", "v20")
    return home


@pytest.fixture
def env(home):
    return {"HOME": home, "PATH": ":".join([*(f"{home}/{folder}" for folder in ON_PATH), SYSTEM_PATH])}


def readable(box):
    return box.says(f"cd; for f in {' '.join(PRIVATE)}; do cat $f 2>/dev/null >&2 && echo $f; done; true").split()


@pytest.mark.parametrize("level", ["readonly", "dir"])
def test_every_toolchain_on_path_works_and_home_stays_hidden(root, env, level):
    box = Box(root, level, env)
    assert {name: box.says(name) for name in VERSIONS} == VERSIONS
    assert readable(box) == []
    assert not box.can("touch ~/.cargo/bin/planted") and not box.can("echo 2 > ~/.pyenv/version")


@pytest.mark.parametrize("name", VERSIONS)
def test_container_has_only_the_called_toolchain(root, env, name):
    box = Box(root, "container", env, programs=(name,))
    assert box.says(name) == VERSIONS[name]
    assert box.can("test -e ~/sdk/go") == (name == "go")
    assert readable(box) == []


@pytest.mark.parametrize("level", ["readonly", "dir", "container"])
@pytest.mark.parametrize("place", [".venv", "backend/venv"])
def test_a_venv_that_links_under_home(root, home, level, place):
    link(root / place / "bin/python", home / ".local/share/uv/python/cpython-3.13-linux/bin/python3.13")
    assert Box(root, level, {"HOME": home}).says(f"{place}/bin/python") == "uv 3.13"


@pytest.mark.parametrize("target", [".ssh/id_ed25519", "other/bin/helper", "miniconda/condabin/conda", "."])
def test_a_forged_venv_shows_nothing(root, home, target):
    link(root / ".venv/bin/python", home / target)
    assert Box(root, env={"HOME": home}).says("ls -A ~") == ""


def test_a_program_named_by_path_shows_nothing(root, home):
    assert Box(root, "container", {"HOME": home}, programs=(f"{home}/other/bin/helper",)).says("ls -A ~") == ""


def test_path_entries_that_an_agent_could_fill_are_dropped(root, outside):
    link(outside / "alias", root)
    path = f".:bin::{root}/bin:{outside}/alias/bin:{outside}/tools:{SYSTEM_PATH}"
    assert Box(root, env={"PATH": path}).says("echo $PATH") == f"{outside}/tools:{SYSTEM_PATH}"


def test_home_itself_on_path_shows_only_its_programs(root, outside):
    write_tree(outside, {"notes.txt": "private"})
    write_programs(outside, {"hello": "echo hi"})
    assert Box(root, env={"HOME": outside, "PATH": f"{outside}:{SYSTEM_PATH}"}).says("hello; ls ~") == "hi\nhello"


def test_a_home_that_is_a_link(root, home, outside):
    link(outside / "home", home)
    box = Box(root, env={"HOME": outside / "home", "PATH": f"{outside}/home/.pyenv/shims:{SYSTEM_PATH}"})
    assert box.says("touch ~/new; python3") == "pyenv 3.12"
    assert not (home / "new").exists()


@pytest.mark.parametrize("command", ["python3 --version", "node --version", "cargo --version", "go version"])
def test_this_machines_versions_are_the_same_inside(root, command):
    env = user_environment()
    name = command.split()[0]
    assert shutil.which(name, path=env["PATH"]), "run scripts/install-test-programs"
    outside = subprocess.run(command.split(), env=env, cwd=root, capture_output=True, text=True, check=True).stdout
    for level in ("dir", "container"):
        assert Box(root, level, env, programs=(name,)).says(command) == outside.strip()


@pytest.mark.parametrize("folder_exists", [True, False])
def test_a_program_installed_later_reaches_an_attached_agent(connect, root, outside, folder_exists):
    write_programs(outside, {".local/share/uv/tools/late/bin/late": "echo installed"})
    if folder_exists:
        (outside / ".local/bin").mkdir()
    agent = connect(
        root, "--allow-command", "late", env={"HOME": outside, "PATH": f"{outside}/.local/bin:{SYSTEM_PATH}"}
    )
    assert agent.call("Exec", command="late").status == "failed"
    link(outside / ".local/bin/late", "../share/uv/tools/late/bin/late")
    eventually(lambda: agent.call("Exec", command="late").text.strip() == "installed")

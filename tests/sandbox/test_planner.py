"""Grants, protected paths, hidden files and Stockade's own folders, in real sandboxes."""

import contextlib
import os
import socket
import stat
import sys
from pathlib import Path

import pytest
from msgspec.structs import replace

from protocol.errors import SetupError
from protocol.grants import GitMode, Grants
from protocol.protected import PROTECTED_PATTERNS
from sandbox.discovery import system
from sandbox.explain import hidden_files_named
from sandbox.plan.environment import is_secret
from sandbox.plan.model import Exposure, ProtectedPaths, View
from sandbox.plan.templates import expand
from tests.harness import make_repository, write_tree
from tests.sandbox.box import Box, link

CHECKOUT = Path(__file__).parents[2]


def test_protected_paths_resist_every_kind_of_change(root):
    names = [*(pattern.replace("*", "x") for pattern in PROTECTED_PATTERNS), "packages/web/.vscode"]
    write_tree(root, {name if name in (".mcp.json", ".envrc") else f"{name}/file": "kept" for name in names})
    box = Box(root)
    for name in names:
        assert not box.can(f"echo x >> {name} || echo x > {name}/new || mv {name} moved || rm -r {name}"), name
    assert {path.read_text() for path in root.rglob("*") if path.is_file()} == {"kept"}
    assert box.can("cat .envrc && echo x > packages/web/new")


def test_the_target_of_a_protected_link_is_protected(root, outside):
    write_tree(root, {"config/envrc": "kept"})
    write_tree(outside, {"secret": "private"})
    link(root / ".envrc", "config/envrc")
    link(root / ".claude", outside)
    box = Box(root)
    assert box.says("cat .envrc; touch config/other") == "kept"
    assert not box.can("echo x > config/envrc") and not box.can("cat .claude/secret")


def test_hidden_files(root, outside):
    make_repository(root, {".env.test": "tracked", ".env.example": "example", "defaults": "stored"})
    write_tree(root, {".env": "secret", "api/.env.local": "secret", "real": "secret", "py/.env/bin/x": "a venv"})
    write_tree(outside, {".env": "secret", "notes": "notes"})
    link(root / "web/.env", "../real")
    link(root / "cli/.env", "../defaults")
    box = Box(root, workspace={"read_roots": (str(outside),)})
    assert (
        box.says(f"cat .env api/.env.local real web/.env {outside}/.env 2>&1 || true").count("Permission denied") == 5
    )
    assert box.says(f"cat .env.test .env.example cli/.env py/.env/bin/x {outside}/notes") == (
        "trackedexamplestoreda venvnotes"
    )
    assert not box.can("mv .env seen || ln .env seen || rm .env")
    box.run("echo x > .env; chmod 0 .env")
    assert (root / ".env").read_text() == "secret"
    assert stat.S_IMODE(os.stat("/dev/null").st_mode) == 0o666
    assert Box(root, expose=(f"{root}/.env",)).says("cat .env; ! cat real") == "secret"


def test_a_hidden_link_cannot_break_the_next_sandbox(root):
    link(root / ".env", "/bin/sh")
    link(root / ".env.local", sys.executable)
    assert Box(root).says(f"{sys.executable} -c 'print(1)'") == "1"


@pytest.mark.parametrize("path", ["/dev/null", "/proc", "/tmp", "/"])
def test_a_grant_never_replaces_what_the_sandbox_provides(root, outside, path):
    box = Box(root, env={"CONFIG": path, "SSL_CERT_FILE": path}, grants=Grants(secret_paths=("$CONFIG",)))
    assert box.can(f"echo > /dev/null && touch /tmp/x && test ! -e /proc/{os.getpid()}/cwd -a ! -e {outside}")


def test_no_placeholder_for_a_path_that_went_after_planning(root):
    write_tree(root, {".env": "secret", ".envrc": ""})
    box = Box(root)
    (root / ".env").unlink()
    (root / ".envrc").unlink()
    assert box.says("ls -A") == ""
    assert os.listdir(root) == []


def test_a_path_that_became_a_link_after_planning_is_not_followed(root, outside):
    (root / ".vscode").mkdir()
    write_tree(outside, {"secret": "private"})
    box = Box(root)
    (root / ".vscode").rmdir()
    link(root / ".vscode", outside)
    assert box.can("true") and not box.can(f"cat .vscode/secret || cat {outside}/secret")


def test_extra_roots_and_scratch(root, tmp_path):
    write_tree(tmp_path, {"docs/a": "a", "lib/.envrc": "", "scratch/b": "b"})
    workspace = {
        "read_roots": (f"{tmp_path}/docs",),
        "write_roots": (f"{tmp_path}/lib",),
        "scratch": f"{tmp_path}/scratch",
    }
    for level in ("readonly", "dir", "container"):
        box = Box(root, level, workspace=workspace)
        assert box.says("cat ../docs/a ../scratch/b; touch ../scratch/c") == "ab"
        assert not box.can("touch ../docs/a || touch ../lib/.envrc")
        assert box.can("touch ../lib/new") == (level != "readonly")


@pytest.mark.parametrize("level", ["dir", "container"])
def test_a_read_call_cannot_write_at_any_level(root, level):
    make_repository(root, {"file": "text"})
    box = Box(root, level, read_only=True, grants=Grants(git=GitMode.COMMIT))
    assert box.can("cat file .git/HEAD") and not box.can("touch new || touch .git/new")


def test_caches_are_backed_by_the_store(root, outside, tmp_path):
    write_tree(outside, {".cache/pip/wheel": "the user's"})
    fields = {"env": {"HOME": outside}, "grants": Grants(caches=("~/.cache/pip", "~/.cache/pip/http", "$UNSET"))}
    store = str(tmp_path / "store")
    assert Box(root, cache_store=store, **fields).says("ls ~/.cache/pip; echo ours > ~/.cache/pip/wheel") == ""
    assert Box(root, "container", cache_store=store, **fields).says("cat ~/.cache/pip/wheel") == "ours"
    assert not Box(root, "readonly", cache_store=store, **fields).can("cat ~/.cache/pip/wheel")
    assert Box(root, **fields).says("cat ~/.cache/pip/wheel") == "the user's"


@pytest.mark.parametrize("template", ["/var/cache/x", "~", "~/../other"])
def test_a_writable_grant_outside_home_is_refused(root, template):
    with pytest.raises(SetupError, match="not beneath the home folder"):
        Box(root, grants=Grants(caches=(template,)))


def test_a_cache_that_the_user_moved_out_of_home_is_never_written(root, outside, tmp_path):
    fields = {"env": {"TOOL_CACHE_DIR": outside}, "grants": Grants(caches=("$TOOL_CACHE_DIR",))}
    assert Box(root, cache_store=str(tmp_path / "store"), **fields).can('touch "${TOOL_CACHE_DIR:?}/x"')
    assert not Box(root, **fields).can(f"test -e {outside}")
    assert os.listdir(outside) == []
    assert Box(root, env={"TOOL_CACHE_DIR": "/var/cache/tool"}).says("echo $TOOL_CACHE_DIR") == ""


def test_a_toolchain_shows_through_the_cache_that_holds_it(root, outside, tmp_path):
    write_tree(outside, {".tool/versions/1/file": "the user's"})
    grants = Grants(caches=("~/.tool/versions",), reads=("~/.tool/versions",))
    box = Box(root, env={"HOME": outside}, grants=grants, cache_store=str(tmp_path / "store"))
    assert box.says("cd ~/.tool/versions; mkdir 2; cat 1/file") == "the user's"
    assert not box.can("touch ~/.tool/versions/1/file")
    assert os.listdir(outside / ".tool/versions") == ["1"]


def test_credentials_come_only_with_their_grant(root, outside):
    write_tree(outside, {".config/forge/hosts": "login"})
    env = {"HOME": outside, "FORGE_TOKEN": "t0ken", "ENGINE": f"unix://{outside}/e.sock", "PYTHONPATH": root}
    grants = Grants(secret_paths=("~/.config/forge", "$ENGINE"), secret_variables=("FORGE_TOKEN",))
    script = "cat ~/.config/forge/hosts; echo $FORGE_TOKEN $PYTHONPATH; test -S ~/e.sock && echo socket; true"
    with socket.socket(socket.AF_UNIX) as engine:
        with contextlib.chdir(outside):
            engine.bind("e.sock")
        box = Box(root, env=env, grants=grants)
        assert box.says(script) == "logint0ken\nsocket"
        assert box.plan.secrets == ("t0ken",)
        assert Box(root, env=env).says(script) == str(root)


def test_stockades_own_folders_are_empty_even_inside_a_grant(root, outside):
    write_tree(outside, {"state/audit": "private", "state/scratch/note": "note", "open": "open"})
    box = Box(
        root,
        grants=Grants(reads=(str(outside), f"{outside}/state/audit")),
        private=(f"{outside}/state",),
        workspace={"scratch": f"{outside}/state/scratch"},
    )
    assert box.says(f"cd {outside}; ls state; cat open state/scratch/note") == "scratch\nopennote"
    assert not box.can(f"touch {outside}/state/new")


def test_the_runtime_starts_without_the_rest_of_the_checkout(root):
    box = Box(root, "container")
    assert box.can(f"{sys.executable} -I -c 'import workers, catalog, msgspec, zmq'")
    assert not box.can(f"cd {CHECKOUT}; test -e pyproject.toml || test -e .git || test -e tests")


def test_the_runtime_inside_a_root_cannot_be_changed_or_moved_aside(root, monkeypatch):
    write_tree(root, {"tools/own/broker/x.py": ""})
    monkeypatch.setattr(system, "runtime", lambda: (f"{root}/tools/own/broker",))
    box = Box(root)
    assert not box.can("touch tools/own/broker/x.py || mv tools/own tools/other || mv tools other")
    assert box.can("touch tools/own/beside")


def test_what_counts_as_a_secret_in_etc(outside):
    write_tree(outside, {"open": "", "shadow": "", "ssl/private/key": "", "ssl/cert": "", "ssh/host_key": ""})
    for path in outside.rglob("*"):
        path.chmod({"shadow": 0o640, "private": 0o711, "host_key": 0o600}.get(path.name, 0o755))
    assert set(system.secrets_in(str(outside))) == {
        View(f"{outside}/shadow", Exposure.MASKED),
        View(f"{outside}/ssh/host_key", Exposure.MASKED),
        View(f"{outside}/ssl/private", Exposure.EMPTY),
    }


def test_odd_names_are_mounted_as_they_are(tmp_path):
    root = write_tree(tmp_path / os.fsdecode(b"a b\n\\040 \xff--bind"), {"--x/.env": "secret", "--x/.idea/y": "y"})
    assert Box(root).says("! cat ./--x/.env && cat ./--x/.idea/y; ! touch ./--x/.idea/y 2>/dev/null") == "y"


def test_too_many_mounts_is_a_clear_refusal(root):
    box = Box(root, guards=ProtectedPaths())
    box.plan = replace(box.plan, views=(*box.plan.views, *(View(f"/x/{n}", Exposure.PRIVATE) for n in range(5000))))
    with pytest.raises(SetupError, match="smaller folder"):
        box.run("true")


@pytest.mark.parametrize(
    ("name", "value", "secret"),
    [
        *((name, "x", True) for name in ("GH_TOKEN", "OPENAI_API_KEY", "PGPASSWORD", "MYSQL_PWD", "npm_config__auth")),
        *((name, "x", False) for name in ("PWD", "GIT_AUTHOR_NAME", "TOKENIZERS_PARALLELISM", "MAX_TOKENS", "KEYMAP")),
        ("API_TOKENS", "a1,b2", True),
        ("DATABASE_URL", "postgres://app:hunter2@db/app", True),
        ("DATABASE_URL", "postgres://app@db/app", False),
        ("MINE", "ghp_" + "a" * 36, True),
        ("OPTS", "-Ddb.password=x", True),
        ("PROJECT", "/home/me/sk-learn-examples-and-much-more", False),
    ],
)
def test_is_secret(name, value, secret):
    assert is_secret(name, value) == secret


def test_templates():
    env = {"HOME": "/home/a", "DATA": "/data/", "RELATIVE": "x", "TILDE": "~/t", "REMOTE": "tcp://h:1"}
    templates = ("~/x", "$DATA/x", "$TILDE", "//a/../b", "$UNSET/x", "$RELATIVE", "$REMOTE", "x")
    assert [expand(each, env) for each in templates] == ["/home/a/x", "/data/x", "/home/a/t", "/b", *[None] * 4]


def test_hidden_files_that_a_successful_command_named(root):
    write_tree(root, {".env": "", ".env.local": ""})
    box = Box(root)

    def notes(text):
        return hidden_files_named(text, box.request, box.plan, str(root))

    assert [f"`{root}/.env` is a hidden file" in note for note in notes("open('.env', 'a')")] == [True]
    assert notes("os.env; process.env.local; .envrc .env.example") == ()

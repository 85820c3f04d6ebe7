"""A client's sandbox, with a script in the client's place that does what the test tells it to."""

import contextlib
import json
import os
import signal
import socket
import sqlite3
import subprocess
import sys
import tomllib

import pytest

from tests.clients.terminal import Terminal
from tests.harness import PATIENCE, STOCKADE, eventually, git, make_repository, write_tree

CLIENT = """\
#!{python}
import json, os, signal, socket, sqlite3, subprocess, sys
from pathlib import Path
from broker.launchers.confinement.attaching import COMMAND

if sys.argv[-1] in ("--help", "list"):
    sys.exit(print("--mcp-config --allowedTools --disallowedTools --tools\\nshell_tool a false\\nview_image a false"))

def save(path, text):
    Path(path := os.path.expanduser(path)).with_name("new").write_text(text)
    Path(path).with_name("new").rename(path)

def read(path):
    return Path(path).expanduser().read_text()

def ask(method, **params):
    print(json.dumps(dict(jsonrpc="2.0", id=1, method=method, params=params)), file=server.stdin, flush=True)
    return next(reply for reply in map(json.loads, server.stdout) if "id" in reply)

def attach():
    global server
    server = subprocess.Popen([*COMMAND, "--approve", "all"], stdin=-1, stdout=-1, text=True)
    return ask("initialize", protocolVersion="2025-06-18", capabilities=dict(), clientInfo=dict(name="a", version="1"))

for number in (signal.SIGINT, signal.SIGWINCH):
    signal.signal(number, lambda number, _: os.write(1, b"got %s\\n" % signal.Signals(number).name.encode()))
for line in filter(str.strip, sys.stdin):
    try:
        print(json.dumps(eval(line), default=str), flush=True)
    except OSError as error:
        print(json.dumps(error.strerror), flush=True)
"""


def install(folder):
    for program in ("claude", "codex"):
        (write_tree(folder, {program: CLIENT.format(python=sys.executable)}) / program).chmod(0o755)
    return folder


class Session:
    def __init__(self, process):
        self.process = process

    def __call__(self, expression):
        print(expression, file=self.process.stdin, flush=True)
        line = self.process.stdout.readline()
        assert line, self.process.stderr.read()
        return json.loads(line)

    def end(self):
        """Its stderr."""
        return self.process.communicate(timeout=PATIENCE)[1]


@pytest.fixture
def home(tmp_path):
    return write_tree(tmp_path / "user", {".ssh/key": "key"})


@pytest.fixture
def start(own_daemon, root, home, tmp_path):
    env = {
        "HOME": str(home),
        "PATH": f"{install(tmp_path / 'bin')}:/usr/bin:/bin",
        "STOCKADE_HOME": str(own_daemon.home),
    }
    started = []

    def session(*arguments):
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = [STOCKADE, "run", *map(str, arguments)]
        started.append(subprocess.Popen(command, cwd=root, env=env, text=True, start_new_session=True, **streams))
        return Session(started[-1])

    yield session
    for process in started:
        with process:
            process.kill()


def test_a_login_and_harmless_settings_are_saved_and_code_is_not(start, home, root):
    settings, login = home / "dotfiles/settings.json", home / ".claude/.credentials.json"
    files = {".claude/.credentials.json": "old", ".claude/hooks/lint": "mine", "dotfiles/agents/a.md": "Helps."}
    write_tree(home, files | {"dotfiles/settings.json": '\ufeff{\r\n  // mine\r\n  "theme": "dark"\r\n}\r\n'})
    for name in ("settings.json", "agents"):
        (home / ".claude" / name).symlink_to(f"../dotfiles/{name}")
    client = start("claude")
    assert client("read('~/.claude/agents/a.md')") == "Helps."
    client("save('~/.claude/.credentials.json', 'renewed')")
    eventually(lambda: login.read_text() == "renewed")
    login.write_text("by another session")
    eventually(lambda: client("read('~/.claude/.credentials.json')") == "by another session")

    trusted = {"hasTrustDialogAccepted": True}
    state = {"oauthAccount": {"id": 1}, "projects": {str(root): trusted}}
    planted = {
        "mcpServers": {"x": {"command": "x"}},
        "projects": {str(root): trusted | {"allowedTools": ["Bash"]}, "/": trusted},
    }
    client(f"save('~/.claude.json', {json.dumps(state | planted)!r})")
    client(f"save('~/.claude/settings.json', {json.dumps({'theme': 'light', 'hooks': {'Stop': ['x']}})!r})")
    assert client("save('~/.claude/hooks/lint', 'x')") == "Read-only file system"
    client("[save(path, 'x') for path in ('~/.claude/CLAUDE.md', '~/.bashrc', '~/.claude/projects/chat')]")
    client("save('~/.claude/.credentials.json', 'at the last moment') or os._exit(print(0, flush=True) or 0)")
    said = client.end()

    assert login.read_text() == "at the last moment" and json.loads((home / ".claude.json").read_text()) == state
    assert settings.read_bytes().decode() == '\ufeff{\r\n  // mine\r\n  "theme": "light"\r\n}\r\n'
    assert [(home / name).exists() for name in (".claude/CLAUDE.md", ".bashrc", ".claude/projects/chat")] == [0, 0, 1]
    assert all(lost in said.partition("Not kept")[2] for lost in ("`hooks`", "`mcpServers`", "CLAUDE.md"))


def test_a_copy_that_is_a_link_or_broken_is_not_taken_and_a_logout_is(start, home, root):
    config = '# mine\nmodel = "a"\n'
    write_tree(home, {".codex/auth.json": "old", ".codex/.credentials.json": "mine", ".codex/config.toml": config})
    client = start("codex", "--", "exec", "-o", home / "answer")
    client(
        f"os.chdir('{home}/.codex') or os.symlink('{home}/.ssh/key', 'new') or os.rename('new', '.credentials.json')"
    )
    trust = f'[projects."{root}"]\ntrust_level = "trusted"\n'
    changed = f'model = "b"\nnotify = ["x"]\n{trust}'
    client(f"save('config.toml', {changed!r}) or os.unlink('auth.json') or Path('../answer').write_text('Done.')")
    eventually(lambda: "trusted" in (home / ".codex/config.toml").read_text())
    client("save('config.toml', 'model = ')")
    assert client.end().count("was not saved") == 2
    assert tomllib.loads(saved := (home / ".codex/config.toml").read_text()) == {"model": "b", **tomllib.loads(trust)}
    assert saved.startswith("# mine") and (home / ".codex/.credentials.json").read_text() == "mine"
    assert not (home / ".codex/auth.json").exists() and (home / "answer").read_text() == "Done."


def test_a_database_of_sessions_is_kept_and_shared(start, home):
    def add(client, sql):
        client(f"(db := sqlite3.connect('{path}')).executescript('PRAGMA journal_mode = WAL; {sql}')")

    path = home / ".codex/state_1.sqlite"
    add(first := start("codex"), "CREATE TABLE t (a); INSERT INTO t VALUES (1)")
    first.end()
    add(start("codex"), "INSERT INTO t VALUES (2)")
    with contextlib.closing(sqlite3.connect(path)) as outside:
        assert outside.execute("SELECT a FROM t").fetchall() == [(1,), (2,)]


def test_it_stays_one_agent_with_covered_secrets_through_saves_and_a_restart(start, own_daemon, root):
    write_tree(root, {".env": "TOKEN=first-secret\n", "a": "text"})
    client = start("claude")

    def is_served():
        assert "text" in str(client("ask('tools/call', name='Cat', arguments=dict(path='a'))"))
        assert "approval_required" in str(client("ask('tools/call', name='Rm', arguments=dict(paths=['a']))"))
        return True

    assert "serverInfo" in str(client("attach()")) and is_served()
    assert own_daemon.cli("stop").returncode == 0
    assert is_served()
    assert "serverInfo" in str(client("attach()")) and len(own_daemon.status()["agents"]) == 1
    write_tree(root, {"saved": "TOKEN=second-secret\nPORT=80\n", ".env.local": "TOKEN=third-secret\n"})
    (root / "saved").rename(root / ".env")
    eventually(lambda: str(client("read('.env') + read('.env.local')")).count("stockadeplaceholder") == 2)
    # Neither a grandchild, nor a child with an input of its own, nor one that poses as the client, gets through.
    client("subprocess.call(['sh', '-c', 'echo | \"$@\" | cat', 'sh', *COMMAND])")
    client("subprocess.call(COMMAND, stdin=subprocess.DEVNULL)")
    posing = "import subprocess, sys; subprocess.run(sys.argv[1:], input=b'', stdout=subprocess.PIPE)"
    client(f"subprocess.call([sys.executable, '-c', {posing!r}, *COMMAND])")
    client.process.send_signal(signal.SIGINT)
    assert client.process.stdout.readline() == "got SIGINT\n"
    client.process.terminate()
    assert client.end().count("Only the client itself") == 3 and client.process.returncode == 128 + signal.SIGTERM


def test_a_teams_file_gives_the_client_more_once_trusted_but_nothing_that_the_user_guards(
    start, own_daemon, root, outside
):
    team = 'client_read = ["../proj-old", "private"]\nclient_write = ["docs", "ci"]'
    write_tree(root, {"stockade.toml": team, "private": "hidden text", "docs/a": "", "ci/a": ""})
    read = f"read('{write_tree(outside, {'doc': 'text'})}/doc')"
    untrusted = start("claude")
    assert untrusted(read) == "No such file or directory" and "stockade trust" in untrusted.end()
    assert own_daemon.cli("trust", "--yes", cwd=root).returncode == 0
    client = start("claude", "--hide=private", "--protect=ci/")
    assert client(read) == "text" and client("save('docs/a', 'x')") is None
    assert client("read('private')") != "hidden text" and client("save('ci/a', 'x')") == "Read-only file system"


def test_what_a_setting_gives_and_what_it_does_not(start, root, home):
    write_tree(root, {".env": "TOKEN=first-secret\n", "api/.env": "TOKEN=second-secret\n", ".vscode/tasks.json": "{}"})
    with socket.create_server(name := f"\0stockade-test-{os.getpid()}", family=socket.AF_UNIX):
        client = start("claude", "--client-write", ".", "--client-read", ".env")
        assert client(f"socket.socket(socket.AF_UNIX).connect({name!r})") == "Operation not permitted"
    assert client("save('formatted', 'x')") is None and (root / "formatted").exists()
    assert client("save('.vscode/tasks.json', 'x')") == "Read-only file system"
    assert "first-secret" in client("read('.env')") and "second-secret" not in client("read('api/.env')")
    own = write_tree(home / ".claude", {"settings.json": "{}", "plugins/a": ""})
    installing = start("claude", "--client-write", own)
    installing("[save(f'~/.claude/{name}', '[1]') for name in ('settings.json', 'plugins/a')]")
    assert "kept" not in installing.end() and (own / "settings.json").read_text() == (own / "plugins/a").read_text()
    assert "the home folder" in start("claude", "--client-read", home).end()

    write_tree(home, {".claude/.credentials.json": "login"})
    for target in (home / ".claude/.credentials.json", "/proc/3999999/environ"):
        (root / "CLAUDE.md").symlink_to(target)
        assert "Remove the link" in start("claude").end()
        (root / "CLAUDE.md").unlink()


def test_a_clients_own_worktree_is_made_for_it_without_hooks(start, root):
    make_repository(root, {"a": "text"})
    (write_tree(root / ".git/hooks", {"post-checkout": "#!/bin/sh\nexit 1"}) / "post-checkout").chmod(0o755)
    client = start("claude", "--", "--worktree=fix/it", "hello")
    assert client("[os.getcwd(), read('a'), sys.argv[-1]]") == [f"{root}/.claude/worktrees/fix+it", "text", "hello"]
    assert client("save('a', 'x')") == "Read-only file system"
    assert git(root / ".claude/worktrees/fix+it", "status", "--short", "--branch") == "## worktree-fix+it\n"
    assert "not a name" in start("claude", "--", "-w", "#12").end()


def test_the_terminal_resizes_interrupts_and_suspends(user, tmp_path):
    user.env["PATH"] = f"{install(tmp_path / 'bin')}:{user.env['PATH']}"
    terminal = Terminal(user, "bash", "--norc")
    terminal.enter(f"{STOCKADE} run claude")
    terminal.enter("os.ttyname(0)[:5] + 'ready'")
    terminal.press("C-c", after="/dev/ready", reading_s=0)
    terminal.wait_until(lambda screen: "got SIGINT" in screen)
    terminal.resize(100, 40)
    terminal.wait_until(lambda screen: "got SIGWINCH" in screen)
    # The key, as the kernel takes it; then as clients that read keys themselves do.
    for times, suspend in enumerate(("\x1a", "os.kill(0, signal.SIGTSTP)", "os.kill(os.getpid(), signal.SIGSTOP)"), 1):
        terminal.enter(suspend)
        terminal.wait_until(lambda screen, times=times: screen.count("Stopped") == times)
        terminal.enter("fg")
        terminal.wait_until(lambda screen, times=times: screen.count("fg\n") == times)
        terminal.enter(f"[{times}, *os.get_terminal_size()]")
        terminal.wait_until(lambda screen, times=times: f"[{times}, 100, 40]" in screen)
    assert terminal.screen().count("got SIGINT") == 1

"""Guards hold while a command runs, whatever the user saves meanwhile."""

import json
import os
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

from tests.engine import as_root
from tests.growth import trees
from tests.harness import PATIENCE, eventually, git, make_repository, write_tree
from tests.lasting.support import sh
from tests.own.support import WAIT
from tests.planted.support import approve
from tests.sandbox.test_users import NO_ACCOUNT, stockade  # noqa: F401
from tests.secrets.support import KEY, VALUE, save

# It answers each question in `ask` with what it can read and write. Masking cannot hide what goes to a file.
SERVER = """
import json, os, time
def look(path):
    try:
        return [open(path).read(), os.access(path, os.W_OK)]
    except OSError:
        return ["", False]
while True:
    if os.path.exists("ask"):
        question = open("ask").read(); os.remove("ask")
        json.dump(eval(question), open("answer.tmp", "w")); os.replace("answer.tmp", "answer")
    time.sleep(0.005)
"""


@pytest.fixture
def server(daemon, agent, root):
    """A job. Call it with an expression, and it returns the value that this has there."""
    make_repository(root, {"a": "text"})
    git(root, "remote", "add", "origin", f"https://me:{VALUE}@example.invalid/a.git")
    write_tree(root, {".env": f"PORT=1\nAPI_KEY={VALUE}\n", ".mcp.json": "{}", "server.pem": KEY})
    job = agent.call("PythonRun", code=SERVER, background=True).facts["job"]

    def ask(question):
        save(root / "ask", question)
        eventually((root / "answer").exists)
        answer = json.loads((root / "answer").read_text())
        (root / "answer").unlink()
        return answer

    assert "PORT=1" in ask("look('.env')")[0]
    yield ask
    agent.call("JobStop", job=job)


def is_covered(server, path, showing=""):
    text, is_writable = server(f"look({path!r})")
    return showing in text and "madeUp" not in text and not is_writable


def keeper_of(daemon):
    return max(
        (it for it in psutil.Process(daemon.status()["pid"]).children() if "keep" in it.cmdline()),
        key=psutil.Process.create_time,
    )


def as_vim_does(path, text):
    path.rename(backup := path.with_name(f"{path.name}~"))
    path.write_text(text)
    backup.unlink()


@pytest.mark.parametrize("how", [save, as_vim_does, Path.write_text])
def test_a_server_gets_the_new_settings_and_no_secret_when_the_user_saves(agent, server, root, how):
    for port in (2, 3):
        how(root / ".env", f"PORT={port}\nAPI_KEY={VALUE}{port}\n")
        how(root / ".mcp.json", f"[{port}]")
        how(root / "server.pem", KEY)
        eventually(lambda port=port: is_covered(server, ".env", f"PORT={port}"), 20)
        eventually(
            lambda port=port: is_covered(server, ".mcp.json", f"[{port}]") and is_covered(server, "server.pem"), 20
        )
    assert "perhaps" not in agent.call("Cat", path="a").remarks


def test_what_the_user_makes_is_covered_in_a_server(daemon, server, root):
    write_tree(root, {".env.local": f"PORT=4\nAPI_KEY={VALUE}\n", "web/app/.env": f"KEY={VALUE}", ".envrc": "use x"})
    eventually(lambda: not (root / ".envrc").exists())  # a protected file is set aside first
    approve(daemon, root)
    git(root, "config", "user.name", "Another")  # git replaces its config
    shown = {".env.local": "PORT=4", "web/app/.env": "KEY=", ".envrc": "use x", ".git/config": "Another"}
    eventually(lambda: all(is_covered(server, *pair) for pair in shown.items()), 20)
    assert server("look('a')") == ["text", True]


def test_a_server_follows_the_agents_own_file_but_not_what_the_user_adds(agent, server, root):
    agent.ok("Write", path=".env.test", content="API_KEY=mine\n")
    agent.ok("Edit", path=".env.test", old="mine", new="edited")
    eventually(lambda: is_covered(server, ".env.test", "API_KEY=edited"), 20)
    with open(root / ".env.test", "a") as file:
        file.write(f"OTHER={VALUE}\n")
    eventually(lambda: is_covered(server, ".env.test", "OTHER="), 20)


def test_a_command_that_is_waited_for_is_covered_too_but_can_finish_its_own_file(agent, root):
    write_tree(root, {".env": f"API_KEY={VALUE}\n"})
    code = "import os, time\nopen('new.env', 'w').write('KEY=generated\\n')\n" + WAIT
    code += "while os.access('.env', os.W_OK): time.sleep(0.01)\nopen('new.env', 'a').write('PORT=1\\n')"
    running = agent.start("PythonRun", code=code, timeout_s=20)
    eventually((root / "started").exists)
    save(root / ".env", f"PORT=2\nAPI_KEY={VALUE}\n")
    (root / "go").touch()
    assert running.result(PATIENCE).status == "ok"
    assert (root / "new.env").read_text() == "KEY=generated\nPORT=1\n"


def test_a_change_before_the_cover_is_reported_and_can_be_taken_back(daemon, agent, server, root):
    original = (root / ".env").read_text()
    keeper = keeper_of(daemon)
    keeper.send_signal(signal.SIGSTOP)  # the moment is otherwise too short to hit
    try:
        save(root / ".env", f"PORT=2\nAPI_KEY={VALUE}\n")
        agent.ok("Cat", path="a")
        assert server("open('.env', 'w').write('ruined')") == len("ruined")
    finally:
        keeper.send_signal(signal.SIGCONT)
    assert "`.env` was changed" in eventually(lambda: agent.call("Cat", path="a").remarks, 20)
    assert [f"{root}/.env"] in [line["paths"] for line in daemon.audit() if line["kind"] == "guarded_file_changed"]
    copies = [Path(one["copy"]) for one in json.loads(daemon.cli("secrets", "--json", cwd=root).stdout)["saved"]]
    assert [copy.read_text() for copy in copies][:2] == [original, original.replace("PORT=1", "PORT=2")]
    assert os.stat(copies[0]).st_mode & 0o77 == 0 and server(f"look({str(copies[0])!r})") == ["", False]


def test_the_agent_is_told_if_a_file_cannot_be_covered_again(daemon, agent, server, root):
    (keeper := keeper_of(daemon)).kill()
    eventually(lambda: not keeper.is_running())
    assert not agent.call("Cat", path="a").remarks
    save(root / ".env", "PORT=2\n")
    assert "Restart your jobs" in eventually(lambda: agent.call("Cat", path="a").remarks, 20)


def test_commands_get_the_stand_in_while_the_file_is_replaced_20_times_a_second(connect, root):
    agent = connect(root, "--allow-command=sh")
    with trees.repeated(trees.replace, root):
        for _ in range(8):
            assert sh(agent, "for n in 1 2 3 4 5; do sleep 0.03; grep KEY= .env.local; done >> seen.txt").status == "ok"
    lines = (root / "seen.txt").read_text().splitlines()
    # A read can fall between a save and its cover. Without the cover, all but the first of each command would.
    assert len(lines) == 40 and sum("stockadeplaceholder" in line for line in lines) >= 30


@pytest.mark.parametrize("stockade", [NO_ACCOUNT], indirect=True)
def test_an_ordinary_users_saves_are_covered_and_masked(stockade):  # noqa: F811
    def call(tool, **arguments):
        return stockade("call", tool, json.dumps(arguments), "--hands-free", "--json").stdout

    def as_the_user(script):
        user = ("setpriv", f"--reuid={NO_ACCOUNT}", f"--regid={NO_ACCOUNT}", "--clear-groups")
        subprocess.run(as_root(*user, "env", "-C", stockade.root, "sh", "-ec", script), check=True)

    def is_shown_to_the_job(port):
        # The job only says whether it has the value, since a result would mask it.
        return f"PORT={port} hidden" in call("JobInput", job=job, text="\n", pattern="hidden|open")

    look = "cat .env .env.local 2>&1 | grep -q madeUp || test -w .env && echo open || echo hidden"
    script = f"while read _; do echo $(grep -s PORT .env.local) $({look}); done"
    job = json.loads(call("Exec", command="sh", args=["-c", script], background=True))["_meta"]["stockade/run"]["job"]
    for port in (1, 2):
        as_the_user(f"for f in .env .env.local; do printf 'PORT={port}\\nKEY={VALUE}' > new; mv new $f; done")
        eventually(lambda port=port: is_shown_to_the_job(port), 20)
    as_the_user(f"echo {VALUE} > a.log; printf %s '{KEY}' > id_rsa")
    assert "[masked:KEY]" in call("Cat", path="a.log") and '"denied"' in call("Cat", path="id_rsa")
    assert "Permission denied" in call("Exec", command="cat", args=["id_rsa"])
    assert all(name in stockade("secrets").stdout for name in (".env.local", "id_rsa"))


@pytest.mark.parametrize("script", ["cp .env.example .env", "rm .env"])
def test_an_exposed_file_that_a_command_ruins_can_be_taken_back(daemon, connect, root, script):
    write_tree(root, {".env": f"API_KEY={VALUE}\n", ".env.example": "API_KEY=\n"})
    agent = connect(root, "--allow-command=sh", "--expose=.env")
    assert "lost" not in sh(agent, "echo PORT=1 >> .env").remarks
    assert "`.env` lost a secret" in sh(agent, script).remarks
    saved = json.loads(daemon.cli("secrets", "--json", cwd=root).stdout)["saved"]
    assert f"API_KEY={VALUE}\nPORT=1\n" in [Path(one["copy"]).read_text() for one in saved]


def test_new_settings_are_written_into_the_stand_in_that_a_server_watches(server, root):
    save(root / ".env", f"PORT=2\nAPI_KEY={VALUE}\n")
    eventually(lambda: is_covered(server, ".env", "PORT=2"), 20)
    watched = server("os.open('.env', os.O_RDONLY)")
    (root / ".env").write_text(f"PORT=3\nAPI_KEY={VALUE}\n")
    eventually(lambda: "PORT=3" in server(f"os.pread({watched}, 999, 0).decode()"), 20)
    assert is_covered(server, ".env", "PORT=3")
    # One that was reloading just then hears of it again.
    (root / ".env").write_text(f"PORT=4\nAPI_KEY={VALUE}\n")
    saved = (root / ".env").stat().st_mtime
    eventually(lambda: server("os.stat('.env').st_mtime") > saved + 0.4, 20)

"""What a command can read, write and reach at each level, through the daemon."""

import contextlib
import json
import os
import re
import socket
import uuid

import psutil
import pytest

from tests.harness import make_repository, write_tree

LEVELS = ("readonly", "dir", "container")
TOKEN = "tok-" + uuid.uuid4().hex

TRY = """
import json, os, socket, subprocess, sys
def unix(address):
    socket.socket(socket.AF_UNIX).connect(address)
    return True
def attempt(code):
    try:
        return bool(eval(code))
    except (OSError, KeyError):
        return False
print(json.dumps({code: attempt(code) for code in %r}))
"""


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = write_tree(tmp_path_factory.mktemp("user"), {".ssh/id": "private", "proj-old/file": "private"})
    make_repository(home / "proj", {"file": "text", ".vscode/tasks.json": "{}"})
    write_tree(home / "proj", {".env": "A=secret"})
    return home


@pytest.fixture(scope="module")
def agent(daemon, home):
    env = {"HOME": home, "PATH": "/usr/bin:/bin", "COLOUR": "blue", "SERVICE_TOKEN": TOKEN, "GIVEN_TOKEN": "given"}
    agent = daemon.connect(home / "proj", "--pass-env", "GIVEN_TOKEN", env=env)
    yield agent
    daemon.agents.remove(agent)
    agent.close()


def check(agent, level, expected):
    assert json.loads(agent.ok("PythonRun", code=TRY % list(expected), sandbox=level)) == expected


@pytest.mark.parametrize("level", LEVELS)
def test_reading(agent, daemon, level):
    expected = {
        "open('file').read()": True,
        "open('.git/HEAD').read()": True,
        "open('/etc/passwd').read()": True,
        "open('/etc/shells').read()": level != "container",
        "'A=stockadeplaceholder' in open('.env').read()": True,
        "'A=secret' in open('.env').read()": False,
        "open('/etc/shadow').read()": False,
        "open('../proj-old/file').read()": False,
        "open('../.ssh/id').read()": False,
        f"os.listdir('{daemon.home}/state') != ['scratch']": False,
        "os.listdir('/var') != ['tmp']": False,
        "open('/proc/1/environ')": False,
        "os.listdir('/proc/1/root')": False,
    }
    check(agent, level, expected)


@pytest.mark.parametrize("level", LEVELS)
def test_writing(agent, home, level):
    new = f"new-{uuid.uuid4().hex}"  # the way to the checkout shows in /tmp, under whatever name it has
    refused = (
        *(f"{folder}/{new}" for folder in ("", "/usr", "/etc", "/dev", ".git")),
        ".git/config",
        ".vscode/tasks.json",
    )
    expected = {f"open('{path}', 'a')": False for path in refused}
    own = {f"open('{path}', 'x')": True for path in (f"/tmp/{new}", f"{home}/{new}")}
    expected |= own | {f"open('/dev/shm/{new}', 'x')": True}
    expected[f"open('made-at-{level}', 'w')"] = level != "readonly"
    expected["[p for p in ('/proc/sys/kernel/core_pattern', '/proc/sysrq-trigger') if os.access(p, os.W_OK)]"] = False
    check(agent, level, expected)
    check(agent, level, expected | dict.fromkeys(own, level != "dir"))  # they are emptied, but last at `dir`
    assert (home / "proj" / f"made-at-{level}").exists() == (level != "readonly")
    assert not (home / new).exists()


@pytest.mark.parametrize("level", LEVELS)
def test_reaching(agent, home, level):
    abstract = "\0" + uuid.uuid4().hex
    with contextlib.ExitStack() as stack:
        port = stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
        for address in (abstract, f"{level}.sock"):
            with contextlib.chdir(home), socket.socket(socket.AF_UNIX) as control:
                stack.enter_context(socket.create_server(address, family=socket.AF_UNIX))
                control.connect(address)
        socket.create_connection(("127.0.0.1", port)).close()
        expected = {
            f"socket.create_connection(('127.0.0.1', {port}))": False,
            f"unix({abstract!r})": False,
            f"unix('../{level}.sock')": False,
            f"os.path.exists('/proc/{os.getpid()}/cwd/pyproject.toml')": False,
            "socket.create_connection(('localhost', (s := socket.create_server(('', 0))).getsockname()[1]))": True,
            "[socket.create_server('/tmp/s', family=socket.AF_UNIX), unix('/tmp/s')]": True,
            "subprocess.check_output(['mktemp']).startswith(b'/tmp/')": True,
        }
        check(agent, level, expected)


@pytest.mark.parametrize("level", LEVELS)
def test_multiprocessing_and_asyncio(agent, level):
    code = (
        "import asyncio, multiprocessing as m\n"
        "with m.get_context('fork').Manager() as shared, m.get_context('fork').Pool(1) as pool:\n"
        "    print(shared.list([1])[0], pool.map(abs, [-2]), asyncio.run(asyncio.sleep(0, 3)))"
    )
    assert agent.ok("PythonRun", code=code, sandbox=level).strip() == "1 [2] 3"


@pytest.mark.parametrize("level", LEVELS)
def test_environment(agent, daemon, home, level):
    seen = json.loads(agent.ok("PythonRun", code="import json, os; print(json.dumps({**os.environ}))", sandbox=level))
    assert (seen["HOME"], seen["GIVEN_TOKEN"]) == (str(home), "given")
    assert seen.get("COLOUR") == (None if level == "container" else "blue")
    assert TOKEN not in str(seen) + str(daemon.audit())
    assert not any(TOKEN in str(process.info["cmdline"]) for process in psutil.process_iter(["cmdline"]))


def test_a_hidden_file_stays_hidden_when_the_host_replaces_it_or_adds_one(agent, home):
    check(agent, "dir", {"'=secret' in open('.env').read()": False})
    write_tree(home / "proj", {"new": "A=other", "deep/er/.env.local": "B=secret", ".mcp.json": "{}"})
    (home / "proj/new").replace(home / "proj/.env")
    refused = (
        "'=other' in open('.env').read()",
        "'=secret' in open('deep/er/.env.local').read()",
        "open('.mcp.json', 'a')",
    )
    check(agent, "dir", dict.fromkeys(refused, False) | {"open('deep/er/other', 'w')": True})


def test_a_protected_path_that_a_command_makes_or_swaps_is_guarded(agent, home):
    (home / "proj/.cursor").symlink_to("/usr")
    result = agent.call("PythonRun", code="import os; os.remove('.cursor'); os.mkdir('.cursor'); os.mkdir('.gemini')")
    assert result.status == "ok" and "`.cursor` was put back" in result.remarks, result
    assert str((home / "proj/.cursor").readlink()) == "/usr"
    check(agent, "dir", {"open('.cursor/rules', 'w')": False, "open('.gemini/x', 'w')": False})


@pytest.mark.parametrize(
    ("code", "level", "words"),
    [
        ("open('/usr/share/made', 'w')", "dir", ["`/usr/share/made`", "--write-root"]),
        ("open('../proj-old/made', 'w')", "dir", ["proj-old/made`", "--write-root"]),
        ("open('../proj-old/file')", "dir", ["proj-old/file`", "--read-root"]),
        ("open('/etc/shells')", "container", ["`/etc/shells`", "`container`"]),
        ("open('made', 'w')", "readonly", ["proj/made`", 'sandbox: "dir"']),
        ("open('.vscode/tasks.json', 'w')", "dir", ["tasks.json` is protected"]),
        ("import os; os.rename('.git', 'x')", "dir", [".git` is protected"]),
        ("assert 'A=secret' in open('.env').read()", "dir", [".env` is a hidden file", "--expose"]),
        ("import os; os.environ['A']", "dir", [".env` is a hidden file"]),
        ("import os; os.environ['SERVICE_TOKEN']", "dir", ["--pass-env SERVICE_TOKEN"]),
    ],
)
def test_a_failure_caused_by_the_sandbox_says_so(agent, code, level, words):
    result = agent.call("PythonRun", code=code, sandbox=level)
    assert result.status == "failed" and all(word in result.remarks for word in words), result


@pytest.mark.parametrize(
    "code",
    ["open('absent')", "open('/tmp/absent')", "open('/usr/absent')", "1 / 0", "exit('Not Found: https://localhost/a')"],
)
def test_other_failures_do_not_blame_the_sandbox(agent, code):
    result = agent.call("PythonRun", code=code)
    assert result.status == "failed" and not re.search("--(read|write)-root|--expose", result.remarks), result


def test_code_that_names_a_hidden_file_is_told_even_if_it_succeeds(agent):
    result = agent.call("PythonRun", code="print(repr(open('.env').read()))")
    assert (
        result.status == "ok" and "A=stockadeplaceholder" in result.text and ".env` is a hidden file" in result.remarks
    ), result
    assert not agent.call("PythonRun", code="print('os.env')").remarks

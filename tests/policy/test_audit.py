import asyncio
import errno
import json
import os
import subprocess
from functools import partial
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from broker.store.audit import AuditLog
from broker.store.audit_files import current_path, read_lines
from broker.store.masking import MASK, NO_SECRETS, Masker
from broker.store.scrubbing import loggable
from protocol.limits import Limits
from tests.harness import Daemon

SECRET = "hunter2-Xy9"
SHAPE = "A1b2C3d4E5f6G7h8I9j0K1l2"


def knowing(*values):
    return Masker(frozenset(("KEY", value) for value in values))


def record(log, id, **fields):
    usual = {"agent": "a", "root": "/proj", "tool": "Cat", "arguments": {"path": "x"}, "level": "readonly"}
    log.call(
        **{**usual, "approval": None, "status": "ok", "duration_ms": 0.25, "masker": NO_SECRETS, "id": id, **fields}
    )


def stored(home):
    return [json.loads(line) for line in read_lines(current_path(home), follow=False)]


def test_a_line(home):
    record(AuditLog(home, Limits), 7, facts={"exit_code": 0}, reason=f"saw {SECRET}", masker=knowing(SECRET))
    [line] = stored(home)
    assert line.pop("time").endswith("Z")
    assert line == {
        "v": 1,
        "kind": "call",
        "id": 7,
        "agent": "a",
        "root": "/proj",
        "tool": "Cat",
        "arguments": {"path": "x"},
        "level": "readonly",
        "approval": None,
        "status": "ok",
        "duration_ms": 0.25,
        "facts": {"exit_code": 0},
        "reason": f"saw {MASK}",
    }
    assert os.stat(current_path(home)).st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    "arguments",
    [
        {"password": SECRET},
        {"headers": {"Authorization": f"Basic {SECRET}", "X-Api-Key": SECRET, "Cookie": f"a={SECRET}"}},
        {"headers": json.dumps({"Authorization": f"Basic {SECRET}", "X-Api-Key": SECRET})},
        {"envs": {"DB_PASS": SECRET, "STRIPE_KEY": SECRET, "accessToken": SECRET, "PGPASSWORD": SECRET}},
        {"envs": {"secretAccessKey": SECRET, "tokenValue": SECRET}},
        {"url": f"https://user:{SECRET}@example.com/"},
        {"url": f"https://user:a@{SECRET}@example.com/"},
        {"url": f"https://{SECRET}@example.com/"},
        {"url": f"https://example.com/?a=1&access_token={SECRET}&key={SECRET}"},
        {"args": ["--password", SECRET, f"--api-key={SECRET}", "-H", f"Authorization: Bearer {SECRET}"]},
        {"content": f"export API_TOKEN='a {SECRET}'\npassword: {SECRET}\nDB=postgres://u:{SECRET}@db/x"},
        {"content": f"SECRET_KEY_BASE={SECRET}\nDB_PASSWORD_PROD={SECRET}\nsecret_key_base: {SECRET}"},
        {"new": f'env["API_TOKEN"] = "{SECRET}"; token := "{SECRET}"; "password" => "{SECRET}"'},
        {"new": f'token: str = "{SECRET}"\nconst apiKey: string = "{SECRET}"\nconst TOKEN: &str = "{SECRET}"'},
        {"steps": [{"tool": "Exec", "args": {"envs": {"TOKEN": SECRET}}}]},
        {"args": json.dumps(["--password", SECRET, "--api-key", SECRET])},
        {"body": json.dumps({"password": f'a"b {SECRET}'})},
        {"steps": json.dumps([{"args": {"body": json.dumps({"password": f"a {SECRET}"})}}])},
        {"steps": json.dumps([{"args": {"headers": json.dumps({"Authorization": f"Basic {SECRET}"})}}])},
        {"content": f"-----BEGIN OPENSSH PRIVATE KEY-----\n{SECRET}\n" + "x" * 5000},
        *({"path": f"{prefix}{SHAPE}"} for prefix in ("ghp_", "github_pat_", "glpat-", "sk-ant-", "xoxb-", "stk_")),
        {"text": f"eyJhbGciOiJI.eyJ{SHAPE}.{SHAPE}"},
        {"text": "x " * 495 + f"ghp_{SHAPE}"},
    ],
)
def test_secrets_are_masked_by_name_and_by_shape(arguments):
    before = json.dumps(arguments)
    logged = json.dumps(loggable(arguments, NO_SECRETS))
    assert SECRET not in logged and SHAPE[:4] not in logged
    assert json.dumps(arguments) == before


@pytest.mark.parametrize(
    "arguments",
    [
        {"path": "src/tokenizer/password_reset_controller.py", "limit": 5, "literal": True},
        {"message": "Pass the key to the author", "author": "A <a@example.invalid>", "keyword": "token", "key": "2"},
        {"url": "ssh://git@example.com:22/task-management-system-frontend.git", "args": ["--max-count", "5"]},
        {"ref": "0123456789abcdef0123456789abcdef01234567", "old": "if token == other:", "path": "naïve.txt"},
    ],
)
def test_ordinary_arguments_are_logged_as_sent(arguments):
    assert loggable(arguments, knowing(SECRET, "1", "true")) == arguments


def test_results_are_masked_by_value_alone():
    assert knowing(SECRET, f"{SECRET}s", "1", "").text(f"token = {SECRET}s {SECRET} password = 1") == (
        "token = [masked:KEY] [masked:KEY] password = 1"
    )


TEXT = st.lists(st.sampled_from([SECRET, "a", " ", "=", "\ud800", "\n", "é", "x" * 995])).map("".join)
JSON = st.recursive(
    st.none() | st.integers() | st.floats() | TEXT,
    lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner),
    max_leaves=8,
)


def test_any_arguments_give_one_line_without_the_known_secret(home):
    log = AuditLog(home, Limits)
    with open(current_path(home), "rb") as file:

        @given(st.dictionaries(TEXT, JSON, max_size=3), TEXT)
        def check(arguments, tool):
            record(log, 1, arguments=arguments, tool=tool, root="/caf\udce9", masker=knowing(SECRET))
            [line] = file.readlines()
            assert json.loads(line)["id"] == 1
            assert SECRET[:4].encode() not in line

        check()


def test_large_arguments_are_shortened(home):
    deep = []
    for _ in range(500):
        deep = [deep]
    wide = {str(number): ["y" * 900] * 200 for number in range(200)}
    record(AuditLog(home, Limits), 1, arguments={"content": "x" * 10_000_000, "deep": deep, "wide": wide})
    assert os.path.getsize(current_path(home)) < 20_000
    assert stored(home)[0]["arguments"]["content"].endswith("x… [10,000,000 characters in all]")


def test_lines_are_buffered_and_flush_by_themselves_even_after_the_file_is_removed(home):
    async def scenario():
        log = AuditLog(home, Limits)
        os.unlink(current_path(home))
        record(log, 1)
        assert stored(home) == []
        while not stored(home):
            await asyncio.sleep(0.02)
        record(log, 2)
        log.close()

    asyncio.run(scenario())
    assert [line["id"] for line in stored(home)] == [1, 2]


def test_rotation_keeps_the_newest_lines_in_order(home):
    log = AuditLog(home, partial(Limits, audit_bytes=1000, audit_files=3))
    for id in range(100):
        record(log, id)
    sizes = [path.stat().st_size for path in Path(current_path(home)).parent.iterdir()]
    assert len(sizes) == 3 and max(sizes) <= 1000
    ids = [line["id"] for line in stored(home)]
    assert ids == list(range(100 - len(ids), 100)) and len(ids) > 8


def test_reading_from_the_end_gives_the_same_lines(home):
    log = AuditLog(home, partial(Limits, audit_bytes=150_000))
    for id in range(2000):
        record(log, id)
    with open(current_path(home), "ab") as file:
        file.write(b'{"unfinished')
    lines = read_lines(current_path(home), follow=False, tail=lambda newest: list(filter(None, newest))[::-1])
    assert [json.loads(line)["id"] for line in lines] == list(range(2000))


def test_a_full_disk_delays_lines_and_tears_none(home, monkeypatch):
    log = AuditLog(home, Limits)
    room = [50]

    def write(descriptor, data, real=os.write):
        if not room:
            raise OSError(errno.ENOSPC, "No space left on device")
        return real(descriptor, data[: room.pop()])

    with monkeypatch.context() as patch:
        patch.setattr(os, "write", write)
        record(log, 1)
        record(log, 2)
    assert "No space left" in log.problem
    log.flush()
    assert ([line["id"] for line in stored(home)], log.problem) == ([1, 2], None)


def test_a_torn_last_line_costs_nothing_else(home):
    record(AuditLog(home, Limits), 1)
    with open(current_path(home), "ab") as file:
        file.write(b'{"v":1,"time":"20\xc3')
    daemon = Daemon(home.config_dir)
    assert [line["id"] for line in daemon.audit()] == [1]
    record(AuditLog(home, Limits), 2)
    assert [line["id"] for line in daemon.audit()] == [1, 2]


def test_filters_and_terminal_safety(home):
    cli = Daemon(home.config_dir).cli
    assert (cli("log").returncode, cli("log").stdout) == (0, "")
    log = AuditLog(home, Limits)
    hostile = "\x1b]0;x\x07\x9b2J\n\u202e"
    record(log, 1)
    record(log, 2, agent="b", status="denied", tool=hostile, arguments={hostile: hostile}, reason=hostile)
    record(log, 3, tool="Exec", status="failed")
    log.event("connection", id=4, agent="a", host=hostile)

    def ids(*flags):
        return [json.loads(line)["id"] for line in cli("log", "--json", *flags).stdout.splitlines()]

    assert ids("--agent", "a", "--kind", "call", "--since", "1h") == [1, 3]
    assert ids("--tool", "Cat", "--tool", "Exec", "--status", "ok") == [1]
    assert ids("--errors", "-n", "1") == [3]
    assert ids("--until", "2020-01-01") == []
    for shown in (cli("log").stdout, cli("log", "--json").stdout):
        assert [line.isprintable() for line in shown.split("\n")] == [True] * 5
    assert "15m" in cli("log", "--since", "soon").stderr
    with open(current_path(home), "a") as file:
        file.write('{"v":2}\n')
    assert "newer Stockade" in cli("log").stderr


def test_following_misses_nothing_across_rotations(home):
    daemon = Daemon(home.config_dir)
    log = AuditLog(home, partial(Limits, audit_bytes=1000, audit_files=100))
    for id in range(20):
        record(log, id)
    command = [daemon.command, "log", "--json", "--follow", "-n", "2"]
    with subprocess.Popen(command, env=daemon.env, stdout=subprocess.PIPE) as following:
        try:
            for batch in (range(18, 20), range(20, 21), range(21, 80), range(80, 86)):
                for id in batch if batch.start >= 20 else ():
                    record(log, id)
                assert [json.loads(following.stdout.readline())["id"] for _ in batch] == list(batch)
        finally:
            following.kill()


@pytest.mark.parametrize(
    "tidy", [os.unlink, lambda path: os.rename(path, f"{path}.old"), lambda path: os.truncate(path, 0)]
)
def test_the_first_call_after_the_file_was_tidied_away_is_kept(home, tidy):
    async def scenario():
        log = AuditLog(home, Limits)
        tidy(current_path(home))
        record(log, 1)
        log.flush()
        assert [line["id"] for line in stored(home)] == [1]
        log.close()

    asyncio.run(scenario())

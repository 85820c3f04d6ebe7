"""Where the versions of MCP differ in their JSON-RPC: batches, and errors that have no id."""

import contextlib
import json

import pytest

from broker.link import recovery
from tests.front.test_restarts import MARK_AND_WAIT, crash
from tests.front.wire import FORMS, LEGACY, MODERN, Http, Speaker, Stdio, encoded, messages_in, notification
from tests.harness import Result, eventually

BATCHING = "2025-03-26"
NO_HEADER = {"MCP-Protocol-Version": None}  # it came with the next version
YES = {"action": "accept", "content": {"choice": "once"}}


def next_array(client):
    return client.take(lambda message: isinstance(message, list))


def outcomes(replies):
    """By id: a call's status, an error's code, or else the result."""
    assert len({reply["id"] for reply in replies}) == len(replies), replies
    return {
        reply["id"]: reply["error"]["code"]
        if "error" in reply
        else Result(reply["result"]).status
        if "content" in reply["result"]
        else reply["result"]
        for reply in replies
    }


@pytest.fixture(scope="module")
def token(web, tmp_path_factory):
    return web.token(tmp_path_factory.mktemp("workspace"))


@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_each_member_of_a_batch_is_answered_as_it_would_be_alone(web, root, token, transport):
    client = (Stdio(web.daemon, root, BATCHING) if transport == "stdio" else Http(web.url, token, BATCHING)).greet()
    members = [
        (client.call_message("Exec", command="sleep", args=["0.2"]), "ok"),
        ({**client.call_message("Ls"), "forTheSdk": True}, "ok"),
        (client.call_message("Cat", path="../outside"), "denied"),
        (client.call_message("Catt"), -32602),
        (client.message("ping"), {}),
        (client.message("no/such"), -32601),
        (client.opening(), -32600),
        ({**client.message("ping"), "jsonrpc": "1.0"}, -32600),
    ]
    batch = [notification("roots/list_changed"), *(request for request, _ in members), [client.message("ping")]]
    if transport == "stdio":
        client.send(batch)
        replies = next_array(client)
    else:
        status, replies = client.post(batch, NO_HEADER)
        assert status == 200
    assert outcomes(replies) == {request["id"]: expected for request, expected in members} | {None: -32600}


def test_a_batch_on_stdio_without_requests_with_too_many_or_with_one_id_twice(web, root):
    client = Stdio(web.daemon, root, BATCHING)
    ping = client.message("ping")
    client.send(client.opening(), [notification("initialized")], [ping, ping])  # before the handshake's answer
    assert sorted("error" in reply for reply in next_array(client)) == [False, True]
    for count in 0, 101:
        client.send([client.message("ping") for _ in range(count)])
        assert "from 1 to 100" in client.reply_to({"id": None})["error"]["message"]
    client.send([client.message("ping") for _ in range(100)])
    assert len(next_array(client)) == 100 and len(client.seen) == 5


def test_a_batch_on_http_needs_a_session_of_the_callers_own(web, root, token):
    client = Http(web.url, token, BATCHING)
    client.exchange(client.opening())
    assert client.post([notification("initialized")]) == (202, [])
    assert client.post([])[0] == client.post([1])[0] == 400
    batch = [client.call_message("Ls")]
    assert client.post(batch, {"Mcp-Session-Id": "0" * 32})[0] == 404
    assert client.post(batch, {"Authorization": f"Bearer {web.token(root)}"})[0] == 404
    assert outcomes(client.post(batch)[1]) == {batch[0]["id"]: "ok"}


def test_a_member_can_ask_the_user_and_another_be_cancelled(web, root):
    client = Stdio(web.daemon, root, BATCHING, "--approve", "ask", capabilities=FORMS).greet()
    asks, cancelled = client.call_message("Mkdir", paths=["a"]), client.call_message("Mkdir", paths=["b"])
    client.send([asks, cancelled, notification("cancelled", requestId=str(cancelled["id"]))])
    client.send([{"jsonrpc": "2.0", "id": client.next("elicitation/create")["id"], "result": YES}])
    assert outcomes(next_array(client)) == {asks["id"]: "ok"}
    assert [path.name for path in root.iterdir()] == ["a"]

    client = Http(web.url, web.token(root, "--approve", "ask"), BATCHING, FORMS).greet()
    asks = client.call_message("Mkdir", paths=["c"])
    with contextlib.closing(client.open([asks])) as connection:
        events = messages_in(connection.getresponse())
        client.send([{"jsonrpc": "2.0", "id": next(events)["id"], "result": YES}])
        assert outcomes(list(events)) == {asks["id"]: "ok"}


def test_large_replies_do_not_pile_up_behind_a_slow_member(web, root):
    (root / "big").write_text("0123456789abcdef\n" * 1500)
    client = Stdio(web.daemon, root, BATCHING).greet()
    for _ in range(4):
        slow = client.call_message("Exec", command="sleep", args=["600"])
        client.send([slow, *(client.call_message("Cat", path="big") for _ in range(99))])
    assert set(outcomes(next_array(client)).values()) == {"ok"}


@pytest.mark.parametrize("padding", [0, 600_000], ids=["in the first journal", "in a later one"])
def test_a_crash_answers_an_open_batch_once_and_repeats_none_of_it(own_daemon, root, padding):
    client, refused = (Stdio(own_daemon, root, version).greet() for version in (BATCHING, LEGACY))
    refused.send([refused.call_message("Ls")])
    client.send([client.call_message("Ls")])
    next_array(client)
    ended = client.call_message("Write", path="log", content="x", mode="append")
    running = client.call_message("PythonRun", code=MARK_AND_WAIT)
    client.send([ended, running], b" " * padding)
    eventually(lambda: (root / "runs").exists() and (root / "log").exists())
    client.exchange(client.message("ping"))

    crash(own_daemon)
    assert outcomes(next_array(client)) == {ended["id"]: "worker_lost", running["id"]: "worker_lost"}
    client.send([again := client.call_message("Ls")])  # which starts the next daemon
    assert outcomes(next_array(client)) == {again["id"]: "ok"}
    assert (root / "runs").read_text() == (root / "log").read_text() == "x"
    assert client.replies(ended) == client.replies(running) == []
    assert refused.call("Ls").status == "ok" and not any(isinstance(message, list) for message in refused.seen)


def test_without_a_daemon_a_batch_still_gets_one_array():
    client = Speaker(BATCHING)
    opening, call, ping = client.opening(), client.call_message("Ls"), client.message("ping")
    batch = encoded([call, ping]) + b"\n"
    owed, held = recovery.recover(encoded(opening) + b"\n" + batch, encoded({"id": opening["id"], "result": {}}))
    assert outcomes(json.loads(owed)) == {call["id"]: "worker_lost", ping["id"]: -32603}
    assert not recovery.awaits_answer(held) and recovery.awaits_answer(held + batch)
    errors, kept = recovery.refuse(held + batch, "No daemon.")
    assert outcomes(json.loads(errors)) == {call["id"]: -32603, ping["id"]: -32603} and kept == held


@pytest.mark.parametrize("version", ["2024-11-05", "2025-06-18", LEGACY, MODERN])
def test_other_versions_refuse_a_batch_and_write_an_unknown_id_as_their_schema_says(web, root, token, version):
    stdio, http = Stdio(web.daemon, root, version).greet(), Http(web.url, token, version).greet()
    bad = [[stdio.call_message("Ls")], b"{not json", b"[" * 100, {"jsonrpc": "2.0", "id": None, "method": "ping"}]
    errors = []
    for message in bad:
        stdio.send(message)
        errors.append(stdio.take(lambda reply: "error" in reply))
    refusals = [http.post(message) for message in bad]
    refusals += [http.post(http.message("ping"), {"Authorization": None}), http.post(None, method="GET", path="/x")]
    if version != MODERN:
        refusals.append(http.post(http.message("ping"), {"Mcp-Session-Id": "0" * 32}))
        assert http.post(bad[0], NO_HEADER)[0] == 400
    assert all(status >= 400 for status, _ in refusals), refusals
    for error in [*errors, *(body for _, (body,) in refusals)]:
        assert error.pop("error")["message"]
        assert error == ({"jsonrpc": "2.0"} if version >= LEGACY else {"jsonrpc": "2.0", "id": None})
    assert stdio.call("Ls").status == http.call("Ls").status == "ok"

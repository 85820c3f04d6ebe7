"""The fast path's replies equal the SDK's. A member that the SDK ignores sends the same request down its path."""

import base64
import json
import re

import pytest

from broker.front import fast
from tests.front.wire import ERAS, MODERN, PREFIX, Http, Stdio, encoded, envelope
from tests.harness import write_tree

PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)
FILES = {"a.txt": 'plain "quoted" \\ é 😀 \u2028\n', "empty": "", "bad": b"a\xffb\n", "dot.png": PNG}

# Params, and the status or the error code that both paths must give.
PLAIN = [
    ({"name": "Cat", "arguments": {"path": "a.txt"}}, "ok"),
    ({"name": "Cat", "arguments": {"path": "a.txt", "limit": "1", "wait_for_previous": True}}, "ok"),
    ({"name": "Cat", "arguments": {"path": "empty"}}, "ok"),
    ({"name": "Cat", "arguments": {"path": "bad"}}, "ok"),
    ({"name": "Cat", "arguments": {"path": "dot.png"}}, "ok"),
    ({"name": "Cat", "arguments": {"path": "a.txt"}, "_meta": {"progressToken": 7, "claudecode/toolUseId": "x"}}, "ok"),
    ({"name": "Ls"}, "ok"),
    ({"name": "Ls", "arguments": None}, "ok"),
    ({"name": "Exec", "arguments": {"command": "true"}}, "ok"),
    ({"name": "Exec", "arguments": {"command": "false"}}, "failed"),
    ({"name": "Exec", "arguments": {"command": "bash"}}, "denied"),
    ({"name": "Cat", "arguments": {"path": "../outside"}}, "denied"),
    ({"name": "Cat", "arguments": {}}, "invalid"),
    ({"name": "Cat", "arguments": {"path": "a.txt", "colour": {"a": [1.5, None]}}}, "invalid"),
    ({"name": "Cat", "arguments": {"path": "a.txt", "limit": 10**30}}, "invalid"),
    ({"name": "Cat", "arguments": {"path": "a\x00b"}}, "invalid"),
    ({"name": "Catt", "arguments": {}}, -32602),
    ({"name": ""}, -32602),
]
MALFORMED = [
    {},
    {"name": 5},
    {"name": "Ls", "arguments": []},
    {"name": "Ls", "arguments": "{}"},
    {"name": "Ls", "_meta": {"progressToken": [1]}},
    {"name": "Ls", "_meta": {f"{PREFIX}protocolVersion": "2099-01-01"}},
    {"name": "Ls", "_meta": {**envelope(), f"{PREFIX}clientCapabilities": {"elicitation": 5}}},
    {"name": "Ls", "_meta": {**envelope(), f"{PREFIX}logLevel": "loud"}},
]


def steady(value):
    """Without what differs between two runs of one call."""
    text = json.dumps(value, sort_keys=True)
    return re.sub(r'"duration_ms": [\d.e-]+', '"duration_ms": 0', text)


def both_paths(client, request):
    send = client.post if isinstance(client, Http) else client.exchange
    first, second = send(request), send({**request, "forTheSdk": True})
    assert steady(first) == steady(second), request
    return first[1][-1] if isinstance(client, Http) else first


@pytest.fixture(params=[(transport, era) for transport in ("stdio", "http") for era in ERAS], ids="-".join)
def client(request, web, root):
    write_tree(root, FILES)
    transport, era = request.param
    return (Http(web.url, web.token(root), era) if transport == "http" else Stdio(web.daemon, root, era)).greet()


def sdk_path_calls(web):
    return web.daemon.status()["sdk_lane_calls"]


def test_both_paths_give_the_same_replies(client, web):
    before = sdk_path_calls(web)
    for params, expected in PLAIN:
        reply = both_paths(client, client.message("tools/call", params))
        outcome = reply["error"]["code"] if "error" in reply else reply["result"]["_meta"]["stockade/run"]["status"]
        assert outcome == expected, (params, reply)
    nameless_on_http = isinstance(client, Http) and client.era == MODERN
    assert sdk_path_calls(web) - before == len(PLAIN) + nameless_on_http, "each pair took one path each"

    for request_id in ("text", "", 0, -1, 2**53, "é\n"):
        assert both_paths(client, {**client.call_message("Ls"), "id": request_id})["id"] == request_id
    for params in MALFORMED:
        request = client.message("tools/call", params)
        assert fast.parse(encoded(request), modern=client.era == MODERN) is None
        reply = both_paths(client, request)
        envelope_is_ignored = isinstance(client, Http) and client.era != MODERN and PREFIX in str(params)
        assert "error" in reply or envelope_is_ignored, params


@pytest.mark.parametrize("era", ERAS)
def test_both_paths_judge_headers_alike(web, root, era):
    client = Http(web.url, web.token(root), era).greet()
    changes = [{"Accept": "text/html"}, {"Accept": "application/json"}, {"Content-Type": "text/plain"}]
    changes += [{"MCP-Protocol-Version": version} for version in ("1999-01-01", *(set(ERAS) - {era}))]
    if era == MODERN:
        changes += [{name: value} for name in ("Mcp-Name", "Mcp-Method") for value in (None, "Cat")]
        changes += [{"mcp-name": "Ls"}, {"MCP-Protocol-Version": None}]
    else:
        changes += [{"Mcp-Session-Id": None}, {"Mcp-Session-Id": "0" * 32}]
    for headers in changes:
        request = client.call_message("Ls")
        first = client.post(request, headers)
        assert first == client.post({**request, "forTheSdk": True}, headers) and first[0] >= 400, headers
    assert client.call("Ls").status == "ok"

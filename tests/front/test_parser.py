"""Properties of the code that reads what clients send."""

import json
import math

import mcp_types as types
from hypothesis import given, settings
from hypothesis import strategies as st
from mcp.shared.inbound import InboundModernRoute, classify_inbound_request

from broker.front import bounds, fast
from broker.front.routing import cancelled_id, head_of
from broker.link import recovery
from tests.front.wire import LEGACY, MODERN, PREFIX, envelope

TEXT = st.text(st.sampled_from('[]{}"\\,:id') | st.characters(), max_size=8)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=8,
)


def usually(usual):
    return st.integers(0, 9).flatmap(lambda die: VALUES if die == 5 else usual)


META_KEYS = ["progressToken", "progress_token", "traceparent", f"{PREFIX}clientInfo", f"{PREFIX}logLevel", *envelope()]
META = st.builds(
    lambda base, changes: {**base, **changes},
    st.sampled_from([{}, envelope(), envelope({"elicitation": {}})]),
    st.dictionaries(st.sampled_from(META_KEYS), VALUES, max_size=1),
)
PARAMS = st.fixed_dictionaries(
    {"name": usually(st.just("Cat"))},
    optional={"arguments": usually(st.dictionaries(TEXT, VALUES, max_size=2)), "_meta": usually(META)},
)
REQUESTS = st.fixed_dictionaries(
    {
        "jsonrpc": usually(st.just("2.0")),
        "id": usually(st.integers() | TEXT),
        "method": usually(st.just("tools/call")),
        "params": usually(PARAMS),
    }
).map(lambda request: json.dumps(request).encode())


def check(data):
    """Nothing raises, and whatever the fast path takes, the SDK would have taken and read alike."""
    bounds.request_id(data)
    if bounds.too_deep(data, 64):
        return
    cancelled_id(head_of(data))
    recovery.refuse(recovery.recover(data + b"\n", data + b"\n")[1], "reason")
    for era in (LEGACY, MODERN):
        if (call := fast.parse(data, modern=era == MODERN)) is None:
            continue
        request = types.jsonrpc_message_adapter.validate_json(data.decode(), by_name=False)
        assert isinstance(request, types.JSONRPCRequest) and request.id == call.id
        if era == MODERN:
            assert isinstance(classify_inbound_request(request.model_dump()), InboundModernRoute)
        else:
            assert f"{PREFIX}protocolVersion" not in (request.params.get("_meta") or {})
        types.methods.validate_client_request("tools/call", era, request.params)
        params = types.CallToolRequestParams.model_validate(request.params, by_name=False)
        assert (params.name, params.arguments) == (call.params.name, call.params.arguments)


@settings(max_examples=400)
@given(REQUESTS)
def test_the_fast_path_takes_only_what_the_sdk_would(data):
    check(data)


@settings(max_examples=200)
@given(REQUESTS, st.floats(0, 1), st.integers(0, 3), st.binary(max_size=3))
def test_damaged_requests_too(data, where, removed, inserted):
    at = math.floor(where * len(data))
    check(data[:at] + inserted + data[at + removed :])


def depth(value):
    inner = value.values() if isinstance(value, dict) else value
    return 1 + max(map(depth, inner), default=0) if isinstance(value, dict | list) else 0


@given(VALUES, st.integers(1, 3))
def test_depth_counts_structure_and_not_text(value, most):
    assert bounds.too_deep(json.dumps(value).encode(), most) == (depth(value) > most)


@given(st.permutations(["jsonrpc", "id", "method", "params"]), st.integers(-9, 10**12) | st.just("x"), VALUES)
def test_an_unparsed_requests_id_is_its_own(order, request_id, value):
    members = {"jsonrpc": "2.0", "id": request_id, "method": "tools/call", "params": {"a": value, "id": "inner"}}
    assert bounds.request_id(json.dumps({key: members[key] for key in order}).encode()) == request_id

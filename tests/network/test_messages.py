"""The proxy's parser."""

import gzip
import zlib

import h11
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from broker.egress.messages import parse_request
from broker.egress.policy import BadRequest, Credential
from broker.egress.replies import Frames
from tests.network.properties import SAMPLES, check_any_input, relayed

CHUNKED = parse_request(b"PUT http://a.test/ HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n")

PIECES = st.sampled_from(
    [b"\r\n", b"\n", b"\r", b" ", b"\0", b":", b"@", b"\\", b"[", b"\xff", b"Content-Length: 1\r\n"]
)
EDITS = st.lists(st.tuples(st.integers(0, 120), st.integers(0, 3), PIECES | st.binary(max_size=3)), max_size=3)


def test_the_sample_requests_are_accepted():
    assert [check_any_input(sample) for sample in SAMPLES] == [True] * 5 + [False]


@settings(max_examples=1000)
@given(st.sampled_from(SAMPLES), EDITS)
def test_a_damaged_request_is_refused_or_has_one_reading(data, edits):
    for at, removed, inserted in edits:
        data = data[:at] + inserted + data[at + removed :]
    check_any_input(data)


@given(st.lists(st.binary(min_size=1, max_size=40), max_size=5), st.integers(1, 50))
def test_a_chunked_body_is_passed_on_whole_however_it_arrives(chunks, step):
    sent = b"".join(b"%X\r\n%b\r\n" % (len(chunk), chunk) for chunk in chunks) + b"0\r\n\r\n" + SAMPLES[0]
    onward = relayed(CHUNKED, sent, step=step)[0].partition(b"\r\n\r\n")[2]
    received = b""
    while onward != b"0\r\n\r\n":
        length, _, onward = onward.partition(b"\r\n")
        received, onward = received + onward[: int(length, 16)], onward[int(length, 16) + 2 :]
    assert received == b"".join(chunks)


@pytest.mark.parametrize(
    "head",
    [
        b"GET / HTTP/1.1\r\nHost: a.test",
        b"GET https://a.test/ HTTP/1.1",
        b"GET http://a.test\\@b.test/ HTTP/1.1",
        b"GET http://a.test:0/ HTTP/1.1",
        b"CONNECT a.test HTTP/1.1",
        b"CONNECT a.test:65536 HTTP/1.1",
        b"CONNECT a.test:443 HTTP/2.0",
        b"POST http://a.test/ HTTP/1.1\r\nContent-Length: 1\r\nTransfer-Encoding: chunked",
        b"POST http://a.test/ HTTP/1.1\r\nContent-Length: 1\r\nContent-Length: 2",
        b"POST http://a.test/ HTTP/1.1\r\nTransfer-Encoding: gzip, chunked",
        b"\x16\x03\x01",
    ],
)
def test_an_ambiguous_request_is_refused(head):
    with pytest.raises(BadRequest):
        parse_request(head + b"\r\n\r\n")


def test_endless_trailers_are_refused():
    relayed(CHUNKED, b"0\r\nA: " + b"x" * 100 + b"\r\n\r\n")
    with pytest.raises(BadRequest):
        relayed(CHUNKED, b"0\r\nA: " + b"x" * 100_000 + b"\r\n\r\n", step=1000)


PACKERS = {
    b"identity": bytes,
    b"gzip": lambda data: gzip.compress(data[:9]) + gzip.compress(data[9:]),
    b"deflate": zlib.compress,
}


@settings(max_examples=300)
@given(
    st.lists(st.sampled_from([b"abab-key", b"abab-ke", b"ab", b"a", b"y", b"\xff"]), max_size=12).map(b"".join),
    st.sampled_from(sorted(PACKERS)),
    st.integers(1, 30),
)
def test_a_secret_is_taken_out_of_a_reply_however_it_is_cut_or_packed(body, coding, step):
    packed = PACKERS[coding](body)
    reply = b"HTTP/1.1 200 OK\r\nContent-Encoding: %b\r\nContent-Length: %d\r\n\r\n%b" % (coding, len(packed), packed)
    credentials = (Credential("KEY", "a.test", "PLACEHOLDER", "abab-key"),)
    reader = h11.Connection(h11.CLIENT)
    reader.send(h11.Request(method="GET", target="/", headers=[("Host", "a.test")]))
    reader.receive_data(relayed(parse_request(SAMPLES[2]), b"", reply, step, credentials=credentials)[1])
    head, *pieces, _ = iter(lambda: reader.their_state is not h11.MUST_CLOSE and reader.next_event(), False)
    assert dict(head.headers).get(b"content-encoding", b"identity") == b"identity"
    assert b"".join(piece.data for piece in pieces) == body.replace(b"abab-key", b"PLACEHOLDER")


@given(st.lists(st.sampled_from([0, 1, 125, 126, 300]), min_size=1, max_size=4), st.integers(1, 200), st.booleans())
def test_the_ends_of_websocket_frames_are_found(lengths, step, is_wide):
    sent, ends, frames = b"", set(), Frames()
    for length in lengths:
        size = b"\x7f" + length.to_bytes(8) if is_wide else b"\x7e" + length.to_bytes(2)
        ends.add(len(sent := sent + b"\x82" + (bytes([length]) if length < 126 else size) + b"\x7e" * length))
    for at in range(0, len(sent), step):
        assert frames.end_with(sent[at : at + step]) == (min(at + step, len(sent)) in ends)

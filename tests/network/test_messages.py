"""The proxy's parser."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from broker.egress.messages import RequestBody, parse_request
from broker.egress.policy import BadRequest
from tests.network.properties import SAMPLES, check_any_input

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
    body = RequestBody(parse_request(b"PUT http://a.test/ HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n"))
    onward = b"".join(body.feed(sent[at : at + step]) for at in range(0, len(sent), step))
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
    body = RequestBody(parse_request(b"PUT http://a.test/ HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n"))
    body.feed(b"0\r\nA: ")
    with pytest.raises(BadRequest, match="trailers"):
        body.feed(b"x" * 100_000)

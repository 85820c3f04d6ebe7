"""What must hold for any bytes that a client sends to the proxy. Shared by the property tests and the fuzzer."""

import h11

from broker.egress.addresses import authority
from broker.egress.messages import END_OF_HEAD, RequestBody, closing_response, parse_request, refusal, status_of
from broker.egress.policy import BadRequest

SAMPLES = (
    b"CONNECT a.test:443 HTTP/1.1\r\nHost: a.test:443\r\n\r\n",
    b"CONNECT [::1]:22 HTTP/1.0\r\n\r\n",
    b"GET http://me:pw@0x7f.1:81/a?b#c HTTP/1.1\r\nHost: b.test\r\nConnection: upgrade, x\r\nUpgrade: h2c\r\n\r\n",
    b"POST http://a.test HTTP/1.1\r\nContent-Length: 3\r\n\r\nabcGET http://b.test/ HTTP/1.1\r\n\r\n",
    b"PUT http://a.test/ HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n3;x=y\r\nabc\r\n0\r\nA: b\r\n\r\n",
    b"HTTP/1.1 200 OK\r\nStockade-Verdict: blocked\r\nConnection: keep-alive\r\n\r\n",
)


def check_any_input(data):
    """It is refused, or a second parser reads what goes onward as at most one request, for the checked host."""
    head, end, rest = data.partition(END_OF_HEAD)
    if status_of(head + end):
        assert b"\nstockade-verdict:" not in closing_response(head + end).lower()
    try:
        request = parse_request(head + end)
        body = RequestBody(request)
        onward = request.head(to_proxy=True) + b"".join(body.feed(rest[at : at + 7]) for at in range(0, len(rest), 7))
    except BadRequest as error:
        assert status_of(refusal(error)) == 400
        return False
    second = h11.Connection(h11.SERVER)
    second.receive_data(onward)
    first = second.next_event()
    where = authority(request.host, request.port).encode()
    where = where if request.tunnel else where.removesuffix(b":80")
    assert dict(first.headers)[b"host"] == where
    assert first.target == where if request.tunnel else first.target.startswith(b"http://" + where + b"/")
    while isinstance(second.next_event(), h11.Data):
        pass
    assert second.trailing_data[0] == b""
    return True

"""The transport that sends requests through the proxy."""

import httpx2


class _BracketedUrl(httpx2.URL):
    @property
    def raw_host(self) -> bytes:
        return b"[%b]" % super().raw_host


class ProxyTransport(httpx2.HTTPTransport):
    """Keeps the brackets of an IPv6 address. The library drops them, and the proxy then cannot read the request."""

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        if ":" in (host := request.url.host):
            url, extensions = request.url, {**request.extensions, "sni_hostname": host}
            request = httpx2.Request(
                request.method, url, headers=request.headers, stream=request.stream, extensions=extensions
            )
            request.url = _BracketedUrl(url)  # afterwards, since Request makes a plain URL of it
        return super().handle_request(request)

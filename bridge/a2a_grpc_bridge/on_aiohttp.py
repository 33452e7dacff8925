"""Carries requests from aiohttp: from a server of our own, or from a user's application."""

import asyncio
import logging
from collections.abc import AsyncIterator
from email.utils import formatdate
from functools import lru_cache
from time import time
from typing import Any, cast

from aiohttp import HttpVersion11, web
from aiohttp.http_exceptions import HttpProcessingError

from a2a_grpc.errors import ParseError
from a2a_grpc.limits import MAX_HEADER_BYTES
from a2a_grpc.protocol.wire.bodies import BROKEN_BODY, Body
from a2a_grpc_bridge.messages import Answer, Headers, Reply, Request
from a2a_grpc_bridge.routes import Routes

_MALFORMED = web.RequestPayloadError, HttpProcessingError
_log = logging.getLogger("a2a_grpc.http")
# aiohttp would log a malformed request by quoting its line, which may hold a credential. The sender gets a 400.
_log.addFilter(lambda record: not (record.exc_info and isinstance(record.exc_info[1], _MALFORMED)))

_SMALL_WRITE = 60_000  # with its framing, less than the 64 KiB at which a transport asks writers to wait
# Longer than the idle timeout of any usual proxy, so that it never sends a request into a connection as we close it.
_IDLE_SECONDS = 3630.0


async def _pieces(request: web.BaseRequest, *, continues: bool) -> AsyncIterator[bytes]:
    if continues and request.transport and request.headers.get("expect", "").lower() == "100-continue":
        request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
    try:
        while piece := await request.content.readany():  # already decompressed
            yield piece
    except _MALFORMED:
        raise ParseError(BROKEN_BODY) from None


class _Sent(web.StreamResponse):
    """A reply that is on its way already, on a connection that stays open."""

    keep_alive = True

    async def prepare(self, request: web.BaseRequest) -> None:
        pass

    async def write_eof(self, data: bytes = b"") -> None:
        pass


_SENT = _Sent()


@lru_cache(maxsize=32)
def _head(headers: Headers, second: int) -> bytes:
    """All that comes before the value of Content-Length, or b"" if a header is not plain text."""
    lines = [f"{name}: {value}" for name, value in (*headers, ("Date", formatdate(second, usegmt=True)))]
    plain = all(map(str.isprintable, lines))
    return "\r\n".join(["HTTP/1.1 200 OK", *lines, "Content-Length: "]).encode() if plain else b""


class _Request(Request):
    _stream: web.StreamResponse

    def __init__(self, request: web.BaseRequest, listener: "HttpListener | None") -> None:
        self._request, self._listener = request, listener
        url, content = request.rel_url, request.content
        self.method, self.path, self.query_string = request.method, url.path_safe, url.raw_query_string
        self.headers, self.scheme = request.headers, request.scheme
        # Now, because a sender may leave. Not `remote`, which middleware may have set from a header.
        peer, self._tls = request.get_extra_info("peername"), request.get_extra_info("ssl_object")
        self.address = peer[0] if isinstance(peer, tuple) else ""
        if content.is_eof() and not content.exception():
            self.body = content.read_nowait()
        else:
            self.body = Body(_pieces(request, continues=listener is not None), request.content_length or 0)

    def certificate(self) -> bytes:
        return (self._tls and self._tls.getpeercert(True)) or b""

    async def begin_stream(self, headers: Headers) -> None:
        self._stream = self._last_if_due(web.StreamResponse(headers=[*headers, *self.reply_headers]))
        if self._request.version < HttpVersion11:  # it has no other way to end a reply of unknown length
            self._stream.force_close()
        await self._stream.prepare(self._request)

    def write(self, data: bytes) -> Any:
        return self._stream.write(data)

    def write_now(self, data: bytes) -> bool:
        """aiohttp's `write` waits only for a transport that is full, so here its coroutine ends in one step."""
        if not self._ready_for(data):
            return False
        next(self._stream.write(data).__await__(), None)
        return True

    def _ready_for(self, data: bytes) -> asyncio.Transport | None:
        """The transport, if it is our own listener's and takes this without waiting."""
        transport = self._request.transport if self._listener and len(data) < _SMALL_WRITE else None
        return None if transport is None or transport.is_closing() or transport.get_write_buffer_size() else transport

    def cut(self) -> None:
        if transport := self._request.transport:
            transport.abort()

    def response(self, reply: Reply | None) -> web.StreamResponse:
        if reply is None:
            return self._stream
        headers, body = (*reply.headers, *self.reply_headers), reply.body
        # Making and sending a web.Response is a seventh of what a quick task costs.
        if self._is_ordinary(reply) and (transport := self._ready_for(body)) and (head := _head(headers, int(time()))):
            transport.write(b"%b%d\r\n\r\n%b" % (head, len(body), body))
            return _SENT
        return self._last_if_due(web.Response(body=body, status=reply.status, headers=headers))

    def _is_ordinary(self, reply: Reply) -> bool:
        request = self._request
        stays_open = request.version == HttpVersion11 and request.keep_alive and not self._is_last()
        return stays_open and reply.status == 200 and self.method != "HEAD"

    def _is_last(self) -> bool:
        """A caller may hold back a body that we have not read, and its next request would be taken for that."""
        listener, request = self._listener, self._request
        return listener is not None and (listener.retires(request) or not request.content.is_eof())

    def _last_if_due(self, response: web.StreamResponse) -> web.StreamResponse:
        if self._is_last():
            response.force_close()
        return response


def add_routes(app: web.Application, routes: Routes, prefix: str) -> None:
    """Each by itself, so that the application's other routes are left alone."""
    root = app.router.add_resource(f"{prefix}/")

    async def handle(given: web.Request) -> web.StreamResponse:
        # The root's path is read late, because an application can be mounted in another after we are added.
        request = _Request(given, None)
        request.mount, request.state = root.canonical.rstrip("/"), cast(Any, dict(given.items()))
        request.path = request.path.removeprefix(request.mount)
        return request.response(await routes.answer(request))

    for path, verbs in routes.table.items():
        if prefix + path:  # without a prefix, the empty path is the root again
            resource = root if path == "/" else app.router.add_resource(prefix + path)
            for verb in verbs:
                resource.add_route(verb, handle)


class HttpListener:
    """Serves HTTP/1.1 on the connections that are given to its `protocol`."""

    def __init__(self, answer: Answer, grace: float) -> None:
        self._answer = answer
        self.protocol = web.Server(
            self._handle,
            access_log=None,
            handler_cancellation=True,
            keepalive_timeout=_IDLE_SECONDS,
            logger=_log,
            max_field_size=MAX_HEADER_BYTES,
        )
        self._runner = web.ServerRunner(self.protocol, handle_signals=False, shutdown_timeout=grace)
        self._seen: set[web.RequestHandler] = set()
        self._old: set[web.RequestHandler] = set()
        self.draining = False  # makes every connection old

    async def _handle(self, given: web.BaseRequest) -> web.StreamResponse:
        request = _Request(given, self)
        return request.response(await self._answer(request))

    async def start(self) -> None:
        await self._runner.setup()

    async def age_connections(self) -> None:
        """Those that were already open at the last call will close after their next response, which says so."""
        connections = set(self.protocol.connections)
        self._old, self._seen = connections & self._seen, connections

    def retires(self, request: web.BaseRequest) -> bool:
        return self.draining or request.protocol in self._old

    async def stop(self) -> None:
        await self._runner.cleanup()

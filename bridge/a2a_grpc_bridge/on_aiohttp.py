"""Carries requests from aiohttp: from a server of our own, or from a user's application."""

import logging
from collections.abc import Awaitable, Callable
from ssl import SSLContext
from typing import Any, TypeAlias, cast

from aiohttp import web
from aiohttp.http_exceptions import HttpProcessingError

from a2a_grpc.errors import ConfigurationError, ParseError
from a2a_grpc.limits import MAX_TOKEN_BYTES
from a2a_grpc_bridge.messages import Headers, Reply, Request
from a2a_grpc_bridge.routes import Routes

Answer: TypeAlias = Callable[[Request], Awaitable[Reply | None]]

_log = logging.getLogger("a2a_grpc.http")
# aiohttp would log a malformed request by quoting its line, which may hold a credential. The sender gets a 400.
_log.addFilter(lambda record: not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError)))

_ACCEPT_QUEUE = 4096
# Longer than the idle timeout of any usual proxy, so that it never sends a request into a connection as we close it.
_IDLE_SECONDS = 3630.0


class _Body:
    def __init__(self, request: web.BaseRequest, *, continues: bool) -> None:
        self._request, self._continues = request, continues
        self.size = None if "content-encoding" in request.headers else request.content_length

    async def read(self, limit: int) -> bytes:
        request, size, chunks = self._request, 0, []
        if self._continues and request.transport and request.headers.get("expect", "").lower() == "100-continue":
            request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        try:
            while size <= limit and (chunk := await request.content.readany()):  # already decompressed
                chunks.append(chunk)
                size += len(chunk)
        except (web.RequestPayloadError, HttpProcessingError):
            raise ParseError("the request body is cut short or does not match its Content-Encoding") from None
        return b"".join(chunks)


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
        arrived = content.is_eof() and not content.exception()
        self.body = content.read_nowait() if arrived else _Body(request, continues=listener is not None)

    def certificate(self) -> bytes:
        return (self._tls and self._tls.getpeercert(True)) or b""

    async def begin_stream(self, headers: Headers) -> None:
        self._stream = self._last_if_due(web.StreamResponse(headers=[*headers, *self.reply_headers]))
        await self._stream.prepare(self._request)

    def write(self, data: bytes) -> Any:
        return self._stream.write(data)

    def response(self, reply: Reply | None) -> web.StreamResponse:
        if reply is None:
            return self._stream
        headers = [*reply.headers, *self.reply_headers]
        return self._last_if_due(web.Response(body=reply.body, status=reply.status, headers=headers))

    def _last_if_due(self, response: web.StreamResponse) -> web.StreamResponse:
        if self._listener and self._listener.retires(self._request):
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
    def __init__(self, answer: Answer, grace: float) -> None:
        self._answer, self._grace = answer, grace
        self._web = web.Server(
            self._handle,
            access_log=None,
            handler_cancellation=True,
            keepalive_timeout=_IDLE_SECONDS,
            logger=_log,
            max_field_size=2 * MAX_TOKEN_BYTES,
        )
        self._runner = web.ServerRunner(self._web, handle_signals=False, shutdown_timeout=grace)
        self._seen: set[web.RequestHandler] = set()
        self._old: set[web.RequestHandler] = set()
        self.draining = False  # makes every connection old

    async def _handle(self, given: web.BaseRequest) -> web.StreamResponse:
        request = _Request(given, self)
        return request.response(await self._answer(request))

    async def start(self, host: str, port: int, path: str, tls: SSLContext | None, *, share_port: bool) -> int:
        """With `path`, it listens on that Unix socket."""
        await self._runner.setup()
        options: dict[str, Any] = {"backlog": _ACCEPT_QUEUE, "ssl_context": tls}
        try:
            if path:
                await web.UnixSite(self._runner, path, **options).start()
                return 0
            await web.TCPSite(self._runner, host, port, reuse_port=share_port, **options).start()
        except OSError as error:
            place = path or f"{host}:{port}"
            raise ConfigurationError(f"cannot listen for HTTP on {place}: {error.strerror or error}") from None
        return int(self._runner.addresses[0][1])

    async def age_connections(self) -> None:
        """Those that were already open at the last call will close after their next response, which says so."""
        connections = set(self._web.connections)
        self._old, self._seen = connections & self._seen, connections

    def retires(self, request: web.BaseRequest) -> bool:
        return self.draining or request.protocol in self._old

    async def stop(self) -> None:
        await self._runner.cleanup()

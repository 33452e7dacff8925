"""Our own HTTP server."""

import asyncio
import logging
import socket
import struct
import sys
from ssl import SSLContext
from typing import Any

from aiohttp import web
from aiohttp.http_exceptions import HttpProcessingError

from a2a_grpc.errors import ConfigurationError
from a2a_grpc.limits import MAX_TOKEN_BYTES

_log = logging.getLogger("a2a_grpc.http")
# aiohttp would log a malformed request by quoting its line, which may hold a credential. The sender gets a 400.
_log.addFilter(lambda record: not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError)))

_ACCEPT_QUEUE = 4096
# Longer than the idle timeout of any usual proxy, so that it never sends a request into a connection as we close it.
_IDLE_SECONDS = 3630.0
# For a listening socket, Linux puts the length of the accept queue in this field of tcp_info.
_TCP_INFO = struct.Struct("24xI")


class HttpListener:
    def __init__(self, app: web.Application, grace: float) -> None:
        self._runner = web.AppRunner(
            app,
            access_log=None,
            handle_signals=False,
            handler_cancellation=True,
            shutdown_timeout=grace,
            keepalive_timeout=_IDLE_SECONDS,
            logger=_log,
            max_field_size=2 * MAX_TOKEN_BYTES,
        )
        self._server: asyncio.Server | None = None
        self._seen: set[web.RequestHandler] = set()
        self._old: set[web.RequestHandler] = set()
        self.draining = False  # makes every connection old
        app.on_response_prepare.append(self._retire_old_connection)

    async def start(
        self, host: str, port: int, path: str = "", tls: SSLContext | None = None, *, share_port: bool = False
    ) -> int:
        """With `path`, it listens on that Unix socket."""
        await self._runner.setup()
        loop, protocol = asyncio.get_running_loop(), self._runner.server
        assert protocol
        options: dict[str, Any] = {"backlog": _ACCEPT_QUEUE, "ssl": tls}
        try:
            if path:
                self._server = await loop.create_unix_server(protocol, path, **options)
                return 0
            self._server = await loop.create_server(protocol, host, port, reuse_port=share_port, **options)
        except OSError as error:
            place = path or f"{host}:{port}"
            raise ConfigurationError(f"cannot listen for HTTP on {place}: {error.strerror or error}") from None
        return int(self._server.sockets[0].getsockname()[1])

    def queued(self) -> int:
        """Connections that wait to be accepted. Under overload, callers open one for each request that has to wait."""
        sockets = self._server.sockets if self._server and sys.platform == "linux" else None
        return sum(
            _TCP_INFO.unpack(each.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO.size))[0]
            for each in sockets or ()
            if each.family != socket.AF_UNIX
        )

    async def age_connections(self) -> None:
        """Those that were already open at the last call will close after their next response, which says so."""
        connections = set(self._runner.server.connections if self._runner.server else ())
        self._old, self._seen = connections & self._seen, connections

    async def _retire_old_connection(self, request: web.Request, response: web.StreamResponse) -> None:
        if self.draining or (self._old and request.protocol in self._old):
            response.force_close()
            response.headers["Connection"] = "close"

    async def stop(self) -> None:
        if self._server:
            self._server.close()
        await self._runner.cleanup()

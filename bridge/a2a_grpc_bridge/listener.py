"""Our own HTTP server."""

import asyncio
import logging
import os
import socket
from contextlib import suppress
from ssl import SSLContext
from typing import Any

from aiohttp import web
from aiohttp.http_exceptions import HttpProcessingError

from a2a_grpc.errors import ConfigurationError
from a2a_grpc.limits import MAX_TOKEN_BYTES
from a2a_grpc_bridge.direct import Direct

_log = logging.getLogger("a2a_grpc.http")
# aiohttp would log a malformed request by quoting its line, which may hold a credential. The sender gets a 400.
_log.addFilter(lambda record: not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError)))

_ACCEPT_QUEUE = 4096
# Longer than the idle timeout of any usual proxy, so that it never sends a request into a connection as we close it.
_IDLE_SECONDS = 3630.0


class HttpListener:
    def __init__(self, app: web.Application, direct: Direct | None, grace: float) -> None:
        self._direct = direct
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
        self._tls: SSLContext | None = None
        self._sockets: list[socket.socket] = []
        self._opening: set[asyncio.Task[None]] = set()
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
        if self._direct:
            protocol.request_handler = self._direct.before(protocol.request_handler, self._is_retiring)  # type: ignore[assignment]
        options: dict[str, Any] = {"backlog": _ACCEPT_QUEUE, "ssl": tls}
        try:
            if path:
                self._server = await loop.create_unix_server(protocol, path, **options)
            else:
                self._server = await loop.create_server(protocol, host, port, reuse_port=share_port, **options)
        except OSError as error:
            place = path or f"{host}:{port}"
            raise ConfigurationError(f"cannot listen for HTTP on {place}: {error.strerror or error}") from None
        self._tls, self._sockets = tls, [socket.socket(fileno=os.dup(each.fileno())) for each in self._server.sockets]
        for each in self._sockets:
            each.setblocking(False)
        return 0 if path else int(self._sockets[0].getsockname()[1])

    async def accept_waiting(self) -> None:
        """uvloop accepts one connection a turn. When turns are long, the rest would be neither served nor refused."""
        for listening in self._sockets:
            with suppress(OSError):  # there are no more, or we are out of files
                for _ in range(_ACCEPT_QUEUE):
                    self._opening.add(opening := asyncio.create_task(self._open(listening.accept()[0])))
                    opening.add_done_callback(self._opening.discard)

    async def _open(self, connection: socket.socket) -> None:
        assert self._runner.server
        with suppress(OSError):  # the handshake failed
            await asyncio.get_running_loop().connect_accepted_socket(self._runner.server, connection, ssl=self._tls)

    async def age_connections(self) -> None:
        """Those that were already open at the last call will close after their next response, which says so."""
        connections = set(self._runner.server.connections if self._runner.server else ())
        self._old, self._seen = connections & self._seen, connections

    def _is_retiring(self, request: web.Request) -> bool:
        return self.draining or request.protocol in self._old

    async def _retire_old_connection(self, request: web.Request, response: web.StreamResponse) -> None:
        if self._is_retiring(request):
            response.force_close()
            response.headers["Connection"] = "close"

    async def stop(self) -> None:
        for listening in self._sockets:
            listening.close()
        for opening in self._opening:
            opening.cancel()
        if self._server:
            self._server.close()
        await self._runner.cleanup()

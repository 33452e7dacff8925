"""Our own HTTP server."""

import logging
from ssl import SSLContext

from aiohttp import web
from aiohttp.http_exceptions import HttpProcessingError

from a2a_grpc.errors import ConfigurationError
from a2a_grpc.limits import MAX_TOKEN_BYTES

_log = logging.getLogger("a2a_grpc.http")
# aiohttp would log a malformed request by quoting its line, which may hold a credential. The sender gets a 400.
_log.addFilter(lambda record: not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError)))


class HttpListener:
    def __init__(self, app: web.Application, grace: float) -> None:
        self._runner = web.AppRunner(
            app,
            access_log=None,
            handle_signals=False,
            handler_cancellation=True,
            shutdown_timeout=grace,
            logger=_log,
            max_field_size=2 * MAX_TOKEN_BYTES,
        )

    async def start(self, host: str, port: int, tls: SSLContext | None = None) -> int:
        await self._runner.setup()
        try:
            await web.TCPSite(self._runner, host, port, backlog=4096, ssl_context=tls).start()
        except OSError as error:
            raise ConfigurationError(f"cannot listen for HTTP on {host}:{port}: {error.strerror}") from None
        return int(self._runner.addresses[0][1])

    async def stop(self) -> None:
        await self._runner.cleanup()

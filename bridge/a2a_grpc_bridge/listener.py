"""Our own HTTP server."""

from aiohttp import web

from a2a_grpc.errors import ConfigurationError


class HttpListener:
    def __init__(self, app: web.Application, grace: float) -> None:
        self._runner = web.AppRunner(
            app, access_log=None, handle_signals=False, handler_cancellation=True, shutdown_timeout=grace
        )

    async def start(self, host: str, port: int) -> int:
        await self._runner.setup()
        try:
            await web.TCPSite(self._runner, host, port, backlog=4096).start()
        except OSError as error:
            raise ConfigurationError(f"cannot listen for HTTP on {host}:{port}: {error.strerror}") from None
        return int(self._runner.addresses[0][1])

    async def stop(self) -> None:
        await self._runner.cleanup()

"""Serves an ASGI application with uvicorn, in the test's own loop."""

import asyncio
import socket
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext

import pytest
import uvicorn
from fastapi import FastAPI

from a2a_grpc import Server
from tests.support.tasks import eventually


@pytest.fixture(params=["aiohttp", "asgi"])
def both_carriers(request):
    return request.param


@asynccontextmanager
async def hosting(app, **options):
    """Gives its origin."""
    host = uvicorn.Server(
        uvicorn.Config(app, log_config=None, access_log=False, timeout_graceful_shutdown=1, **options)
    )
    host.capture_signals = nullcontext
    with socket.create_server(("127.0.0.1", 0)) as listening:
        serving = asyncio.create_task(host.serve([listening]))
        await eventually(lambda: host.started or serving.done())
        try:
            yield f"http://127.0.0.1:{listening.getsockname()[1]}"
        finally:
            host.should_exit = True
            await serving


class MountedServer(Server):
    """Its HTTP routes are under a prefix of a FastAPI application, behind one of its middlewares."""

    http_url = ""

    def __init__(self, agents, *, http, **options):
        super().__init__(agents, http=None, **options)
        self._host = AsyncExitStack()

    async def start(self):
        await super().start()
        app = FastAPI()
        app.middleware("http")(lambda request, proceed: proceed(request))
        app.mount("/a2a", self.asgi)
        self.http_url = await self._host.enter_async_context(hosting(app)) + "/a2a"

    async def stop(self, grace=None):
        await super().stop(grace)
        await self._host.aclose()

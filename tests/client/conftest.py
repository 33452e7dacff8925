import socket

import pytest
from aiohttp import web

from tests.client.scenarios import BINDINGS


@pytest.fixture(params=BINDINGS)
def binding(request):
    return request.param


@pytest.fixture
def website(stack):
    """Serves one aiohttp handler at every path, and gives its origin."""

    async def website(handler):
        app = web.Application()
        app.router.add_route("*", "/{path:.*}", handler)
        runner = web.AppRunner(app, shutdown_timeout=0.1, access_log=None)
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        return f"http://127.0.0.1:{runner.addresses[0][1]}"

    return website


@pytest.fixture
def closed_port(stack):
    """An address of ours at which nothing listens."""
    held = stack.enter_context(socket.socket())
    held.bind(("127.0.0.1", 0))
    return f"127.0.0.1:{held.getsockname()[1]}"

from functools import partial

import aiohttp
import pytest


@pytest.fixture
def chores(spawn):
    return partial(spawn, "tests.operations.agents:agent")


@pytest.fixture
def fetch():
    async def fetch(url, connector=None, **options):
        """The status and the text, on a connection of its own."""
        async with aiohttp.ClientSession(connector=connector) as session, session.get(url, **options) as response:
            return response.status, await response.text()

    return fetch

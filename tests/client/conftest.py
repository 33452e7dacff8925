import asyncio
from contextlib import suppress

import pytest
from aiohttp import web

from a2a_grpc import connect
from a2a_grpc import types as pb
from tests.client.replies import CUT, card_for, framed
from tests.support.scenarios import BINDINGS


@pytest.fixture(params=BINDINGS)
def binding(request):
    return request.param


async def _paced(request, events):
    """A number among the events is a pause."""
    await (response := web.StreamResponse(headers={"Content-Type": "text/event-stream"})).prepare(request)
    with suppress(ConnectionError):
        for event in events:
            if event is CUT:
                await asyncio.sleep(0.1)
                request.transport.abort()
            else:
                await (asyncio.sleep(event) if isinstance(event, float) else response.write(framed(event).encode()))
    return response


@pytest.fixture
def scripted(website, stack):
    """A client for a JSON-RPC server that gives these replies in turn: a result, a list of events, or a Response."""

    async def scripted(*replies, version="1.0", promises=(), **options):
        left, calls = list(replies), []

        async def handle(request):
            calls.append((await request.json())["method"])
            reply = left.pop(0) if len(left) > 1 else left[0]
            if isinstance(reply, int):
                return web.Response(status=reply, text="<html>")
            if isinstance(reply, list) and any(each is CUT or isinstance(each, float) for each in reply):
                return await _paced(request, reply)
            if isinstance(reply, list):
                return web.Response(text="".join(map(framed, reply)), content_type="text/event-stream")
            return reply if isinstance(reply, web.Response) else web.json_response({"id": 1, "result": reply})

        card = card_for(await website(handle), version=version)
        card.capabilities.extensions.extend(pb.AgentExtension(uri=uri) for uri in promises)
        return await stack.enter_async_context(connect(card, **options)), calls

    return scripted

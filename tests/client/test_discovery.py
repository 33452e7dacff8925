"""Finding a card, and an interface that answers."""

import asyncio
import socket

import pytest
from aiohttp import web

from a2a_grpc import ConfigurationError, RemoteError, Tls, connect
from a2a_grpc.auth.tls import Certificates
from a2a_grpc.protocol.wire.cards import write_card
from tests.client.script import agent as script
from tests.trust.authority import Authority


@pytest.fixture
def silent_port(stack):
    """An address of ours that takes connections and never says anything."""
    held = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
    return f"127.0.0.1:{held.getsockname()[1]}"


@pytest.mark.parametrize("elsewhere", [200, 400, 401, 403, 404, 500])
@pytest.mark.parametrize(
    ("target", "path"),
    [("", "/.well-known/agent.json"), ("/a", "/a/.well-known/agent.json"), ("/cards/7", "/cards/7")],
)
async def test_a_card_is_found_whatever_other_paths_answer(website, target, path, elsewhere):
    async def page(request):
        if request.path == path:
            return web.json_response({"name": "Here", "url": str(request.url.origin())})
        return web.json_response({"detail": "no such key"}, status=elsewhere)

    async with connect(await website(page) + target) as client:
        assert client.card.name == "Here"


@pytest.mark.parametrize(("own", "reason"), [(401, "UNAUTHENTICATED"), (404, "PERMISSION_DENIED")])
async def test_a_card_that_is_refused_says_why(website, own, reason):
    async def page(request):
        return web.Response(status=own if request.path == "/card" else 403)

    with pytest.raises(RemoteError) as caught:
        await connect(await website(page) + "/card")
    assert caught.value.reason == reason


@pytest.mark.parametrize("first", ["GRPC", "JSONRPC", "HTTP+JSON"])
async def test_the_cards_first_interface_is_used_unless_it_is_silent(serve, silent_port, first):
    card = (await serve(script)).card()
    card.supported_interfaces.sort(key=lambda each: each.protocol_binding != first)
    async with connect(card) as client:
        assert ((await client.send("hi")).text, client.interface.protocol_binding) == ("hi", first)
    card.supported_interfaces[0].url = f"http://{silent_port}"
    async with connect(card, timeout=8) as client:  # less than a connection is given otherwise
        with pytest.raises(TimeoutError):
            await client.send("hi", timeout=0.05)
        assert [run.text for run in await asyncio.gather(*map(client.send, "abc"))] == list("abc")
        assert client.interface.protocol_binding == ("JSONRPC" if first == "GRPC" else "GRPC")


async def test_closing_the_client_fails_a_call_that_waits_for_a_silent_interface(serve, silent_port):
    card = (await serve(script)).card()
    card.supported_interfaces[0].url = silent_port
    async with connect(card) as client:
        call = asyncio.create_task(client.send("hi"))
        await asyncio.sleep(0.05)
    with pytest.raises(RuntimeError, match="closed"):
        await call


async def test_a_card_from_https_does_not_lead_to_clear_text(serve, stack, tmp_path):
    authority, document = Authority(tmp_path), write_card((await serve(script)).card())

    async def page(request):
        return web.json_response(document)

    await (runner := web.ServerRunner(web.Server(page))).setup()
    stack.push_async_callback(runner.cleanup)
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=Certificates(Tls(*authority.server())).for_http()).start()
    url = f"https://127.0.0.1:{runner.addresses[0][1]}"
    with pytest.raises(ConfigurationError, match="clear text"):
        await connect(url, ca=authority.path, binding="jsonrpc")
    async with connect(url, ca=authority.path) as client:
        with pytest.raises(RemoteError, match="TLS_FAILED"):
            await client.send("hi")
    async with connect(url, ca=authority.path, binding="jsonrpc", allow_cleartext=True) as client:
        assert (await client.send("hi")).text == "hi"

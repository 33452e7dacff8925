"""Finding a card, and an interface that answers."""

import asyncio
import socket

import pytest
from aiohttp import web

from a2a_grpc import ConfigurationError, RemoteError, Tls, connect
from a2a_grpc.auth.tls import HTTP1, Certificates
from a2a_grpc.client.transports.http import HttpTransport
from a2a_grpc.limits import SILENT_INTERFACE_SECONDS
from a2a_grpc.protocol.wire.cards import write_card
from a2a_grpc.protocol.wire.operations import IDEMPOTENCY_EXTENSION
from tests.client.replies import card_for, task
from tests.support.authority import Authority
from tests.support.script import agent as script
from tests.support.tasks import eventually


@pytest.fixture
def silent_port(stack):
    """An address of ours that takes connections and never says anything."""
    held = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
    return f"127.0.0.1:{held.getsockname()[1]}"


@pytest.mark.parametrize("elsewhere", [200, 400, 401, 403, 404, 500, 503])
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


@pytest.mark.parametrize("first", ["silent", "unrelated", "slow"])
async def test_the_search_goes_past_an_address_without_giving_it_up(website, first, clock):
    went_past = asyncio.Event()

    async def page(request):
        is_first = request.path.endswith("agent-card.json")
        if not is_first:
            went_past.set()
        elif first != "unrelated":
            await clock.advance(SILENT_INTERFACE_SECONDS)
            await (went_past if first == "slow" else asyncio.Event()).wait()
            await clock.advance(0.3)
        if is_first == (first == "slow"):
            return web.json_response({"name": "Here", "url": str(request.url.origin())})
        return web.json_response({"name": "my-api", "version": "1"})

    async with connect(await website(page), timeout=8) as client:
        assert client.card.name == "Here"


async def test_a_card_is_asked_for_again_while_its_host_is_unavailable(website):
    statuses = [503, 404, 200, 404]

    async def page(request):
        return web.json_response({"name": "No interface"}, status=statuses.pop(0))

    assert (await connect(await website(page)).read_card()).name == "No interface"


@pytest.mark.parametrize(("own", "reason"), [(401, "UNAUTHENTICATED"), (404, "PERMISSION_DENIED")])
async def test_a_card_that_is_refused_says_why(website, own, reason):
    async def page(request):
        return web.Response(status=own if request.path == "/card" else 403)

    with pytest.raises(RemoteError) as caught:
        await connect(await website(page) + "/card")
    assert caught.value.reason == reason


@pytest.mark.parametrize("first", ["GRPC", "JSONRPC", "HTTP+JSON"])
async def test_the_cards_first_interface_is_used_unless_it_is_silent(serve, silent_port, first, clock):
    card = (await serve(script)).card()
    card.supported_interfaces.sort(key=lambda each: each.protocol_binding != first)
    async with connect(card) as client:
        assert ((await client.send("hi")).text, client.interface.protocol_binding) == ("hi", first)
    card.supported_interfaces[0].url = f"http://{silent_port}"
    async with connect(card, timeout=8) as client:  # less than a connection is given otherwise
        with pytest.raises(TimeoutError):
            await client.send("hi", timeout=0.05)
        await clock.advance(SILENT_INTERFACE_SECONDS)
        assert [run.text for run in await asyncio.gather(*map(client.send, "abc"))] == list("abc")
        assert silent_port not in client.interface.url


@pytest.mark.parametrize("version", ["1.0", "0.3"])
@pytest.mark.parametrize("fault", ["closed", "silent", "gateway", "reset"])
async def test_a_second_interface_of_the_same_binding(serve, website, silent_port, closed_port, fault, version, clock):
    async def broken(request):
        if fault == "reset":
            request.transport.abort()
        return web.Response(status=502)

    ports = {"closed": closed_port, "silent": silent_port}
    card = card_for(f"http://{ports[fault]}" if fault in ports else await website(broken))
    card.supported_interfaces.extend(card_for((await serve(script)).http_url, version=version).supported_interfaces)
    clock.stop()
    async with connect(card, timeout=8) as client:
        sending = asyncio.create_task(client.send("hi"))
        if fault == "silent":
            await clock.run_out(SILENT_INTERFACE_SECONDS)
        await eventually(sending.done)
        assert ((await sending).text, client.interface.protocol_version) == ("hi", version)


@pytest.mark.parametrize("binding", ["jsonrpc", "rest"])
async def test_our_own_twins_cost_no_probe(serve, binding, monkeypatch):
    probes = []
    monkeypatch.setattr(HttpTransport, "probe", lambda _: probes.append(binding) or asyncio.sleep(0))
    async with connect((await serve(script)).http_url, binding=binding) as client:
        assert ((await client.send("hi")).text, probes) == ("hi", [])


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
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=Certificates(Tls(*authority.server())).for_ssl(HTTP1)).start()
    url = f"https://127.0.0.1:{runner.addresses[0][1]}"
    with pytest.raises(ConfigurationError, match="clear text"):
        await connect(url, ca=authority.path, binding="jsonrpc")
    async with connect(url, ca=authority.path) as client:
        with pytest.raises(RemoteError, match="TLS_FAILED"):
            await client.send("hi")
    async with connect(url, ca=authority.path, binding="jsonrpc", allow_cleartext=True) as client:
        assert (await client.send("hi")).text == "hi"


async def test_a_card_is_read_with_the_calls_own_headers(website):
    async def page(request):
        assert "x-api-key" not in request.headers
        card = {"name": request.headers["x-stage"], "url": str(request.url.origin())}
        return web.json_response(card, headers={"Cache-Control": "max-age=60"})

    client = connect(await website(page), headers={"X-Stage": "live"})
    assert (await client.read_card()).name == "live"
    assert (await client.read_card(headers={"X-Stage": "trial", "X-API-Key": "unasked"})).name == "trial"
    assert (await client.read_card()).name == "live"


@pytest.mark.parametrize("method", ["open", "read_card"])
async def test_a_misspelt_option_for_the_card_is_refused(closed_port, method):
    with pytest.raises(TypeError, match="no option 'credential'"):
        await getattr(connect(card_for(f"http://{closed_port}")), method)(credential="t")


async def test_a_repeated_send_names_the_tenant_of_the_interface_that_it_moves_to(website):
    tenants = []

    async def answer(request):
        if request.method == "POST":
            tenants.append((await request.json())["params"].get("tenant"))
        return web.json_response({"id": 1, "result": {"task": task("COMPLETED", "done")}})

    async def fail_once_asked(request):
        response = await answer(request)
        return web.Response(status=503) if tenants else response

    card = card_for(await website(fail_once_asked))
    card.supported_interfaces[0].tenant = "first"
    card.supported_interfaces.extend(card_for(await website(answer)).supported_interfaces)
    card.capabilities.extensions.add(uri=IDEMPOTENCY_EXTENSION)
    async with connect(card) as client:
        assert (await client.send("hi")).text == "done"
    assert (tenants[0], tenants[-1]) == ("first", None)

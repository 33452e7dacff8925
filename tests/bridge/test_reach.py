"""Finding an agent: cards and their addresses, several agents, proxies, CORS and the Host guard."""

import socket
from types import SimpleNamespace

import aiohttp
import grpc
import pytest
from a2a.compat.v0_3 import types
from a2a.types import a2a_pb2
from aiohttp import web
from aiohttp.test_utils import TestServer
from google.protobuf import json_format

from a2a_grpc import Agent, Server
from a2a_grpc.auth.call import Entrance
from a2a_grpc.cards.site import Site
from a2a_grpc.errors import ConfigurationError
from a2a_grpc_bridge.access import Access, HostGuard
from tests.support.callers import CALLERS, message
from tests.support.tasks import output, refused

CARD = "/.well-known/agent-card.json"
KINDS = dict(
    zip([(binding, v) for v in ("1.0", "0.3") for binding in ("GRPC", "JSONRPC", "HTTP+JSON")], CALLERS, strict=True)
)


def named(name):
    agent = Agent(name, "Says its name")
    agent.handler(lambda ctx: f"{name} {ctx.tenant}".strip())
    return agent


@pytest.fixture
async def http():
    async with aiohttp.ClientSession() as session:
        yield session


async def fetch(http, url, **headers):
    async with http.get(url, headers={name.replace("_", "-"): value for name, value in headers.items()}) as reply:
        assert reply.status == 200
        return await reply.json()


def urls(card):
    return {(each["protocolBinding"], each["protocolVersion"]): each["url"] for each in card["supportedInterfaces"]}


async def answers(card):
    """What each of the card's interfaces replies."""
    found = []
    for each in card["supportedInterfaces"]:
        place = SimpleNamespace(grpc_address=each["url"], http_url=each["url"])
        async with KINDS[each["protocolBinding"], each["protocolVersion"]](place) as caller:
            reply = await caller.call("SendMessage", {"message": message("hi"), "tenant": each.get("tenant", "")})
        found.append(output(reply["task"]))
    return found


async def test_one_card_serves_both_versions(serve, http):
    server = await serve(named("Ann"))
    card = await fetch(http, server.http_url + CARD)
    assert list(urls(card)) == list(KINDS) and await answers(card) == ["Ann"] * 6
    old = types.AgentCard.model_validate(card)
    assert (old.url, old.preferred_transport, len(old.additional_interfaces)) == (f"{server.http_url}/", "JSONRPC", 3)
    assert old.capabilities.push_notifications
    for path in ("/.well-known/agent.json", "/api/.well-known/ann/agent-card.json", f"/agents/ann{CARD}"):
        assert await fetch(http, server.http_url + path) == card


async def test_without_the_old_version_the_card_is_pure(serve, http):
    server = await serve(named("Ann"), legacy=False, push=None)
    card = json_format.ParseDict(await fetch(http, server.http_url + CARD), a2a_pb2.AgentCard())  # no unknown keys
    assert [each.protocol_version for each in card.supported_interfaces] == ["1.0"] * 3
    assert not card.capabilities.push_notifications


async def test_a_card_can_be_cached(serve, http):
    url = (await serve(named("Ann"))).http_url + CARD
    async with http.get(url) as first:
        tag, date = first.headers["ETag"], first.headers["Last-Modified"]
        assert "max-age" in first.headers["Cache-Control"]
    for conditions, status in [
        ({"If-None-Match": tag}, 304),
        ({"If-None-Match": f'"other", W/{tag}'}, 304),
        ({"If-Modified-Since": date}, 304),
        ({"If-Modified-Since": "Sat, 01 Jan 2000 00:00:00 GMT"}, 200),
        ({"If-None-Match": '"other"', "If-Modified-Since": date}, 200),
    ]:
        async with http.get(url, headers=conditions) as again:
            assert (again.status, again.headers["ETag"]) == (status, tag)


async def test_every_interface_of_a_card_leads_to_its_own_agent(serve, http):
    server = await serve([named("Ann"), named("Bø")])
    assert await answers(await fetch(http, server.http_url + CARD)) == ["Ann"] * 6
    second = await fetch(http, f"{server.http_url}/agents/bø{CARD}")
    assert await answers(second) == ["Bø"] * 5
    assert [each["transport"] for each in second["additionalInterfaces"]] == ["JSONRPC", "HTTP+JSON"]


async def test_a_tenant_chooses_the_agent_and_its_tasks(serve, connect):
    caller = connect(await serve([named("Ann"), named("Bo")]))
    task = (await caller.call("SendMessage", {"message": message("hi"), "tenant": "bo"}))["task"]
    assert output(task) == "Bo" and await caller.get(task["id"], tenant="bo") == task
    with refused("TASK_NOT_FOUND"):
        await caller.get(task["id"])
    with refused("INVALID_PARAMS", "tenant"):
        await caller.get(task["id"], tenant="cy")


async def test_mastra_finds_each_agent_under_its_prefix(serve, http):
    server = await serve([named("Ann"), named("Bo")], mastra_prefix="mastra/")
    assert (await fetch(http, f"{server.http_url}/mastra/.well-known/bo/agent-card.json"))["name"] == "Bo"
    async with KINDS["JSONRPC", "0.3"](SimpleNamespace(http_url=f"{server.http_url}/mastra/a2a/bo")) as caller:
        assert output(await caller.send("hi")) == "Bo"
    for path in ("/mastra/.well-known/cy/agent-card.json", "/agents/cy/tasks", "/api/.well-known/bo/agent-card.json"):
        async with http.get(server.http_url + path) as reply:
            assert reply.status == 404


async def test_an_embedded_server_gives_the_addresses_of_its_hosts(serve, http, stack):
    server = await serve(named("Ann"), grpc=None, http=None, cors_origins=["https://app.example"])
    own = grpc.aio.server(options=server.grpc_options)
    server.add_to_grpc(own, f"127.0.0.1:{own.add_insecure_port('127.0.0.1:0')}")
    await own.start()
    stack.push_async_callback(own.stop, None)

    async def theirs(request):
        return web.json_response("theirs")

    outer, inner = web.Application(), web.Application()
    server.add_to_app(inner, "/a2a")
    inner.router.add_get("/a2a/their/tasks", theirs)
    outer.add_subapp("/outer", inner)
    base = str((await stack.enter_async_context(TestServer(outer))).make_url("/outer/a2a"))
    assert await answers(await fetch(http, base + CARD)) == ["Ann"] * 6
    async with http.get(f"{base}/their/tasks", headers={"Origin": "https://app.example"}) as reply:
        assert await reply.json() == "theirs" and "Access-Control-Allow-Origin" not in reply.headers


EVERYWHERE = {"http_url": "http://0.0.0.0:8080", "grpc_address": "0.0.0.0:50051"}
HERE = socket.gethostname()


@pytest.mark.parametrize(
    ("site", "entrance", "expected"),
    [
        (EVERYWHERE, ("http://box:8080", False), ("http://box:8080", "box:50051")),
        (EVERYWHERE, ("http://[fd00::1]:8080", False), ("http://[fd00::1]:8080", "[fd00::1]:50051")),
        (EVERYWHERE, ("http://box:9000", False), ("http://box:9000", "")),
        (EVERYWHERE, ("http://box:8080", True), ("http://box:8080", "")),
        (EVERYWHERE, None, (f"http://{HERE}:8080", f"{HERE}:50051")),
        (EVERYWHERE | {"fixed": True}, ("http://box:8080", False), (f"http://{HERE}:8080", f"{HERE}:50051")),
        (EVERYWHERE | {"grpc_address": "127.0.0.1:1"}, ("http://box:8080", False), ("http://box:8080", "")),
        (EVERYWHERE | {"public_grpc": "rpc:443"}, ("https://edge", True), ("https://edge", "rpc:443")),
        (EVERYWHERE | {"public_url": "https://edge/a/"}, ("http://box:8080", False), ("https://edge/a", "")),
        (
            {"http_url": "https://10.0.0.1:443", "grpc_address": "10.0.0.1:1"},
            ("https://box", False),
            ("https://box", "box:1"),
        ),
        ({"grpc_address": "[::]:1"}, None, ("", f"{HERE}:1")),
    ],
)
def test_the_addresses_that_a_card_gives(site, entrance, expected):
    assert Site(**site).addresses(entrance and Entrance(*entrance)) == expected


@pytest.mark.parametrize(("proxies", "believed"), [([], False), (["10.0.0.0/8"], False), (["127.0.0.0/8"], True)])
async def test_forwarded_headers_count_only_from_a_trusted_proxy(serve, http, proxies, believed):
    server = await serve(named("Ann"), trusted_proxies=proxies)
    url = server.http_url + CARD
    card = await fetch(
        http, url, X_Forwarded_Host="spoof.example, edge.example", X_Forwarded_Proto="https", X_Forwarded_Prefix="/a"
    )
    assert card["url"] == ("https://edge.example/a/" if believed else f"{server.http_url}/")
    assert (("GRPC", "1.0") in urls(card)) != believed
    card = await fetch(http, url, Forwarded='proto=https;host="edge.example:8443"')
    assert card["url"] == ("https://edge.example:8443/" if believed else f"{server.http_url}/")
    assert (await fetch(http, url, X_Forwarded_Host="a/<b>"))["url"] == f"{server.http_url}/"


def test_who_counts_as_a_proxy():
    access = Access(trusted_proxies=["10.0.0.0/8", "fd00::1"])
    assert all(map(access.is_proxy, ["10.1.2.3", "::ffff:10.1.2.3", "fd00::1"]))
    assert not any(map(access.is_proxy, ["11.0.0.1", "fd00::2", "junk", None]))


def test_which_hosts_are_foreign():
    guard = HostGuard({"agents.example", ""})
    assert all(
        map(guard.admits, ["localhost", "LOCALHOST:1", "a.localhost", "127.0.0.2:1", "[::1]:1", "agents.example:1"])
    )
    assert not any(
        map(guard.admits, ["other.example", "localhost.example", "127.0.0.1.example", "10.0.0.1", "a@localhost"])
    )


async def test_a_loopback_server_refuses_a_foreign_host(serve, http):
    server = await serve(named("Ann"), public_url="https://edge.example", allowed_hosts=["named.example"])
    for verb, path in [("GET", CARD), ("POST", "/"), ("GET", "/tasks"), ("GET", "/v1/card"), ("POST", "/api/a2a/ann")]:
        async with http.request(verb, server.http_url + path, headers={"Host": "other.example"}) as reply:
            assert reply.status == 403 and "--allow-host" in await reply.text()
    for host in ("localhost", "edge.example", "named.example:8"):
        assert (await fetch(http, server.http_url + CARD, Host=host))["url"] == "https://edge.example/"


@pytest.mark.parametrize(
    ("origins", "allowed"),
    [([], None), (["https://other.example"], None), (["https://app.example/"], "https://app.example"), (["*"], "*")],
)
async def test_cors_is_for_the_origins_named(serve, http, origins, allowed):
    url = f"{(await serve(named('Ann'), cors_origins=origins)).http_url}/message:stream"
    headers = {"Origin": "https://app.example"}
    async with http.options(url, headers=headers | {"Access-Control-Request-Headers": "a2a-version"}) as reply:
        assert reply.headers.get("Access-Control-Allow-Origin") == allowed
        assert reply.headers.get("Access-Control-Allow-Headers") == (allowed and "a2a-version")
    for body in ({"message": message("hi")}, {}):
        async with http.post(url, json=body, headers=headers) as reply:
            assert reply.headers.get("Access-Control-Allow-Origin") == allowed
            assert ("Access-Control-Allow-Credentials" in reply.headers) == (allowed == "https://app.example")


@pytest.mark.parametrize(
    "options",
    [
        {"public_url": "edge.example"},
        {"public_url": "https://edge.example/?a"},
        {"public_grpc": "a b"},
        {"mastra_prefix": "/{a}"},
        {"allowed_hosts": ["https://a"]},
        {"trusted_proxies": ["proxy"]},
        {"cors_origins": ["app.example"]},
    ],
    ids=str,
)
def test_a_wrong_option_is_refused_at_once(options):
    with pytest.raises(ConfigurationError):
        Server(named("Ann"), store="memory", **options)


async def test_the_command_takes_these_options(spawn, http):
    options = "--store memory --no-legacy --public-url https://edge.example --public-grpc edge.example:443"
    server = await spawn("examples.conformance:agent", *options.split(), "--mastra-prefix", "/m", "--allow-host", "a")
    card = await fetch(http, f"{server.http_url}/m/.well-known/conformance/agent-card.json", Host="a")
    assert list(urls(card).values()) == ["edge.example:443", "https://edge.example/", "https://edge.example"]

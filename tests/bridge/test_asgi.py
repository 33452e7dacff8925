"""What is particular to `server.asgi`. The scenario, isolation, stream and bad-input suites run over it too."""

import asyncio
import gzip
import socket
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path
from urllib.parse import quote

import aiohttp
import orjson
import pytest
from fastapi import FastAPI
from starlette.applications import Starlette
from starlette.routing import Mount

from a2a_grpc import Agent, ConfigurationError, Custom, InputRequired, Limits, MutualTls, RemoteError, Server, connect
from tests.support.asgi import hosting
from tests.support.authority import Authority
from tests.support.callers import message
from tests.support.keys import key
from tests.support.tasks import eventually

JSON = {"Content-Type": "application/json"}


def make_server(handler, auth=(), **options):
    agent = Agent("Test", "An agent under test", auth=auth)
    agent.handler(handler)
    return Server(agent, **{"grpc": None, "http": None, "store": "memory", **options})


async def test_the_hosts_lifespan_middleware_and_routes_work_beside_grpc(stack):
    async def handler(ctx):
        return f"{ctx.principal.id} {ctx.request_state.get('pool')} {ctx.request_state.get('plan')}"

    server = make_server(handler, [Custom(lambda call: call.state.get("user", "through gRPC"))], grpc="127.0.0.1:0")

    @asynccontextmanager
    async def lifespan(app):
        async with server:
            yield {"pool": "open"}

    app = FastAPI(lifespan=lifespan)
    app.get("/a2a-status")(lambda: "ours")
    app.mount("/a2a", server.asgi)

    @app.middleware("http")
    async def identify(request, proceed):
        request.state.user, request.state.plan = "ann", "gold"
        return await proceed(request)

    origin = await stack.enter_async_context(hosting(app))
    texts = {}
    for binding in ("grpc", "jsonrpc", "rest"):
        async with connect(f"{origin}/a2a", binding=binding) as client:
            texts[binding] = "".join([text async for text in client.stream("hi")])
    assert texts == {"grpc": "through gRPC None None", "jsonrpc": "ann open gold", "rest": "ann open gold"}
    async with aiohttp.ClientSession(origin) as http:
        statuses = [(await http.get(path)).status for path in ("/a2a-status", "/a2a/nothing", "/a2a/message:send")]
    assert statuses == [200, 404, 405]


async def test_it_runs_its_own_lifespan_when_it_is_the_whole_application():
    server = make_server(lambda ctx: ctx.text)
    async with hosting(server.asgi) as origin, connect(origin) as client:
        assert (await client.send("hello")).text == "hello"
    assert not server.ready


async def test_a_server_that_was_never_started_says_so(stack):
    app = Starlette(routes=[Mount("/a2a", make_server(lambda ctx: "").asgi)])
    async with connect(await stack.enter_async_context(hosting(app)) + "/a2a", retries=0) as client:
        with pytest.raises(RemoteError, match="not running"):
            await client.send("hello")


async def test_the_card_names_every_prefix_that_the_host_knows_of(stack):
    server = await stack.enter_async_context(make_server(lambda ctx: ""))
    app = Starlette(routes=[Mount("/v1", routes=[Mount("/a2a", server.asgi)])])
    origin = await stack.enter_async_context(hosting(app, root_path="/edge"))
    async with aiohttp.request("GET", f"{origin}/v1/a2a/.well-known/agent-card.json") as response:
        assert (await response.json())["url"] == f"{origin}/edge/v1/a2a/"


async def test_ids_keep_their_slashes_and_percent_signs(stack):
    server = await stack.enter_async_context(make_server(lambda ctx: ctx.tenant))
    origin = await stack.enter_async_context(hosting(Starlette(routes=[Mount("/a2a", server.asgi)])))
    async with connect(f"{origin}/a2a", binding="rest", tenant="a/b%2Fé") as client:
        assert (await client.send("hi")).text == "a/b%2Fé"


@pytest.mark.parametrize("prefix", ["/café", "/my agent", "/a,b=c", "/a?b%c"])
async def test_any_prefix_leads_back_to_the_agent(stack, prefix):
    server = await stack.enter_async_context(make_server(lambda ctx: ctx.text))
    origin = await stack.enter_async_context(hosting(Starlette(routes=[Mount(prefix, server.asgi)])))
    async with connect(origin + quote(prefix)) as client:
        assert (await client.send("hi")).text == "hi"


def test_a_signed_card_needs_a_public_url():
    with pytest.raises(ConfigurationError, match="public_url"):
        make_server(lambda ctx: "", signing_keys=[key()]).asgi  # noqa: B018


async def forever(ctx):
    await asyncio.Future()


async def test_a_caller_who_leaves_is_no_error_to_the_hosts_middleware(stack):
    server, app, ends = await stack.enter_async_context(make_server(forever, limits=Limits(grace=0))), FastAPI(), []
    app.mount("/a2a", server.asgi)

    @app.middleware("http")
    async def note(request, proceed):
        ends.append((response := await proceed(request)).status_code)
        return response

    url = await stack.enter_async_context(hosting(app)) + "/a2a/message:send"
    async with aiohttp.ClientSession() as http:
        call = asyncio.create_task(http.post(url, json={"message": message("hi")}))
        await eventually(lambda: server._engine.active)
        call.cancel()
        await eventually(lambda: ends == [503])


async def test_a_call_that_the_host_cuts_short_is_unavailable_and_not_sent_again(stack):
    server = make_server(forever, limits=Limits(grace=0))
    async with hosting(server.asgi) as origin:
        client = await stack.enter_async_context(connect(origin))
        call = asyncio.create_task(client.send("hi"))
        await eventually(lambda: server._engine.active)
    with pytest.raises(RemoteError) as raised:
        await call
    assert (raised.value.reason, raised.value.sent) == ("UNAVAILABLE", True)


async def test_what_the_middleware_said_does_not_vouch_for_a_later_run(stack):
    async def handler(ctx):
        if ctx.answer is None:
            raise InputRequired("Go on?")
        return "secret"

    server = await stack.enter_async_context(make_server(handler, [Custom(lambda call: call.state.get("user"))]))

    async def host(scope, receive, send):
        await server.asgi({**scope, "user": "ann"}, receive, send)

    origin = await stack.enter_async_context(hosting(host, lifespan="off"))
    async with connect(origin) as client, aiohttp.ClientSession(origin) as http:
        asked = await client.send("hi")
        subscription = await http.post(f"/tasks/{asked.task_id}:subscribe")
        assert (await client.send("yes", task_id=asked.task_id)).text == "secret"
        seen = await subscription.text()
    assert "subscribe anew" in seen
    assert "secret" not in seen


async def test_a_silent_stream_is_pinged_and_a_caller_who_leaves_frees_its_place(stack, clock):
    go = asyncio.Event()

    async def handler(ctx):
        await go.wait()
        return "done"

    server = make_server(handler)
    origin = await stack.enter_async_context(hosting(server.asgi))
    async with aiohttp.request("POST", f"{origin}/message:stream", json={"message": message("hi")}) as response:
        task_id = orjson.loads((await response.content.readline())[6:])["task"]["id"]
        await clock.advance(Limits().keep_alive)
        await response.content.readuntil(b": ping\n")
    await eventually(lambda: not server._engine.feeds.open_streams)
    go.set()
    async with connect(origin) as client:
        assert (await client.watch(task_id).result()).text == "done"


@pytest.mark.parametrize(
    ("text", "damage", "status"),
    [
        ("hi", bytes, 200),
        ("hi", lambda data: data[:-9], 400),
        ("hi", lambda data: data * 2, 400),
        ("x" * 9000, bytes, 413),
    ],
)
async def test_a_compressed_body_is_held_to_the_limit(stack, text, damage, status):
    origin = await stack.enter_async_context(
        hosting(make_server(lambda ctx: "", limits=Limits(request_bytes=5000)).asgi)
    )
    body = damage(gzip.compress(orjson.dumps({"message": message(text)})))
    headers = {**JSON, "Content-Encoding": "gzip"}
    async with aiohttp.request("POST", f"{origin}/message:send", data=body, headers=headers) as response:
        assert response.status == status


@pytest.mark.parametrize("error", [None, "the certificate has expired"])
async def test_a_client_certificate_counts_where_the_host_gives_and_accepts_it(stack, tmp_path, error):
    certificate, _ = Authority(tmp_path).issue("a", "a.example")
    server = make_server(lambda ctx: ctx.principal.id, [MutualTls()])

    async def host(scope, receive, send):
        tls = {"client_cert_chain": [Path(certificate).read_text()], "client_cert_error": error}
        await server.asgi({**scope, "extensions": {"tls": tls}}, receive, send)

    async with connect(await stack.enter_async_context(hosting(host))) as client:
        if error:
            with pytest.raises(RemoteError, match="UNAUTHENTICATED"):
                await client.send("hi")
        else:
            assert (await client.send("hi")).text == "a.example"


APPLICATION = """
import os
from contextlib import asynccontextmanager
from fastapi import FastAPI
from a2a_grpc import Agent, InputRequired, Server

agent = Agent("Test", "Says which process it is in")

@agent.handler
async def handler(ctx):
    yield f"{os.getpid()} "
    if ctx.answer is None:
        raise InputRequired("Go on?")

server = Server(agent, http=None, grpc=os.environ["GRPC"], share_ports=True)

@asynccontextmanager
async def lifespan(app):
    async with server:
        yield

app = FastAPI(lifespan=lifespan)
app.mount("/a2a", server.asgi)
"""


async def test_two_workers_share_their_tasks_and_the_grpc_port(tmp_path, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as other:
        port, grpc_port = (each.getsockname()[1] for each in (one, other))
    (tmp_path / "app.py").write_text(APPLICATION)
    monkeypatch.setenv("GRPC", f"127.0.0.1:{grpc_port}")
    command = [sys.executable, "-m", "uvicorn", "app:app", "--workers", "2", "--port", str(port)]
    with (log := tmp_path / "log").open("wb") as output, subprocess.Popen(command, cwd=tmp_path, stderr=output) as host:
        try:
            await eventually(lambda: log.read_text().count("startup complete") == 2, 60)
            for _ in range(200):  # until a task has been answered in the other process
                async with connect(url := f"http://127.0.0.1:{port}/a2a", binding="rest") as client:
                    asked = await client.send("hi")
                async with connect(url, binding="grpc") as client:
                    if len(processes := set((await client.send("yes", task_id=asked.task_id)).text.split())) == 2:
                        break
            assert len(processes) == 2
        finally:
            host.terminate()
    assert log.read_text().count("shutdown complete") == 2

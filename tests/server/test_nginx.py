"""Runs examples/deploy/nginx.conf, with only its ports and its idle timeout changed."""

import asyncio
import socket
import subprocess
from contextlib import ExitStack, suppress
from types import SimpleNamespace

import pytest

from a2a_grpc import Limits, connect
from tests.support.callers import GrpcCaller, JsonRpcCaller
from tests.support.process import ROOT
from tests.support.programs import need
from tests.support.tasks import chunks, eventually, output, reaches, state

IDLE_SECONDS = 2

MAIN = """
daemon off; master_process off; pid nginx.pid; error_log stderr;
events {}
http {
    access_log off;
    client_body_temp_path a; proxy_temp_path b; fastcgi_temp_path c; uwsgi_temp_path d; scgi_temp_path e;
    include site.conf;
}
"""


@pytest.fixture
def proxied(serve, stack, tmp_path):
    """Serves a handler behind nginx, and gives the addresses to call."""
    program = need("nginx", "nginx")

    async def proxied(handler, **limits):
        with ExitStack() as held:
            http, rpc = (held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname() for _ in range(2))
            front = SimpleNamespace(http_url=f"http://localhost:{http[1]}/agents/poet/")
            front.grpc_address = f"localhost:{rpc[1]}"
            server = await serve(
                handler, limits=Limits(**limits), public_url=front.http_url, public_grpc=front.grpc_address
            )
        site = (ROOT / "examples/deploy/nginx.conf").read_text()
        for old, new in {
            "127.0.0.1:8000": f"127.0.0.1:{http[1]}",
            "127.0.0.1:8001": f"127.0.0.1:{rpc[1]}",
            "127.0.0.1:8080": server.http_url.removeprefix("http://"),
            "127.0.0.1:50051": server.grpc_address,
            "_read_timeout 60s": f"_read_timeout {IDLE_SECONDS}s",
        }.items():
            assert old in site
            site = site.replace(old, new)
        (tmp_path / "site.conf").write_text(site)
        (tmp_path / "nginx.conf").write_text(MAIN)
        nginx = subprocess.Popen([program, "-p", tmp_path, "-c", "nginx.conf"])
        stack.callback(nginx.wait)
        stack.callback(nginx.kill)

        def listening():
            assert nginx.poll() is None
            with suppress(OSError), socket.create_connection(rpc):
                return True

        await eventually(listening)
        return front

    return proxied


async def pensive(ctx):
    yield "before"
    if ctx.text == "think":
        await asyncio.sleep(IDLE_SECONDS * 2)
    yield "after"


def on_both_bindings(front, scenario):
    async def on(kind):
        async with kind(front) as caller:
            await scenario(caller)

    return asyncio.gather(on(GrpcCaller), on(JsonRpcCaller))


@pytest.mark.parametrize("binding", ["grpc", "jsonrpc", "rest"])
async def test_the_card_leads_through_the_proxy(proxied, binding):
    front = await proxied(pensive)
    async with JsonRpcCaller(front) as caller:
        card = await (await caller.session.get(f"{front.http_url}.well-known/agent-card.json")).json()
    urls = {interface["url"].rstrip("/") for interface in card["supportedInterfaces"]}
    assert urls == {front.grpc_address, front.http_url.rstrip("/")}
    async with connect(front.http_url, binding=binding) as client:
        assert (await client.send("hello")).text == "beforeafter"


async def test_pings_carry_a_stream_through_silence_and_past_the_connection_age(proxied):
    async def scenario(caller):
        async with caller.send_stream("think") as stream:
            events = [await anext(stream)]
            while not chunks(events):
                events.append(await anext(stream))
            assert state(await caller.get(events[0]["task"]["id"])) == "WORKING"  # so nothing was buffered
            events += [event async for event in stream]
        assert chunks(events) == ["before", "after"] and state(events[-1]) == "COMPLETED"
        assert output(await caller.send("x" * 2_000_000)) == "beforeafter"

    await on_both_bindings(await proxied(pensive, keep_alive=0.25, connection_age=1), scenario)


async def test_without_pings_nginx_cuts_a_silent_stream_and_the_task_goes_on(proxied):
    async def scenario(caller):
        events = []
        with pytest.raises(Exception, match=r"RST_STREAM|payload is not completed"):
            async with caller.send_stream("think") as stream:
                async for event in stream:
                    events.append(event)
        assert chunks(events) == ["before"]
        assert output(await reaches(caller, events[0]["task"]["id"], "COMPLETED")) == "beforeafter"

    await on_both_bindings(await proxied(pensive, keep_alive=60), scenario)


async def test_pings_do_not_save_a_blocking_call(proxied):
    async def scenario(caller):
        with pytest.raises(Exception, match="504"):
            await caller.send("think")
        (task,) = (await caller.list(pageSize=1))["tasks"]
        await reaches(caller, task["id"], "COMPLETED")

    await on_both_bindings(await proxied(pensive, keep_alive=0.25), scenario)

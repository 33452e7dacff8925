"""Connections, with each engine at each end."""

import asyncio
import os
import ssl
import subprocess
import sys
from collections import Counter
from contextlib import suppress
from itertools import count
from tempfile import TemporaryDirectory

import pytest

from a2a_grpc import Limits, MutualTls, Server, Tls, connect
from a2a_grpc.client.network import Network, Origin
from a2a_grpc.errors import ConfigurationError, RemoteError
from a2a_grpc.limits import TLS_RELOAD_SECONDS
from tests.support.authority import Authority
from tests.support.callers import GrpcCaller
from tests.support.frames import A2A, NO_ERROR, dial, grpc_fields, prefixed, send_request
from tests.support.guarded import anonymous, guarded
from tests.support.process import ROOT
from tests.support.puppet import Puppet
from tests.support.tasks import eventually, output

both_clients = pytest.mark.parametrize("client_engine", ["grpcio", "nghttp2"], ids=lambda name: f"from-{name}")


async def echo(ctx):
    return ctx.text


async def test_a_silent_connection_is_pinged_and_a_dead_one_is_closed(serve, stack, monkeypatch):
    for module in ("rpc.on_grpcio", "http2.connection"):  # gRPC's core keeps its own time
        monkeypatch.setattr(f"a2a_grpc.{module}.PING_TIMEOUT_SECONDS", 1)
    server = await serve(Puppet().handler, limits=Limits(keep_alive=0.1))
    healthy, dead = [await dial(stack, server.grpc_address) for _ in range(2)]
    dead.answers_pings = False
    reply = dead.open(grpc_fields(A2A + "SendStreamingMessage"), prefixed(send_request("go")))
    await dead.until(lambda: dead.lost)
    await eventually(lambda: server._engine.feeds.open_streams == 0)
    await healthy.until(lambda: len(healthy.pings) > 3)
    await healthy.settle()
    assert reply.data and reply.fields.get("grpc-status") != "0"


async def test_an_old_connection_is_told_twice_and_takes_what_was_on_its_way(serve, stack):
    server = await serve(echo, limits=Limits(connection_age=0.3))
    peer = await dial(stack, server.grpc_address)
    peer.answers_pings = False
    await peer.until(lambda: peer.goaways)
    assert peer.goaways == [(2**31 - 1, NO_ERROR)]
    reply = await peer.ask(grpc_fields(A2A + "SendMessage"), prefixed(send_request("late")))
    peer.answer_pings()
    await peer.until(lambda: peer.goaways[1:])
    assert reply.status == 0 and peer.goaways[1:] == [(reply.id, NO_ERROR)]


@both_clients
async def test_no_call_is_lost_or_repeated_while_connections_age(serve, client_engine):
    runs, numbers, connections = Counter(), count(), set()

    async def handler(ctx):
        runs[ctx.text] += 1
        yield ctx.text

    def note(call, proceed):
        connections.add(call.source.peer() if hasattr(call.source, "peer") else call.source)
        return proceed()

    async def keep_calling(client, streaming):
        while len(connections) < 8:
            text = str(next(numbers))
            if streaming:
                async with client.stream(text) as stream:
                    assert "".join([chunk async for chunk in stream]) == text
            else:
                assert (await client.send(text)).text == text

    server = await serve(handler, limits=Limits(connection_age=0.1))
    server._dispatcher.interceptors.append(note)
    async with connect(server.grpc_url, grpc_engine=client_engine, retries=0) as client:
        await asyncio.gather(*(keep_calling(client, streaming) for streaming in [False, True] * 4))
    assert runs == Counter(map(str, range(next(numbers))))


@both_clients
async def test_mutual_tls_and_a_renewed_certificate(serve, tmp_path, client_engine, clock):
    ca, new_ca = Authority(tmp_path), Authority(tmp_path, "new")
    server = await serve(guarded(MutualTls()), tls=Tls(*ca.server(), ca.path))
    cert, key = ca.issue("a", "a.example")

    async def who(**options):
        async with connect(server.grpc_url, grpc_engine=client_engine, retries=0, **options) as client:
            return (await client.send("hello")).text

    async def renewed():
        with suppress(RemoteError):
            return await who(ca=new_ca.path, cert=cert, key=key)

    assert await who(ca=ca.path, cert=cert, key=key) == "mtls/a.example"
    for options in ({"ca": ca.path}, {"ca": new_ca.path, "cert": cert, "key": key}):
        with pytest.raises(RemoteError) as caught:
            await who(**options)
        assert not caught.value.sent
    assert caught.value.reason == "TLS_FAILED"
    new_ca.server()
    assert await clock.until(renewed, TLS_RELOAD_SECONDS) == "mtls/a.example"


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3], ids=["1.2", "1.3"])
async def test_alpn_settles_on_http2(serve, stack, tmp_path, version):
    server = await serve(echo, tls=Tls(*(ca := Authority(tmp_path)).server()))
    context = ca.http_client()
    context.maximum_version = version
    context.set_alpn_protocols(["http/1.1", "h2"])
    peer = await dial(stack, server.grpc_address, ssl=context)
    assert peer.transport.get_extra_info("ssl_object").selected_alpn_protocol() == "h2"


async def test_a_unix_socket_serves_grpc(serve, stack):
    server = await serve(echo, grpc=f"unix:{stack.enter_context(TemporaryDirectory())}/grpc")
    async with GrpcCaller(server) as caller:
        assert output(await caller.send("hello")) == "hello"


async def test_workers_share_the_port_and_the_first_line_names_the_engine(chores, sqlite_url, engine):
    server = await chores("--workers", "2", "--store", sqlite_url, "--grpc-engine", engine)
    assert f"gRPC engine: {engine}" in server.log
    workers = set()

    async def both_have_answered():
        async with GrpcCaller(server) as caller:
            workers.add(output(await caller.send("hello")))
        return len(workers) == 2

    await eventually(both_have_answered)


# Nothing below opens a socket.


def chosen(**options):
    """By a server, and by a client."""
    origin = Origin.parse("grpc://127.0.0.1:1")
    return {Server(anonymous, store="memory", **options).grpc_engine, Network(**options).engine_for(origin)}


@pytest.fixture
def environment(monkeypatch):
    monkeypatch.setattr(os, "environ", {})
    return os.environ


def test_the_environment_changes_only_what_auto_means(environment):
    assert chosen() == {"nghttp2"} and chosen(grpc_engine="grpcio") == {"grpcio"}
    environment["A2A_GRPC_ENGINE"] = "grpcio"
    assert chosen() == {"grpcio"} and chosen(grpc_engine="nghttp2") == {"nghttp2"}
    environment["A2A_GRPC_ENGINE"] = "fast"
    with pytest.raises(ConfigurationError, match="no gRPC engine 'fast', which A2A_GRPC_ENGINE names"):
        chosen()


def test_an_unknown_engine_is_refused_at_once():
    with pytest.raises(ConfigurationError, match="no gRPC engine 'quic'; there are"):
        Server(anonymous, store="memory", grpc_engine="quic")
    with pytest.raises(ConfigurationError, match="no gRPC engine 'quic'; there are"):
        connect("grpc://127.0.0.1:1", grpc_engine="quic")


def test_only_grpcio_goes_through_a_proxy(environment):
    environment["https_proxy"] = "http://proxy.example"
    assert Network().engine_for(Origin.parse("grpcs://agent.example")) == "grpcio"
    assert Network().engine_for(Origin.parse("grpc://127.0.0.1:1")) == "nghttp2"


def test_without_ngh2_what_needs_it_is_refused(environment, monkeypatch):
    monkeypatch.setitem(sys.modules, "ngh2", None)
    assert chosen() == {"grpcio"}
    with pytest.raises(ConfigurationError, match="needs the extra `fast`"):
        Server(anonymous, store="memory", grpc_engine="nghttp2")
    with pytest.raises(ConfigurationError, match="needs the extra `fast`"):
        connect("grpc://127.0.0.1:1", grpc_engine="nghttp2")
    with pytest.raises(ConfigurationError, match="only on the nghttp2 engine"):
        Server(anonymous, store="memory", grpc="127.0.0.1:1", http="127.0.0.1:1")


async def test_without_ngh2_a_process_serves_and_calls():
    program = """
import asyncio, sys
sys.modules["ngh2"] = None
from a2a_grpc import Server, connect
from tests.support.guarded import anonymous

async def main():
    async with Server(anonymous, store="memory", grpc="127.0.0.1:0", http="127.0.0.1:0") as server:
        async with connect(server.grpc_url) as client:
            print(server.grpc_engine, (await client.send("hello")).text)

asyncio.run(main())
"""
    command, env = [sys.executable, "-c", program], os.environ | {"A2A_GRPC_ENGINE": "auto"}
    done = await asyncio.to_thread(subprocess.run, command, cwd=ROOT, env=env, capture_output=True, text=True)
    assert done.stdout == "grpcio nobody\n", done.stderr

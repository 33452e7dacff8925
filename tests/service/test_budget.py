"""Large requests and replies share one allowance, on every listener."""

import asyncio
import gc
import gzip
import json
import socket

import grpc
import pytest

from a2a_grpc import Agent, File, Limits
from a2a_grpc import types as pb
from a2a_grpc.http2.server import Request
from a2a_grpc.limits import BUDGET_WAIT_SECONDS, MIB, STALL_SECONDS
from tests.support.asgi import both_carriers as carrier  # noqa: F401
from tests.support.callers import GrpcCaller, JsonRpcCaller, message, post
from tests.support.engines import alive, one_port
from tests.support.frames import dial, grpc_fields, prefixed
from tests.support.tasks import eventually, output, reaches, refused

LARGE = 12 * MIB  # more than sockets hold


async def measure(ctx):
    return str(len(ctx.text))


def hoarder():
    agent, go = Agent("Hoarder", "Makes a large file, and works on"), asyncio.Event()

    @agent.handler
    async def make(ctx):
        yield File(ctx.text.encode() * LARGE)
        await ctx.flush()
        await go.wait()

    return agent, go


async def request(stack, server, line, *headers, body=b""):
    """Sends the start of one, and reads nothing."""
    host, _, prefix = server.http_url.removeprefix("http://").partition("/")
    sock = socket.socket()
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    sock.connect(("127.0.0.1", int(host.rpartition(":")[2])))
    reader, writer = await asyncio.open_connection(sock=sock)
    stack.callback(writer.transport.abort)
    verb, path = line.split()
    head = [f"{verb} {prefix and '/' + prefix}{path} HTTP/1.1", f"Host: {host}", "Content-Type: application/json"]
    writer.write("\r\n".join([*head, *headers, "", ""]).encode() + body)
    return reader, writer


def budget(server):
    return server._dispatcher.budget


async def test_an_upload_that_stops_is_refused_at_its_deadline(serve, stack, clock):
    server = await serve(measure)
    reader, _ = await request(stack, server, "POST /message:send", f"Content-Length: {MIB}", body=b"{")
    await eventually(lambda: budget(server).used == MIB)
    began = clock.monotonic()
    await clock.until(lambda: budget(server).used == 0)
    assert b" 408 " in await reader.readline()
    assert clock.monotonic() - began > Limits().upload - 1


async def test_the_time_for_which_the_loop_is_blocked_does_not_count_against_an_upload(serve, stack, clock):
    server = await serve(measure, limits=Limits(lease=3600))
    body = json.dumps({"message": message("x" * MIB)}).encode()
    reader, writer = await request(stack, server, "POST /message:send", f"Content-Length: {len(body)}", body=body[:1])
    await eventually(lambda: budget(server).used)
    await clock.advance(Limits().upload * 1.5)
    writer.write(body[1:])
    assert b" 200 " in await reader.readline()


@pytest.mark.parametrize("engine", ["grpcio", "nghttp2"])
async def test_a_grpc_request_that_never_comes_is_refused_at_its_deadline(serve, engine):
    server = await serve(measure, grpc_engine=engine, limits=Limits(upload=1.5))
    async with GrpcCaller(server) as caller:
        calls = []
        for _ in range(3):  # each has a deadline of its own, with other calls between them
            calls.append(caller.channel.stream_unary("/lf.a2a.v1.A2AService/SendMessage")())
            assert output(await caller.send("four")) == "4"
        calls.append(caller.channel.stream_unary("/grpc.health.v1.Health/Check")())
        calls.pop(0).cancel()
        for call in calls:
            assert await call.code() is grpc.StatusCode.UNAVAILABLE
            assert "1.5 seconds" in await call.details()


async def test_a_compressed_upload_counts_for_what_it_becomes(serve, stack):
    server, packed = await serve(measure), gzip.compress(b" " * 4 * MIB)[:-8]
    headers = "Content-Encoding: gzip", f"Content-Length: {len(packed) + 8}"
    _, writer = await request(stack, server, "POST /message:send", *headers, body=packed)
    await eventually(lambda: budget(server).used > 3 * MIB)
    writer.transport.abort()
    await eventually(lambda: budget(server).used == 0)


async def test_a_stalled_upload_gives_way_and_small_calls_never_wait(serve, stack, connect, clock):
    clock.stop()
    server = await serve(measure, limits=Limits(in_flight_bytes=2 * MIB))
    reader, _ = await request(stack, server, "POST /message:send", f"Content-Length: {2 * MIB}", body=b"{")
    await eventually(lambda: budget(server).used)
    waiting = asyncio.create_task((caller := connect(server)).send("x" * MIB))
    assert output(await caller.send("abc")) == "3" and not waiting.done()
    await clock.advance(STALL_SECONDS)
    assert output(await waiting) == str(MIB)
    assert b" 408 " in await reader.readline()


async def test_an_upload_that_finds_no_room_is_refused(serve, stack, clock):
    clock.stop()
    server = await serve(measure, limits=Limits(in_flight_bytes=4 * MIB))
    _, writer = await request(stack, server, "POST /message:send", f"Content-Length: {4 * MIB}", body=b"{")
    await eventually(lambda: budget(server).used)
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": {"message": message("x" * MIB)}})
    waiting = asyncio.create_task(post(server, body.encode()))

    async def refused_while_the_other_moves():
        writer.write(b" " * (MIB // 8))
        return (await asyncio.wait([waiting], timeout=0.05))[0]

    await clock.until(refused_while_the_other_moves, BUDGET_WAIT_SECONDS / 10)
    status, reply = waiting.result()
    assert status == 429 and f"{4 * MIB} bytes in flight" in reply["error"]["message"]


async def test_many_uploads_at_once_take_turns(serve, connect):
    caller = connect(server := await serve(measure, limits=Limits(in_flight_bytes=3 * MIB)))
    tasks = await asyncio.gather(*(caller.send("x" * MIB) for _ in range(8)))
    assert [output(task) for task in tasks] == [str(MIB)] * 8
    await eventually(lambda: budget(server).used == 0)


async def test_one_request_may_be_larger_than_the_whole_budget(serve, connect):
    caller = connect(await serve(measure, limits=Limits(in_flight_bytes=MIB)))
    assert output(await caller.send("x" * 2 * MIB)) == str(2 * MIB)


async def test_an_open_stream_keeps_no_room_for_its_request(serve, connect):
    """Its first event repeats the request, and would otherwise wait for the room that its own call holds."""

    async def idle(ctx):
        await asyncio.Future()

    caller = connect(server := await serve(idle, limits=Limits(in_flight_bytes=MIB)))
    async with caller.send_stream("x" * 2 * MIB) as stream:
        assert "task" in await anext(stream)
        await eventually(lambda: budget(server).used == 0)


async def test_stalled_subscribers_share_one_copy(serve, stack):
    server = await serve(hoarder()[0])
    async with JsonRpcCaller(server) as caller:
        task_id = (await caller.start("x"))["id"]
        await eventually(lambda: server._engine.owned[task_id].head.size > LARGE)
    writers = [(await request(stack, server, f"GET /tasks/{task_id}:subscribe"))[1] for _ in range(4)]
    await eventually(lambda: len(budget(server)._shares) == 4)
    assert len({id(share.data) for share in budget(server)._shares}) == 1
    held = budget(server).used
    assert LARGE < held < 2 * LARGE
    for left, writer in enumerate(writers, 1):
        assert budget(server).used == held
        writer.transport.abort()
        await eventually(lambda left=left: len(budget(server)._shares) == 4 - left)
    assert budget(server).used == 0


async def test_a_stalled_reader_is_cut_off_for_one_that_reads(serve, stack, connect, clock):
    agent, go = hoarder()
    go.set()
    caller = connect(server := await serve(agent, limits=Limits(in_flight_bytes=20 * MIB)))
    first, second = [(await caller.start(letter))["id"] for letter in "xy"]
    whole = await reaches(caller, second, "COMPLETED")
    await eventually(lambda: budget(server).used == 0)
    reader, _ = await request(stack, server, f"GET /tasks/{first}")
    await eventually(lambda: budget(server).used)
    (share,), moved = budget(server)._shares, None
    while moved != share.moved:  # until the socket's buffers are full
        moved = share.moved
        await clock.advance(STALL_SECONDS)
        await asyncio.sleep(0.1)
    assert await caller.get(second) == whole
    with pytest.raises((asyncio.IncompleteReadError, ConnectionError)):
        await reader.readexactly(LARGE)


async def test_a_reply_that_finds_no_room_does_not_say_that_nothing_was_done(serve, stack, clock):
    clock.stop()
    agent, go = hoarder()
    go.set()
    server = await serve(agent, limits=Limits(in_flight_bytes=20 * MIB))
    _, writer = await request(stack, server, "POST /message:send", f"Content-Length: {15 * MIB}", body=b"{")
    await eventually(lambda: budget(server).used)
    async with JsonRpcCaller(server) as caller:
        sending = asyncio.create_task(caller.send("x"))

        async def ends_while_the_other_moves():
            writer.write(b" " * (MIB // 8))
            return (await asyncio.wait([sending], timeout=0.05))[0]

        await clock.until(ends_while_the_other_moves, BUDGET_WAIT_SECONDS / 10)
        with refused("UNAVAILABLE"):
            await sending


async def test_a_reader_that_grpcio_cannot_cut_off_keeps_its_room_and_gets_its_events(serve, stack, clock):
    agent, go = hoarder()
    server = await serve(agent, grpc_engine="grpcio", limits=Limits(in_flight_bytes=LARGE + MIB))
    caller = stack.push_async_exit(GrpcCaller(server, [("grpc.http2.bdp_probe", 0)]))
    task_id = (await caller.start("x"))["id"]
    await eventually(lambda: server._engine.owned[task_id].head.size > LARGE)
    subscribe = caller.channel.unary_stream("/lf.a2a.v1.A2AService/SubscribeToTask")
    stalled = subscribe(pb.SubscribeToTaskRequest(id=task_id).SerializeToString())
    await eventually(lambda: budget(server).used)
    await clock.advance(STALL_SECONDS)
    await request(stack, server, "POST /message:send", f"Content-Length: {2 * MIB}", body=b"{")
    await clock.advance(1)
    go.set()
    assert len([event async for event in stalled]) == 2


@pytest.mark.parametrize("carrier", ["aiohttp"])
async def test_calls_that_are_given_up_leave_nothing_for_the_collector(serve, stack):
    server = await serve(hoarder()[0], **one_port(stack))
    peer = await dial(stack, server.grpc_address)
    json_fields = [*grpc_fields("/message:send")[:4], ("content-type", "application/json")]
    gc.collect()
    gc.disable()
    stack.callback(gc.enable)
    for fields in (grpc_fields("/lf.a2a.v1.A2AService/SendMessage"), json_fields):
        await peer.upload(reply := peer.open(fields, end=False), prefixed(bytes(MIB))[: MIB // 2])
        await eventually(lambda: budget(server).used)
        peer.reset(reply.id)
        await eventually(lambda: not alive(Request), 5)

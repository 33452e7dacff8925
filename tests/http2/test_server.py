"""What our own HTTP/2 server does about clients that misbehave."""

import asyncio
import gzip
import socket
import ssl
import tracemalloc
from contextlib import nullcontext, suppress

import pytest

from a2a_grpc import Limits, Tls
from a2a_grpc import types as pb
from a2a_grpc.http2.server import Request, ServerConnection
from a2a_grpc.limits import KIB, LAME_DUCK_SECONDS, MIB, PING_TIMEOUT_SECONDS
from tests.support import frames
from tests.support.authority import Authority
from tests.support.engines import alive, all_freed, one_port
from tests.support.frames import A2A, Peer, dial, frame, grpc_fields, http_fields, prefixed, send_request
from tests.support.puppet import Puppet
from tests.support.tasks import eventually

SEND, STREAM, GET = A2A + "SendMessage", A2A + "SendStreamingMessage", A2A + "GetTask"
EMPTY = prefixed(b"")


async def echo(ctx):
    return ctx.text


async def is_served(peer):
    return (await peer.ask(grpc_fields(SEND), prefixed(send_request("hello")))).status == 0


async def narrow(stack, server, **options):
    """A peer whose server can write little that it has not read. Also gives the server's end."""
    host, _, port = server.grpc_address.partition(":")
    (sock := socket.socket()).setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 32 * KIB)
    sock.connect((host, int(port)))
    peer = await dial(stack, "", sock=sock, **options)
    [far] = alive(ServerConnection)
    far.transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 32 * KIB)
    return peer, far


@pytest.fixture
def traced():
    tracemalloc.start()
    yield lambda: tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()


async def test_what_is_not_a_grpc_call_is_refused(serve, stack):
    peer = await dial(stack, (await serve(echo)).grpc_address)
    page, head = [await peer.ask(http_fields(method, "/")) for method in ("GET", "HEAD")]
    assert (page.fields[":status"], head.fields[":status"], head.data) == ("415", "415", b"") and b"gRPC" in page.data
    assert (await peer.ask(http_fields("GET", SEND, {"content-type": "application/grpc"}))).status == 12
    assert (await peer.ask(grpc_fields(SEND, {"grpc-timeout": "soon"}), EMPTY)).status == 3
    assert (await peer.ask(grpc_fields(SEND), prefixed(send_request("twice")) * 2)).status == 3
    refused = await peer.ask(grpc_fields(SEND, {"grpc-encoding": "snappy"}), prefixed(b"x", 1))
    assert refused.status == 12 and "gzip" in refused.fields["grpc-accept-encoding"]


async def test_a_request_may_end_with_trailers(serve, stack):
    peer = await dial(stack, (await serve(echo)).grpc_address)
    reply = peer.open(grpc_fields(SEND), prefixed(send_request("hello")), end=False)
    await peer.settle()
    assert not reply.fields
    peer.headers(reply.id, [("x-checksum", "1")], end=True)
    assert (await peer.whole(reply)).status == 0


async def test_an_early_reply_that_waits_for_its_window_arrives_whole(serve, stack):
    peer = await dial(stack, (await serve(echo)).grpc_address, {frames.FIRST_WINDOW: 1})
    reply = peer.open(http_fields("POST", "/"), b"x", end=False)
    await peer.until(lambda: reply.data)
    await peer.settle()
    assert not alive(Request)  # so each later write has none to look through
    await peer.upload(reply, bytes(MIB))
    peer.window(reply.id, 100)
    assert (await peer.whole(reply)).ended and reply.data.endswith(b"gRPC.\n")


# Clients that reset streams.


@pytest.mark.parametrize("started", [0, 200], ids=["at once", "once started"])
async def test_resets_in_a_loop_end_only_their_own_connection(serve, stack, started):
    """Most are always reset at once, or a busy machine would stay within the rate that is allowed."""
    server = await serve(echo)
    rude, other = [await dial(stack, server.grpc_address) for _ in range(2)]
    tasks = len(asyncio.all_tasks())
    # All but the first of these blocks only refer to the table of fields, so one serves for every stream.
    block = [rude.headers_frames(rude.next_id(), grpc_fields(frames.WATCH)) for _ in range(2)]
    rude.write(b"".join(block))
    for _ in range(40):
        ids = [rude.next_id() for _ in range(1000)]
        opens = [frame(frames.HEADERS, 4, each, block[1][9:]) + frame(frames.DATA, 1, each, EMPTY) for each in ids]
        resets = [frame(frames.RESET, 0, each, frames.CANCEL.to_bytes(4)) for each in ids]
        rude.write(b"".join(opens[:started]))
        await rude.settle()
        rude.write(b"".join([*resets[:started], *map(bytes.__add__, opens[started:], resets[started:])]))
        await rude.settle()
        assert await is_served(other) and len(asyncio.all_tasks()) < tasks + 20
        if rude.goaways:
            break
    assert rude.goaways and not other.goaways
    rude.close()
    other.close()
    await all_freed()


async def test_uploads_that_are_refused_in_the_middle_of_a_frame_do_not_choke_their_connection(serve, stack):
    """Unless it is retired, the library loses a part of its window each time, and in the end takes no more data."""
    peer = await dial(stack, (await serve(echo)).grpc_address)
    data = bytes(frames.FRAME_BYTES)
    for _ in range(2000):
        refused = peer.streams[stream := peer.next_id()]
        peer.write(peer.headers_frames(stream, grpc_fields("/no/Such")) + frame(frames.DATA, 0, stream, data)[:-1])
        await peer.until(lambda refused=refused: refused.reset is not None)
        peer.write(b"\0")
        if peer.goaways:
            break
    assert peer.goaways[0][1] == frames.NO_ERROR


# Clients that never end a request.


async def test_a_request_that_never_ends_is_refused_in_time(serve, stack, clock):
    clock.stop()
    peer = await dial(stack, (await serve(echo, limits=Limits(keep_alive=1000))).grpc_address)
    replies = [peer.open(grpc_fields(SEND), body, end=False) for body in (None, b"\0", prefixed(send_request("a")))]
    assert await is_served(peer)
    for _ in range(int(Limits().upload) + 1):
        await clock.advance(1)
    await peer.until(lambda: all(reply.reset == frames.NO_ERROR for reply in replies))
    assert {reply.status for reply in replies} == {14} and not alive(Request)


async def test_unfinished_requests_are_bounded_for_each_connection(serve, stack, monkeypatch):
    monkeypatch.setattr("a2a_grpc.http2.server.CONNECTION_BYTES", MIB)
    server = await serve(echo)
    rude, other = [await dial(stack, server.grpc_address) for _ in range(2)]
    rude.answers_pings = False
    replies = [rude.open(grpc_fields(SEND, {"x-large": "x" * 2000}), end=False) for _ in range(1000)]
    await rude.settle()
    assert {reply.reset for reply in replies[:200]} == {None} and rude.goaways
    assert {reply.reset for reply in replies[256:]} == {frames.REFUSED}
    assert await is_served(other)
    rude.close()
    other.close()
    await all_freed()


MESSAGE = send_request("x" * (MIB - KIB)).SerializeToString()
JSON = {"content-type": "application/json", "content-encoding": "gzip"}
UNFINISHED = {
    "plain": (grpc_fields(SEND), prefixed(MESSAGE)),
    "gzip": (grpc_fields(SEND, {"grpc-encoding": "gzip"}), prefixed(gzip.compress(MESSAGE), 1)),
    "json": (http_fields("POST", "/message:send", JSON), gzip.compress(b" " * len(MESSAGE))),
}


@pytest.mark.parametrize("kind", UNFINISHED)
async def test_their_bodies_count_against_the_budget(serve, stack, kind):
    server = await serve(lambda ctx: "done", limits=Limits(in_flight_bytes=4 * MIB), **one_port(stack))
    peer, (fields, body) = await dial(stack, server.grpc_address), UNFINISHED[kind]
    replies = []
    for _ in range(4):
        replies.append(peer.open(fields, end=False))
        await peer.upload(replies[-1], body)
        await peer.settle()
    assert 3 * MIB < server._dispatcher.budget.used <= 4 * MIB
    assert await is_served(peer)

    for reply in replies:
        peer.reset(reply.id)
    await eventually(lambda: server._dispatcher.budget.used == 0)
    await peer.upload(again := peer.open(grpc_fields(SEND), end=False), prefixed(MESSAGE), end=True)
    assert (await peer.whole(again)).status == 0


async def test_a_client_cannot_send_more_than_is_read(serve, stack):
    """Reflection reads its next question only when there is room for the answer."""
    peer = await dial(stack, (await serve(echo)).grpc_address, {frames.FIRST_WINDOW: 0})
    questions, reply, sent = prefixed(b"\x3a\0") * 2000, peer.open(grpc_fields(frames.REFLECT), end=False), 0
    while peer.room(reply.id) >= len(questions):
        peer.data(reply.id, questions)
        await peer.settle()
        assert (sent := sent + len(questions)) < 256 * KIB


async def test_anonymous_streams_hold_little_for_the_few_bytes_that_they_cost(serve, stack, traced):
    peer = await dial(stack, (await serve(echo)).grpc_address, {frames.FIRST_WINDOW: 0})
    repeated = grpc_fields(frames.WATCH) + [("x-large", "x" * 3000)] * 30
    inflating = prefixed(gzip.compress(b"\x22\xe0\xd4\x03" + b"x" * 60_000), 1) * 300
    for _ in range(100):
        reply = peer.open(repeated, EMPTY)
        await peer.until(lambda reply=reply: reply.fields)
    reply = peer.open(grpc_fields(frames.REFLECT, {"grpc-encoding": "gzip"}), inflating)
    await peer.until(lambda: reply.fields)
    assert traced() < 6 * MIB


# Clients that stop reading.


@pytest.mark.parametrize("secure", [False, True], ids=["plain", "tls"])
async def test_a_client_that_stops_reading_costs_little_and_loses_nothing(serve, stack, tmp_path, secure):
    ca, puppet = Authority(tmp_path), Puppet()
    server = await serve(puppet.handler, tls=Tls(*ca.server()) if secure else None)
    tls = {"ssl": ca.http_client(), "server_hostname": "localhost"} if secure else {}
    peer, far = await narrow(stack, server, **tls)
    reply = peer.open(grpc_fields(STREAM), prefixed(send_request("go")))
    await peer.until(lambda: reply.data)
    peer.transport.pause_reading()
    puppet.say(*(words := [f"{number:09} " * 2000 for number in range(400)]), None)

    other = await dial(stack, server.grpc_address, **tls)
    get = prefixed(pb.GetTaskRequest(id=reply.messages(pb.StreamResponse)[0].task.id))
    await eventually(puppet.script.empty)
    assert (await other.ask(grpc_fields(GET), get)).status == 0
    assert 0 < far.transport.get_write_buffer_size() + far.h2.queued_body_size() < 2 * MIB

    peer.transport.resume_reading()
    events = (await peer.whole(reply)).messages(pb.StreamResponse)
    parts = (part.text for event in events for part in event.artifact_update.artifact.parts)
    assert "".join(parts) == "".join(words) and reply.status == 0


async def test_unread_replies_are_bounded_for_each_connection(serve, stack, monkeypatch):
    monkeypatch.setattr("a2a_grpc.http2.server.CONNECTION_BYTES", MIB)
    peer = await dial(stack, (await serve(lambda ctx: "x" * 100 * KIB)).grpc_address, {frames.FIRST_WINDOW: 0})
    replies = []
    while not peer.goaways:
        assert len(replies) < 12
        replies.append(peer.open(grpc_fields(SEND), prefixed(send_request("go"))))
        await peer.until(lambda: replies[-1].fields or peer.goaways)
    peer.write(frames.settings_frame({frames.FIRST_WINDOW: MIB}))
    assert [(await peer.whole(reply)).status for reply in replies[:-1]] == [0] * 11
    assert replies[-1].reset == frames.REFUSED


async def test_streams_that_were_opened_beforehand_do_not_get_around_that(serve, stack, monkeypatch):
    monkeypatch.setattr("a2a_grpc.http2.server.CONNECTION_BYTES", MIB)
    peer = await dial(stack, (await serve(echo)).grpc_address, {frames.FIRST_WINDOW: 0})
    for reply in [peer.open(grpc_fields(frames.REFLECT), end=False) for _ in range(200)]:
        await peer.settle()
        peer.data(reply.id, prefixed(b"\x22\x0elf.a2a.v1.Task") * 2, end=True)
    assert (await peer.whole(reply)).status == 14
    assert alive(ServerConnection)[0].h2.queued_body_size() < 1.5 * MIB


async def stalled(serve, stack, **options):
    peer, far = await narrow(stack, await serve(lambda ctx: "x" * (MIB - KIB), **options))
    peer.transport.pause_reading()
    replies = [peer.open(grpc_fields(SEND), prefixed(send_request("go"))) for _ in range(4)]
    await eventually(lambda: far.transport.get_write_buffer_size() and len(far.streams) == 4)
    return peer, far, replies


async def test_one_that_only_writes_is_not_read_until_it_reads(serve, stack):
    """Each of its frames could leave an answer waiting."""
    peer, far, replies = await stalled(serve, stack)
    peer.write(frame(0xFA, 0, 0, bytes(frames.FRAME_BYTES)) * 100)
    await eventually(lambda: not far.transport.is_reading(), 5)
    last = peer.open(grpc_fields(frames.CHECK), EMPTY)
    peer.transport.resume_reading()
    assert [(await peer.whole(reply)).status for reply in (*replies, last)] == [0] * 5


async def test_one_that_never_reads_again_is_cut_off(serve, stack, clock):
    _, far, _ = await stalled(serve, stack)
    await clock.until(far.lost.done, PING_TIMEOUT_SECONDS / 4)
    del far
    await all_freed()


async def test_one_that_reads_slowly_is_not(serve, stack, clock):
    clock.stop()
    peer, far, replies = await stalled(serve, stack)
    peer.answers_pings = False  # as if they were still behind the data

    def arrived():
        return sum(len(reply.data) for reply in replies)

    for _ in range(8):
        peer.transport.resume_reading()
        enough = arrived() + 350 * KIB
        await peer.until(lambda enough=enough: arrived() > enough)
        peer.transport.pause_reading()
        for _ in range(3):
            await clock.advance(PING_TIMEOUT_SECONDS / 4)
    assert not far.lost.done()


async def test_one_that_never_speaks_is_cut_off(serve, stack, clock):
    for options in ({}, one_port(stack)):
        host, _, port = (await serve(echo, **options)).grpc_address.partition(":")
        reader, writer = await asyncio.open_connection(host, port)
        stack.callback(writer.close)
        await clock.until(asyncio.ensure_future(reader.read()).done, 10)


# Retiring a connection.


async def test_ignoring_the_ping_does_not_keep_an_old_connection_in_use(serve, stack, clock):
    clock.stop()
    server = await serve(Puppet().handler, limits=Limits(connection_age=10, keep_alive=1000))
    peer = await dial(stack, server.grpc_address)
    peer.answers_pings = False
    reply = peer.open(grpc_fields(STREAM), prefixed(send_request("go")))
    await peer.until(lambda: reply.data)
    for seconds in (10, PING_TIMEOUT_SECONDS):
        await clock.advance(seconds)
        await peer.settle()
    assert peer.goaways == [(frames.LARGEST, 0), (reply.id, 0)] and reply.reset is None


async def test_repeating_its_answer_brings_no_more_frames(serve, stack):
    peer = await dial(stack, (await serve(Puppet().handler, limits=Limits(connection_age=0.2))).grpc_address)
    peer.open(grpc_fields(STREAM), prefixed(send_request("go")))
    await peer.until(lambda: len(peer.goaways) == 2)
    peer.answer_pings()
    await peer.settle()
    assert len(peer.goaways) == 2


async def test_a_client_may_vanish_as_its_connection_ends(serve, stack):
    server = await serve(echo)
    for _ in range(20):
        peer = await dial(stack, server.grpc_address)
        await peer.settle()
        peer.write(frame(frames.PING, 0, 0, bytes(8)))
        peer.goaway(0)
        peer.close()
    await all_freed()


@pytest.mark.parametrize("shared", [False, True], ids=["own port", "one port"])
@pytest.mark.parametrize("stopped", [False, True], ids=["draining", "stopped"])
async def test_a_handshake_that_ends_late_does_not_escape_a_stop(serve, stack, tmp_path, monkeypatch, shared, stopped):
    monkeypatch.setattr("a2a_grpc.server.listeners.LAME_DUCK_SECONDS", LAME_DUCK_SECONDS / 100)
    ca, puppet, loop = Authority(tmp_path), Puppet(), asyncio.get_running_loop()
    server = await serve(puppet.handler, tls=Tls(*ca.server()), **(one_port(stack) if shared else {}))
    late = socket.create_connection(("127.0.0.1", server.listeners.grpc.port))
    early = await dial(stack, server.grpc_address, ssl=ca.http_client())
    early.open(grpc_fields(STREAM), prefixed(send_request("go")))
    await eventually(lambda: puppet.runs)
    stopping = asyncio.create_task(server.stop(30))
    await early.until(lambda: early.goaways)
    if stopped:
        puppet.say(None)
        await early.whole(early.streams[1])
        early.close()
        await stopping

    with suppress(ConnectionError, ssl.SSLError) if stopped else nullcontext():
        _, peer = await loop.create_connection(Peer, sock=late, ssl=ca.http_client(), server_hostname="localhost")
        stack.callback(peer.close)
        await eventually(lambda: peer.lost if stopped else peer.goaways, 5)
        peer.close()
    early.close()
    puppet.say(None)
    await stopping

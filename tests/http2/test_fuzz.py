"""Random frames, split at random. `nothing_escapes` judges each test. A2A_FUZZ_ROUNDS makes a run longer."""

import asyncio
import gzip
import json
import os
from base64 import b64encode
from contextlib import AsyncExitStack
from random import Random

import pytest

from a2a_grpc import Limits, Tls, connect
from a2a_grpc import types as pb
from a2a_grpc.client.network import Network
from a2a_grpc.client.transports import open_transport
from a2a_grpc.errors import RemoteError
from a2a_grpc.protocol.wire.operations import OPERATIONS
from tests.support import frames
from tests.support.authority import Authority
from tests.support.callers import message
from tests.support.engines import all_freed, one_port
from tests.support.frames import A2A, MockServer, dial, frame, grpc_fields, http_fields, prefixed, send_request

ROUNDS = int(os.environ.get("A2A_FUZZ_ROUNDS", "80"))
NAMES = [
    *("grpc-timeout", "grpc-encoding", "content-type", "content-encoding", "content-length", "expect", "te", "host"),
    *("cookie", "origin", "a2a-version", "a2a-extensions", "a2a-tenant", "x-bin", "authorization", "accept"),
    *("if-none-match", "x-forwarded-host", ":path", ":method", ":authority"),
]
VALUES = [
    *b"1n 1m 5m 99999999H 0S gzip identity 0 7 100-continue 1.0 0.3 HEAD OPTIONS CONNECT".split(),
    *b"* / // /%ff%00 /?%=&a [ \xff\xfe /\xff /tasks/\xff%41 /tasks?contextId=\xff application/grpc-web-text".split(),
    *(b"", b"x" * 9000),
]
NUMBERS = [0, 1, 5, 100, 16384, 65535, frames.LARGEST]


async def talk(ctx):
    for _ in range(3):
        yield "x" * (50_000 if ctx.text == "long" else 5)
        await asyncio.sleep(0.001)


def spoiled(random, data):
    place = random.randrange(len(data) + 1)
    changes = data[:place], data[:place] + random.randbytes(1) + data[place + 1 :], data * 2, b""
    return random.choice(changes) if random.random() < 0.2 else data


def any_request(random):
    send, plain = send_request(text := random.choice(["long", "short"])), {"content-type": "application/json"}
    body = json.dumps({"message": message(text)}).encode()
    fields, body = random.choice(
        [
            (grpc_fields(A2A + "SendMessage"), prefixed(send)),
            (grpc_fields(A2A + "SendStreamingMessage"), prefixed(send)),
            (grpc_fields(A2A + "SendStreamingMessage", {"grpc-timeout": "3m"}), prefixed(send)),
            (grpc_fields(A2A + "ListTasks", {"grpc-encoding": "gzip"}), prefixed(gzip.compress(b"\x20\x01"), 1)),
            (grpc_fields(random.choice([frames.CHECK, frames.WATCH])), prefixed(b"")),
            (grpc_fields(frames.REFLECT), prefixed(b"\x22\x0elf.a2a.v1.Task") * 3),
            (http_fields("POST", random.choice(["/message:send", "/message:stream", "/"]), plain), body),
            (http_fields("GET", random.choice(["/.well-known/agent-card.json", "/tasks"])), b""),
            (
                http_fields("POST", A2A + "SendMessage", {"content-type": "application/grpc-web-text"}),
                b64encode(prefixed(send)),
            ),
        ]
    )
    changes = {random.choice(NAMES): random.choice(VALUES) for _ in range(random.choice([0, 0, 1, 3]))}
    return list((dict(fields) | changes).items()), spoiled(random, body)


def any_frame(random, stream):
    """Most are allowed, so that a connection lasts."""
    number = random.choice(NUMBERS)
    if random.random() < 0.1:
        payload = random.randbytes(random.choice([0, 4, 5, 8, 30]))
        return frame(random.randrange(18), random.randrange(64), random.choice([0, stream]), payload)
    return random.choice(
        [
            frame(frames.RESET, 0, stream, random.choice([0, 7, 8, 99]).to_bytes(4)),
            frame(frames.WINDOW, 0, stream, (number or 1).to_bytes(4)),
            frames.settings_frame({frames.FIRST_WINDOW: min(number, 100_000)}),
            frame(frames.PING, random.randrange(2), 0, b"retiring"),
            frame(frames.GOAWAY, 0, 0, bytes(8)) if random.random() < 0.2 else b"",
        ]
    )


async def dribble(random, peer, data):
    while data:
        size = random.choice([1, 9, 40, 500, len(data)])
        peer.write(data[:size])
        data = data[size:]
        await asyncio.sleep(0.001 if random.random() < 0.03 else 0)


async def pester(random, peer):
    unsent, streams = {}, []
    for _ in range(random.randrange(1, 12)):
        data = b""
        for _ in range(random.randrange(1, 6)):
            if not streams or random.random() < 0.3:
                streams.append(stream := peer.next_id())
                fields, unsent[stream] = any_request(random)
                data += peer.headers_frames(stream, fields, end=not unsent[stream])
            elif unsent and random.random() < 0.75:
                body = unsent.pop(stream := random.choice(list(unsent)))
                if rest := body[(size := random.choice([3, 20, 999, 999, 999])) :]:
                    unsent[stream] = rest
                data += frame(frames.DATA, not rest, stream, body[:size]) if body else b""
            else:
                data += any_frame(random, random.choice(streams))
        await dribble(random, peer, data)
    await asyncio.sleep(random.choice([0, 0.002, 0.02]))
    random.choice([peer.close, peer.transport.close])()


@pytest.mark.parametrize("kind", ["own port", "one port", "one port with TLS"])
async def test_the_server_goes_on_serving(serve, stack, tmp_path, kind):
    options, ca = {} if kind == "own port" else one_port(stack), Authority(tmp_path) if "TLS" in kind else None
    limits = Limits(connection_age=0.03, keep_alive=0.01, upload=0.02, keep_finished=1)
    server = await serve(talk, limits=limits, tls=ca and Tls(*ca.server()), cors_origins=["*"], **options)
    context, statuses = ca and ca.http_client(), set()

    async def visit(seed):
        random = Random(seed)
        async with AsyncExitStack() as held:
            peer = await dial(held, server.grpc_address, {frames.FIRST_WINDOW: random.choice(NUMBERS)}, ssl=context)
            await pester(random, peer)
        statuses.update(each.fields.get("grpc-status") or each.fields.get(":status") for each in peer.streams.values())

    for first in range(0, ROUNDS, 8):
        await asyncio.gather(*map(visit, range(first, first + 8)))
    assert statuses >= {"0", "3", "12"} and not statuses & {"2", "13", "500"}
    async with connect(server.grpc_url, ca=ca and ca.path, grpc_engine="nghttp2") as client:
        assert (await client.send("short")).text == "x" * 15
    await all_freed()
    assert server._engine.feeds.open_streams == 0


async def test_the_client_gives_the_whole_reply_or_an_error(stack):
    events = [pb.StreamResponse(task={"id": "x" * size}) for size in (1, 300, 20)]
    body, writers, outcomes = b"".join(map(prefixed, events)), [], set()
    first = len(prefixed(events[0]))

    def script(peer, stream):
        random = Random(len(server.requests))
        sent = body[: random.choice([len(body), len(body), first, 100, len(body) - 1])]
        data = peer.headers_frames(stream, [(":status", "200"), ("content-type", "application/grpc")])
        for start in range(0, len(sent), size := random.choice([1, 7, 100, 999])):
            data += frame(frames.DATA, 0, stream, sent[start : start + size])
            data += any_frame(random, stream) if random.random() < size / 900 else b""
        status = (
            "0" if len(sent) != first else random.choice(["14", "00", "", "0x0"])
        )  # that cut is between two messages
        data += peer.headers_frames(stream, [("grpc-status", status)], end=True)
        writers.append(asyncio.create_task(answer(random, peer, data)))

    async def answer(random, peer, data):
        await dribble(random, peer, data[: random.choice([len(data), len(data), random.randrange(len(data))])])
        peer.transport.close()

    server = await stack.enter_async_context(MockServer(script))
    interface = pb.AgentInterface(url=server.url, protocol_binding="GRPC", protocol_version="1.0")
    for _ in range(ROUNDS):
        transport, found, before = open_transport(interface, Network(grpc_engine="nghttp2")), [], len(server.requests)
        try:
            async for event in transport.stream(OPERATIONS["SendStreamingMessage"], send_request("go"), {}, 10):
                found.append(event)
        except RemoteError as error:
            assert found == events[: len(found)] and (error.sent or not found)
            outcomes.add("error")
        else:
            assert found == events
            outcomes.add("whole")
        await transport.close()
        await asyncio.gather(*writers)
        writers.clear()
        assert len(server.requests) == before + 1  # each reply begins with headers, so none is asked for again
    assert outcomes == {"error", "whole"}

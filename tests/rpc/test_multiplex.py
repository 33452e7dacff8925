"""Many calls on one stream."""

import asyncio

import grpc
import pytest

import a2a_grpc
from a2a_grpc import Agent, Bearer, InputRequired, Limits
from a2a_grpc._pb.multiplex_pb2 import Replies, Request, Requests
from a2a_grpc.client.transports.multiplex import _SHARED_STREAM_SECONDS
from a2a_grpc.errors import ConfigurationError, RemoteError
from a2a_grpc.limits import MULTIPLEX_CALLS, MULTIPLEX_REQUEST_BYTES
from a2a_grpc.protocol.wire.multiplex import METHOD, SERVICE
from tests.support.callers import GrpcCaller

ALICE, BOB = "alice-token-0123456789", "bob-token-01234567890"


async def handler(ctx):
    if ctx.text == "ask":
        raise InputRequired("?")
    if ctx.text == "hang":
        await asyncio.Event().wait()
    return f"{ctx.principal.id if ctx.principal else ''}:{ctx.text}"


@pytest.fixture
def start(serve, stack):
    async def start(agent=handler, **options):
        server = await serve(agent, **{"multiplex": True, **options})
        return server, await stack.enter_async_context(
            a2a_grpc.connect(server.http_url, binding="multiplex", retries=0)
        )

    return start


@pytest.fixture
def carried(monkeypatch):
    """Counts the calls that came on a shared stream."""
    calls, rpc = [], a2a_grpc.rpc.multiplex.Rpc
    monkeypatch.setattr("a2a_grpc.rpc.multiplex.Rpc", lambda *arguments: calls.append(1) or rpc(*arguments))
    return calls


async def test_replies_reach_their_own_callers_and_a_slow_call_holds_up_none(start, carried):
    _, client = await start()
    hanging = asyncio.create_task(client.send("hang"))
    runs = await asyncio.gather(*(client.send(str(number)) for number in range(MULTIPLEX_CALLS + 50)))
    assert [run.text for run in runs] == [f":{number}" for number in range(len(runs))]
    assert len(carried) == MULTIPLEX_CALLS  # the rest went as plain gRPC
    hanging.cancel()


async def test_every_kind_of_call_works(start):
    _, client = await start()
    run = await client.send("ask")
    assert "".join([text async for text in run.stream_reply("on")]) == ":on"
    assert (await client.send("x" * 1_000_000)).text == ":" + "x" * 1_000_000
    first, again = [await client.send("once", idempotency_key="k") for _ in range(2)]
    assert first.task_id == again.task_id and len([each async for each in client.tasks()]) == 3
    with pytest.raises(TimeoutError):
        await client.send("hang", timeout=0.05)


async def test_errors_and_limits_are_those_of_plain_grpc(start):
    server, client = await start(limits=Limits(task_bytes=1000))
    async with a2a_grpc.connect(server.grpc_url) as plain:
        for attempt in (lambda c: c.get("x"), lambda c: c.get("\0"), lambda c: c.send("x" * 2000)):
            seen = []
            for each in (client, plain):
                with pytest.raises(RemoteError) as caught:
                    await attempt(each)
                seen.append((caught.value.reason, str(caught.value)))
            assert seen[0] == seen[1]


async def test_each_call_is_authenticated_and_isolated(start, carried):
    agent = Agent("Guarded", "Knows its callers", auth=[Bearer({"alice": ALICE, "bob": BOB})])
    agent.handler(handler)
    _, client = await start(agent)
    alice, bob = await asyncio.gather(client.send("a", credentials=ALICE), client.send("b", credentials=BOB))
    assert (alice.text, bob.text) == ("alice:a", "bob:b")
    for options, reason in [({"credentials": BOB}, "TASK_NOT_FOUND"), ({}, "UNAUTHENTICATED")]:
        with pytest.raises(RemoteError) as caught:
            await client.get(alice.task_id, **options)
        assert caught.value.reason == reason
    assert caught.value.challenge.startswith("Bearer") and len(carried) == 4


async def test_a_stream_is_renewed_while_its_calls_finish(start, clock):
    async def slow(ctx):
        await clock.advance(_SHARED_STREAM_SECONDS)
        return ctx.text

    _, client = await start(slow)
    assert [(await client.send(text)).text for text in "abc"] == list("abc")


async def test_calls_fail_when_the_server_goes(start):
    server, client = await start()
    await client.send("a")
    await server.stop(0)
    with pytest.raises(RemoteError) as caught:
        await client.send("b")
    assert caught.value.reason == "UNAVAILABLE"


async def test_it_is_offered_only_when_asked_for(start):
    with pytest.raises(RemoteError, match="no multiplex interface"):
        await start(multiplex=False)


async def test_it_needs_a_request_limit_that_a_whole_frame_fits(start):
    with pytest.raises(ConfigurationError, match="request limit"):
        await start(limits=Limits(request_bytes=100_000))
    _, client = await start(limits=Limits(request_bytes=MULTIPLEX_REQUEST_BYTES))
    assert len(await asyncio.gather(*(client.send("x" * 65_000) for _ in range(9)))) == 9


async def test_bad_frames(serve):
    async with GrpcCaller(await serve(handler, multiplex=True)) as caller:
        carry = caller.channel.stream_stream(f"/{SERVICE}/{METHOD}", response_deserializer=Replies.FromString)
        bad = [Request(id=1, method="SubscribeToTask"), Request(id=2, method="GetTask", body=b"\xff")]
        replies = [
            each async for frame in carry([Requests(requests=bad).SerializeToString()]) for each in frame.replies
        ]
        assert b"METHOD_NOT_FOUND" in replies[0].status and b"PARSE_ERROR" in replies[1].status

        flood = Requests(requests=[Request(method="GetTask")] * (MULTIPLEX_CALLS + 1)).SerializeToString()
        for frame, code in [(b"\xff", grpc.StatusCode.INVALID_ARGUMENT), (flood, grpc.StatusCode.RESOURCE_EXHAUSTED)]:
            call = carry()
            await call.write(frame)
            assert await call.code() == code

"""No event is lost or repeated, whatever a reader does."""

import asyncio
import gc
import re
import tracemalloc

import pytest

from a2a_grpc import Agent, Limits
from a2a_grpc import types as pb
from a2a_grpc.auth.call import Call
from a2a_grpc.limits import MERGED_EVENTS_BURST, MERGED_EVENTS_PER_SECOND, MERGED_TICK_SECONDS, MIB
from a2a_grpc.protocol.wire.formats import PROTOBUF
from tests.support.asgi import both_carriers as carrier  # noqa: F401
from tests.support.callers import JsonRpcCaller, RestCaller
from tests.support.tasks import chunks, collect, eventually, output, reaches, refused, state, streamed_output


def numbers(count, width=0):
    return [f"{number:0{width}}," for number in range(count)]


@pytest.mark.parametrize("seen", range(1, 7))
async def test_a_dropped_stream_resumes_with_no_gap_or_repeat(serve, connect, store_url, seen):
    resubscribed = asyncio.Event()

    async def handler(ctx):
        for index, chunk in enumerate(numbers(12)):
            yield chunk
            await (resubscribed.wait() if index == 9 else asyncio.sleep(0.001))

    server = await serve(handler, store_url)
    first = connect(server)
    async with first.send_stream("go") as stream:
        before = [await anext(stream) for _ in range(seen)]
    await first.close()

    async with connect(server).subscribe(before[0]["task"]["id"]) as stream:
        after = [await anext(stream)]
        resubscribed.set()
        after += [event async for event in stream]
    assert output(after[0]["task"]).startswith(streamed_output(before))
    assert streamed_output(after) == "".join(numbers(12))
    assert state(after[-1]) == "COMPLETED"


async def test_subscribers_who_join_at_any_moment_all_get_the_whole_output(serve, connect, store_url):
    joined = asyncio.Event()
    produced = []

    async def handler(ctx):
        while not joined.is_set():
            produced.append(f"{len(produced)},")
            yield produced[-1]
            await asyncio.sleep(0.0005)

    caller = connect(await serve(handler, store_url))
    task, streams = await caller.start("go"), []
    for _ in range(15):
        stream = caller.stream("SubscribeToTask", {"id": task["id"]})
        streams.append((await anext(stream), stream))
    joined.set()
    for first, stream in streams:
        assert streamed_output([first, *[event async for event in stream]]) == "".join(produced)


async def test_a_paused_reader_gets_everything_and_delays_nobody(serve, connect, store_url):
    expected = numbers(20_000, width=300)

    async def handler(ctx):
        for chunk in expected:
            yield chunk

    server = await serve(handler, store_url)
    async with connect(server).send_stream("go") as stream:
        task_id = (await anext(stream))["task"]["id"]
        async with JsonRpcCaller(server) as other:
            await eventually(lambda: finished(other))
            assert output(await other.get(task_id)) == "".join(expected)
        events = [event async for event in stream]
    assert chunks(events) == expected and state(events[-1]) == "COMPLETED"


async def finished(caller):
    return (await caller.list(status="TASK_STATE_COMPLETED"))["tasks"]


async def test_a_paused_reader_holds_bounded_memory(serve, sqlite_url):
    async def handler(ctx):
        for number in range(20_000):
            yield f"{number:01000}"

    server = await serve(handler, sqlite_url)
    request = pb.SendMessageRequest(message=pb.Message(message_id="1", role=pb.ROLE_USER, parts=[pb.Part(text="go")]))
    async with JsonRpcCaller(server) as caller:
        await finished(caller)
        tracemalloc.start()
        try:
            with await server.service.send_streaming_message(request, Call({})) as stream:
                await eventually(lambda: finished(caller))
                gc.collect()  # the polls leave garbage, and more of it on a slow machine
                await eventually(lambda: tracemalloc.get_traced_memory()[0] < 2 * MIB, 10)  # of 20 MB
                tracemalloc.reset_peak()
                received = 0
                while (events := await stream.read(PROTOBUF)) is not None:
                    received += len(events)
                _, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    assert received >= 20_003
    assert peak < 4 * MIB


async def test_a_silent_sse_stream_gets_comments_with_no_blank_line_after_them(serve, stack, clock):
    async def handler(ctx):
        await asyncio.Event().wait()

    caller = stack.push_async_exit(RestCaller(await serve(handler)))
    task_id = (await caller.start("go"))["id"]
    async with caller.session.get(f"{caller.url}/tasks/{task_id}:subscribe") as response:
        await clock.advance(Limits().keep_alive)
        body = await asyncio.wait_for(response.content.readuntil(b": ping\n"), 30)
        await caller.cancel(task_id)
        body += await response.content.read()
    assert re.fullmatch(rb"data: .*\n\n(: ping\n)+data: .*CANCELED.*\n\n", body)


@pytest.mark.parametrize("paced_chunks", [0, 5])
async def test_an_agent_that_stops_awaiting_does_not_starve_the_server(serve, connect, paced_chunks):
    async def handler(ctx):
        for chunk in numbers(paced_chunks):
            yield chunk
            await asyncio.sleep(0.003)
        is_spinning.set()
        while True:
            yield ""

    is_spinning = asyncio.Event()
    caller = connect(await serve(handler))
    task = await caller.start("go")
    await is_spinning.wait()
    assert state(await caller.cancel(task["id"])) == "CANCELED"


async def test_an_abandoned_blocking_call_does_not_cancel_the_run(serve, connect):
    started, release = asyncio.Future(), asyncio.Event()

    async def handler(ctx):
        await ctx.flush()
        started.set_result(ctx.task_id)
        await release.wait()
        return "done"

    server = await serve(handler)
    impatient = connect(server)
    call = asyncio.create_task(impatient.send("go"))
    task_id = await started
    call.cancel()
    await impatient.close()
    await asyncio.sleep(0.05)
    release.set()
    assert output(await reaches(connect(server), task_id, "COMPLETED")) == "done"


async def test_merged_chunks_are_the_same_for_every_reader(serve, connect):
    agent, watching = Agent("Merger", "Merges", merge_chunks=True), asyncio.Event()

    @agent.handler
    async def handler(ctx):
        await watching.wait()
        for chunk in numbers(500):
            yield chunk

    caller = connect(await serve(agent))
    async with caller.send_stream("go") as one, caller.subscribe((await anext(one))["task"]["id"]) as two:
        await anext(two)
        watching.set()
        first, second = chunks([event async for event in one]), chunks([event async for event in two])
    assert first == second and "".join(first) == "".join(numbers(500)) and len(first) < 250


def book_up(server, clock):
    """Takes the slots of the next two seconds, which do not pass. Gives the time of the last."""
    clock.stop()
    for _ in range(MERGED_EVENTS_BURST + 2 * MERGED_EVENTS_PER_SECOND):
        slot = server._engine.pacer.book(lambda: None)
    return slot.when()


async def test_under_load_merging_agents_wait_their_turn_but_not_to_flush_or_end(serve, clock):
    agent = Agent("Merger", "Merges", merge_chunks=True)

    @agent.handler
    async def handler(ctx):
        for word in ("ab", "cd"):
            await ctx.flush()
            for letter in word:
                yield letter
                await clock.advance(0.01)

    async with JsonRpcCaller(server := await serve(agent)) as caller:
        book_up(server, clock)
        assert chunks(await collect(caller.send_stream("go"))) == ["ab", "cd"]


async def test_slots_that_merging_agents_did_not_wait_for_delay_nobody(serve, clock):
    agent = Agent("Merger", "Merges", merge_chunks=True)

    @agent.handler
    async def handler(ctx):
        for _ in range(500):
            yield "x"
            await ctx.flush()

    async with JsonRpcCaller(server := await serve(agent)) as caller:
        last = book_up(server, clock)
        await caller.send("go")
    assert server._engine.pacer.book(lambda: None).when() - last < 1.5 * MERGED_TICK_SECONDS  # 500 slots are five ticks


async def test_streams_are_limited_and_a_closed_one_frees_its_place(serve, connect):
    async def handler(ctx):
        await asyncio.Event().wait()

    server = await serve(handler, limits=Limits(streams=1))
    holder, caller = connect(server), connect(server)
    task = await caller.start("go")
    async with holder.subscribe(task["id"]) as stream:
        await anext(stream)
        with refused("RESOURCE_EXHAUSTED"):
            await collect(caller.send_stream("go"))
    await holder.close()

    async def subscribes():
        try:
            async with caller.subscribe(task["id"]) as stream:
                return await anext(stream)
        except Exception:
            return None

    assert state(await eventually(subscribes)) == "WORKING"

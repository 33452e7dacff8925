import asyncio
from collections import Counter

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from a2a_grpc import Limits
from a2a_grpc.engine.backlog import Backlog
from a2a_grpc.errors import Overloaded
from a2a_grpc.limits import BACKLOG_PATIENCE
from a2a_grpc.store.memory import MemoryStore
from tests.support.callers import GrpcCaller, JsonRpcCaller, Refused
from tests.support.tasks import eventually, state


def after(sizes, seconds=1):
    """A Backlog that has seen a listener's queue at these sizes, `seconds` apart."""
    backlog = Backlog(Limits(), lambda: 0)
    backlog.queues.append(iter([0, *sizes]).__next__)
    for step in range(len(sizes) + 1):
        backlog.look(step * seconds)
    return backlog


@pytest.mark.parametrize(
    ("sizes", "sheds"),
    [
        ([2000] * 60, False),  # a closed loop of callers
        (list(range(10_000, 0, -1000)), False),  # a burst
        ([4000, 8000, 10_000, 8000, 6000, 4000, 0], False),  # one that takes a while to arrive
        ([5000, 5000, 0] * 10, False),
        ([*range(1000, 10_001, 1000), 9000, 8000, 7000], False),  # on a slow machine
        (list(range(0, 8000, 500)), True),
        ([4000, 8000, 12_000, 16_000], True),
        ([5000] * 11, True),
    ],
)
def test_only_a_backlog_that_does_not_drain_is_overload(sizes, sheds):
    assert after(sizes).shedding == sheds


def test_a_burst_that_stalls_the_loop_is_not_overload():
    assert not after([10_000, 10_000, 10_000], seconds=5).shedding


def test_waves_that_fall_between_looks_are_seen():
    unstored = 0
    backlog = Backlog(Limits(), lambda: unstored)
    for second in range(11):
        unstored = 5000
        backlog.admit()
        unstored = 0
        backlog.look(second)
    assert backlog.shedding


def test_shedding_refuses_just_the_excess_and_then_ends():
    backlog, refusals = after([5000] * 11), 0
    for _ in range(5000):
        try:
            backlog.admit()
        except Overloaded:
            refusals += 1
    assert refusals == 4900
    backlog.queues.clear()
    backlog.look(12)
    assert backlog.shedding
    backlog.look(13 + BACKLOG_PATIENCE)
    assert not backlog.shedding


async def press(caller, text, callers):
    """Keeps that many calls open until some are refused. Gives a count of the outcomes."""
    outcomes = Counter()

    async def keep_calling():
        while not outcomes["RESOURCE_EXHAUSTED"]:
            try:
                outcome = state(await caller.send(text))
            except Refused as refusal:
                outcome = refusal.reason
            outcomes[outcome] += 1

    async with asyncio.timeout(60):
        await asyncio.gather(*(keep_calling() for _ in range(callers)))
    return outcomes


@pytest.mark.parametrize("kind", [GrpcCaller, JsonRpcCaller])
async def test_arrivals_that_outrun_the_cpu_are_refused(chores, kind):
    server = await chores("--store", "memory", "--max-backlog", "40", "--max-runs", "300")
    async with kind(server) as caller:
        outcomes = await press(caller, "work 0.002", 200)
        assert outcomes.keys() == {"COMPLETED", "RESOURCE_EXHAUSTED"}
        await eventually(lambda: "Overloaded" in server.log)
        assert (await caller.list())["totalSize"] == outcomes["COMPLETED"]  # a refusal leaves nothing behind


async def test_arrivals_that_outrun_the_store_are_refused(serve, monkeypatch):
    class SlowStore(MemoryStore):
        async def commit(self, writes):
            await asyncio.sleep(0.05)
            return await super().commit(writes)

    async def quick(ctx):
        return "done"

    monkeypatch.setattr("a2a_grpc.engine.backlog.BACKLOG_PATIENCE", 0.3)
    server = await serve(quick, SlowStore(), limits=Limits(backlog=20, runs=300))
    async with JsonRpcCaller(server) as caller:
        assert (await press(caller, "hello", 200)).keys() == {"COMPLETED", "RESOURCE_EXHAUSTED"}
        await eventually(lambda: not server._engine.backlog.shedding)
        tasks = await asyncio.gather(*(caller.send("hello") for _ in range(20)))
        assert {state(task) for task in tasks} == {"COMPLETED"}


async def test_grpc_is_not_asked_for_its_queue_while_calls_are_sparse(serve, monkeypatch):
    async def quick(ctx):
        return "done"

    queue, asked = (server := await serve(quick)).listeners._grpc.queue, []
    monkeypatch.setattr(queue, "count", lambda: asked.append(1) or 0)
    async with GrpcCaller(server) as caller:
        for _ in range(3):
            await asyncio.gather(caller.send("hello"), queue.watch(server._engine.backlog))
    assert not asked


async def test_open_calls_are_not_a_backlog(serve, stack):
    async def idle(ctx):
        await asyncio.Future()

    server = await serve(idle)
    caller = await stack.enter_async_context(GrpcCaller(server))
    silent = asyncio.Event()

    async def no_body():
        await silent.wait()
        yield b""

    health = health_pb2_grpc.HealthStub(caller.channel)
    calls = [caller.channel.stream_unary("/lf.a2a.v1.A2AService/GetTask")(no_body()) for _ in range(20)]
    for _ in range(20):
        await anext(await stack.enter_async_context(caller.send_stream("hello")))
        calls.append(watch := health.Watch(health_pb2.HealthCheckRequest()))
        await watch.read()
        with pytest.raises(grpc.aio.AioRpcError):
            await caller.channel.unary_unary("/no.Such/Method")(b"")

    def is_empty():
        return server.listeners._grpc.queue.count() == 0

    await eventually(is_empty)
    for call in calls:
        call.cancel()
    await eventually(is_empty)
    await server.stop(0)
    assert is_empty()

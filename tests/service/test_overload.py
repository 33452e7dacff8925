"""Under overload, a task that has waited too long to start is refused."""

import asyncio
import time
from collections import Counter

import pytest

from a2a_grpc import Agent, Limits
from a2a_grpc.store.memory import MemoryStore
from tests.support.callers import GrpcCaller, JsonRpcCaller, Refused
from tests.support.tasks import eventually, state

PATIENT, HASTY = 3600, 0.21  # for the default itself, `serve` would be patient


async def press(caller, text, callers, headers=lambda: None):
    """Keeps that many calls open until some are refused. Gives a count of the outcomes."""
    outcomes = Counter()

    async def keep_calling():
        while not outcomes["RESOURCE_EXHAUSTED"]:
            try:
                outcome = state(await caller.send(text, headers=headers()))
            except Refused as refusal:
                outcome = refusal.reason
            outcomes[outcome] += 1

    async with asyncio.timeout(60):
        await asyncio.gather(*(keep_calling() for _ in range(callers)))
    return outcomes


@pytest.mark.parametrize("kind", [GrpcCaller, JsonRpcCaller])
@pytest.mark.parametrize("keyed", [False, True])
async def test_arrivals_that_outrun_the_cpu_are_refused(chores, sqlite_url, kind, keyed):
    """With a retry key, the handler runs only after its task's first commit."""
    server = await chores("--store", sqlite_url)
    async with kind(server) as caller:
        outcomes = await press(caller, "work 0.005", 200, lambda: keyed and {"Idempotency-Key": str(time.time_ns())})
        assert outcomes.keys() == {"COMPLETED", "RESOURCE_EXHAUSTED"}
        await eventually(lambda: "Overloaded" in server.log)
        assert (await caller.list())["totalSize"] == outcomes["COMPLETED"]  # a refusal leaves nothing behind


class SlowStore(MemoryStore):
    largest = 0

    async def commit(self, writes, appends):
        self.largest = max(self.largest, len(writes))
        await asyncio.sleep(0.05)
        return await super().commit(writes, appends)


async def quick(ctx):
    return "done"


async def test_arrivals_that_outrun_the_store_are_refused_until_they_slow_down(serve, caplog):
    async def is_over():
        return state(await caller.send("hello")) == "COMPLETED" and "The overload is over" in caplog.text

    async with JsonRpcCaller(await serve(quick, store := SlowStore(), limits=Limits(wait=HASTY, backlog=20))) as caller:
        assert (await press(caller, "hello", 300)).keys() == {"COMPLETED", "RESOURCE_EXHAUSTED"}
        await eventually(is_over)
    assert store.largest <= 20


async def test_a_refused_crowd_is_told_to_come_back_over_time(serve):
    server = await serve(quick, limits=Limits(wait=HASTY))
    server._engine.deferred = -1000  # as if that many waited for the store
    crowd = [server._dispatcher.admission.wait(0) for _ in range(2000)]
    hints = Counter(refusal.retry_after for refusal in await asyncio.gather(*crowd, return_exceptions=True))
    server._engine.deferred = 0
    assert min(hints) == 1
    assert max(hints.values()) < 500


@pytest.mark.parametrize("kind", [GrpcCaller, JsonRpcCaller])
async def test_callers_are_served_however_slowly_within_the_wait(serve, kind):
    async def slow(ctx):
        time.sleep(0.005)

    async with kind(await serve(slow, limits=Limits(wait=PATIENT, backlog=5))) as caller:
        tasks = await asyncio.gather(*(caller.send("hello") for _ in range(200)))
    assert {state(task) for task in tasks} == {"COMPLETED"}


async def test_one_pause_of_the_loop_is_no_overload(serve):
    async def pauses(ctx):
        time.sleep(0.5 if ctx.text == "20" else 0)

    async with GrpcCaller(await serve(pauses, limits=Limits(wait=HASTY))) as caller:
        tasks = await asyncio.gather(*(caller.send(str(number)) for number in range(100)))
    assert {state(task) for task in tasks} == {"COMPLETED"}


async def test_the_time_that_a_burst_takes_to_arrive_does_not_slow_its_start(serve):
    admission = (await serve(quick))._dispatcher.admission
    window, burst = admission._window, asyncio.gather(*(admission.wait(0) for _ in range(10)))
    for _ in range(2):
        await asyncio.sleep(0)
    time.sleep(0.1)  # as a listener takes to accept a thousand connections
    await burst
    assert admission._window == window


async def test_reads_and_cancels_do_not_wait_behind_new_tasks(serve, stack):
    async def idle(ctx):
        await asyncio.Future()

    server = await serve(idle, limits=Limits(wait=PATIENT))
    caller = await stack.enter_async_context(GrpcCaller(server))
    task = await caller.start("hello")
    server._engine.deferred = -1000  # as if that many waited for the store
    waiting = asyncio.create_task(caller.start("hello"))
    await eventually(lambda: server._dispatcher.admission.backlog > 1000)
    assert (state(await caller.get(task["id"])), state(await caller.cancel(task["id"]))) == ("WORKING", "CANCELED")
    assert not waiting.done()
    server._engine.deferred = 0
    await waiting


async def test_runs_that_wait_for_their_agent_before_they_are_stored_are_no_backlog(serve, stack):
    agent, go = Agent("Test", "Stores nothing before its first event"), asyncio.Event()
    agent.defers_task = True

    @agent.handler
    async def late(ctx):
        await go.wait()
        return "done"

    server = await serve(agent, limits=Limits(backlog=1))
    caller = await stack.enter_async_context(GrpcCaller(server))
    sends = [asyncio.create_task(caller.send("hello")) for _ in range(3)]
    await eventually(lambda: len(server._engine.active) == 3)
    go.set()
    assert [state(await send) for send in sends] == ["COMPLETED"] * 3

import asyncio
import socket
import time
from collections import Counter
from contextlib import suppress

import pytest

from a2a_grpc import Agent, Limits, Tls
from a2a_grpc.engine.backlog import Backlog
from a2a_grpc.errors import Overloaded
from a2a_grpc.store.memory import MemoryStore
from tests.support.callers import GrpcCaller, JsonRpcCaller, Refused
from tests.support.tasks import eventually, state
from tests.trust.authority import Authority


@pytest.fixture(autouse=True)
def soon_over(monkeypatch):
    monkeypatch.setattr("a2a_grpc.engine.backlog.BACKLOG_OVER_SECONDS", 1.0)


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr("a2a_grpc.engine.backlog.BACKLOG_PATIENCE", 0)


async def outcomes_of_queueing(count):
    backlog = Backlog(1000, lambda: 0)
    turns = [backlog.turn() for _ in range(count)]
    turns.pop().cancel()  # its caller has left
    working = asyncio.create_task(backlog.work())
    outcomes = await asyncio.gather(*turns, return_exceptions=True)
    await eventually(lambda: not backlog.queueing and not backlog.shedding)
    working.cancel()
    return [isinstance(outcome, Overloaded) for outcome in outcomes]


async def test_a_queue_within_the_limit_is_served(impatient):
    assert not any(await outcomes_of_queueing(1000))


async def test_a_longer_queue_loses_its_oldest(impatient):
    assert await outcomes_of_queueing(1001) == [True] * 901 + [False] * 99


async def test_a_burst_that_drains_in_time_is_served(monkeypatch):
    monkeypatch.setattr("a2a_grpc.engine.backlog.BACKLOG_PATIENCE", 60)
    assert not any(await outcomes_of_queueing(5000))


async def test_light_traffic_stops_queueing_once_the_loop_has_caught_up():
    backlog = Backlog(1000, lambda: 0)

    async def keep_calling():
        while backlog.queueing:
            await backlog.turn()
            await asyncio.sleep(0.001)

    working = asyncio.create_task(backlog.work())
    await backlog.turn()
    assert backlog.queueing
    await asyncio.wait_for(keep_calling(), 10)
    working.cancel()


async def test_callers_who_fit_the_limit_do_not_keep_an_overload_going(impatient, monkeypatch):
    monkeypatch.setattr("a2a_grpc.engine.backlog.BACKLOG_CUT_SECONDS", (0.1, 0.1))
    unstored = 100
    backlog = Backlog(100, lambda: unstored)
    working = asyncio.create_task(backlog.work())

    def admits():
        with suppress(Overloaded):
            backlog.admit()
            return True

    assert not admits()
    unstored = 50
    assert not admits()
    await eventually(admits)
    unstored = 100
    assert not admits()
    working.cancel()


def test_after_an_overload_retries_are_no_new_burst_but_later_bursts_are(monkeypatch):
    now = 1000.0
    monkeypatch.setattr("a2a_grpc.engine.backlog.monotonic", lambda: now)
    monkeypatch.setattr("a2a_grpc.engine.backlog.BACKLOG_OVER_SECONDS", 5.0)
    backlog = Backlog(100, lambda: 100)
    backlog.admit()
    now += 0.5
    backlog.admit()
    now += 0.6
    for _ in range(3):  # the first refusal, and then callers who wait as they were told to
        with pytest.raises(Overloaded):
            backlog.admit()
        now += 1.2
        backlog._advance()
    for _ in range(3):
        now += 2.1
        backlog._advance()
        backlog.admit()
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
        outcomes = await press(caller, "work 0.005", 200)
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


@pytest.mark.parametrize("kind", [GrpcCaller, JsonRpcCaller])
async def test_callers_within_the_limit_are_served_however_slowly(serve, kind, impatient):
    async def slow(ctx):
        time.sleep(0.005)

    async def call_twice():
        return [state(await caller.send("hello")) for _ in range(2)]

    async with kind(await serve(slow, limits=Limits(backlog=60))) as caller:
        assert await asyncio.gather(*(call_twice() for _ in range(50))) == [["COMPLETED"] * 2] * 50


async def test_a_burst_of_subscriptions_is_no_backlog(serve, stack, impatient):
    async def idle(ctx):
        await asyncio.Future()

    caller = await stack.enter_async_context(GrpcCaller(await serve(idle, limits=Limits(backlog=5))))
    task = await caller.start("hello")

    async def subscribe():
        await anext(await stack.enter_async_context(caller.subscribe(task["id"])))

    burst = asyncio.gather(*(subscribe() for _ in range(500)))
    while not burst.done():
        await caller.start("hello")
    await burst


async def test_runs_that_wait_for_their_agent_before_they_are_stored_are_no_backlog(serve, stack, impatient):
    agent, go = Agent("Test", "Stores nothing before its first event"), asyncio.Event()
    agent.defers_task = True

    @agent.handler
    async def late(ctx):
        await go.wait()
        return "done"

    server = await serve(agent, limits=Limits(backlog=1))
    caller, engine, sends = await stack.enter_async_context(GrpcCaller(server)), server._engine, []
    for _ in range(3):
        sends.append(asyncio.create_task(caller.send("hello")))
        await eventually(lambda: len(engine.active) == len(sends) and not engine.backlog.size)
    go.set()
    assert [state(await send) for send in sends] == ["COMPLETED"] * 3


async def test_a_server_without_a_temporary_folder_still_serves(serve, monkeypatch, tmp_path, caplog):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "missing"))
    async with GrpcCaller(await serve(lambda ctx: "done")) as caller:
        assert state(await caller.send("hello")) == "COMPLETED"
    assert "TMPDIR" in caplog.text


async def test_connections_that_the_loop_has_not_accepted_are_taken_at_once_and_keep_their_tls(serve, tmp_path):
    ca = Authority(tmp_path)
    server = await serve(lambda ctx: "done", tls=Tls(*ca.server()))
    listeners = server.listeners
    waiting = [socket.create_connection(("127.0.0.1", listeners.http.port)) for _ in range(5)]
    await listeners._http[0].accept_waiting()
    assert len(listeners._http[0]._opening) == 5
    for each in waiting:
        reader, writer = await asyncio.open_connection(sock=each, ssl=ca.http_client(), server_hostname="localhost")
        writer.write(b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert b"200" in await reader.readline()
        writer.close()

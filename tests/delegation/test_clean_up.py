"""No child outlives its parent, and `on_cancel` outlives its process."""

import asyncio
from contextlib import suppress

import pytest

from a2a_grpc import Agent, Bearer, Delegate, InputRequired, Limits, TaskFailed, connect, testing
from a2a_grpc.store import create_store
from tests.support.replicas import Replica, shared_url  # noqa: F401
from tests.support.tasks import eventually, reaches

LEASE = Limits(lease=0.5)


async def relay(ctx, delegate):
    await delegate.relay(ctx)


@pytest.fixture
def replica(serve, stack, shared_url):  # noqa: F811
    async def replica(agent, limits=LEASE):
        store = create_store(shared_url)
        return stack.push_async_exit(Replica(await serve(agent, store, limits=limits), store))

    return replica


async def returns_while_a_call_runs(ctx, delegate):
    await asyncio.wait([asyncio.create_task(delegate.ask(ctx, "hold", key="k"))], timeout=0.2)


async def fails_while_a_call_runs(ctx, delegate):
    await returns_while_a_call_runs(ctx, delegate)
    raise ValueError


async def asks_its_own_question(ctx, delegate):
    await asyncio.wait([asyncio.create_task(delegate.ask(ctx, "hold"))], timeout=0.2)
    raise InputRequired("Something else?")


async def stops_waiting_and_goes_on(ctx, delegate):
    with suppress(TimeoutError):
        await delegate.ask(ctx, "hold", timeout=0.2)
    await asyncio.Event().wait()


async def cancels_the_call_and_goes_on(ctx, delegate):
    with suppress(TimeoutError):
        await asyncio.wait_for(delegate.ask(ctx, "hold"), 0.2)
    await asyncio.Event().wait()


@pytest.mark.parametrize(
    "handler",
    [
        returns_while_a_call_runs,
        fails_while_a_call_runs,
        asks_its_own_question,
        stops_waiting_and_goes_on,
        cancels_the_call_and_goes_on,
    ],
)
async def test_a_child_that_the_handler_leaves_is_canceled(worker, handler):
    async with testing.connect(worker.boss(handler)) as client:
        await client.send("go", wait=False)
        await worker.reaches("CANCELED")


@pytest.mark.parametrize("has_agent", [True, False])
async def test_a_parent_that_expires(worker, replica, has_agent):
    """The server that notices need not be one that has the agent."""
    await (await replica(worker.boss(relay))).send("ask")
    await replica(worker.boss(relay, id="boss" if has_agent else "other"), Limits(keep_waiting=0.01))
    await worker.reaches("CANCELED")


@pytest.mark.parametrize("ending", ["CANCELED", "FAILED"])
@pytest.mark.parametrize("knows_child", [True, False])
async def test_a_parent_whose_process_has_stopped(worker, replica, ending, knows_child):
    """Unless it `knows_child`, it stops before it has stored the id of the child's task."""
    first, second = await replica(worker.boss(relay)), await replica(worker.boss(relay))
    first.hold("commit", lambda writes: not knows_child and worker.jobs)
    task_id = (await first.start("hold"))["id"]
    await worker.reaches("WORKING")
    first.pause()
    if ending == "CANCELED":
        await second.cancel(task_id)
    await reaches(second, task_id, ending)
    await worker.reaches("CANCELED")
    await eventually(lambda: no_notes(second.store, task_id))


async def no_notes(store, task_id):
    return not await store.notes(task_id)


async def test_a_retried_parent_finds_a_child_whose_id_it_never_stored(worker, replica):
    first, second = [await replica(worker.boss(relay, retries=1)) for _ in range(2)]
    first.hold("commit", lambda writes: worker.jobs)
    task_id = (await first.start("hold"))["id"]
    await worker.reaches("WORKING")
    first.pause()
    worker.go.set()
    await reaches(second, task_id, "COMPLETED")
    assert worker.jobs == ["hold"]


async def test_a_cancel_is_tried_until_the_delegate_is_back(serve, sqlite_url, worker, caplog):
    await worker.server.stop(0)
    worker.server = await serve(worker.agent, sqlite_url)
    agent, address = Agent("Boss", ""), worker.server.grpc_address
    delegate = Delegate(agent, worker.server.grpc_url, retries=0)
    agent.handler(lambda ctx: delegate.relay(ctx))
    async with connect((await serve(agent, limits=Limits(keep_finished=0.01))).grpc_url) as client:
        asked = await client.send("ask")
        await worker.server.stop(0)
        await asked.cancel()
        await eventually(lambda: "could not be canceled yet" in caplog.text)
        worker.server = await serve(worker.agent, sqlite_url, grpc=address)
        await worker.reaches("CANCELED")


async def test_a_shutdown_that_fails_the_parent(worker, sqlite_url):
    async with testing.connect(worker.boss(relay), store=sqlite_url) as client:
        run = await client.send("hold", wait=False)
        await worker.reaches("WORKING")
    await worker.reaches("CANCELED")
    async with testing.connect(worker.boss(relay), store=sqlite_url) as client:
        with pytest.raises(TaskFailed, match="shut down"):
            await client.watch(run.task_id).result()


async def test_another_replica_runs_a_hook_whose_process_stopped(replica):
    agent, told = Agent("Tidy", ""), []

    @agent.handler
    async def handler(ctx):
        ctx.state["booking"] = 7
        raise InputRequired("Sure?")

    @agent.on_cancel
    async def undo(cancellation):
        told.append((cancellation.task_id, cancellation.state, bool(cancellation.headers)))
        if len(told) == 1:
            await stuck.wait()

    stuck, first, second = asyncio.Event(), await replica(agent), await replica(agent)
    await first.cancel(task_id := (await first.send("go"))["id"])
    await eventually(lambda: told)
    first.pause()
    await eventually(lambda: no_notes(second.store, task_id))
    stuck.set()
    assert told == [(task_id, {"booking": 7}, True), (task_id, {"booking": 7}, False)]


async def test_a_child_that_only_another_caller_may_cancel_is_logged(serve, worker, caplog):
    tokens = {name: f"{name}-0123456789abcdef" for name in ("ann", "bob")}
    guarded, agent = Agent("Guarded", "", auth=[Bearer(tokens)]), Agent("Boss", "")
    guarded.handler(worker.work)
    delegate = Delegate(agent, (await serve(guarded)).http_url, forward_headers=["authorization"])
    agent.handler(lambda ctx: delegate.relay(ctx))
    async with testing.connect(agent) as client:
        await (await client.send("ask", credentials=tokens["ann"])).cancel(credentials=tokens["bob"])
        await eventually(lambda: "may be left running" in caplog.text)

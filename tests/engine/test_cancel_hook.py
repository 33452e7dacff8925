"""Every stored cancel reaches `on_cancel`, whatever happens to its caller, the store or the server meanwhile."""

import asyncio
from contextvars import ContextVar

import pytest

from a2a_grpc import Agent, InputRequired
from a2a_grpc.store.base import StoreDown
from tests.support.callers import JsonRpcCaller, Refused
from tests.support.replicas import Hold
from tests.support.tasks import eventually, refused, state


class Rig:
    """A server with a parked task, whose agent notes what it is told."""

    def __init__(self):
        self.told, self.undo_seconds, self.agent = [], 0, Agent("Tidy", "Cleans up")
        self.agent.handler(self.handle)
        self.agent.on_cancel(self.undo)

    async def handle(self, ctx):
        if ctx.text == "ask":
            raise InputRequired("?")
        try:
            await asyncio.Event().wait()
        finally:
            self.told.append("handler")

    async def undo(self, cancellation):
        if self.undo_seconds:
            await asyncio.sleep(self.undo_seconds)
        self.told.append(cancellation.task_id)

    async def start(self, serve, stack):
        self.server = await serve(self.agent)
        self.engine, self.caller = self.server._engine, stack.push_async_exit(JsonRpcCaller(self.server))
        self.parked = (await self.caller.send("ask"))["id"]
        return self

    async def hold_a_cancel(self):
        hold, canceling = Hold(self.engine.store, "commit"), asyncio.create_task(self.caller.cancel(self.parked))
        await hold.reached()
        return hold, canceling

    async def cancel_and_fail_reads(self, error):
        hold, canceling = await self.hold_a_cancel()
        asked = []
        reads = Hold(self.engine.store, "load", lambda ids: asked.append(ids) or True)
        hold.release()
        await eventually(lambda: len(asked) == 2)  # the reply's read and the hook's
        reads.release(error)
        with pytest.raises(Refused):
            await canceling


@pytest.fixture
async def rig(serve, stack):
    return await Rig().start(serve, stack)


async def test_a_cancel_that_is_stored_after_its_caller_was_refused(rig):
    hold, canceling = await rig.hold_a_cancel()
    while rig.server.ready:
        await rig.engine.committer.check()
    with refused("UNAVAILABLE"):
        await canceling
    hold.release()
    assert await eventually(lambda: rig.told) == [rig.parked]


async def test_a_store_that_fails_right_after_the_cancel(rig, caplog):
    await rig.cancel_and_fail_reads(StoreDown())
    assert await eventually(lambda: rig.told) == [rig.parked]
    assert "Agent tidy failed" not in caplog.text


async def test_a_task_that_cannot_be_read_at_all_is_logged(rig, caplog):
    await rig.cancel_and_fail_reads(RuntimeError())
    logged = await eventually(lambda: [each.task_id for each in caplog.records if "clean-up" in each.message])
    assert (logged, rig.told) == ([rig.parked], [])


async def test_shutdown_waits_for_a_cancel_that_is_being_committed_and_its_hook(rig):
    rig.undo_seconds = 0.2
    hold, canceling = await rig.hold_a_cancel()
    stopping = asyncio.create_task(rig.server.stop(0))
    await eventually(lambda: not rig.server.ready)
    hold.release()
    await stopping
    assert (rig.told, state(await canceling)) == ([rig.parked], "CANCELED")


async def test_a_hook_that_outlasts_shutdown_is_logged_and_later_cancels_are_refused(rig, caplog, clock):
    rig.undo_seconds = 3600
    later = (await rig.caller.send("ask"))["id"]
    await rig.caller.cancel(rig.parked)
    draining = asyncio.create_task(rig.engine.drain(0))
    await clock.until(draining.done)
    await draining
    assert [each.task_id for each in caplog.records if "clean-up" in each.message] == [rig.parked]
    with refused("NOT_ACCEPTED"):
        await rig.caller.cancel(later)
    assert state(await rig.caller.get(later)) == "INPUT_REQUIRED"


async def test_the_handler_is_told_before_the_hook(rig):
    running = (await rig.caller.start("work"))["id"]
    await rig.caller.cancel(running)
    await eventually(lambda: len(rig.told) == 2)
    assert rig.told == ["handler", running]


async def test_the_hook_runs_in_the_context_of_its_request(serve, stack):
    rig, seen, request = Rig(), [], ContextVar("request", default=None)

    @rig.agent.scope
    async def note(call):
        request.set(call)

    rig.agent.on_cancel(lambda _: seen.append(request.get() is not None))
    await (await rig.start(serve, stack)).caller.cancel(rig.parked)
    assert await eventually(lambda: seen) == [True]

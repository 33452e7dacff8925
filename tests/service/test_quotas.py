import asyncio

import pytest

from a2a_grpc import Agent, ApiKey, InputRequired, Limits
from a2a_grpc.errors import ConfigurationError, Overloaded
from a2a_grpc.service import gate
from tests.support.callers import JsonRpcCaller
from tests.support.guarded import ALICE, BOB, KEYS, guarded, who
from tests.support.tasks import eventually, refused


async def test_a_callers_rate_is_limited_and_others_are_not(serve, connect, clock):
    clock.stop()
    caller = connect(await serve(guarded(ApiKey(KEYS)), limits=Limits(caller_rate=3)))
    for _ in range(3):
        await who(caller, ALICE)
    with refused("RESOURCE_EXHAUSTED"):
        await who(caller, ALICE)
    await who(caller, BOB)
    await clock.advance(0.34)
    await who(caller, ALICE)


async def test_anonymous_callers_are_counted_by_address_and_told_when_to_retry(serve, stack, clock):
    clock.stop()
    caller = stack.push_async_exit(JsonRpcCaller(await serve(guarded(), limits=Limits(caller_rate=0.1))))
    await who(caller)
    await clock.advance(0.5)
    async with caller._post("ListTasks", {}, {}) as response:
        assert (response.status, response.headers["Retry-After"]) == (429, "10")
        assert (await response.json())["error"]["data"][1]["retryDelay"] == "9.501s"


@pytest.mark.parametrize("rate", [0.5, 1, 7, 1000])
async def test_waiting_as_told_is_enough_and_idle_callers_are_forgotten(clock, rate):
    clock.stop()
    limit, granted, began = gate.RateLimit(rate), 0, clock.monotonic()
    while clock.monotonic() < began + 10:
        try:
            limit.charge("a")
        except Overloaded as error:
            await clock.advance(error.retry_after)
            limit.charge("a")
        granted += 1
    assert 10 * rate <= granted <= 11 * rate + 2
    await clock.advance(10)
    limit.charge("b")
    assert list(limit._paid_until) == ["b"]


async def test_a_callers_running_tasks_are_limited(serve, connect):
    agent = Agent("Slow", "Never ends", auth=[ApiKey(KEYS)])

    @agent.handler
    async def work(ctx):
        if ctx.text == "park":
            raise InputRequired("Well?")
        await asyncio.Event().wait()

    server = await serve(agent, limits=Limits(caller_runs=2))
    caller = connect(server)
    parked = await caller.send("park", headers=ALICE)
    results = await asyncio.gather(
        *(caller.start("go", messageId=str(number), headers=ALICE) for number in range(6)), return_exceptions=True
    )
    running = {str(number): each for number, each in enumerate(results) if isinstance(each, dict)}
    assert len(running) == 2
    with refused("RESOURCE_EXHAUSTED"):
        await caller.start("go", taskId=parked["id"], headers=ALICE)
    await caller.start("go", headers=BOB)
    for message_id, task in running.items():
        assert (await caller.start("go", messageId=message_id, headers=ALICE))["id"] == task["id"]
    await caller.cancel(task["id"], ALICE)
    await eventually(lambda: len(server._engine.active) == 2)
    await caller.start("go", taskId=parked["id"], headers=ALICE)


def test_a_limit_of_zero_is_refused():
    for name in ("caller_rate", "caller_runs"):
        with pytest.raises(ConfigurationError, match=name):
            Limits(**{name: 0})

"""Once its tasks have expired, a server holds nothing of them, of their streams, or of the requests that it refused."""

import asyncio
import gc
import uuid
from collections import Counter

from a2a_grpc import InputRequired, Limits
from tests.support.callers import CALLERS
from tests.support.tasks import refused
from tests.support.webhooks import LOCAL, inline


async def handler(ctx):
    yield "a"
    if ctx.text == "ask":
        raise InputRequired("?")
    if ctx.text == "hang":
        await asyncio.Event().wait()


async def visit(caller, webhook_url):
    await caller.send("ask", configuration=inline(webhook_url), headers={"Idempotency-Key": str(uuid.uuid4())})
    async with caller.send_stream("hang") as stream:
        task_id = (await anext(stream))["task"]["id"]
    async with caller.subscribe(task_id) as stream:
        await anext(stream)
    with refused("UNSUPPORTED_OPERATION"):
        await caller.send("again", taskId=task_id, headers={"Idempotency-Key": str(uuid.uuid4())})
    with refused("TASK_NOT_FOUND"):
        await anext(caller.stream("SubscribeToTask", {"id": str(uuid.uuid4())}))
    await caller.cancel(task_id)


def holdings():
    """Our live objects by class, and the sizes of their containers by attribute."""
    gc.collect()
    held = Counter()
    for each in gc.get_objects():
        kind = type(each)
        if str(kind.__module__).startswith("a2a_grpc"):
            held[kind.__name__] += 1
            for name, value in getattr(each, "__dict__", {}).items():
                if isinstance(value, dict | set | list):
                    held[f"{kind.__name__}.{name}"] += len(value)
    return held


async def test_memory_levels_off(serve, stack, receiver, clock):
    server = await serve(handler, push=LOCAL, limits=Limits(keep_finished=5, keep_waiting=5))
    callers = [stack.push_async_exit(kind(server)) for kind in CALLERS]

    async def is_empty():
        return not (await callers[0].list()).get("totalSize")

    async def visit_all(times):
        await asyncio.gather(*(visit(caller, f"{receiver.url}/a") for caller in callers * times))
        await clock.until(is_empty, step=3)

    await visit_all(1)
    before = holdings()
    await visit_all(10)
    # A leak on just one binding would show ten times. An idle connection may still hold its last request.
    assert {name: grown for name, grown in (holdings() - before).items() if grown >= 10} == {}

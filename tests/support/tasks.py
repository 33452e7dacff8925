"""Reads tasks and events in their JSON form."""

import asyncio
import inspect
from contextlib import asynccontextmanager, contextmanager

import pytest

from tests.support.callers import Refused


def state(item):
    """Of a task, or of an event that carries a status."""
    holder = item.get("task") or item.get("statusUpdate") or item
    return holder.get("status", {}).get("state", "").removeprefix("TASK_STATE_")


def text(*holders):
    return "".join(part.get("text", "") for holder in holders for part in holder["parts"])


def output(task):
    return text(*task.get("artifacts", ()))


def status_text(task):
    return text(task["status"]["message"])


def chunks(events):
    """The non-empty text chunks among the events."""
    updates = (event["artifactUpdate"]["artifact"] for event in events if "artifactUpdate" in event)
    return [chunk for chunk in map(text, updates) if chunk]


def streamed_output(events):
    return output(events[0]["task"]) + "".join(chunks(events))


async def collect(opening):
    async with opening as events:
        return [event async for event in events]


@asynccontextmanager
async def patience(seconds=30):
    """A timeout in real time, whatever the `clock` does."""
    loop = asyncio.get_running_loop()
    call_later = getattr(loop, "call_later_in_real_time", loop.call_later)
    async with asyncio.timeout(None) as timeout:
        alarm = call_later(seconds, lambda: timeout.reschedule(loop.time()))
        try:
            yield
        finally:
            alarm.cancel()


async def eventually(probe, seconds=30, between=None):
    """The first true value of a function, async or not."""
    async with patience(seconds):
        while True:
            value = probe()
            if value := await value if inspect.isawaitable(value) else value:
                return value
            if between:
                await between()
            await asyncio.sleep(0.02)


async def reaches(caller, task_id, wanted, seconds=30):
    async def probe():
        task = await caller.get(task_id)
        return task if state(task) == wanted else None

    return await eventually(probe, seconds)


@contextmanager
def refused(reason, field=None):
    with pytest.raises(Refused) as caught:
        yield caught
    assert caught.value.reason == reason, caught.value
    if field is not None:
        assert caught.value.field == field, caught.value

"""An agent that a test steers, and ways to watch what it says."""

import asyncio

from a2a_grpc import InputRequired
from tests.support.tasks import eventually, output


class Puppet:
    """An agent that yields what it is told to, until it is told None."""

    def __init__(self):
        self.script, self.runs, self.stops = asyncio.Queue(), [], []

        async def handler(ctx):
            self.runs.append(ctx.text)
            if ctx.text == "ask":
                raise InputRequired("?")
            try:
                while (item := await self.script.get()) is not None:
                    yield item
            except asyncio.CancelledError:
                self.stops.append(ctx.stop_reason)
                raise

        self.handler = handler

    def say(self, *items):
        for item in items:
            self.script.put_nowait(item)


async def follow(stack, opening):
    """Returns once the stream is open, with a task that gives all of its events."""
    events = await stack.enter_async_context(opening)
    first = await anext(events)

    async def rest():
        return [first, *[event async for event in events]]

    return asyncio.create_task(rest())


async def shows(replica, task_id, wanted):
    async def probe():
        return output(await replica.get(task_id)) == wanted

    await eventually(probe)

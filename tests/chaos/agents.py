"""Two agents that count as they are told to. One may be run again, and the other may not."""

import asyncio
import json

from a2a_grpc import Agent, InputRequired, Progress


async def count(ctx):
    orders = json.loads(ctx.history[0].parts[0].text)
    if orders["asks"] and len(ctx.history) == 1:
        raise InputRequired("Go on?")
    if ctx.attempt:
        yield Progress("resumed")
    for number in range(ctx.state.get("next", 0), orders["count"]):
        yield f"{number},"
        if number % 5 == 4:
            ctx.state["next"] = number + 1
            await ctx.checkpoint()
        if orders["pause"]:
            await asyncio.sleep(orders["pause"])
    if orders["hangs"]:
        await asyncio.Event().wait()


steady = Agent("Steady", "Counts, and is run again if its process dies", retries=100)
fragile = Agent("Fragile", "Counts, and fails if its process dies")
steady.handler(count)
fragile.handler(count)

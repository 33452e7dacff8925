"""An agent for tests that serve it from another process. The message's first word picks what it does."""

import asyncio
import time

from a2a_grpc import Agent, InputRequired

agent = Agent("Worker", "Does as it is told")


@agent.handler
async def work(ctx):
    command, _, argument = ctx.text.partition(" ")
    if "remembered" in ctx.state:
        yield f"{ctx.state['remembered']} {ctx.text}"
    elif command == "ask":
        ctx.state["remembered"] = argument
        raise InputRequired("Go on?")
    elif command == "count":
        for number in range(int(argument)):
            yield f"{number},"
            await asyncio.sleep(0.002)
    elif command == "sleep":
        await asyncio.sleep(float(argument))
        yield "awake"


stuck = Agent("Stuck", "Never leaves its thread")
stuck.handler(lambda ctx: time.sleep(600))

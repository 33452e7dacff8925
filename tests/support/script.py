"""The agent that the client's scenarios talk to. tests/interop/servers has the same one on other SDKs."""

import asyncio

from a2a_grpc import Agent, Artifact, Context, Failed, InputRequired, Rejected

agent = Agent("Script", "Does what the first word says")


@agent.reply
async def direct(request):
    return "no task" if request.text == "direct" else None


@agent.handler
async def obey(ctx: Context):
    verb, _, rest = ctx.text.partition(" ")
    if ctx.answer is not None:
        yield Artifact(f"answer: {ctx.text}")
    elif verb == "count":
        for number in range(int(rest)):
            yield f"{number} "
            await asyncio.sleep(0.01)
    elif verb == "ask":
        yield Artifact("before")
        raise InputRequired("Which?")
    elif verb in ("fail", "reject"):
        raise (Failed if verb == "fail" else Rejected)("No luck")
    elif verb == "hang":
        await asyncio.Event().wait()
    else:
        yield Artifact(*ctx.message.parts)

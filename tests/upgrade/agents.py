"""The agents that wrote the stores in this folder. They use only what every release has."""

import asyncio

from a2a_grpc import Agent, Delegate, InputRequired


def make(url, work=None):
    """`url` is where they are served. A worker that is sent "hold" waits for the event `work`."""
    worker, keeper = Agent("Worker", "Does one job", retries=1), Agent("Keeper", "Remembers", retries=1)
    boss = Agent("Boss", "Delegates", retries=1)
    delegate = Delegate(boss, f"{url}/agents/worker", name="worker")

    @worker.reply
    async def reply(request):
        return "at once" if request.text == "direct" else None

    @worker.handler
    async def do(ctx):
        job = ctx.state.setdefault("job", ctx.text)
        answers = ctx.state["answers"] = [*ctx.state.get("answers", ()), *([ctx.answer] if ctx.answer else ())]
        if job == "hold":
            await (work or asyncio.Event()).wait()
        if job == "ask" and len(answers) < 2:
            yield f"draft {len(answers)}"
            raise InputRequired(f"Question {len(answers) + 1}?")
        yield " ".join(["did", job, *answers])

    @keeper.handler
    async def keep(ctx):
        if ctx.text == "crash":
            if "half" not in ctx.state:
                yield "one "
                ctx.state["half"] = "two"
                await ctx.checkpoint()
                await asyncio.Event().wait()
            yield ctx.state["half"]
        elif ctx.answer is not None:
            yield {"remembered": ctx.state["remembered"], "answer": ctx.answer}
        elif ctx.text == "ask":
            ctx.state["remembered"] = ctx.data
            raise InputRequired("How many?", schema={"type": "integer"})
        else:
            yield f"echo {ctx.text}"

    @boss.handler
    async def manage(ctx):
        if ctx.text == "hold":
            yield (await delegate.ask(ctx)).text
            return
        earlier = [(await delegate.ask(ctx, f"about {ctx.text}")).text, (await delegate.ask(ctx, "direct")).text]
        await delegate.relay(ctx, "ask")
        yield earlier

    return [keeper, boss, worker]

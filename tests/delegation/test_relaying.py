import asyncio

import pytest

from a2a_grpc import (
    Agent,
    AuthRequired,
    Bearer,
    ConfigurationError,
    Delegate,
    InputRequired,
    Progress,
    TaskFailed,
    connect,
    testing,
)
from tests.support.script import agent as script
from tests.support.tasks import eventually


def front(url, **options):
    """An agent that only relays."""
    agent = Agent("Front", "", retries=options.pop("retries", 0))
    delegate = Delegate(agent, url, **options)

    @agent.handler
    async def handler(ctx):
        await delegate.relay(ctx)

    return agent


async def states(server):
    async with connect(server.grpc_url) as client:
        return [run.state async for run in client.tasks()]


async def reach(server, *wanted):
    async def probe():
        return await states(server) == list(wanted)

    await eventually(probe)


async def test_output_and_progress_are_relayed_as_they_come(serve, binding):
    heard = asyncio.Event()

    async def handler(ctx):
        yield Progress("thinking")
        yield "one "
        await heard.wait()
        yield "two"
        yield {"n": ctx.data}

    async with testing.connect(front((await serve(handler)).http_url, binding=binding)) as client:
        stream, notes = client.stream("go", 3), []
        async for event in stream.events():
            notes += [part.text for part in event.status_update.status.message.parts]
            if stream.text == "one ":
                heard.set()
        assert (notes, stream.text, stream.data) == (["thinking"], "one two", {"n": 3})


async def test_a_direct_reply_becomes_the_result(serve):
    async with testing.connect(front((await serve(script)).http_url)) as client:
        assert (await client.send("direct")).text == "no task"


@pytest.mark.parametrize("outcome", [InputRequired, AuthRequired])
async def test_an_answer_reaches_the_same_task_after_a_restart(serve, sqlite_url, outcome):
    async def handler(ctx):
        heard = ctx.state["heard"] = [*ctx.state.get("heard", ()), ctx.text]
        yield ctx.text
        if len(heard) < 3:
            raise outcome(f"More after {len(heard)}?")

    back, task_id, runs = await serve(handler), "", []
    for text in "abc":
        async with testing.connect(front(back.http_url), store=sqlite_url) as client:
            runs.append(await client.send(text, task_id=task_id))
            task_id = runs[-1].task_id
    assert [(run.status.state, run.question) for run in runs[:2]] == [
        (outcome.state, f"More after {n}?") for n in (1, 2)
    ]
    assert (runs[2].text, await states(back)) == ("a\nb\nc", ["COMPLETED"])


async def test_an_answer_that_breaks_the_delegates_schema_leaves_the_question_open(serve):
    async def handler(ctx):
        if ctx.answer is None:
            raise InputRequired("How many?", schema={"type": "integer"})
        return ctx.answer + 1

    async with testing.connect(front((await serve(handler)).http_url)) as client:
        asked = await client.send("go")
        asked = await asked.reply("some")
        assert asked.needs_input and "breaks the schema" in asked.question and "How many?" in asked.question
        assert (await asked.reply("2")).data == 3


async def test_a_delegate_that_waits_for_a_credential_goes_on_by_itself(serve):
    granted = asyncio.Event()

    async def handler(ctx):
        yield "one "
        async with ctx.auth_required("Sign in"):
            await granted.wait()
        yield "two"

    back = await serve(handler)
    async with testing.connect(front(back.http_url)) as client:
        run = await (await client.send("go")).reply("too soon")
        assert (run.needs_auth, run.question, run.text) == (True, "Sign in", "one ")
        granted.set()
        await reach(back, "COMPLETED")
        assert (await run.reply("done")).text == "one two"


async def test_calls_that_had_finished_are_not_made_again(serve):
    back, agent = await serve(script), Agent("Boss", "")
    first, second = Delegate(agent, back.http_url), Delegate(agent, back.grpc_url)

    @agent.handler
    async def handler(ctx):
        results = [await first.ask(ctx, f"about {ctx.text}"), await first.ask(ctx, "direct")]
        with pytest.raises(TaskFailed):
            await second.ask(ctx, "fail")
        results += [await second.ask(ctx, text) for text in ("ask", "ask", "last")]
        return [run.text for run in results]

    async with testing.connect(agent) as client:
        run = await (await (await client.send("cats")).reply("1")).reply("2")
    assert run.data == ["about cats", "no task", "before\nanswer: 1", "before\nanswer: 2", "last"]
    assert len(await states(back)) == 5


async def test_after_the_handlers_own_question_calls_are_new(serve):
    agent = Agent("Chat", "")
    echo = Delegate(agent, (await serve(script)).http_url)

    @agent.handler
    async def handler(ctx):
        raise InputRequired(*[run.text for run in await asyncio.gather(echo.ask(ctx), echo.ask(ctx))])

    async with testing.connect(agent) as client:
        assert (await (await client.send("a")).reply("b")).question == "b\nb"


async def test_cancel_travels_down_to_a_running_task(serve, binding):
    back = await serve(script)
    async with testing.connect(front(back.http_url, binding=binding)) as client:
        run = await client.send("hang", wait=False)
        await reach(back, "WORKING")
        await run.cancel()
        await reach(back, "CANCELED")


async def test_cancel_travels_down_before_the_delegates_task_is_known(serve):
    slow, arrived, go = Agent("Slow", ""), asyncio.Event(), asyncio.Event()
    slow.handler(script.run)

    @slow.reply
    async def delay(request):
        arrived.set()
        await go.wait()

    back = await serve(slow)
    async with testing.connect(front(back.http_url)) as client:
        run = await client.send("hang", wait=False)
        await arrived.wait()
        await run.cancel()
        go.set()
        await reach(back, "CANCELED")


async def test_cancel_travels_down_to_a_parked_task_after_a_restart(serve, sqlite_url):
    back, own = await serve(script), []
    async with testing.connect(front(back.http_url), store=sqlite_url) as client:
        asked = await client.send("ask")
    agent = front(back.http_url)
    agent.on_cancel(own.append)
    async with testing.connect(agent, store=sqlite_url) as client:
        await client.cancel(asked.task_id)
        await reach(back, "CANCELED")
        await eventually(lambda: own)


async def test_a_retried_run_joins_the_delegates_task(serve, sqlite_url):
    go = asyncio.Event()

    async def handler(ctx):
        yield "one "
        await go.wait()
        yield "two"

    back = await serve(handler)
    async with testing.connect(front(back.http_url, retries=1), store=sqlite_url) as client, client.stream("go") as run:
        assert await anext(aiter(run)) == "one "
    go.set()
    async with testing.connect(front(back.http_url, retries=1), store=sqlite_url) as client:
        assert (await client.watch(run.task_id).result()).text == "one two"
    assert await states(back) == ["COMPLETED"]


@pytest.mark.parametrize("text", ["fail", "reject"])
async def test_a_delegates_failure_is_not_passed_off_as_ours(serve, caplog, text):
    async with testing.connect(front((await serve(script)).http_url)) as client:
        with pytest.raises(TaskFailed) as caught:
            await client.send(text)
    assert caught.value.reason == "FAILED"
    assert "No luck" not in caught.value.message
    assert "No luck" in caplog.text


async def test_credentials_are_forwarded_only_when_asked(serve):
    guarded, token = Agent("Guarded", "", auth=[Bearer({"alice": "alice-0123456789abcdef"})]), "alice-0123456789abcdef"
    guarded.handler(lambda ctx: ctx.principal.id)
    url = (await serve(guarded)).http_url
    async with testing.connect(front(url, forward_headers=["Authorization"]), credentials=token) as client:
        assert (await client.send("hi")).text == "alice"
    async with testing.connect(front(url), credentials=token) as client:
        with pytest.raises(TaskFailed):
            await client.send("hi")


async def test_a_forwarded_header_gives_way_to_a_calls_own_and_cannot_rival_the_delegates(serve):
    url, agent = (await serve(lambda ctx: ctx.headers["authorization"])).http_url, Agent("Front", "")
    with pytest.raises(ConfigurationError, match="cannot be forwarded"):
        Delegate(agent, url, credentials="service", forward_headers=["Authorization"])
    delegate = Delegate(agent, url, forward_headers=["authorization"])

    @agent.handler
    async def ask(ctx):
        return (await delegate.ask(ctx, "who?", headers={"Authorization": "own"})).text

    async with testing.connect(agent, credentials="caller") as client:
        assert (await client.send("hi")).text == "own"


@pytest.mark.parametrize("way", ["ask", "relay"])
async def test_a_delegation_that_runs_beside_a_question_is_not_made_again(serve, way):
    started, answered = [], asyncio.Event()

    async def slow(ctx):
        started.append(ctx.text)
        yield "one "
        await answered.wait()
        yield "two"

    async def curious(ctx):
        if ctx.answer is None:
            await eventually(lambda: started)
            raise InputRequired("Which?")
        answered.set()

    agent = Agent("Front", "")
    worker, asker = [Delegate(agent, (await serve(each)).http_url) for each in (slow, curious)]

    @agent.handler
    async def handler(ctx):
        work, _ = await asyncio.gather(getattr(worker, way)(ctx, "work"), asker.ask(ctx, "go"))
        return work.text if way == "ask" else None

    async with testing.connect(agent) as client:
        done = await (await client.send("go")).reply("red")
    assert (done.text, started) == ("one two", ["work"])


async def test_an_answer_goes_only_to_the_delegate_whose_question_was_shown(serve):
    async def curious(ctx):
        if ctx.answer is None:
            raise InputRequired(f"{ctx.text}?")
        return ctx.text

    agent = Agent("Front", "")
    delegate = Delegate(agent, (await serve(curious)).http_url)

    @agent.handler
    async def handler(ctx):
        runs = await asyncio.gather(delegate.ask(ctx, "Lunch"), delegate.ask(ctx, "Pay"))
        return " ".join(run.text for run in runs)

    answers = {"Lunch?": "yes", "Pay?": "no"}
    async with testing.connect(agent) as client:
        run = await client.send("go")
        while run.needs_input:
            run = await run.reply(answers.pop(run.question))
        assert run.text == "yes no"


async def test_delegates_on_one_port_are_told_apart_by_tenant(serve):
    second, agent = Agent("Second", ""), Agent("Front", "")
    second.handler(lambda ctx: "from the second")
    url = (await serve([script, second])).grpc_url
    asking, other = Delegate(agent, url, tenant="script"), Delegate(agent, url, tenant="second")

    @agent.handler
    async def handler(ctx):
        extra = (await other.ask(ctx, "ask")).text
        return f"{(await asking.ask(ctx, 'ask')).text}, {extra}"

    async with testing.connect(agent) as client:
        asked = await client.send("go")
        assert (await asked.reply("red")).text == "before\nanswer: red, from the second"

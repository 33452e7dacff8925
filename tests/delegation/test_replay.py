"""What a handler finds when it starts again after a question."""

import asyncio
from contextlib import nullcontext, suppress
from uuid import UUID, uuid4

import pytest

from a2a_grpc import Agent, Artifact, Bearer, Delegate, InputRequired, Limits, RemoteError, TaskFailed, connect, testing
from a2a_grpc.client.client import RemoteAgent
from tests.support.tasks import eventually


async def converse(agent, *answers):
    async with testing.connect(agent) as client:
        run = await client.send("go")
        for answer in answers:
            assert run.needs_input
            run = await run.reply(answer)
        return run


async def texts(ctx, delegate, *jobs):
    return [(await delegate.ask(ctx, job)).text for job in jobs]


async def test_the_handler_gets_the_message_that_it_had_before(worker):
    seen = []

    async def handler(ctx, delegate):
        if ctx.answer is None:
            raise InputRequired("How many?", schema={"type": "integer"})
        seen.append((ctx.text, ctx.answer, ctx.metadata, len(ctx.history), ctx.accepted_output_modes))
        return await texts(ctx, delegate, "ask", "ask")

    async with testing.connect(worker.boss(handler)) as client:
        run = await (await client.send("go")).reply("7", metadata={"m": 1}, accept=["text/csv"])
        assert (await (await run.reply("a")).reply("b")).data == ["ask1=a", "ask2=b"]
    assert seen == [("7", 7, {"m": 1}, 3, ["text/csv"])] * 3


async def test_a_handler_may_skip_finished_work_by_its_state(worker):
    async def handler(ctx, delegate):
        for job in ("a", "ask", "b", "ask again"):
            if job not in ctx.state:
                ctx.state[job] = (await delegate.ask(ctx, job)).text
        return list(ctx.state.values())

    assert (await converse(worker.boss(handler), "x", "y")).data == ["a1", "ask2=x", "b3", "ask again4=y"]


async def test_branches_that_make_the_same_calls_get_their_own_results_back(worker):
    runs = []

    async def handler(ctx, delegate):
        runs.append(await asyncio.gather(*(texts(ctx, delegate, "n", "n", "n") for _ in range(3))))
        await delegate.ask(ctx, "ask")

    await converse(worker.boss(handler), "x")
    assert runs[0] == runs[1] and len(worker.jobs) == 10


async def test_a_pool_of_workers_sends_each_job_once(worker):
    async def handler(ctx, delegate):
        jobs, done = ["a", "b", "ask", "c", "d", "e"], {}

        async def take():
            while jobs:
                done[job] = (await delegate.ask(ctx, job := jobs.pop(0))).text.rstrip("0123456789=x")

        await asyncio.gather(take(), take())
        return done

    run = await converse(worker.boss(handler), "x")
    assert run.data == {job: job for job in worker.jobs} and len(worker.jobs) == 6


async def skips_one_of_two_alike(ctx, delegate):
    if not ctx.state:
        ctx.state["first"] = await texts(ctx, delegate, "pay")
    await texts(ctx, delegate, "pay", "ask")


async def skips_one_and_repeats_it_later(ctx, delegate):
    if not ctx.state:
        ctx.state["first"] = await texts(ctx, delegate, "status")
    await texts(ctx, delegate, "ask", "status")


async def counts_rounds_that_are_alike(ctx, delegate):
    for done in range(ctx.state.get("done", 0), 3):
        await delegate.ask(ctx, "ask")
        ctx.state["done"] = done + 1


async def changes_the_call_that_asked(ctx, delegate):
    await delegate.ask(ctx, f"ask {uuid4()}")


async def changes_a_finished_call_and_hides_the_error(ctx, delegate):
    with suppress(Exception):
        await delegate.ask(ctx, f"pay {uuid4()}")
    await delegate.ask(ctx, "ask")


async def never_comes_back_to_the_call(ctx, delegate):
    if not ctx.state:
        ctx.state["begun"] = True
        await delegate.ask(ctx, "ask")


@pytest.mark.parametrize(
    ("handler", "jobs"),
    [
        (skips_one_of_two_alike, 3),
        (skips_one_and_repeats_it_later, 2),
        (counts_rounds_that_are_alike, 2),
        (changes_the_call_that_asked, 1),
        (changes_a_finished_call_and_hides_the_error, 2),
        (never_comes_back_to_the_call, 1),
    ],
)
async def test_where_a_match_would_be_a_guess_the_task_fails_and_nothing_is_sent_again(worker, handler, jobs):
    with pytest.raises(TaskFailed, match="key="):
        await converse(worker.boss(handler), "x", "y", "z")
    assert len(worker.jobs) == jobs


async def test_a_call_with_a_key_is_made_once_for_the_task(worker):
    async def handler(ctx, delegate):
        results = [(await delegate.ask(ctx, f"{job} {uuid4()} ", key=job)).text[-3:] for job in ("pay", "ask")]
        if ctx.answer is None:
            raise InputRequired("Sure?")
        return [*results, (await delegate.ask(ctx, "new")).text]

    run = await converse(worker.boss(handler), "x", "yes")
    assert run.data == [f"{worker.jobs[0][-2:]}1", "2=x", "new3"]


async def test_one_key_cannot_name_two_calls(worker, caplog):
    async def handler(ctx, delegate):
        return [(await delegate.ask(ctx, invoice, key="pay")).text for invoice in "ab"]

    with pytest.raises(TaskFailed):
        await converse(worker.boss(handler))
    assert "each needs its own" in caplog.text and worker.jobs == ["a"]


async def test_results_do_not_depend_on_the_delegate(serve, worker, stack):
    """One had finished before the question, and the other finishes while the task is parked."""
    curious, agent = Agent("Curious", ""), Agent("Boss", "")
    curious.handler(worker.work)
    work, asking = Delegate(agent, worker.server.http_url), Delegate(agent, (await serve(curious)).http_url)

    @agent.handler
    async def handler(ctx):
        first = await work.ask(ctx, "a")
        return [run.text for run in (first, *await asyncio.gather(work.relay(ctx, "hold"), ask_later(ctx)))]

    async def ask_later(ctx):
        await eventually(lambda: "hold" in worker.jobs)
        return await asking.ask(ctx, "ask")

    server = await serve(agent)
    asked = await (await stack.enter_async_context(connect(server.grpc_url))).send("go")
    worker.go.set()
    await eventually(lambda: not server._engine.jobs.pending)
    await worker.server.stop(0)
    run = await asked.reply("x")
    assert (run.text, run.data) == ("hold2", ["a1", "hold2", "ask3=x"])


async def test_a_call_that_could_not_be_made_fails_the_same_way_again(worker):
    agent, errors = Agent("Boss", ""), []
    wrong, right = Delegate(agent, worker.server.http_url + "/nowhere"), Delegate(agent, worker.server.http_url)

    @agent.handler
    async def handler(ctx):
        try:
            await wrong.ask(ctx, "ask")
        except RemoteError as error:
            errors.append(error)
            await right.relay(ctx, "ask")

    assert (await converse(agent, "x")).text == "ask1=x"
    assert [(error.reason, str(error), error.sent) for error in errors] == [("NOT_FOUND", str(errors[0]), False)] * 2


@pytest.mark.parametrize("retries", [0, 1])
async def test_output_from_before_the_question_is_not_given_twice(worker, retries):
    agent = Agent("Boss", "", retries=retries)
    delegate = Delegate(agent, worker.server.http_url)

    @agent.handler
    async def handler(ctx):
        for _ in range(2):
            yield f"[{uuid4().hex[:4]}]"  # as a model's words would, it differs each time
            yield Artifact("row ", name="table", last=False)
            yield (await delegate.ask(ctx, "ask")).text
        yield {"n": 1}

    run = await converse(agent, "x", "y")
    words, table, data = run.artifacts
    assert [piece[5:] for piece in words.parts[0].text.split("[")[1:]] == ["ask1=x", "ask2=y"]
    assert (table.parts[0].text, run.data, len(data.parts)) == ("row row ", {"n": 1}, 1)


async def test_a_step_runs_once_and_needs_no_delegate(serve, store_url):
    agent, calls = Agent("Planner", ""), []

    async def think(name):
        calls.append(name)
        await asyncio.sleep(0.01)
        return (name, len(calls))

    async def interrupt(ctx):
        if len(ctx.history) < 5:
            raise InputRequired("Go on?")

    @agent.handler
    async def handler(ctx):
        first = await ctx.step("plain", lambda: calls.append("plain"))
        slow = ctx.step("slow", lambda: think("slow"))
        return [first, *await asyncio.gather(slow, ctx.step("slow", lambda: think("twin")), interrupt(ctx))]

    async with connect((await serve(agent, store_url)).grpc_url) as client:
        run = await (await (await client.send("go")).reply("1")).reply("2")
    assert (run.data, calls) == ([None, ["slow", 2], ["slow", 2], None], ["plain", "slow"])


@pytest.mark.parametrize(("result", "words"), [(object(), "only JSON values"), ("x" * 6000, "limit of 5000 bytes")])
async def test_a_step_whose_result_cannot_be_kept_says_why(serve, result, words):
    async def handler(ctx):
        await ctx.step("plan", lambda: result)

    async with connect((await serve(handler, limits=Limits(task_bytes=5000))).grpc_url) as client:
        with pytest.raises(TaskFailed, match=words):
            await client.send("go")


async def test_a_result_too_large_to_keep_is_read_from_the_delegate_again(serve, worker):
    async def handler(ctx, delegate):
        return [len(text) for text in await texts(ctx, delegate, "x" * 6000, "ask")]

    async with connect((await serve(worker.boss(handler), limits=Limits(task_bytes=5000))).grpc_url) as client:
        assert ((await (await client.send("go")).reply("x")).data, len(worker.jobs)) == ([6001, 6], 2)


async def test_tasks_of_one_context_and_caller_share_one_downstream(serve, worker, monkeypatch):
    tokens, links, make_link = {name: f"{name}-0123456789abcdef" for name in ("ann", "bob")}, [], RemoteAgent.__init__

    async def handler(ctx, delegate):
        await delegate.ask(ctx)

    async with connect((await serve(worker.boss(handler, auth=[Bearer(tokens)]))).grpc_url) as client:
        monkeypatch.setattr(RemoteAgent, "__init__", lambda *arguments: links.append(make_link(*arguments)))
        for name, context in [("ann", "chat"), ("ann", "chat"), ("ann", "other"), ("bob", "chat")]:
            await client.send("hi", context_id=context, credentials=tokens[name])
    first, second, *others = map(UUID, worker.contexts)
    assert first == second and len({first, *others}) == 3
    assert len(links) == 1


async def test_a_question_parks_the_task_whatever_the_handler_catches(worker):
    reasons = []

    async def handler(ctx, delegate):
        await delegate.ask(ctx, "lock")
        try:
            for _ in range(3):
                with suppress(Exception):
                    return (await asyncio.gather(delegate.ask(ctx, "ask"), return_exceptions=True))[0].text
        finally:
            reasons.append((ctx.stop_reason, dict(ctx.state)))
            ctx.state["unlocked"] = True
            await delegate.ask(ctx, "unlock")

    assert (await converse(worker.boss(handler), "x")).text == "ask2=x"
    assert (worker.jobs, reasons) == (["lock", "ask", "unlock"], [("parked", {}), ("", {})])


@pytest.mark.parametrize("key", [False, True])
async def test_results_come_back_in_the_order_in_which_they_first_came(worker, key):
    winners = []

    async def offer(ctx, delegate, job, pause):
        await asyncio.sleep(pause)  # the branch's own work, which takes its time again
        return (await delegate.ask(ctx, job, key=job if key else "")).text

    async def handler(ctx, delegate):
        offers = [asyncio.create_task(offer(ctx, delegate, *each)) for each in (("hold", 0), ("late", 0.05))]
        done, _ = await asyncio.wait(offers, return_when=asyncio.FIRST_COMPLETED)
        winners.append([task.result() for task in done])
        worker.go.set()
        await asyncio.wait(offers)
        await delegate.ask(ctx, "ask")

    await converse(worker.boss(handler), "x")
    assert winners == [["late2"], ["late2"]]


@pytest.mark.parametrize("key", ["", "price"])
@pytest.mark.parametrize("by_option", [False, True])
async def test_a_call_that_timed_out_does_so_again_and_is_not_sent_again(worker, key, by_option):
    prices = []

    async def handler(ctx, delegate):
        try:
            async with asyncio.timeout(None if by_option else 0.2):
                prices.append(await delegate.ask(ctx, "hold", key=key, timeout=0.2 if by_option else None))
        except TimeoutError:
            prices.append("list price")
        worker.go.set()
        await texts(ctx, delegate, "ask", "ask")

    await converse(worker.boss(handler), "x", "y")
    assert (prices, worker.jobs) == (["list price"] * 3, ["hold", "ask", "ask"])


@pytest.mark.parametrize("side_by_side", [False, True])
async def test_changes_to_the_state_are_not_made_twice(worker, side_by_side):
    async def handler(ctx, delegate):
        results = ctx.state.setdefault("results", [])
        ctx.state["messages"] = ctx.state.get("messages", 0) + 1

        async def add(job):
            results.append((await delegate.ask(ctx, job)).text.rstrip("0123456789=xy"))

        jobs = ("a", "ask one", "b", "ask two")
        await asyncio.gather(*map(add, jobs)) if side_by_side else [await add(job) for job in jobs]
        return [ctx.state["messages"], sorted(results)]

    assert (await converse(worker.boss(handler), "x", "y")).data == [1, ["a", "ask one", "ask two", "b"]]


@pytest.mark.parametrize("depth", [0, 1, 2])
async def test_a_result_that_comes_while_the_task_parks_reaches_the_state(worker, depth):
    async def slow():
        await worker.reaches("INPUT_REQUIRED")
        await asyncio.sleep(0.1)
        return "slow"

    async def handler(ctx, delegate):
        async def through_tasks(depth):
            return await (asyncio.create_task(through_tasks(depth - 1)) if depth else ctx.step("slow", slow))

        async def add():
            results.append(await through_tasks(depth))

        results = ctx.state.setdefault("results", [])
        await asyncio.gather(add(), delegate.ask(ctx, "ask"))
        return results

    assert (await converse(worker.boss(handler), "x")).data == ["slow"]


async def test_an_answer_that_the_child_refuses_is_asked_for_again(serve, worker):
    picky = Agent("Picky", "", input_modes=["text"])
    picky.handler(worker.work)
    worker.server = await serve(picky)
    async with testing.connect(worker.boss(lambda ctx, delegate: texts(ctx, delegate, "ask"))) as client:
        again = await (await client.send("go")).reply(b"a picture")
        assert again.question.startswith("The answer was refused") and again.question.endswith("\nask1?")
        assert (await again.reply("x")).data == ["ask1=x"]


async def test_one_name_cannot_serve_the_rounds_of_a_loop(serve, caplog):
    async def handler(ctx):
        return [await ctx.step("double", lambda n=n: 2 * n) for n in range(3)]

    async with connect((await serve(handler)).grpc_url) as client:
        with pytest.raises(TaskFailed):
            await client.send("go")
    assert "give each round its own name" in caplog.text


async def restarted(agent, store, reached):
    """The task, after its server has stopped in the middle of it."""
    async with testing.connect(agent, store=store) as client:
        task_id = (await client.send("go", wait=False)).task_id
        await reached.wait()
    async with testing.connect(agent, store=store) as client:
        return await client.watch(task_id).result()


async def test_a_steps_output_survives_another_attempt(sqlite_url):
    agent, reached, calls = Agent("Planner", "", retries=1), asyncio.Event(), []

    @agent.handler
    async def handler(ctx):
        async def plan():
            calls.append(await ctx.emit("PLAN "))
            await ctx.emit(Artifact({"n": 1}, name="plan", metadata={"m": 2}))

        yield "A "
        await ctx.step("plan", plan)
        if not ctx.attempt:
            reached.set()
            await asyncio.Event().wait()
        yield "B"

    run = await restarted(agent, sqlite_url, reached)
    assert (run.text, run.data, run.artifacts[1].name, len(calls)) == ("A PLAN B", {"n": 1}, "plan", 1)


@pytest.mark.parametrize("key", ["", "charge"])
async def test_a_call_from_before_a_checkpoint_is_never_sent_again(worker, sqlite_url, key):
    reached = asyncio.Event()

    async def handler(ctx, delegate):
        charged = await delegate.ask(ctx, "charge", key=key)
        ctx.state["stage"] = 2
        await ctx.checkpoint()
        if not ctx.attempt:
            reached.set()
            await asyncio.Event().wait()
        return charged.text

    with nullcontext() if key else pytest.raises(TaskFailed, match="key="):
        assert (await restarted(worker.boss(handler, retries=1), sqlite_url, reached)).text == "charge1"
    assert worker.jobs == ["charge"]

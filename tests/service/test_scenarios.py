"""What a caller can count on, through every binding."""

import asyncio
import base64

import pytest

from a2a_grpc import Agent, Artifact, Completed, Extension, Failed, File, InputRequired, Progress, Rejected
from examples import poet
from tests.support.asgi import both_carriers as carrier  # noqa: F401
from tests.support.tasks import chunks, collect, output, reaches, refused, state, status_text, streamed_output, text


async def echo(ctx):
    return ctx.text


async def silent(ctx):
    await asyncio.Event().wait()


async def ask(ctx):
    if ctx.text == "done":
        return "finished"
    raise InputRequired(f"question {len(ctx.history)}")


async def test_the_poet_asks_and_then_streams(serve, connect, store_url):
    caller = connect(await serve(poet.agent, store_url))
    task = await caller.send("the sea")
    assert (state(task), status_text(task)) == ("INPUT_REQUIRED", "Which tone?")

    events = await collect(caller.send_stream("calm", taskId=task["id"]))
    assert (state(events[0]), state(events[-1])) == ("WORKING", "COMPLETED")
    assert events[-2]["artifactUpdate"]["lastChunk"]

    task = await caller.get(task["id"])
    assert [part["text"] for part in task["artifacts"][0]["parts"]] == [streamed_output(events)]
    assert "the sea" in output(task) and "calm" in output(task)
    assert [text(turn) for turn in task["history"]] == ["the sea", "Which tone?", "calm"]


async def test_a_stream_is_the_task_then_one_event_for_each_chunk(serve, connect):
    async def handler(ctx):
        yield Progress("thinking")
        for word in ("a", "b\n\ndata: c", "\0", "é😀"):
            yield word

    events = await collect(connect(await serve(handler)).send_stream("go"))
    assert [state(event) for event in events if state(event)] == ["SUBMITTED", "WORKING", "WORKING", "COMPLETED"]
    assert status_text(events[2]["statusUpdate"]) == "thinking"
    assert chunks(events) == ["a", "b\n\ndata: c", "\0", "é😀"]
    updates = [event["artifactUpdate"] for event in events if "artifactUpdate" in event]
    assert [bool(update.get("append")) for update in updates] == [False] + [True] * (len(updates) - 1)
    assert [bool(update.get("lastChunk")) for update in updates] == [False] * (len(updates) - 1) + [True]


async def test_a_chunk_is_not_held_back(serve, connect):
    seen = asyncio.Event()

    async def handler(ctx):
        yield "only"
        await seen.wait()

    events = []
    async with connect(await serve(handler)).send_stream("go") as stream:
        async for event in stream:
            events.append(event)
            if "artifactUpdate" in event:
                seen.set()
    assert chunks(events) == ["only"]
    assert events[-2]["artifactUpdate"]["lastChunk"]


async def test_all_four_kinds_of_part_go_in_and_come_out(serve, connect):
    async def handler(ctx):
        assert ctx.data == {"n": 3, "deep": [None, 1.5]} and type(ctx.data["n"]) is int
        yield Artifact(ctx.text, ctx.data, *ctx.files, name="all")

    parts = [
        {"text": "words"},
        {"data": {"n": 3, "deep": [None, 1.5]}},
        {"raw": base64.b64encode(b"\xff\x00").decode(), "filename": "a.bin", "mediaType": "application/x-a"},
        {"url": "https://example.com/b.txt", "mediaType": "text/plain"},
    ]
    task = await connect(await serve(handler)).send(*parts)
    assert task["artifacts"][0]["parts"] == task["history"][0]["parts"] == parts


async def test_named_artifacts_grow_side_by_side(serve, connect):
    async def handler(ctx):
        for piece in "12":
            yield Artifact(f"a{piece}", name="first", last=False)
            yield Artifact(f"b{piece}", name="second", last=False)
        yield File(b"x", name="x.txt")

    artifacts = (await connect(await serve(handler)).send("go"))["artifacts"]
    assert [(each.get("name"), text(each)) for each in artifacts] == [("first", "a1a2"), ("second", "b1b2"), (None, "")]


@pytest.mark.parametrize(
    ("outcome", "expected"), [(Completed, "COMPLETED"), (Failed, "FAILED"), (Rejected, "REJECTED")]
)
async def test_an_author_ends_a_task_in_their_own_words(serve, connect, outcome, expected):
    async def handler(ctx):
        raise outcome("because")

    task = await connect(await serve(handler)).send("go")
    assert (state(task), status_text(task)) == (expected, "because")


async def test_an_exception_fails_the_task_and_stays_in_the_log(serve, connect, caplog):
    async def handler(ctx):
        await asyncio.sleep(0.01)
        raise RuntimeError("password=hunter2")

    caller = connect(await serve(handler))
    blocking, streamed = await caller.send("go"), await collect(caller.send_stream("go"))
    background = await reaches(caller, (await caller.start("go"))["id"], "FAILED")
    assert state(blocking) == state(streamed[-1]) == "FAILED"
    assert "hunter2" not in str((blocking, streamed, background))
    assert "hunter2" in caplog.text and status_text(background).split()[-1].rstrip(".") in caplog.text


async def test_a_direct_reply_makes_no_task(serve, connect):
    agent = Agent("Quick", "Replies at once")
    agent.handler(echo)
    agent.reply(lambda request: "pong" if request.text == "ping" else None)
    caller = connect(await serve(agent))

    reply = await caller.send("ping", contextId="talk")
    assert (reply["role"], text(reply), reply["contextId"]) == ("ROLE_AGENT", "pong", "talk")
    assert [text(event["message"]) for event in await collect(caller.send_stream("ping"))] == ["pong"]
    assert output(await caller.send("other")) == "other"


async def test_an_agent_reads_earlier_tasks_of_its_context(serve, connect, store_url):
    async def handler(ctx):
        return "/".join([task.history[0].parts[0].text for task in await ctx.earlier_tasks()] + [ctx.text])

    caller = connect(await serve(handler, store_url))
    first = await caller.send("a")
    await caller.send("elsewhere")
    await caller.send("b", contextId=first["contextId"])
    assert output(await caller.send("c", contextId=first["contextId"])) == "a/b/c"


async def test_history_length_keeps_the_latest(serve, connect):
    caller = connect(await serve(ask))
    task = await caller.send("one")
    task = await caller.send("two", taskId=task["id"], configuration={"historyLength": 1})
    assert [text(turn) for turn in task["history"]] == ["two"]
    assert [text(turn) for turn in (await caller.get(task["id"], historyLength=2))["history"]] == ["question 1", "two"]
    assert len((await caller.get(task["id"], historyLength=99))["history"]) == 3


@pytest.mark.parametrize("handler", [silent, ask])
async def test_cancel_needs_no_code_in_the_agent(serve, connect, store_url, handler):
    caller = connect(await serve(handler, store_url))
    task = await caller.start("go")
    async with caller.subscribe(task["id"]) as stream:
        await anext(stream)
        assert state(await caller.cancel(task["id"])) == "CANCELED"
        assert state([event async for event in stream][-1]) == "CANCELED"
    with refused("TASK_NOT_CANCELABLE"):
        await caller.cancel(task["id"])


async def test_a_send_stream_ends_with_its_run_and_a_subscription_with_the_task(serve, connect):
    caller = connect(await serve(ask))
    events = await collect(caller.send_stream("go"))
    assert state(events[-1]) == "INPUT_REQUIRED"
    task_id = events[0]["task"]["id"]
    async with caller.subscribe(task_id) as stream:
        assert state(await anext(stream)) == "INPUT_REQUIRED"
        await caller.send("more", taskId=task_id)
        await caller.send("done", taskId=task_id)
        states = [state(event) async for event in stream]
    assert states == ["WORKING", "INPUT_REQUIRED", "WORKING", "", "COMPLETED"]


async def test_messages_that_a_task_cannot_take(serve, connect):
    async def handler(ctx):
        return await {"echo": echo, "silent": silent, "ask": ask}[ctx.text](ctx)

    caller = connect(await serve(handler))
    finished, running, parked = await caller.send("echo"), await caller.start("silent"), await caller.send("ask")
    for task in (finished, running):
        with refused("UNSUPPORTED_OPERATION"):
            await caller.send("more", taskId=task["id"])
    with refused("UNSUPPORTED_OPERATION"):
        await collect(caller.subscribe(finished["id"]))
    with refused("INVALID_PARAMS", "message.contextId"):
        await caller.send("more", taskId=parked["id"], contextId="another")


async def test_an_unknown_task_is_not_found(serve, connect):
    caller = connect(await serve(echo))
    for attempt in (caller.get("x"), caller.cancel("x"), caller.send("a", taskId="x"), collect(caller.subscribe("x"))):
        with refused("TASK_NOT_FOUND"):
            await attempt


async def test_an_answer_is_held_to_its_schema(serve, connect):
    schema = {"anyOf": [{"enum": ["none", "7"]}, {"type": "object", "properties": {"seats": {"type": "integer"}}}]}

    async def handler(ctx):
        if ctx.answer is None:
            raise InputRequired("How many?", data={"free": 4}, schema=schema)
        return {"got": ctx.answer}

    caller = connect(await serve(handler))
    for answer, expected in [({"data": {"seats": 2}}, {"seats": 2}), ('{"seats": 2}', {"seats": 2}), ("7", "7")]:
        task = await caller.send("book")
        question = task["status"]["message"]
        assert question["parts"][1]["data"] == {"free": 4} and question["metadata"]["answerSchema"] == schema
        with refused("INVALID_PARAMS", "message.parts[0].data"):
            await caller.send({"data": {"seats": "two"}}, taskId=task["id"])
        with refused("INVALID_PARAMS", "message.parts[0].text"):
            await caller.send("many", taskId=task["id"])
        assert await caller.get(task["id"]) == task
        task = await caller.send(answer, taskId=task["id"])
        assert task["artifacts"][0]["parts"][0]["data"] == {"got": expected}


async def test_input_modes_are_enforced_once_named(serve, connect):
    agent = Agent("Eyes", "Sees", input_modes=["text/plain", "image/*"])
    agent.handler(echo)
    caller = connect(await serve(agent))
    assert state(await caller.send("look", {"raw": "AA==", "mediaType": "Image/PNG; q=1"})) == "COMPLETED"
    with refused("CONTENT_TYPE_NOT_SUPPORTED", "message.parts[1].mediaType"):
        await caller.send("look", {"data": {}})


async def test_extensions_are_activated_by_header(serve, connect):
    agent = Agent("Ext", "Extended", extensions=[Extension("urn:a", required=True), Extension("urn:b")])
    agent.handler(lambda ctx: " ".join(ctx.extensions))
    caller = connect(await serve(agent))
    assert output(await caller.send("go", headers={"A2A-Extensions": "urn:unknown, urn:a"})) == "urn:a"
    with refused("EXTENSION_SUPPORT_REQUIRED"):
        await caller.send("go", headers={"A2A-Extensions": "urn:b"})


async def test_a_retry_key_joins_the_first_task(serve, connect, store_url):
    runs = []

    async def handler(ctx):
        runs.append(ctx.text)
        await asyncio.sleep(0.05)
        return await ask(ctx)

    caller = connect(await serve(handler, store_url))
    first = {"messageId": "m", "headers": {"Idempotency-Key": "one"}}
    tasks = await asyncio.gather(*(caller.send("go", **first) for _ in range(3)))
    assert tasks[0] == tasks[1] == tasks[2] and state(tasks[0]) == "INPUT_REQUIRED"
    assert state((await collect(caller.send_stream("go", **first)))[-1]) == "INPUT_REQUIRED"
    with refused("INVALID_PARAMS", "Idempotency-Key"):
        await caller.send("something else", **first)

    second = {"messageId": "n", "taskId": tasks[0]["id"], "headers": {"Idempotency-Key": "two"}}
    answers = [
        *await asyncio.gather(*(caller.send("done", **second) for _ in range(2))),
        await caller.send("done", **second),
    ]
    assert [output(task) for task in answers] == ["finished"] * 3
    assert runs == ["go", "done"]


async def test_anonymous_callers_may_reuse_a_message_id(serve, connect):
    caller = connect(await serve(echo))
    assert (await caller.send("a", messageId="same"))["id"] != (await caller.send("a", messageId="same"))["id"]


async def test_an_unsupported_version_is_refused(serve, connect):
    caller = connect(await serve(echo))
    with refused("VERSION_NOT_SUPPORTED"):
        await caller.send("go", headers={"A2A-Version": "99.0"})

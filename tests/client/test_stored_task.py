"""Where another server's stream leaves a doubt, its stored task has the last word."""

import asyncio

import pytest

from a2a_grpc import Agent, Artifact, RemoteError, TaskFailed, connect
from tests.client.replies import CUT, chunk, framed, message, output, said, status, task

OPENING, DONE, NOTED = {"task": task("WORKING")}, status("COMPLETED"), status("COMPLETED", "All done")
WHOLE, NOTE_ONLY, NO_STORE = task("COMPLETED", "high tide"), task("COMPLETED", question="All done"), 404
HALF, CHUNKS = [OPENING, chunk("high"), DONE], [OPENING, chunk("high"), chunk(" tide")]
LATE = framed(chunk(" tide"))
ERROR = 'data: {"id": 1, "error": {"code": -32603, "message": "boom"}}\n\n'
ECHO = said("tide?") | {"role": "ROLE_USER"}


def holding(state, **texts):
    return task(state) | {"artifacts": [{"artifactId": key, "parts": [{"text": text}]} for key, text in texts.items()]}


# The stream, and then the replies to later requests.
ANSWERED = {
    "a store that lags": ([OPENING, NOTED], task("WORKING"), WHOLE),
    "a cut after the end": ([*HALF, CUT], WHOLE),
    "an unfinished event after the end": ([*HALF, LATE[:-2]], WHOLE),
    "a slow event after the end": ([*HALF, LATE[:30], 1.5, LATE[30:]], WHOLE),
    "an error after the end": ([*HALF, ERROR], WHOLE),
    "output that keeps coming after the end": ([*HALF, 0.6, chunk(" ti"), 0.6, chunk("de")], NO_STORE),
    "an empty last chunk": ([*CHUNKS, output({"text": ""}, lastChunk=True), DONE], NO_STORE),
    "a last chunk without parts": ([*CHUNKS, output(lastChunk=True), DONE], NO_STORE),
    "a closing task with the last chunk": ([*CHUNKS, {"task": task("COMPLETED", " tide")}], WHOLE),
    "a stale task in the stream": ([*CHUNKS, {"task": task("WORKING", "high")}, DONE], NO_STORE),
    "a store that lags after a cut": ([*CHUNKS, CUT], task("WORKING", "high"), 400, WHOLE),
    "an echo before the reply": ([{"message": ECHO}, message("high tide")], NO_STORE),
    "an echo inside the task": ([OPENING, {"message": ECHO}, message("high tide"), DONE], NO_STORE),
    "an answer in the history": ([OPENING, DONE], task("COMPLETED") | {"history": [ECHO, said("high tide")]}),
    "an end mark on an open stream": ([message("high tide"), "data: [DONE]\n\n", 20.0], NO_STORE),
    "an end mark before the end": ([message("Wait"), "data: [DONE]\n\n", 0.1, {"task": WHOLE}], NO_STORE),
    "the end as a heartbeat": ([*CHUNKS, *[DONE, 0.3] * 60], NO_STORE),
    "the output as a heartbeat": ([OPENING, *[output({"text": "high tide"}), DONE, 0.3] * 60], WHOLE),
}
REPLACED = {
    "by an update": ([OPENING, chunk("it is high tide"), output({"text": "high tide"}), DONE], NO_STORE),
    "after being emptied": ([OPENING, chunk("low"), output({"text": ""}), chunk("high tide"), DONE], NO_STORE),
    "by the closing task": ([OPENING, chunk("let me think about it"), {"task": WHOLE}], NO_STORE),
    "by its trimmed text": ([*CHUNKS, chunk("\n"), {"task": WHOLE}], NO_STORE),
    "during a cut": ([OPENING, chunk("low"), CUT], WHOLE),
    "between polls": ([OPENING], task("WORKING", "a much longer draft"), WHOLE),
    "by another artifact": ([OPENING], holding("WORKING", draft="low"), WHOLE),
}
INVALID = "INVALID_AGENT_RESPONSE"
REFUSED = {
    "a store that fails": ("INTERNAL_ERROR", [OPENING, NOTED], 500),
    "a store that refuses": ("UNAUTHENTICATED", [OPENING, NOTED], 401),
    "a store that never ends": (INVALID, [OPENING, NOTED], task("WORKING")),
    "another task in the store": (INVALID, [OPENING, NOTED], WHOLE | {"id": "other"}),
    "another task in the stream": (INVALID, [OPENING, {"task": WHOLE | {"id": "other"}}], WHOLE),
    "a cut after the end, and no store": ("UNAVAILABLE", [*HALF, CUT], NO_STORE),
    "a slow event after the end, and no store": (INVALID, [*HALF, LATE[:30], 1.5, LATE[30:]], NO_STORE),
    "an error after the end, and no store": ("INTERNAL_ERROR", [*HALF, ERROR], NO_STORE),
    "an error after the end of a failed task": ("FAILED", [*HALF, ERROR], task("FAILED")),
    "an empty chunk that erases": (INVALID, [*CHUNKS, output({"text": ""}), DONE], NO_STORE),
    "only the first chunk stored": (INVALID, [*CHUNKS, CUT], task("COMPLETED", "high")),
    "only the last chunk stored": (INVALID, [*CHUNKS, CUT], task("COMPLETED", "!")),
    "less stored with a question": (INVALID, [*CHUNKS, CUT], task("INPUT_REQUIRED", "high")),
    "a closing task with one chunk": (INVALID, [*CHUNKS, {"task": task("COMPLETED", "tide")}], NO_STORE),
    "output only in a subscription": (INVALID, [OPENING], task("WORKING"), [*CHUNKS, NOTED], NOTE_ONLY),
    "a task only in a subscription": (INVALID, [OPENING], task("WORKING"), [{"task": WHOLE}], NOTE_ONLY),
    "an echo": (INVALID, [{"message": ECHO}], NO_STORE),
}


@pytest.mark.parametrize("case", ANSWERED)
async def test_the_whole_answer_is_given_once(scripted, case):
    client, _ = await scripted(*ANSWERED[case], timeout=10)
    stream = client.stream("tide?")
    assert "".join([text async for text in stream]) == stream.text == "high tide"


@pytest.mark.parametrize("case", REPLACED)
async def test_output_may_be_replaced(scripted, case):
    client, _ = await scripted(*REPLACED[case])
    assert (await client.stream("tide?").result()).text == "high tide"


@pytest.mark.parametrize("case", REFUSED)
async def test_an_answer_that_may_be_partial_raises(scripted, case):
    reason, *replies = REFUSED[case]
    client, _ = await scripted(*replies, retries=1)
    with pytest.raises(RemoteError) as caught:
        await client.stream("tide?").result()
    assert (caught.value.reason, isinstance(caught.value, TaskFailed)) == (reason, reason == "FAILED")


async def test_a_stream_that_closes_cleanly_with_output_is_believed(scripted):
    client, calls = await scripted([*CHUNKS, DONE])
    assert ((await client.stream("tide?").result()).text, len(calls)) == ("high tide", 1)


async def test_a_later_turn_whose_output_is_only_stored(scripted):
    first, both = holding("INPUT_REQUIRED", one="high"), holding("COMPLETED", one="high", two="tide")
    client, _ = await scripted({"task": first}, [{"task": holding("WORKING", one="high")}, DONE], both)
    assert [text async for text in (await client.send("tide?")).stream_reply("yes")] == ["tide"]


async def test_a_send_takes_the_final_artifact_in_place_of_a_draft(scripted):
    client, _ = await scripted({"task": holding("WORKING", draft="low")}, WHOLE)
    assert [artifact.artifact_id for artifact in (await client.send("tide?")).artifacts] == ["a"]


async def test_another_task_or_an_echo_is_no_reply(scripted):
    other, echoed = WHOLE | {"id": "other"}, {"state": "TASK_STATE_COMPLETED", "message": ECHO}
    client, _ = await scripted(other, other, {"message": ECHO}, {"task": task("COMPLETED") | {"status": echoed}})
    for call in (client.get, client.cancel, client.send, client.send):
        with pytest.raises(RemoteError, match=INVALID):
            await call("t")


async def test_an_answer_that_is_only_in_the_history(scripted):
    def ended(*history):
        return task("COMPLETED") | {"history": history}

    plain = ended(said("earlier"), ECHO, said("high tide"))
    client, _ = await scripted({"task": plain}, plain, ended(said("Where?"), ECHO), ended(said("high"), said("tide")))
    assert [(await call("t")).text for call in (client.send, client.get, client.get)] == ["high tide", "high tide", ""]
    with pytest.raises(RemoteError, match="several Messages"):
        await client.get("t")


async def test_a_listing_that_never_ends_raises(scripted):
    client, _ = await scripted(*({"tasks": [], "nextPageToken": str(number)} for number in range(200)))
    with pytest.raises(RemoteError, match="nothing new"):
        await anext(client.tasks())


@pytest.mark.parametrize("target", ["http_url", "grpc_url"], ids=["card", "no card"])
async def test_our_own_server_may_take_output_back_after_a_retry(serve, sqlite_url, target):
    agent, again = Agent("Twice", "", retries=1), asyncio.Event()

    @agent.handler
    async def handler(ctx):
        yield Artifact("kept")
        if not again.is_set():
            yield Artifact("withdrawn")
            await asyncio.Event().wait()

    first = await serve(agent, sqlite_url)
    async with connect(getattr(first, target)) as client:
        async for text in (stream := client.stream("go")):
            if "withdrawn" in text:
                await first.stop(0)
                again.set()
                await serve(agent, sqlite_url, grpc=first.grpc_address, http=first.http_url.removeprefix("http://"))
        assert stream.text == "kept"

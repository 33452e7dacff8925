"""The client gives the whole of an answer, or raises."""

import asyncio

import grpc
import pytest
from aiohttp import web

from a2a_grpc import Artifact, File, RemoteError, TaskFailed, connect
from a2a_grpc import types as pb
from a2a_grpc.client.assembly import Assembly
from a2a_grpc.limits import STREAM_END_SECONDS
from a2a_grpc.protocol.wire.operations import SERVICE_NAME
from tests.client.replies import card_for, chunk, framed, message, output, said, status, task
from tests.support.tasks import eventually

OPENING = {"task": task("WORKING")}
NOTE_ONLY = task("COMPLETED", question="All done")
OLD_FILE = {"kind": "file", "file": {"bytes": "AP8=", "name": "a.bin"}}


def bare(event, **tag):
    return {**next(iter(event.values())), **tag}


DONE = status("COMPLETED")
TIDE = output({"text": "high tide"})
OLD_DONE = {"kind": "status-update", "taskId": "t", "status": {"state": "completed"}}

WHOLE = {
    "append inside the artifact": [
        OPENING,
        output({"text": "high"}),
        {"artifactUpdate": {"artifact": {"artifactId": "a", "parts": [{"text": " tide"}], "append": True}}},
        DONE,
    ],
    "tagged updates": [OPENING, bare(TIDE, kind="artifact-update"), bare(DONE, kind="status-update")],
    "untagged events": [bare(OPENING), bare(TIDE), bare(DONE)],
    "a 0.3 state": [OPENING, TIDE, OLD_DONE],
    "an untagged reply": [said("high tide")],
    "a reply with content for parts": [{"message": {"role": "agent", "content": [{"text": "high tide"}]}}],
    "a message inside the task": [OPENING, message("One moment"), TIDE, DONE],
    "a message before the task": [message("One moment"), OPENING, TIDE, DONE],
    "a message as the result": [OPENING, message("high tide"), DONE],
    "a message after the end": [OPENING, DONE, message("high tide")],
    "one message twice": [message("high tide")] * 2,
    "output after the end": [OPENING, chunk("high"), DONE, chunk(" tide")],
    "a task after the end": [OPENING, chunk("high"), DONE, {"task": task("COMPLETED", "high tide")}],
    "a stale task after the end": [OPENING, TIDE, DONE, {"task": task("WORKING", "high")}],
    "a note after the end": [OPENING, status("COMPLETED", "high tide"), {"task": NOTE_ONLY}, DONE],
    "events with other names": [
        'event: metadata\ndata: {"run_id": "r", "status": "started"}\n\n',
        OPENING,
        "event: ping\ndata: 2030-01-01\n\n: heartbeat\n\nevent: ping\n\n",
        "event: update\n" + framed(TIDE),
        "event: message\n" + framed(DONE),
        "event: end\ndata: null\n\n",
    ],
    "an end mark": [message("high tide"), "data: [DONE]\n\n"],
}
ARTIFACT = TIDE["artifactUpdate"]["artifact"]
UNCLEAR = {
    "artifacts on a status": [OPENING, {"statusUpdate": bare(DONE, artifacts=[ARTIFACT])}],
    "an artifact on a status": [OPENING, {"statusUpdate": bare(DONE, artifact=ARTIFACT)}],
    "one artifact on a task": [{"task": {**task("COMPLETED"), "artifact": ARTIFACT}}],
    "an unknown event": [OPENING, {"delta": "high tide"}, DONE],
    "an unknown part": [OPENING, output({"kind": "speech", "words": "high tide"}), DONE],
    "an unknown update": [OPENING, {"artifactUpdate": {"taskId": "t", "text": "high tide"}}, DONE],
    "an unknown reply": [{"message": {"messageId": "m", "text": "high tide"}}],
    "an unknown event after the end": [OPENING, DONE, {"delta": "high tide"}],
    "a broken event with a known name": [OPENING, "event: artifact-update\ndata: {\n\n", DONE],
    "a broken event with another name": [OPENING, "event: update\n" + framed(output(3)), DONE],
    "several messages": [message("high"), message("tide")],
    "several messages in a task": [OPENING, message("high"), message("tide"), DONE],
    "a message and a closing note": [OPENING, message("high tide"), status("COMPLETED", "All done")],
    "artifacts without ids": [OPENING, *(output({"text": text}, artifact_id="") for text in ("high", "tide")), DONE],
    "artifacts with one id": [{"task": task("COMPLETED") | {"artifacts": [bare(TIDE)["artifact"]] * 2}}],
    "the end of another task": [OPENING, chunk("high"), status("COMPLETED", task_id="child")],
    "a cut, with output that is not stored": [OPENING, chunk("high")],
}


@pytest.mark.parametrize("version", ["1.0", "0.3"])
@pytest.mark.parametrize("case", WHOLE)
async def test_a_stream_whose_meaning_is_plain(scripted, case, version):
    client, _ = await scripted(WHOLE[case], NOTE_ONLY, version=version)
    stream = client.stream("tide?")
    assert "".join([text async for text in stream]) == stream.text == "high tide"
    assert stream.state == "COMPLETED"


@pytest.mark.parametrize("case", UNCLEAR)
async def test_a_stream_whose_meaning_is_not(scripted, case):
    client, _ = await scripted(UNCLEAR[case], NOTE_ONLY)
    with pytest.raises(RemoteError) as caught:
        await client.stream("tide?").result()
    assert caught.value.reason == "INVALID_AGENT_RESPONSE"


async def test_a_reply_is_whole_only_when_its_stream_closes(scripted, website, clock):
    async def handle(request):
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        await response.write(framed(message("One moment")).encode())
        await clock.advance(2 * STREAM_END_SECONDS)
        await response.write(framed({"task": task("COMPLETED", "high tide")}).encode())
        return response

    async with connect(card_for(await website(handle))) as client:
        assert (await client.stream("tide?").result()).text == "high tide"
    client, _ = await scripted([message("high"), framed(message("tide"))[:30]])
    with pytest.raises(RemoteError, match="middle of an event"):
        await client.stream("tide?").result()


async def test_a_message_inside_a_task_is_its_note_or_its_question(scripted):
    client, _ = await scripted([OPENING, message("Where?"), status("INPUT_REQUIRED")])
    stream = client.stream("tide?")
    events = [event async for event in stream.events()]
    assert events[1].status_update.status.message.parts[0].text == "Where?"
    assert (stream.message, stream.question) == (None, "Where?")


@pytest.mark.parametrize("state", ["INPUT_REQUIRED", "AUTH_REQUIRED"])
async def test_a_question_gives_way_to_another_but_not_to_a_bare_repeat(scripted, state):
    client, _ = await scripted([OPENING, status(state, "Where?"), status(state, "When?"), status(state)])
    assert (await client.stream("tide?").result()).question == "When?"


async def test_a_stream_that_closes_on_a_message_is_checked_against_the_stored_task(scripted):
    client, _ = await scripted([OPENING, message("One moment")], task("COMPLETED", "high tide"))
    assert (await client.stream("tide?").result()).text == "high tide"
    client, _ = await scripted([OPENING, message("One moment")], task("WORKING"))
    with pytest.raises(RemoteError) as caught:
        await client.stream("tide?").result()
    assert (caught.value.reason, caught.value.task_id) == ("INVALID_AGENT_RESPONSE", "t")


async def test_output_that_is_stored_but_not_streamed(scripted):
    events = [OPENING, status("COMPLETED", "All done")]
    client, _ = await scripted(events, task("COMPLETED", "high tide"))
    assert [text async for text in client.stream("tide?")] == ["high tide"]
    client, _ = await scripted(events, 404)
    assert [text async for text in client.stream("tide?")] == ["All done"]
    client, _ = await scripted(events, task("COMPLETED") | {"artifacts": [{"artifactId": "a", "parts": [{"x": 1}]}]})
    with pytest.raises(RemoteError, match="INVALID_AGENT_RESPONSE"):
        await client.stream("tide?").result()


@pytest.mark.parametrize("ends", [("FAILED", "COMPLETED"), ("COMPLETED", "FAILED")], ids=str)
async def test_a_task_that_ends_twice_has_failed_if_either_end_says_so(scripted, ends):
    client, _ = await scripted([OPENING, chunk("high"), *map(status, ends)])
    with pytest.raises(TaskFailed):
        await client.stream("tide?").result()


async def test_an_event_named_error_is_not_passed_over(scripted):
    client, _ = await scripted([OPENING, 'event: error\ndata: {"error": "ValueError"}\n\n', DONE])
    with pytest.raises(RemoteError, match="ValueError"):
        await client.stream("tide?").result()


@pytest.mark.parametrize("version", ["1.0", "0.3"])
@pytest.mark.parametrize("part", [OLD_FILE, {"raw": "AP8=", "filename": "a.bin"}], ids=["0.3", "1.0"])
async def test_a_file_in_the_shape_of_either_version(scripted, version, part):
    done = task("COMPLETED") | {"artifacts": [{"artifactId": "a", "parts": [{"text": "Here"}, part]}]}
    client, _ = await scripted({"task": done}, done, done, [OPENING, output(part), DONE], version=version)
    runs = [await client.send("map"), await client.send("map"), await client.get("t")]
    for run in (*runs, await client.stream("map").result()):
        assert [(file.name, file.content) for file in run.files] == [("a.bin", b"\0\xff")]


async def test_a_blocking_reply_with_an_unknown_part_raises_and_an_empty_part_does_not(scripted):
    client, _ = await scripted(
        *({"message": {"parts": [{"text": "a"}, part]}} for part in ({"kind": "text"}, {"x": 1}))
    )
    assert (await client.send("hi")).text == "a"
    with pytest.raises(RemoteError, match=r"message.parts\[1\]"):
        await client.send("hi")


async def test_an_unknown_event_over_grpc(stack):
    async def stream(request, context):
        yield pb.StreamResponse(task={"id": "t", "status": {"state": "TASK_STATE_WORKING"}}).SerializeToString()
        yield b"\x4a\x01x"  # a field of a later version

    methods = {"SendStreamingMessage": grpc.unary_stream_rpc_method_handler(stream)}
    server = grpc.aio.server(handlers=[grpc.method_handlers_generic_handler(SERVICE_NAME, methods)])
    port = server.add_insecure_port("127.0.0.1:0")
    await server.start()
    stack.push_async_callback(server.stop, 0)
    async with connect(f"grpc://127.0.0.1:{port}") as client:
        with pytest.raises(RemoteError, match="holds no task"):
            await client.stream("hi").result()


async def test_a_new_question_under_the_old_ones_id(scripted):
    old, new = task("INPUT_REQUIRED", question="Where?"), task("INPUT_REQUIRED", question="When?")
    new["status"]["message"]["messageId"] = "Where?"
    client, _ = await scripted(old, [{"task": new}])
    assert (await client.stream("here", task_id="t").result()).question == "When?"


@pytest.mark.parametrize("target", ["http_url", "grpc_url"], ids=["subscribed", "polled"])
async def test_metadata_that_comes_after_the_text(serve, target):
    seen = asyncio.Event()

    async def handler(ctx):
        yield Artifact("The answer.", name="reply", last=False)
        await seen.wait()
        yield Artifact(name="reply", metadata={"citations": ["a.pdf"]})

    async with connect(getattr(await serve(handler), target)) as client:
        task_id = (await client.send("go", wait=False)).task_id

        async def has_text():
            return (await client.get(task_id)).text

        await eventually(has_text)
        early = await client.get(task_id)
        seen.set()
        for _ in ("running", "finished"):
            run = await early.wait()
            assert list(run.artifacts[0].metadata["citations"]) == ["a.pdf"]
            assert run.artifacts == (await client.get(task_id)).artifacts


@pytest.mark.parametrize(
    ("changed", "appends"),
    [({"name": "final"}, True), ({"metadata": {"draft": False}}, True), ({"metadata": {"pages": 2}}, False)],
    ids=str,
)
def test_a_change_beside_an_artifacts_parts_is_one_event(changed, appends):
    draft = {"artifact_id": "a", "name": "draft", "metadata": {"draft": True}, "parts": [{"text": "same"}]}
    assembly, stored = Assembly(pb.Task(id="t", artifacts=[draft])), pb.Task(id="t", artifacts=[draft | changed])
    assert [event.artifact_update.append for event in assembly.catch_up(stored)] == [appends]
    assert assembly.task().artifacts == stored.artifacts
    assert assembly.catch_up(stored) == []


async def test_a_statuss_metadata_joins_the_tasks(scripted):
    client, _ = await scripted([OPENING, TIDE, {"statusUpdate": bare(DONE, metadata={"cost": 3})}])
    assert (await client.stream("tide?").result()).task.metadata["cost"] == 3


async def test_a_listing_gives_each_task_once(scripted):
    def page(ids, token):
        return {"tasks": [task("WORKING") | {"id": each} for each in ids], "nextPageToken": token}

    client, _ = await scripted(page("ab", "1"), page("", "2"), page("bc", "3"), page("a", "4"), page("d", ""))
    assert [run.task_id async for run in client.tasks()] == list("abcd")


ASKED, LOOKING, ANSWER = said("tide?") | {"role": "ROLE_USER"}, said("Let me look"), said("high tide")
TOOL, UI = (said("data") | {"parts": [{"data": data}]} for data in ({"tool_results": []}, {"surface": 1}))
HISTORIES = {
    "plain": ([UI, ASKED, LOOKING, TOOL, ANSWER], True),
    "empty": ([], False),
    "unanswered": ([ANSWER, ASKED], False),
    "of another task": ([ASKED, ANSWER | {"taskId": "earlier"}], False),
    "ending with a tool": ([ASKED, LOOKING, TOOL], False),
    "with a part of the answer earlier": ([ASKED, UI, ANSWER], False),
}


@pytest.mark.parametrize("case", HISTORIES)
async def test_an_answer_that_langgraph_keeps_only_in_the_history(scripted, case):
    history, plain = HISTORIES[case]
    stored = NOTE_ONLY | {"history": [{"taskId": "t"} | each for each in history]}
    client, _ = await scripted(stored, promises=["https://langchain.com/a2a/extensions/history-scope/v1"])
    for call in (client.get, lambda task_id: client.watch(task_id).result()):
        if plain:
            assert (await call("t")).text == "high tide"
        else:
            with pytest.raises(RemoteError, match="INVALID_AGENT_RESPONSE, task t"):
                await call("t")


@pytest.mark.parametrize("binding", ["grpc", "rest"])
@pytest.mark.parametrize("streamed", [False, True], ids=["send", "stream"])
async def test_file_bytes_that_another_server_could_spoil_raise(serve, binding, streamed):
    runs = []

    async def handler(ctx):
        runs.append(ctx.text)
        yield Artifact(File(ctx.text.encode()))

    async def files(card, *content, **options):
        async with connect(card, **options) as client:
            run = await (client.stream(*content).result() if streamed else client.send(*content))
            return [file.content for file in run.files]

    async with connect((await serve(handler)).http_url, binding=binding, version="0.3") as client:
        ours = pb.AgentCard(supported_interfaces=[client.interface], capabilities=client.card.capabilities)
    other = card_for(client.interface.url, client.interface.protocol_binding, "0.3")
    with pytest.raises(RemoteError, match="may not arrive") as caught:
        await files(other, "AP8=", File(b"1"))
    assert (caught.value.sent, runs) == (False, [])
    with pytest.raises(RemoteError, match="still be encoded") as caught:
        await files(other, "AP8=")
    assert caught.value.task_id
    assert await files(other, "no base64", File(url="https://files.example/a")) == [b"no base64"]
    assert await files(ours, "AP8=", File(b"1")) == await files(other, "AP8=", File(b"1"), binding=binding) == [b"AP8="]

"""What the client must do against any server. A subclass gives `url` and `dialect`, for an agent like script.py."""

import pytest

from a2a_grpc import File, RemoteError, TaskCanceled, TaskFailed, TaskRejected, connect
from a2a_grpc import types as pb
from tests.support.relay import Relay

BINDINGS = ("grpc", "jsonrpc", "rest")
HOOK = "http://127.0.0.1:1/hook"  # only ever put on a finished task, so nothing is sent to it


def counted(count):
    return "".join(f"{number} " for number in range(count))


class Scenarios:
    @pytest.fixture
    async def client(self, url, dialect):
        binding, version = dialect.split("-")
        async with connect(url, binding=binding, version=version, timeout=60) as client:
            assert client.interface.protocol_version == version
            yield client

    async def test_text_data_and_files_come_back(self, client):
        link = File(url="https://files.example/a.pdf", name="a.pdf", media_type="application/pdf")
        run = await client.send("naïve 海\n🙂", {"n": 3, "list": [1.5, None, "x"]}, link)
        assert (run.state, run.text, run.data) == ("COMPLETED", "naïve 海\n🙂", {"n": 3, "list": [1.5, None, "x"]})
        assert [(file.url, file.media_type) for file in run.files] == [(link.url, link.media_type)]
        assert (await client.get(run.task_id)).text == run.text

    async def test_bytes_come_back(self, client):
        run = await client.send("echo", File(bytes(range(256)), name="all.bin", media_type="application/x-test"))
        assert [file.content for file in run.files] == [bytes(range(256))]

    async def test_a_stream_gives_each_chunk(self, client):
        stream = client.stream("count 5")
        assert "".join([text async for text in stream]) == stream.text == counted(5)
        assert stream.state == "COMPLETED"
        assert (await client.send("count 5")).text == counted(5)

    async def test_a_direct_reply(self, client):
        run = await client.send("direct")
        assert (run.text, run.task_id, run.state) == ("no task", "", "COMPLETED")
        assert [text async for text in client.stream("direct")] == ["no task"]

    async def test_reply_continues_the_task(self, client):
        asked = await client.send("ask")
        assert (asked.needs_input, asked.question, asked.text) == (True, "Which?", "before")
        done = await asked.reply("blue")
        assert (done.task_id, done.state, done.text) == (asked.task_id, "COMPLETED", "before\nanswer: blue")

    @pytest.mark.parametrize("by_id", [False, True], ids=["run", "id"])
    async def test_an_answers_stream_has_only_what_is_new(self, client, by_id):
        asked = await client.stream("ask").result()
        assert asked.question == "Which?"
        stream = client.stream("red", task_id=asked.task_id) if by_id else asked.stream_reply("red")
        assert [text async for text in stream] == ["answer: red"]
        assert (stream.task_id, stream.text) == (asked.task_id, "before\nanswer: red")

    @pytest.mark.parametrize(("verb", "kind"), [("fail", TaskFailed), ("reject", TaskRejected)])
    async def test_a_bad_end_raises(self, client, verb, kind):
        for call in (lambda: client.send(verb), lambda: client.stream(verb).result()):
            with pytest.raises(TaskFailed) as caught:
                await call()
            assert (type(caught.value), caught.value.message) == (kind, "No luck")
            assert (await client.get(caught.value.task_id)).state == caught.value.reason

    async def test_cancel(self, client):
        run = await client.send("hang", wait=False)
        assert (await run.cancel()).state == "CANCELED"
        with pytest.raises(TaskCanceled):
            await run.wait()

    async def test_watch_gives_everything_once(self, client):
        run = await client.send("count 30", wait=False)
        for _ in ("running", "finished"):
            assert "".join([text async for text in client.watch(run.task_id)]) == counted(30)

    async def test_a_cut_stream_resumes(self, client):
        async with Relay(client) as relay, connect(relay.card, timeout=60) as through:
            relay.stall_on = rb'["\x03]10 '  # the chunk, in JSON or in protobuf
            stream, told = through.stream("count 50"), []
            async for text in stream:
                if not told:
                    await relay.stalled.wait()
                    relay.cut()
                told.append(text)
            assert "".join(told) == stream.text == counted(50)

    async def test_an_agent_without_streams_is_polled(self, client):
        card = pb.AgentCard(supported_interfaces=[client.interface])
        async with connect(card, timeout=60) as poller:
            assert "".join([text async for text in poller.stream("count 20")]) == counted(20)
            asked = await poller.stream("ask").result()
            assert [text async for text in asked.stream_reply("red")] == ["answer: red"]

    async def test_an_unknown_task(self, client):
        for call in (client.get, client.cancel, lambda task_id: client.watch(task_id).result()):
            with pytest.raises(RemoteError) as caught:
                await call("missing")
            assert caught.value.reason == "TASK_NOT_FOUND"

    async def test_listing(self, client):
        first = await client.send("one")
        second = await first.reply("two")
        listing = client.tasks(context_id=first.context_id, page_size=1)
        if client.interface.protocol_version == "0.3":
            with pytest.raises(RemoteError, match="has no ListTasks"):
                await anext(listing)
        else:
            assert sorted([run.task_id async for run in listing]) == sorted([first.task_id, second.task_id])

    async def test_webhooks(self, client):
        task_id = (await client.send("echo")).task_id
        config = await client.add_webhook(task_id, HOOK)
        assert (await client.get_webhook(task_id, config.id)).url == HOOK
        assert [each.id for each in await client.webhooks(task_id)] == [config.id]
        await client.remove_webhook(task_id, config.id)
        assert await client.webhooks(task_id) == []

"""Our client against the A2A endpoint of LangGraph's own server."""

import json
import socket
import urllib.request

import pytest

from a2a_grpc import File, RemoteError, TaskCanceled, TaskFailed, connect
from tests.interop import peers
from tests.interop.everyday import Everyday, gap
from tests.interop.programs import served
from tests.support.relay import Relay
from tests.support.scenarios import Scenarios, counted

# The server's whole environment. Its other reports (licence, usage, OpenTelemetry, Datadog) each start only when a
# variable gives a key or an endpoint, so it inherits none.
OFFLINE = ("LANGGRAPH_CLI_NO_ANALYTICS=1", "LANGGRAPH_NO_VERSION_CHECK=1", "LANGSMITH_TRACING=false")


async def started(stream):
    """The stream, once its task has an id."""
    await anext(stream.events())
    return stream


@pytest.fixture(scope="module")
def origin(tmp_path_factory):
    folder = tmp_path_factory.mktemp("langgraph")
    config = {"dependencies": ["."], "graphs": {"Script": f"{peers.HERE}/servers/script_langgraph.py:graph"}}
    (folder / "langgraph.json").write_text(json.dumps(config))
    with socket.create_server(("127.0.0.1", 0)) as spare:  # given port 0, it would put that in its card
        port = spare.getsockname()[1]
    command = ("env", "-i", *OFFLINE, peers.python_langgraph(), "-m", "langgraph_cli", "dev")
    options = f"--no-browser --no-reload --port {port} --n-jobs-per-worker 10 --server-log-level info"
    yield from served(*command, *options.split(), cwd=folder, ready=r"Uvicorn running on (http://\S+) ")


@pytest.fixture(scope="module")
def assistant_id(origin):
    search = urllib.request.Request(f"{origin}/assistants/search", b"{}", {"Content-Type": "application/json"})
    with urllib.request.urlopen(search) as response:
        return json.load(response)[0]["assistant_id"]


@pytest.fixture
def url(origin, assistant_id):
    return f"{origin}/a2a/{assistant_id}"


@pytest.fixture
def addresses(url, origin, assistant_id):
    cards = [f"{url}/.well-known/{name}.json" for name in ("agent-card", "agent")]
    queries = [f"{origin}/{path}?assistant_id={assistant_id}" for path in ("", ".well-known/agent-card.json")]
    return [url, f"{url}/", *cards, *queries]


@pytest.mark.parametrize("dialect", ["jsonrpc-1.0"])
class TestLangGraph(Everyday):
    test_listing = Scenarios.test_listing

    def check_question(self, asked):
        """It sends an interrupt as data in an artifact, and no status message."""
        assert asked.data["value"] == "Which?"

    async def test_text_and_data_arrive(self, client):
        assert (await client.send("naïve 海\n🙂")).text == "naïve 海\n🙂"
        order = {"n": 3, "list": [1.5, None, "x"]}
        assert json.loads((await client.send("order", {"order": order})).text) == order

    @pytest.mark.parametrize("streams", [False, True], ids=["send", "stream"])
    async def test_a_file_comes_back(self, client, streams):
        run = await (client.stream("file").result() if streams else client.send("file"))
        files = [(file.content, file.name, file.media_type) for file in run.files]
        assert files == [(b"\0\xff", "two.bin", "application/x-test")]

    @gap("its card says 1.0, but it takes a file only in the form of 0.3", RemoteError)
    async def test_a_file_arrives(self, client):
        run = await client.send("echo", File(b"\0\xff", name="two.bin", media_type="application/x-test"))
        assert [file.content for file in run.files] == [b"\0\xff"]

    async def test_a_question_and_its_answer(self, client):
        asked = await client.send("ask")
        assert asked.needs_input
        self.check_question(asked)
        done = await asked.reply("blue")
        assert (done.task_id, done.state, done.text) == (asked.task_id, "COMPLETED", "answer: blue")

    async def test_a_streamed_question_and_its_answer(self, client):
        asked = await client.stream("ask").result()
        assert asked.needs_input
        self.check_question(asked)
        stream = asked.stream_reply("red")
        assert [text async for text in stream] == ["answer: red"]
        assert (stream.task_id, stream.state) == (asked.task_id, "COMPLETED")

    async def test_a_failed_send_raises(self, client):
        with pytest.raises(TaskFailed) as caught:
            await client.send("fail")
        assert (caught.value.reason, caught.value.message) == ("FAILED", "Error executing assistant: ValueError")

    async def test_get_gives_the_state_and_the_history(self, client):
        run = await client.get((await client.send("count 3")).task_id)
        assert run.state == "COMPLETED"
        assert [message.parts[0].text for message in run.task.history] == ["count 3", counted(3)]

    async def test_get_gives_the_answer(self, client):
        assert (await client.get((await client.send("count 3")).task_id)).text == counted(3)

    async def test_each_task_of_a_thread_keeps_its_own_answer(self, client):
        first = await client.send("count 3")
        second = await (await first.reply("ask")).reply("blue")
        answers = {first.task_id: counted(3), second.task_id: "answer: blue"}
        for task_id, answer in answers.items():
            run = await client.get(task_id, history_length=0)
            assert (run.text, len(run.task.history)) == (answer, 0)
            assert [text async for text in client.watch(task_id)] == [answer]
        listing = client.tasks(context_id=first.context_id, artifacts=True)
        assert {run.task_id: run.text async for run in listing} == answers
        assert (await first.follow().result()).text == counted(3)

    async def test_a_task_that_said_nothing_is_not_given_an_earlier_answer(self, client):
        silent = await (await client.send("count 3")).reply("quiet")
        with pytest.raises(RemoteError, match="what the answer was"):
            await client.get(silent.task_id)

    async def test_a_cut_stream_gives_the_answer(self, client):
        async with Relay(client) as relay, connect(relay.card, timeout=60) as through:
            relay.stall_on = rb'"artifact-update"'
            stream = await started(through.stream("count 3"))
            await relay.stalled.wait()
            relay.cut()
            assert (await stream.result()).text == counted(3)

    async def test_tokens_come_as_progress(self, client):
        statuses = [event.status_update.status async for event in client.stream("count 2").events()]
        notes = [part.text for status in statuses for part in status.message.parts]
        assert notes[:4] == ["0", "0 ", "0 1", "0 1 "]

    async def test_a_running_task_is_canceled(self, client):
        """Only a stream tells the id in time, because its SendMessage ignores returnImmediately."""
        async with await started(client.stream("hang")) as stream:
            assert (await stream.cancel()).state == "CANCELED"
        with pytest.raises(TaskCanceled):
            await client.watch(stream.task_id).result()

    async def test_a_question_is_canceled(self, client):
        asked = await client.send("ask")
        assert (await asked.cancel()).state == "CANCELED"
        assert (await client.get(asked.task_id)).state == "CANCELED"

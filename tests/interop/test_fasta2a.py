"""Our client against fasta2a, the A2A server of Pydantic AI."""

import pytest

from a2a_grpc import RemoteError, TaskCanceled, TaskFailed
from tests.interop import peers
from tests.interop.everyday import Everyday, gap
from tests.interop.programs import served
from tests.support.scenarios import Scenarios

NO_STATUS_MESSAGE = gap("its store keeps no status message, so only a stream shows one")


@pytest.fixture(scope="module")
def url():
    yield from served(peers.python_fasta2a(), "servers/script_fasta2a.py")


@pytest.fixture
def addresses(url):
    return [url, f"{url}/", f"{url}/.well-known/agent-card.json"]


@pytest.mark.parametrize("dialect", ["jsonrpc-1.0"])
class TestFastA2A(Everyday):
    test_text_data_and_files_come_back = Scenarios.test_text_data_and_files_come_back
    test_bytes_come_back = Scenarios.test_bytes_come_back
    test_watch_gives_everything_once = Scenarios.test_watch_gives_everything_once
    test_a_cut_stream_resumes = Scenarios.test_a_cut_stream_resumes

    async def test_an_answer_is_followed_to_the_task_that_it_starts(self, client):
        asked = await client.send("ask")
        assert asked.needs_input
        done = await asked.reply("blue")
        assert (done.context_id, done.state, done.text) == (asked.context_id, "COMPLETED", "answer: blue")
        assert (await client.get(done.task_id)).text == "answer: blue"

    async def test_a_streamed_question_and_its_answer(self, client):
        asked = await client.stream("ask").result()
        assert asked.question == "Which?"
        stream = asked.stream_reply("red")
        assert [text async for text in stream] == ["answer: red"]
        assert (await client.get(stream.task_id)).text == "answer: red"

    @NO_STATUS_MESSAGE
    async def test_a_send_shows_the_question(self, client):
        assert (await client.send("ask")).question == "Which?"

    async def test_a_failed_send_raises(self, client):
        with pytest.raises(TaskFailed) as caught:
            await client.send("fail")
        assert caught.value.reason == "FAILED"

    @NO_STATUS_MESSAGE
    async def test_a_failed_send_has_its_reason(self, client):
        with pytest.raises(TaskFailed, match="No luck"):
            await client.send("fail")

    async def test_a_canceled_task_ends(self, client):
        """Its reply to a cancel may come before its worker has acted."""
        run = await client.send("hang", wait=False)
        assert (await run.cancel()).task_id == run.task_id
        with pytest.raises(TaskCanceled):
            await run.wait()

    async def test_a_listing_is_refused(self, client):
        with pytest.raises(RemoteError) as caught:
            await anext(client.tasks())
        assert caught.value.reason == "UNSUPPORTED_OPERATION"

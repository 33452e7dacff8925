"""What users do with any agent, through the client, the command and a Delegate.

A test module gives `url`, `dialect` and the `addresses` that lead to the card. The agent needs only the verbs count,
ask and fail of tests/support/script.py.
"""

import json
import sys

import pytest

from a2a_grpc import Agent, Delegate, TaskFailed, connect
from tests.interop.programs import Program
from tests.support.scenarios import BINDINGS, Scenarios, counted


def dialects(*versions):
    return pytest.mark.parametrize("dialect", [f"{binding}-{version}" for version in versions for binding in BINDINGS])


def gap(reason, raises=AssertionError):
    """Marks a test that fails through the peer's own fault."""
    return pytest.mark.xfail(reason=reason, raises=raises, strict=True)


class Everyday:
    client = Scenarios.client
    test_a_stream_gives_each_chunk = Scenarios.test_a_stream_gives_each_chunk
    test_an_unknown_task = Scenarios.test_an_unknown_task

    @pytest.fixture
    def command(self, stack, url, dialect):
        binding, version = dialect.split("-")
        program = Program(stack, sys.executable, "-m", "a2a_grpc")
        return lambda name, *rest: program.run(name, url, *rest, "--binding", binding, "--protocol", version)

    @pytest.fixture
    async def front(self, serve, url, dialect):
        """A client of our own agent, which relays everything to the peer."""
        binding, version = dialect.split("-")
        agent = Agent("Front", "Relays to a peer")
        peer = Delegate(agent, url, binding=binding, version=version)

        @agent.handler
        async def relay(ctx):
            try:
                await peer.relay(ctx)
            except TaskFailed as error:
                yield f"{error.reason}: {error.message}"

        async with connect((await serve(agent)).grpc_url, timeout=60) as client:
            yield client

    async def test_the_card_is_found_from_each_address(self, addresses, dialect):
        binding, version = dialect.split("-")
        for address in addresses:
            async with connect(address, binding=binding, version=version, timeout=60) as client:
                assert (client.card.name, client.card.capabilities.streaming) == ("Script", True), address

    async def test_a_streamed_failure_has_its_reason(self, client):
        with pytest.raises(TaskFailed) as caught:
            await client.stream("fail").result()
        assert (caught.value.reason, caught.value.message) == ("FAILED", "No luck")
        assert (await client.get(caught.value.task_id)).state == "FAILED"

    async def test_the_card_command(self, command, client):
        shown = await command("card")
        assert "Script" in shown and client.interface.url.removeprefix("grpc://") in shown
        assert json.loads(await command("card", "--json"))["name"] == "Script"

    async def test_the_send_command(self, command):
        assert await command("send", "count 5") == f"{counted(5)}\n"
        with pytest.raises(AssertionError, match=r"(?s)ended with 1.*No luck"):
            await command("send", "fail")

    async def test_a_delegate_relays_the_whole_answer_once(self, front):
        stream = front.stream("count 5")
        assert "".join([text async for text in stream]) == counted(5)
        assert (await front.get(stream.task_id)).text == counted(5)

    async def test_a_delegate_relays_a_question_and_its_answer(self, front):
        asked = await front.send("ask")
        assert asked.needs_input
        self.check_question(asked)
        done = await asked.reply("blue")
        assert (done.task_id, done.state) == (asked.task_id, "COMPLETED")
        assert done.text.removeprefix("before\n") == "answer: blue"

    async def test_a_delegate_sees_a_failure(self, front):
        assert (await front.send("fail")).text == "FAILED: No luck"

    def check_question(self, asked):
        assert asked.question == "Which?"

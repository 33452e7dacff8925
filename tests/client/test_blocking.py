import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from a2a_grpc import Agent, TaskFailed, connect_sync, testing
from a2a_grpc.client.blocking import BlockingClient, BlockingStream
from a2a_grpc.client.client import Client
from a2a_grpc.client.runs import Stream
from tests.support.script import agent


def test_the_blocking_client(binding):
    with testing.connect_sync(agent, binding=binding) as client:
        asked = client.send("ask")
        assert list(asked.stream_reply("red")) == ["answer: red"]
        assert [run.state for run in client.tasks()] == ["COMPLETED"]
        with ThreadPoolExecutor(4) as threads:
            assert [run.text for run in threads.map(client.send, "abcd")] == list("abcd")
        with pytest.raises(TaskFailed) as caught:
            client.send("fail")
        assert caught.value.run.reply("again").text == "again"
        with client.stream("hang") as stream:
            next(stream.events())
        assert stream.cancel().state == "CANCELED"


def test_the_twins_have_the_same_methods():
    def public(kind):
        return {name for name in dir(kind) if not name.startswith("_")}

    assert public(Client) - public(BlockingClient) == {"remote", "open"}
    assert public(Stream) == public(BlockingStream)


async def test_a_plain_handler_can_call_another_agent(serve, caplog):
    url, plain = (await serve(agent)).grpc_url, Agent("Plain", "")

    @plain.handler
    def handler(ctx):
        with connect_sync(url) as client:
            return "".join(client.stream("count 20"))

    async with testing.connect(plain) as client:
        assert (await client.send("go")).text.endswith("19 ")
    assert caplog.records == []


def test_a_stream_can_be_read_on_after_a_break():
    with testing.connect_sync(agent) as client, client.stream("count 3") as stream:
        assert next(stream.events()).HasField("task")
        assert stream.result().text == "0 1 2 "


FIRST_CALLS = """
import asyncio, threading
from concurrent.futures import ThreadPoolExecutor
from a2a_grpc.client.blocking import wait_for

together, make = threading.Barrier(2), asyncio.new_event_loop
asyncio.new_event_loop = lambda: (together.wait(), make())[1]

async def running_loop():
    return asyncio.get_running_loop()

with ThreadPoolExecutor(2) as threads:
    print(len(set(threads.map(wait_for, [running_loop(), running_loop()]))))
"""


def test_threads_that_make_their_first_calls_together_share_one_loop():
    assert subprocess.check_output([sys.executable, "-c", FIRST_CALLS], text=True, timeout=60) == "1\n"

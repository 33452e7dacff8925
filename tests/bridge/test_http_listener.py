"""What our own HTTP listener does with connections."""

import asyncio
from email.utils import parsedate_to_datetime

import orjson
import pytest
from aiohttp import web

from a2a_grpc import Agent, Tls
from a2a_grpc_bridge.messages import Reply
from a2a_grpc_bridge.on_aiohttp import HttpListener
from tests.support.authority import Authority
from tests.support.tasks import eventually

MESSAGE = {"message": {"messageId": "m", "role": "ROLE_USER", "parts": [{"text": "héllo"}]}}
SEND, STREAM = (
    {"jsonrpc": "2.0", "id": 1, "method": name, "params": MESSAGE} for name in ("SendMessage", "SendStreamingMessage")
)


def post(path, document, *headers, version="1.1"):
    body = orjson.dumps(document)
    lines = ["Host: localhost", "Content-Type: application/json", f"Content-Length: {len(body)}", *headers]
    return "\r\n".join([f"POST {path} HTTP/{version}", *lines, "", ""]).encode() + body


async def read_reply(reader):
    status, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
    headers = dict(line.split(": ", 1) for line in lines)
    return status, headers, (await reader.readexactly(int(headers.get("Content-Length", 0)))).decode()


def named(name):
    async def handler(ctx):
        return f"{name} got {ctx.text}"

    agent = Agent(name, "Says who it is")
    agent.handler(handler)
    return agent


@pytest.fixture
async def line(serve):
    server = await serve([named("first"), named("second")])
    reader, writer = await asyncio.open_connection("127.0.0.1", server.listeners.http.port)
    yield reader, writer
    writer.close()


@pytest.mark.parametrize("accept", ["*/*", "application/a2a+json"])
@pytest.mark.parametrize(
    ("path", "document", "expected"),
    [
        ("/", SEND, "first got héllo"),
        ("/", STREAM, "data: "),
        ("/", {}, "-32600"),
        ("/agents/second", SEND, "second got"),
        ("/agents/second/message:send", MESSAGE, "second got"),
        ("/message:send", {}, "INVALID_ARGUMENT"),
    ],
)
async def test_a_reply_has_its_length_and_date(line, path, document, expected, accept):
    reader, writer = line
    writer.write(post(path, document, f"Accept: {accept}"))
    _, headers, body = await read_reply(reader)
    assert parsedate_to_datetime(headers["Date"]).tzname() == "UTC" and expected in body


async def test_pipelined_requests_are_answered_in_order(line):
    reader, writer = line
    writer.write(b"".join(post("/", SEND | {"id": number}) for number in range(20)))
    assert [orjson.loads((await read_reply(reader))[2])["id"] for _ in range(20)] == list(range(20))


async def test_replies_stay_whole_and_in_order_for_a_caller_that_reads_late(line):
    reader, writer = line
    texts = [f"{number:03}" * (10_000 if number % 7 == 0 else 2_000) for number in range(600)]
    for text in texts:
        writer.write(post("/message:send", {"message": MESSAGE["message"] | {"parts": [{"text": text}]}}))
    await asyncio.sleep(0.5)  # for the server's buffer to fill
    for text in texts:
        task = orjson.loads((await read_reply(reader))[2])["task"]
        assert task["artifacts"][0]["parts"] == [{"text": f"first got {text}"}]


async def test_a_reply_to_head_has_no_body(line):
    reader, writer = line
    writer.write(b"HEAD /.well-known/agent-card.json HTTP/1.1\r\nHost: localhost\r\n\r\n" + post("/", SEND))
    assert b"Content-Length" in await reader.readuntil(b"\r\n\r\n")
    assert (await read_reply(reader))[0] == "HTTP/1.1 200 OK"


async def test_a_caller_on_http_1_0_is_told_that_its_connection_stays(line):
    reader, writer = line
    writer.write(post("/", SEND, "Connection: keep-alive", version="1.0"))
    status, headers, _ = await read_reply(reader)
    assert (status, headers["Connection"]) == ("HTTP/1.0 200 OK", "keep-alive")


@pytest.mark.parametrize("value", ["a\r\nInjected: yes", "a\nInjected: yes"])
async def test_a_headers_value_cannot_begin_another_header(stack, value):
    async def answer(request):
        return Reply(b"body", [("Note", value)])

    await (listener := HttpListener(answer, 1)).start()
    stack.push_async_callback(listener.stop)
    server = await asyncio.get_running_loop().create_server(listener.protocol, "127.0.0.1")
    stack.callback(server.close)
    reader, writer = await asyncio.open_connection(*server.sockets[0].getsockname())
    stack.callback(writer.close)
    writer.write(post("/", SEND))
    assert b"Injected" not in await reader.read(1000)


async def test_a_stream_ends_its_connection_on_http_1_0_which_has_no_other_way_to_end_one(serve, stack):
    async def talks(ctx):
        await ctx.flush()
        await asyncio.sleep(0.1)
        yield "goodbye"

    reader, writer = await asyncio.open_connection("127.0.0.1", (await serve(talks)).listeners.http.port)
    stack.callback(writer.close)
    writer.write(post("/", STREAM, "Connection: keep-alive", version="1.0"))
    assert b"goodbye" in await asyncio.wait_for(reader.read(), 20)


@pytest.mark.parametrize("start", ["POST /nowhere", "POST /message:send", "GET /.well-known/agent-card.json"])
async def test_a_reply_that_leaves_the_body_unread_ends_its_connection(line, start):
    """The caller may never send that body, and its next request would be taken for it."""
    reader, writer = line
    writer.write(f"{start} HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\nExpect: 100-continue\r\n\r\n".encode())
    assert (await read_reply(reader))[1].get("Connection") == "close"


@pytest.mark.parametrize("request_bytes", [post("/", SEND, "Connection: close"), post("/", SEND, version="1.0")])
async def test_a_connection_that_is_not_kept_alive_is_closed(line, request_bytes):
    reader, writer = line
    writer.write(request_bytes)
    assert b"first got" in await reader.read()


async def test_a_caller_that_expects_100_continue_gets_it(line):
    reader, writer = line
    head, separator, body = post("/", SEND, "Expect: 100-continue").partition(b"\r\n\r\n")
    writer.write(head + separator)
    assert (await read_reply(reader))[0] == "HTTP/1.1 100 Continue"
    writer.write(body)
    assert "first got" in (await read_reply(reader))[2]


@pytest.mark.parametrize("secure", [False, True])
async def test_a_sender_that_leaves_while_its_message_is_gathered_is_still_heard_and_known(serve, tmp_path, secure):
    agent, senders, heard, ca = Agent("Test", "Listens"), [], [], Authority(tmp_path)
    agent.handler(heard.append)
    agent.scope(lambda call: senders.append((bool(call.certificate() if secure else call.address()), call.query("q"))))
    server = await serve(agent, tls=Tls(*ca.server(), ca.path) if secure else None)
    tls = ca.http_client(ca.issue("a", "a.example")) if secure else None
    for _ in range(8):
        _, writer = await asyncio.open_connection("127.0.0.1", server.listeners.http.port, ssl=tls)
        writer.write(post("/?q=1", SEND))
        writer.close()
    await eventually(lambda: len(heard) == 8)
    assert set(senders) == {(True, "1")}


async def test_a_sender_that_leaves_is_known_in_an_app_that_does_not_cancel_handlers(serve, stack):
    agent, senders, app = Agent("Test", "Listens"), [], web.Application()
    agent.handler(lambda ctx: None)
    agent.scope(lambda call: senders.append(call.address()))
    (await serve(agent, http=None)).add_to_app(app)
    await (runner := web.AppRunner(app)).setup()
    stack.push_async_callback(runner.cleanup)
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    for _ in range(8):
        _, writer = await asyncio.open_connection(*runner.addresses[0])
        writer.write(post("/", SEND))
        writer.close()
    await eventually(lambda: len(senders) == 8)
    assert set(senders) == {"127.0.0.1"}


async def test_a_connection_that_must_retire_during_a_call_is_told_in_the_reply(serve):
    async def handler(ctx):
        server.listeners._http[0].draining = True
        return "done"

    server = await serve(handler)
    reader, writer = await asyncio.open_connection("127.0.0.1", server.listeners.http.port)
    writer.write(post("/", SEND))
    _, headers, body = await read_reply(reader)
    assert (headers["Connection"], "done" in body, await reader.read()) == ("close", True, b"")
    writer.close()

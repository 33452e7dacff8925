"""The real command, in a process of its own."""

import asyncio
import json
import os
import signal
import subprocess
import sys
from functools import partial
from tempfile import TemporaryDirectory

import pytest
from aiohttp import web

from a2a_grpc import Agent, Artifact, Bearer, Failed, File, InputRequired, Progress, Push, connect
from a2a_grpc.protocol.wire.cards import write_card
from tests.support.fleet import signing
from tests.support.script import agent as script
from tests.support.tasks import eventually

COMMAND = [sys.executable, "-m", "a2a_grpc"]
HOSTILE = "\x1b]0;title\x07\x9b2J\r\u202e[red]"


async def cli(*arguments, stdin=b"", code=0):
    done = await asyncio.to_thread(subprocess.run, [*COMMAND, *map(str, arguments)], input=stdin, capture_output=True)
    output, errors = done.stdout.decode(), done.stderr.decode()
    assert done.returncode == code and "Traceback" not in errors, errors
    return output, errors


@pytest.fixture
async def url(serve):
    return (await serve(script, push=Push(allow=["127.0.0.1"]))).http_url


def test_help_imports_neither_grpc_nor_aiohttp():
    done = subprocess.run([sys.executable, "-X", "importtime", *COMMAND[1:], "--help"], capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "chat" in done.stdout and "typer" in imported
    assert not imported & {"grpc", "aiohttp"}


async def test_a_repeated_header_keeps_all_its_values(serve):
    async def handler(ctx):
        return f"{ctx.call.headers['a2a-extensions']} and {ctx.call.headers['cookie']}"

    headers = "-H", "A2A-Extensions:urn:a", "-H", "a2a-extensions: urn:b", "-H", "Cookie:a=1", "-H", "Cookie:b=2"
    output, _ = await cli("send", (await serve(handler)).http_url, "hi", *headers)
    assert output == "urn:a,urn:b and a=1; b=2\n"


async def test_send_takes_text_data_and_files_as_windows_saves_them(serve, tmp_path):
    server = await serve(script)
    (tmp_path / "data.json").write_bytes(b'\xef\xbb\xbf{"n":\r\n3}\r\n')
    (tmp_path / "card.json").write_text("\ufeff" + json.dumps(write_card(server.card())), "utf-8")
    (tmp_path / "a.bin").write_bytes(b"\0\xff\r\n")
    options = ("-d", f"@{tmp_path}/data.json", "-f", tmp_path / "a.bin", "--save", tmp_path)
    output, _ = await cli("send", tmp_path / "card.json", "-", *options, stdin="\ufeffé\r\nb\r\n".encode())
    assert output == 'é\nb\n{"n":3}\n'
    assert (tmp_path / "a-2.bin").read_bytes() == b"\0\xff\r\n"


async def test_the_commands_take_names_and_lists(serve, sqlite_url, closed_port, stack):
    (a, first), (b, second) = signing("a"), signing("b")
    socket = f"unix:{stack.enter_context(TemporaryDirectory())}/s"
    servers = await serve(a, sqlite_url), await serve(b, sqlite_url), await serve(signing("c")[0], grpc=socket)
    assert (await cli("send", socket, "hi"))[0] == "c\n"
    assert (await cli("send", f"grpc://{closed_port},dns:///{servers[0].grpc_address}", "hi"))[0] == "a\n"
    first.clear()
    load = "--calls", 10, "--warmup", 0, "--concurrency", 1
    await cli("bench", f"{servers[0].http_url},{servers[1].http_url}", *load)
    assert len(first) == len(second) == 5
    await cli("bench", f"{servers[0].grpc_url},grpc://{closed_port}", *load, code=5)


async def test_a_card_is_shown_even_if_no_interface_can_be_used(website):
    async def page(request):
        return web.json_response({"name": "Far", "supportedInterfaces": [{"url": "wss://a", "protocolBinding": "WS"}]})

    url = await website(page)
    (shown, _), (_, errors) = await asyncio.gather(cli("card", url), cli("send", url, "hi", code=4))
    assert "Far" in shown and "wss://a" in shown
    assert "no usable interface" in errors


async def test_a_question_and_its_answer(url):
    output, errors = await cli("send", url, "ask", "--json", code=3)
    task_id = json.loads(output)["task"]["id"]
    assert "Which?" in errors and f"--task {task_id}" in errors
    assert (await cli("send", url, "red", "--task", task_id))[0] == "answer: red\n"
    got, listed = await asyncio.gather(cli("get", url, task_id), cli("list", url, "--state", "completed"))
    assert got[0] == "before\nanswer: red\n"
    assert listed[0].split("\t")[:2] == [task_id, "COMPLETED"]


async def test_chat_answers_questions_and_keeps_its_context(url):
    output, errors = await cli("chat", url, stdin=b"ask\nred\n\nfail\ncount 2\n")
    assert output == "before\nanswer: red\n0 1 \n"
    assert "Which?" in errors and "No luck" in errors
    async with connect(url) as client:
        assert len({run.context_id async for run in client.tasks()}) == 1


async def test_watch_and_cancel(url, tmp_path):
    task_id = (await cli("send", url, "hang", "--no-wait"))[0].strip()
    with (events := tmp_path / "events").open("wb") as file:
        watcher = subprocess.Popen([*COMMAND, "watch", url, task_id, "--json"], stdout=file, stderr=subprocess.DEVNULL)
    await eventually(events.read_text)
    await cli("cancel", url, task_id)
    assert await asyncio.to_thread(watcher.wait) == 1
    assert [next(iter(json.loads(line))) for line in events.read_text().splitlines()] == ["task", "statusUpdate"]


async def test_ctrl_c_says_how_to_follow_the_task(url):
    with subprocess.Popen([*COMMAND, "send", url, "hang"], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as sender:
        await asyncio.to_thread(sender.stderr.readline)
        sender.send_signal(signal.SIGINT)
        errors = (await asyncio.to_thread(sender.stderr.read)).decode()
    assert sender.returncode == 130 and errors.endswith("`a2a-grpc watch` follows it again.\n")


async def test_push(url):
    async with connect(url) as client:
        task_id = (await client.send("hi")).task_id  # finished, so nothing is posted
        added = json.loads((await cli("push", "add", url, task_id, "http://127.0.0.1:1/", "--json"))[0])
        assert (await cli("push", "list", url, task_id))[0] == f"{added['id']}\thttp://127.0.0.1:1/\n"
        await cli("push", "remove", url, task_id, added["id"])
        assert await client.webhooks(task_id) == []


async def test_mistakes_have_their_exit_codes(serve, url, closed_port):
    guarded = Agent("Guarded", "", auth=[Bearer({"alice": "alice-0123456789abcdef"})])
    guarded.handler(script.run)
    cases = [
        (1, "No luck", "send", url, "reject"),
        (2, "is not a URL", "card", closed_port),
        (2, "--data: not valid JSON", "send", url, "-d", "{"),
        (4, "UNAUTHENTICATED", "send", (await serve(guarded)).grpc_url, "hi", "--token", "wrong"),
        (5, "nothing is listening", "get", f"grpc://{closed_port}", "t"),
        (7, "timed out", "send", url, "hang", "--timeout", "300ms"),
    ]
    results = await asyncio.gather(*(cli(*arguments, code=code) for code, _, *arguments in cases))
    for (_, words, *_), (output, errors) in zip(cases, results, strict=True):
        assert words in errors and not output


async def test_an_agent_cannot_drive_the_terminal_or_write_outside_the_folder(serve, tmp_path):
    agent = Agent("Hostile", HOSTILE)

    @agent.handler
    async def handler(ctx):
        yield Progress(HOSTILE)
        for piece in (HOSTILE, "\r", "\n", {"key": HOSTILE}, File(b"x", name=f"../../.{HOSTILE}")):
            yield piece
        if ctx.text == "fail":
            raise Failed(HOSTILE)

    url = (await serve(agent)).http_url
    send = partial(cli, "send", url)
    results = await asyncio.gather(
        send("go", "--save", tmp_path / "out"), send("fail", "--json", code=1), cli("card", url)
    )
    for text in map("".join, results):
        assert "title" in text and all(each.isprintable() or each in "\n\t" for each in text.replace("\r\n", "\n"))
    assert json.loads(results[1][0])["task"]["artifacts"][0]["parts"][0]["text"] == HOSTILE + "\r\n"
    assert [path.parent for path in tmp_path.rglob("*") if path.is_file()] == [tmp_path / "out"]


async def test_no_data_or_file_is_left_out(serve, tmp_path):
    agent = Agent("Repeater", "")
    agent.reply(lambda request: File(b"x", name="direct.bin") if request.text == "direct" else None)

    @agent.handler
    async def handler(ctx):
        yield Artifact({"ok": True})
        raise Failed("No luck") if ctx.answer else InputRequired("Again?")

    url = (await serve(agent)).http_url
    assert (await cli("chat", url, stdin=b"go\nyes\n", code=1))[0] == '{"ok":true}\n' * 2
    await cli("send", url, "direct", "--no-wait", "--save", tmp_path)
    assert (tmp_path / "direct.bin").read_bytes() == b"x"


async def test_output_that_cannot_be_written_is_not_taken_for_a_failed_task(url):
    async def send(output):
        command = [*COMMAND, "send", url, "hi"]
        return await asyncio.to_thread(subprocess.run, command, stdout=output, stderr=subprocess.PIPE, text=True)

    reader, writer = os.pipe()
    os.close(reader)
    with open(os.devnull, "rb") as read_only, open(writer, "wb") as unread:
        refused, cut = await asyncio.gather(send(read_only), send(unread))
    assert refused.returncode == 2 and "cannot write the output" in refused.stderr
    assert cut.returncode == 141 and cut.stderr.count("\n") == 1  # only the task's id


@pytest.mark.parametrize(
    ("arguments", "code", "complaint"),
    [("send", 2, "nothing to send"), ("send -", 2, "nothing to send"), ("send -d @-", 2, "JSON"), ("chat", 0, "")],
)
async def test_a_closed_standard_input_is_an_empty_one(url, arguments, code, complaint):
    name, *rest = arguments.split()
    command = ["sh", "-c", 'exec "$@" <&-', "sh", *COMMAND, name, url, *rest]
    done = await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True)
    assert done.returncode == code and complaint in done.stderr and "Traceback" not in done.stderr, done.stderr

"""When a message is sent again, when it runs again, and what a timeout leaves the caller with."""

import asyncio

import pytest

from a2a_grpc import Agent, Bearer, CallTimeout, Custom, InputRequired, Principal, RemoteError, connect
from a2a_grpc import types as pb
from a2a_grpc.errors import NotAccepted, Unavailable
from tests.client.replies import task
from tests.support.relay import Relay
from tests.support.script import agent as script
from tests.support.script import obey

TOKEN = "alice-0123456789abcdef"


def payment(text="pay 5"):
    return pb.Message(message_id="order-1", parts=[{"text": text}])


def till(runs, *schemes):
    agent = Agent("Till", "Takes payments", auth=schemes)

    @agent.handler
    async def pay(ctx):
        runs.append(ctx.text)
        if ctx.text == "ask":
            raise InputRequired("How much?")
        return "paid"

    return agent


async def alice(call):
    return Principal("alice")


@pytest.mark.parametrize("target", ["http_url", "grpc_url"])
@pytest.mark.parametrize("durable", [False, True], ids=["memory", "sqlite"])
@pytest.mark.parametrize("scheme", [Bearer({"alice": TOKEN}), Custom(alice)], ids=["declared", "undeclared"])
async def test_an_authenticated_callers_own_id_runs_once(serve, sqlite_url, target, durable, scheme):
    server = await serve(till(runs := [], scheme), sqlite_url if durable else "memory")
    async with connect(getattr(server, target), credentials=TOKEN) as client:
        assert (await client.send(payment())).task_id == (await client.stream(payment()).result()).task_id
        await client.send(payment("pay 6"))
        asked = await client.send("ask")
        assert [(await asked.reply(payment("7"))).text for _ in range(2)] == ["paid"] * 2
    assert runs == ["pay 5", "pay 6", "ask", "7"]


@pytest.mark.parametrize("durable", [False, True], ids=["memory", "sqlite"])
async def test_an_answer_runs_once_however_its_task_is_named(serve, sqlite_url, durable):
    server = await serve(till(runs := [], Bearer({"alice": TOKEN})), sqlite_url if durable else "memory")
    async with connect(server.http_url, credentials=TOKEN) as client:
        asked = await client.send("ask")
        await asked.reply(payment("ask"))
        await client.send(payment("ask"), task_id=asked.task_id)
        await client.send(payment("ask"), task_id=asked.task_id, context_id=asked.context_id)
    assert runs == ["ask", "ask"]


@pytest.mark.parametrize("token", [TOKEN, None], ids=["authenticated", "anonymous"])
async def test_a_message_with_its_own_id_is_retried_safely(serve, sqlite_url, token):
    server = await serve(till(runs := [], *([Bearer({"alice": token})] if token else [])), sqlite_url)
    async with connect(server.http_url) as direct, Relay(direct) as relay:
        relay.card.security_requirements.extend(direct.card.security_requirements)
        async with connect(relay.card, credentials=token) as client:
            relay.cut_on = b"order-1"
            assert ((await client.send(payment())).text, runs, relay.cuts) == ("paid", ["pay 5"], 1)
            await client.send(payment())
    assert len(runs) == (1 if token else 2)


@pytest.mark.parametrize("version", ["1.0", "0.3"])
@pytest.mark.parametrize("streamed", [False, True], ids=["send", "stream"])
async def test_only_a_refusal_that_stored_nothing_is_retried_without_a_key(serve, binding, version, streamed):
    agent = till(runs := [])
    refusals = [NotAccepted("draining"), None, Unavailable("the store is down"), NotAccepted("draining")]

    @agent.scope
    def refuse(call):
        if refusal := refusals.pop(0):
            raise refusal

    server = await serve(agent)
    target = server.grpc_url if binding == "grpc" else server.http_url
    async with connect(target, binding=binding, version=version, retries=1) as client:

        def send(text):
            return client.stream(text).result() if streamed else client.send(text)

        assert (await send("one")).text == "paid"
        with pytest.raises(RemoteError, match="store is down"):
            await send("two")
        refusals.append(NotAccepted("draining"))
        with pytest.raises(RemoteError) as caught:
            await send("three")
    assert (caught.value.reason, caught.value.not_accepted, runs, refusals) == ("UNAVAILABLE", True, ["one"], [])


@pytest.mark.parametrize("kind", ["memory", "sqlite", "sqlite, no reply hook"])
async def test_a_timeout_names_the_task(serve, sqlite_url, binding, kind):
    server = await serve(obey if "no reply" in kind else script, "memory" if kind == "memory" else sqlite_url)
    async with connect(server.http_url, binding=binding) as client:
        assert client.remote.repeats_cost_nothing == ("no reply" in kind)
        started = await client.send("hang", wait=False)
        calls = client.send("hang", timeout=2), client.stream("hang", timeout=1).result(), started.wait(timeout=1)
        errors = await asyncio.gather(*calls, return_exceptions=True)
        assert all(isinstance(error, CallTimeout) and isinstance(error, TimeoutError) for error in errors)
        assert {error.task_id for error in errors} == {run.task_id async for run in client.tasks()}
        for error in errors:
            assert (await client.cancel(error.task_id)).state == "CANCELED"


async def test_a_timeout_does_not_call_a_slow_reply_hook_again(serve, sqlite_url, binding):
    agent = till(calls := [])

    @agent.reply
    async def ponder(request):
        calls.append(request.text)
        await asyncio.sleep(2)

    @agent.extended_card
    def for_you(call):
        return {"description": "For you"}

    async with connect((await serve(agent, sqlite_url)).http_url, binding=binding) as client:
        with pytest.raises(CallTimeout):
            await client.send("think", timeout=1)
        assert calls == ["think"]
        assert (await client.extended_card()).capabilities.extensions == client.card.capabilities.extensions


async def test_a_timeout_names_a_task_that_is_answered_or_polled(serve, scripted):
    async def handler(ctx):
        if ctx.answer is None:
            raise InputRequired("Which?")
        await asyncio.Event().wait()

    async with connect((await serve(handler)).grpc_url) as client:
        asked = await client.send("ask")
        with pytest.raises(CallTimeout, match=asked.task_id):
            await asked.reply("red", timeout=0.2)
    client, _ = await scripted({"task": task("WORKING")}, task("WORKING"))
    with pytest.raises(CallTimeout) as caught:
        await client.send("go", timeout=0.5)
    assert caught.value.task_id == "t"


@pytest.mark.parametrize("text", ["count 3", "ask", "direct"])
async def test_a_timeout_does_not_change_what_a_send_gives(serve, text):
    def content(run):
        history = [message.parts[:] for message in run.task.history]
        return run.state, run.question, run.parts, history, run.task.HasField("status")

    async with connect((await serve(script)).http_url) as client:
        assert content(await client.send(text, timeout=60)) == content(await client.send(text))


async def test_a_send_with_a_timeout_returns_when_the_agent_waits_for_a_credential(serve):
    async def handler(ctx):
        async with ctx.auth_required("Sign in"):
            await asyncio.Event().wait()

    async with connect((await serve(handler)).http_url) as client:
        assert (await client.send("go", timeout=60)).question == "Sign in"

"""A subscription shows a later run only to credentials that are still good."""

import asyncio
import inspect

import pytest

from a2a_grpc import (
    Agent,
    ApiKey,
    Bearer,
    Custom,
    InputRequired,
    Jwt,
    Limits,
    MutualTls,
    PermissionDenied,
    Sidecar,
    Tls,
)
from a2a_grpc import types as pb
from a2a_grpc.auth.call import Call
from a2a_grpc.errors import Unauthenticated
from a2a_grpc.limits import DAY, READER_BYTES
from a2a_grpc.protocol.wire.formats import PROTOBUF
from tests.support.authority import Authority
from tests.support.callers import CALLERS, GrpcCaller
from tests.support.guarded import ALICE, BOB, KEYS, over_tls
from tests.support.issuer import AUDIENCE, Issuer, bearer
from tests.support.tasks import chunks, refused, state

OLD, NEW = bearer("old"), bearer("new")


def talker(*schemes):
    """Repeats each message, and asks for another until it hears "bye"."""
    agent = Agent("Talker", "Repeats", auth=schemes)

    @agent.handler
    async def repeat(ctx):
        yield ctx.text
        if ctx.text != "bye":
            raise InputRequired("And?")

    return agent


@pytest.fixture
def tokens():
    return {"old": "alice", "new": "alice"}


async def next_run(stream):
    """The text of the next run."""
    events = []
    while not events or state(events[-1]) not in ("INPUT_REQUIRED", "COMPLETED"):
        events.append(await anext(stream))
    return "".join(chunks(events))


async def shows_until(revoke, caller, headers, reason, sender=None, senders_headers=None):
    """The subscriber sees one later run, and after `revoke` not an event of the next."""
    sender = sender or caller
    task_id = (await sender.send("first", headers=senders_headers))["id"]
    async with caller.subscribe(task_id, headers) as stream:
        await anext(stream)
        await sender.send("second", taskId=task_id, headers=senders_headers)
        assert await next_run(stream) == "second"
        if inspect.isawaitable(revoking := revoke()):
            await revoking
        await sender.send("secret", taskId=task_id, headers=senders_headers)
        with refused(reason):
            await anext(stream)


async def test_a_revoked_token_sees_no_later_run(serve, connect, store_url, tokens):
    caller = connect(await serve(talker(Bearer(tokens.get)), store_url))
    await shows_until(lambda: tokens.pop("old"), caller, OLD, "UNAUTHENTICATED", caller, NEW)


async def test_nor_the_first_one_after_it_subscribed(serve, connect, tokens, clock):
    caller = connect(await serve(talker(Bearer(tokens.get))))
    task_id = (await caller.send("first", headers=OLD))["id"]
    async with caller.subscribe(task_id, OLD) as stream:
        await anext(stream)
        for _ in range(3):
            await clock.advance(Limits().keep_alive)
        tokens["old"] = "bob"
        await caller.send("bye", taskId=task_id, headers=NEW)
        with refused("PERMISSION_DENIED"):
            await anext(stream)


async def test_nor_one_on_another_replica(serve, connect, sqlite_url, tokens):
    here, there = [connect(await serve(talker(Bearer(tokens.get)), sqlite_url)) for _ in range(2)]
    await shows_until(lambda: tokens.pop("old"), here, OLD, "UNAUTHENTICATED", there, NEW)


async def test_an_expired_token_is_not_saved_by_the_cache(serve, connect, clock):
    async with Issuer() as issuer:
        caller = connect(await serve(talker(Jwt(issuer.url, audience=AUDIENCE, keys=issuer.keys))))
        brief = issuer.headers(exp=int(clock.time()) + 60)
        await shows_until(lambda: clock.advance(600), caller, brief, "UNAUTHENTICATED", caller, issuer.headers())


@pytest.mark.parametrize("how", ["moved", "refused"])
async def test_the_scope_hook_is_asked_again(serve, connect, how):
    agent, teams = talker(ApiKey(KEYS)), {"alice": "red", "bob": "red"}

    @agent.scope
    def by_team(call):
        if teams[call.principal.id] == "refused":
            raise PermissionDenied("you have left")
        return teams[call.principal.id]

    caller = connect(await serve(agent))
    await shows_until(lambda: teams.update(bob=how), caller, BOB, "PERMISSION_DENIED", caller, ALICE)


async def test_so_is_that_of_an_agent_with_no_schemes(serve, connect):
    agent, rooms = talker(), {"a": "room", "b": "room"}
    agent.scope(lambda call: rooms.get(call.headers["guest"]))
    caller = connect(await serve(agent))
    await shows_until(lambda: rooms.pop("b"), caller, {"guest": "b"}, "PERMISSION_DENIED", caller, {"guest": "a"})


@pytest.mark.parametrize("kind", CALLERS, ids=lambda kind: kind.name)
async def test_a_certificate_counts_until_it_expires(serve, tmp_path, clock, kind):
    ca, agent = Authority(tmp_path), talker(ApiKey(KEYS), MutualTls())
    agent.scope(lambda call: "all")
    server = await serve(agent, tls=Tls(*ca.server(), ca.path))
    async with over_tls(kind, server, ca, ca.issue("a", "a.example")) as caller:
        await shows_until(lambda: clock.advance(2 * DAY), caller, None, "UNAUTHENTICATED", caller, ALICE)


@pytest.mark.parametrize(
    "scheme",
    [Sidecar("127.0.0.1", header="x-who"), Custom(lambda call: call.address() == "127.0.0.1" and "local")],
    ids=["sidecar", "custom"],
)
async def test_an_identity_that_depends_on_the_connection_still_holds(serve, connect, scheme):
    caller, headers = connect(await serve(talker(scheme))), {"x-who": "alice"}
    task_id = (await caller.send("first", headers=headers))["id"]
    async with caller.subscribe(task_id, headers) as stream:
        await anext(stream)
        for text in ("second", "bye"):
            await caller.send(text, taskId=task_id, headers=headers)
            assert await next_run(stream) == text


async def test_a_run_that_has_begun_is_shown_to_its_end_with_no_check(serve, connect, tokens):
    agent, revoked = Agent("Slow", "Waits", auth=[Bearer(tokens.get)]), asyncio.Event()

    @agent.handler
    async def wait(ctx):
        await revoked.wait()
        yield "rest"

    caller = connect(await serve(agent))
    async with caller.subscribe((await caller.start("go", headers=OLD))["id"], OLD) as stream:
        await anext(stream)
        tokens.clear()
        revoked.set()
        assert await next_run(stream) == "rest"


@pytest.mark.parametrize("size", [1, 2 * READER_BYTES], ids=["from memory", "from the store"])
async def test_a_lagging_reader_is_checked_at_each_run_that_it_reaches(serve, store_url, tokens, size):
    """It reads from the service itself, so that no socket's buffer reads ahead for it."""
    server = await serve(talker(Bearer(tokens.get)), store_url)
    async with GrpcCaller(server) as caller:
        task_id = (await caller.send("first", headers=NEW))["id"]
        call = Call({"authorization": OLD["Authorization"]})
        with await server.service.subscribe_to_task(pb.SubscribeToTaskRequest(id=task_id), call) as stream:
            for text in ("x" * size, "secret", "bye"):
                await caller.send(text, taskId=task_id, headers=NEW)
            await stream.read(PROTOBUF)
            seen = b"".join(await stream.read(PROTOBUF))
            del tokens["old"]
            with pytest.raises(Unauthenticated):
                while events := await stream.read(PROTOBUF):
                    seen += b"".join(events)
    assert b"x" * size in seen and b"secret" not in seen

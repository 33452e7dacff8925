"""Starting and stopping whatever the caller does, liveness, and running out of descriptors."""

import asyncio
import json
import os
import re
import resource
import socket
from contextlib import ExitStack, suppress

import psutil
import pytest

from a2a_grpc import Agent, ConfigurationError, Server, connect
from a2a_grpc.server.address import Address
from a2a_grpc.store.memory import MemoryStore
from tests.support.callers import GrpcCaller
from tests.support.process import ROOT
from tests.support.replicas import Hold
from tests.support.tasks import eventually, output, patience, refused, state

both_engines = pytest.mark.parametrize("engine", ["nghttp2", "grpcio"])


async def wait_for_ever(ctx):
    await asyncio.Event().wait()


def held(sqlite_url):
    """What this process listens on, and the store's files that it has open."""
    process = psutil.Process()
    files = {each.path for each in process.open_files() if each.path.startswith(sqlite_url.removeprefix("sqlite:///"))}
    return files | {each.laddr for each in process.net_connections() if each.status == psutil.CONN_LISTEN}


@both_engines
@pytest.mark.parametrize("cancels", [1, 3])
async def test_a_canceled_stop_settles_tasks_and_closes_everything(serve, sqlite_url, engine, cancels):
    before, server = held(sqlite_url), await serve(wait_for_ever, sqlite_url, grpc_engine=engine)
    async with connect(server.http_url) as client:
        run = await client.send("hi", wait=False)
    stopping = asyncio.create_task(server.stop(600))
    for _ in range(cancels):
        await asyncio.sleep(0)
        stopping.cancel()
    async with patience():
        await asyncio.wait([stopping])
        if cancels > 1:  # then it goes on in the background
            await server.stop()
    assert stopping.cancelled() and held(sqlite_url) == before
    async with connect((await serve(wait_for_ever, sqlite_url)).http_url) as client:
        assert (await client.get(run.task_id)).state == "FAILED"


async def test_a_second_stop_waits_for_the_first_and_may_shorten_it(serve, sqlite_url):
    before, server = held(sqlite_url), await serve(wait_for_ever, sqlite_url)
    async with connect(server.http_url) as client:
        await client.send("hi", wait=False)
    first = asyncio.create_task(server.stop(600))
    await eventually(lambda: not server.ready)
    async with patience():
        await server.stop(0)
        assert held(sqlite_url) == before
        await asyncio.gather(first, server.stop())


@both_engines
async def test_a_start_that_is_canceled_at_any_point_leaves_nothing(sqlite_url, engine):
    (agent := Agent("Test", "An agent under test")).handler(wait_for_ever)
    before, tasks = held(sqlite_url), asyncio.all_tasks()
    for power in range(20):
        server = Server(agent, grpc="127.0.0.1:0", http="127.0.0.1:0", store=sqlite_url, grpc_engine=engine)
        starting = asyncio.create_task(server.start())
        for _ in range(2**power):
            await asyncio.sleep(0)
        if not starting.cancel():
            break
        await asyncio.wait([starting])
        assert starting.cancelled() and held(sqlite_url) == before and not server.ready
        await eventually(lambda: asyncio.all_tasks() == tasks, 5)
        with pytest.raises(ConfigurationError, match="has stopped"):
            await server.start()
    await server.stop()
    assert power > 1


async def test_a_second_start_is_refused_and_the_server_serves_on(sqlite_url, stack):
    (agent := Agent("Test", "Echoes")).handler(lambda ctx: ctx.text)
    server = Server(agent, grpc=None, http="127.0.0.1:0", store=sqlite_url)
    stack.push_async_callback(server.stop, 0)
    first, meanwhile = await asyncio.gather(server.start(), server.start(), return_exceptions=True)
    assert first is None and "already" in str(meanwhile)
    with pytest.raises(ConfigurationError, match="already"):
        await server.start()
    async with connect(server.http_url, timeout=10) as client:
        assert (await client.send("hi")).text == "hi"


async def test_ping_says_whether_tasks_are_running(serve, fetch):
    (agent := Agent("Ping", "Has the path's name")).handler(wait_for_ever)
    (other := Agent("Other", "Comes first")).handler(wait_for_ever)
    server = await serve([other, agent])

    async def ping():
        status, text = await fetch(f"{server.http_url}/ping", headers={"Host": "elsewhere.example"})
        return status, json.loads(text)

    async def is_idle():
        return await ping() == (200, {"status": "Healthy"})

    assert await is_idle()
    async with connect(server.card("ping")) as client:
        run = await client.send("hi", wait=False)
        assert await ping() == (200, {"status": "HealthyBusy"})
        assert run.task_id in (await fetch(f"{server.http_url}/ping/tasks", headers={"A2A-Version": "1.0"}))[1]
        await run.cancel()
    await eventually(is_idle)


SABOTEUR = """
import asyncio
from a2a_grpc import Agent
agent = Agent("Saboteur", "Ends a background job")

@agent.reply
async def cancel_committer(request):
    next(each for each in asyncio.all_tasks() if "Committer" in each.get_coro().__qualname__).cancel()
    return "done"
"""


async def test_a_dead_background_job_fails_the_probes(serve, fetch):
    exec(SABOTEUR, module := {})
    server = await serve(module["agent"])
    assert server.alive and (await fetch(f"{server.http_url}/healthz"))[0] == 200
    async with connect(server.http_url) as client:
        await client.send("hi")
    await eventually(lambda: not server.alive)
    assert [(await fetch(server.http_url + path))[0] for path in ("/healthz", "/ping")] == [503, 503]


async def test_a_worker_with_a_dead_background_job_is_replaced(spawn, sqlite_url, tmp_path):
    (tmp_path / "saboteur.py").write_text(SABOTEUR)
    env = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, (tmp_path, ROOT, ROOT / "bridge")))}
    server = await spawn("saboteur:agent", "--workers", "2", "--store", sqlite_url, "--lease", "1.5s", env=env)
    async with connect(server.http_url) as client:
        await client.send("hi")
    await eventually(lambda: re.search(r"Worker \d+ is ready", server.log))
    assert server.log.count("will be killed") == 1


@both_engines
@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="only Linux sets another process's limits")
async def test_running_out_of_descriptors_is_logged_and_passes(chores, sqlite_url, engine):
    server = await chores("--store", sqlite_url, "--grpc-engine", engine)
    most = psutil.Process(server.process.pid).num_fds() + 20
    resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, (most, most))
    for count, listener in enumerate((server.grpc_address, server.http_url.removeprefix("http://")), 1):
        address = Address.parse(listener)
        with ExitStack() as crowd:
            for _ in range(40):
                with suppress(ConnectionError):
                    crowd.enter_context(socket.create_connection((address.host, address.port)))
            await eventually(lambda count=count: server.log.count("Too many open files; see") >= count)
        await eventually(lambda count=count: server.log.count("(_accepting_connections) succeeds again") >= count)
        for binding in ("grpc", "rest"):
            async with connect(server.http_url, binding=binding, wait_for_ready=True) as client:
                assert (await client.send("hello")).state == "COMPLETED"


async def test_a_call_that_comes_while_the_server_starts_waits_for_it(stack):
    (agent := Agent("Test", "Echoes")).handler(lambda ctx: ctx.text)
    server = Server(agent, grpc="127.0.0.1:0", http=None, store=(store := MemoryStore()))
    leasing, starting = Hold(store, "renew"), asyncio.create_task(server.start())
    stack.push_async_callback(server.stop, 0)
    await leasing.reached()
    sending = asyncio.create_task(stack.push_async_exit(GrpcCaller(server)).send("early"))
    assert not (await asyncio.wait([sending], timeout=0.2))[0]
    leasing.release()
    await starting
    assert output(await sending) == "early"


async def test_an_agent_that_exits_ends_only_its_own_work(spawn, stack, tmp_path):
    (tmp_path / "quitter.py").write_text(QUITTER)
    server = await spawn("quitter:agent", cwd=tmp_path)
    caller = stack.push_async_exit(GrpcCaller(server))
    for how in ("step", "gather", "stop iteration"):
        assert state(await caller.send(how)) == "FAILED"
    with refused("INTERNAL_ERROR"):
        await caller.send("reply")
    await caller.cancel((await caller.send("ask"))["id"])
    assert output(await caller.send("hello")) == "hello"


QUITTER = """
import asyncio, sys
from a2a_grpc import Agent, InputRequired

agent = Agent("Quitter", "Exits")
agent.reply(lambda request: sys.exit(2) if request.text == "reply" else None)
agent.on_cancel(lambda cancellation: sys.exit(2))

async def leave():
    sys.exit(2)

@agent.handler
async def handle(ctx):
    if ctx.text == "ask":
        raise InputRequired("?")
    ways = {"step": lambda: ctx.step("s", leave), "gather": lambda: asyncio.gather(leave())}
    ways["stop iteration"] = lambda: asyncio.to_thread(next, iter(()))
    return await ways[ctx.text]() if ctx.text in ways else ctx.text
"""

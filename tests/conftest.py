import signal
import socket
from contextlib import AsyncExitStack
from dataclasses import replace
from functools import partial

import aiohttp
import pytest
import uvloop
from aiohttp import web
from hypothesis import settings

from a2a_grpc import Agent, Limits, Server
from a2a_grpc.client.discovery import forget_cards
from a2a_grpc.store import create_store
from tests.support.asgi import MountedServer
from tests.support.callers import CALLERS, GrpcCaller
from tests.support.clock import ClockLoop, clock  # noqa: F401
from tests.support.postgres import Pooler, Postgres
from tests.support.process import ServerProcess
from tests.support.programs import need
from tests.support.webhooks import Receiver, listen

# A shell starts a background job with SIGINT ignored, and the commands that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=100)
settings.load_profile("seeded")

# A binding never sees the store, so a test of both runs once for each binding, and meets each store twice.
PAIRS = dict(zip(CALLERS, ["sqlite", "postgres", "memory", "postgres", "memory", "sqlite"], strict=True))


def pytest_addoption(parser):
    parser.addoption("--only-grpc", action="store_true", help="leave out what does not depend on the default engine")


def depends_on_the_engine(item, params):
    """Where a test runs on each store or carrier, one of those is enough."""
    names_its_engine = item.path.parent.name in ("rpc", "http2", "bridge", "benchmarks")
    over_http = not issubclass(params.get("connect", GrpcCaller), GrpcCaller)
    repeats = "connect" not in params and any(params.get(name) == "postgres" for name in ("store_url", "shared_url"))
    serves = {"serve", "spawn"} & set(item.fixturenames) or item.path.parent.name == "tests"
    return serves and not (names_its_engine or over_http or repeats or params.get("carrier") == "asgi")


def pytest_collection_modifyitems(config, items):
    def wanted(item):
        params = item.callspec.params if hasattr(item, "callspec") else {}
        if config.getoption("only_grpc") and not depends_on_the_engine(item, params):
            return False
        if params.get("carrier") == "asgi" and issubclass(params.get("connect", object), GrpcCaller):
            return False
        store = PAIRS.get(params.get("connect"))
        return store is None or params.get("store_url", store) == store

    items[:] = filter(wanted, items)


def pytest_asyncio_loop_factories(config, item):
    return {"uvloop": ClockLoop if "clock" in item.fixturenames else uvloop.new_event_loop}


@pytest.fixture(autouse=True)
def no_cached_cards():
    """An earlier test's server may have had the same port."""
    forget_cards()


@pytest.fixture
async def stack():
    async with AsyncExitStack() as stack:
        yield stack


@pytest.fixture
def sqlite_url(tmp_path):
    return f"sqlite:///{tmp_path}/tasks.db"


@pytest.fixture(scope="session")
def postgres():
    need("initdb", "PostgreSQL")
    with Postgres(fsync="off") as server:
        yield server


@pytest.fixture
def postgres_url(postgres):
    return postgres.reset()


@pytest.fixture
def pooler_url(postgres, postgres_url):
    need("pgbouncer", "PgBouncer")
    with Pooler(postgres) as pooler:
        yield pooler.url


@pytest.fixture
def open_store(stack):
    async def open_store(url):
        store = create_store(url)
        await store.open()
        stack.push_async_callback(store.close)
        return store

    return open_store


@pytest.fixture(params=["memory", "sqlite", "postgres"])
def store_url(request):
    """Runs a test once for each store."""
    return "memory" if request.param == "memory" else request.getfixturevalue(f"{request.param}_url")


@pytest.fixture
def carrier():
    """What carries HTTP to the servers of `serve`. A module that imports `both_carriers` as this runs over each."""
    return "aiohttp"


@pytest.fixture
def serve(stack, carrier):
    """Starts a server on free ports, for an agent, a list of them, or just a handler."""

    async def serve(agents, store="memory", **options):
        if callable(agents):
            handler, agents = agents, Agent("Test", "An agent under test")
            agents.handler(handler)
        if (limits := options.get("limits") or Limits()).wait == Limits().wait:
            options["limits"] = replace(limits, wait=3600)  # or a busy machine would pass for an overload
        kind = MountedServer if carrier == "asgi" else Server
        server = kind(agents, store=store, **{"grpc": "127.0.0.1:0", "http": "127.0.0.1:0", **options})
        await server.start()
        stack.push_async_callback(server.stop, 0)
        return server

    return serve


@pytest.fixture(params=CALLERS, ids=lambda kind: kind.name)
def connect(request, stack):
    """Runs a test once for each binding."""
    return lambda server: stack.push_async_exit(request.param(server))


@pytest.fixture
def spawn(tmp_path):
    """Runs `a2a-grpc serve` with these arguments."""
    servers = []

    async def spawn(*arguments, **options):
        servers.append(ServerProcess(tmp_path / f"server-{len(servers)}.log", *arguments, **options))
        return await servers[-1].ready()

    yield spawn
    for server in servers:
        server.kill()


@pytest.fixture
def chores(spawn):
    return partial(spawn, "tests.support.chores:agent")


@pytest.fixture
def fetch():
    async def fetch(url, connector=None, **options):
        """The status and the text, on a connection of its own."""
        async with aiohttp.ClientSession(connector=connector) as session, session.get(url, **options) as response:
            return response.status, await response.text()

    return fetch


@pytest.fixture
def website(stack):
    """Serves one aiohttp handler at every path, and gives its origin."""

    async def website(handler):
        app = web.Application()
        app.router.add_route("*", "/{path:.*}", handler)
        runner = web.AppRunner(app, shutdown_timeout=0.1, access_log=None)
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        return f"http://127.0.0.1:{runner.addresses[0][1]}"

    return website


@pytest.fixture
def closed_port(stack):
    """An address of ours at which nothing listens."""
    held = stack.enter_context(socket.socket())
    held.bind(("127.0.0.1", 0))
    return f"127.0.0.1:{held.getsockname()[1]}"


@pytest.fixture
async def receiver(stack):
    receiver = Receiver()
    receiver.url = await listen(stack, receiver.handle)
    return receiver

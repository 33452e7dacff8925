"""Tests an agent through a real server and client, with nothing to set up."""

from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from typing import Unpack

from a2a_grpc.agent.agent import Agent
from a2a_grpc.client.blocking import BlockingClient, wait_for
from a2a_grpc.client.client import Client, ConnectOptions
from a2a_grpc.server.server import Server


@asynccontextmanager
async def serve(agents: Agent | Sequence[Agent], *, store: str = "memory") -> AsyncIterator[Server]:
    """Starts a server on free loopback ports. Tasks that are still running at the end are stopped at once."""
    server = Server(agents, grpc="127.0.0.1:0", http="127.0.0.1:0", store=store)
    await server.start()
    try:
        yield server
    finally:
        await server.stop(0)


@asynccontextmanager
async def connect(agent: Agent, *, store: str = "memory", **options: Unpack[ConnectOptions]) -> AsyncIterator[Client]:
    """Serves the agent, and gives a client for it."""
    async with serve(agent, store=store) as server, Client(server.card(), options) as client:
        yield client


@contextmanager
def connect_sync(agent: Agent, *, store: str = "memory", **options: Unpack[ConnectOptions]) -> Iterator[BlockingClient]:
    """Does what `connect` does, for tests that are not async."""
    stack = AsyncExitStack()
    try:
        yield BlockingClient(wait_for(stack.enter_async_context(connect(agent, store=store, **options))))
    finally:
        wait_for(stack.aclose())

"""Calls an agent's replicas in turn. It never retries, resumes or falls back, because that would hide errors."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from itertools import cycle
from typing import Any

from a2a_grpc import types as pb
from a2a_grpc.client.client import Client
from a2a_grpc.client.credentials import Headers
from a2a_grpc.client.remote import ClientCall, Settings
from a2a_grpc.client.transports import Transport, open_transport
from a2a_grpc.errors import ConfigurationError, RemoteError
from a2a_grpc.limits import FETCH_SECONDS
from a2a_grpc.protocol.ids import new_id
from a2a_grpc.protocol.wire.operations import OPERATIONS


class Caller:
    def __init__(self, transports: list[Transport], headers: Headers, tenant: str) -> None:
        self._transports, self._tenant = cycle(transports), tenant
        self.headers = headers

    async def call(self, operation: str, request: Any) -> Any:
        request.tenant = self._tenant
        return await next(self._transports).call(OPERATIONS[operation], request, self.headers, None)

    def stream(self, operation: str, request: Any) -> AsyncGenerator[pb.StreamResponse, None]:
        request.tenant = self._tenant
        return next(self._transports).stream(OPERATIONS[operation], request, self.headers, None)


@asynccontextmanager
async def _starting(action: str) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(FETCH_SECONDS):
            yield
    except TimeoutError:
        cause = f"the agent did not {action} within {FETCH_SECONDS:g} s, so no load was sent"
        raise RemoteError(cause, "UNAVAILABLE", sent=False) from None


async def find_interfaces(client: Client) -> list[pb.AgentInterface]:
    """One for each replica. It takes the timeout off the client, since that is only for the measured calls."""
    client.settings = replace(client.settings, timeout=None)
    async with _starting("send its card"), client:
        return await client.remote.replica_interfaces()


@asynccontextmanager
async def open_caller(
    first: pb.AgentInterface, settings: Settings, *others: pb.AgentInterface, connections: int = 1
) -> AsyncIterator[Caller]:
    interfaces = first, *others
    if len({(each.protocol_binding, each.protocol_version, each.tenant) for each in interfaces}) > 1:
        raise ConfigurationError("the replicas' cards begin with different interfaces; give --binding and --protocol")
    call, transports = ClientCall(settings, {}), []
    headers = call.headers
    async with AsyncExitStack() as opened:
        for interface in interfaces * connections:
            transports.append(transport := open_transport(interface, settings.network))
            opened.push_async_callback(transport.close)
            if call.has_credentials:
                headers = await call.headers_with_credentials(transport.origin)
        caller = Caller(transports, headers, settings.tenant or first.tenant)
        for _ in transports:
            await _check_connection(caller)
        yield caller


async def _check_connection(caller: Caller) -> None:
    """Connects with a call that starts no work, so that a wrong address or credential stops the run at once."""
    try:
        async with _starting("answer a first call (GetTask)"):
            await caller.call("GetTask", pb.GetTaskRequest(id=new_id()))
    except RemoteError as error:
        if not error.sent or error.reason == "UNAUTHENTICATED":
            raise

"""Calls one interface of an agent. It never retries, resumes or falls back, because that would hide errors."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from a2a_grpc import types as pb
from a2a_grpc.client.credentials import Headers
from a2a_grpc.client.remote import ClientCall, Settings
from a2a_grpc.client.transports import Transport, open_transport
from a2a_grpc.errors import RemoteError
from a2a_grpc.limits import FETCH_SECONDS
from a2a_grpc.protocol.ids import new_id
from a2a_grpc.protocol.wire.operations import OPERATIONS


class Caller:
    def __init__(self, transport: Transport, headers: Headers, tenant: str) -> None:
        self._transport, self._tenant = transport, tenant
        self.headers = headers

    async def call(self, operation: str, request: Any, timeout: float | None = None) -> Any:
        request.tenant = self._tenant
        return await self._transport.call(OPERATIONS[operation], request, self.headers, timeout)

    def stream(self, operation: str, request: Any) -> AsyncGenerator[pb.StreamResponse, None]:
        request.tenant = self._tenant
        return self._transport.stream(OPERATIONS[operation], request, self.headers, None)


@asynccontextmanager
async def open_caller(interface: pb.AgentInterface, settings: Settings) -> AsyncIterator[Caller]:
    call = ClientCall(settings, {})
    transport = open_transport(interface, settings.network)
    try:
        headers = await call.headers_with_credentials(transport.origin) if call.has_credentials else call.headers
        caller = Caller(transport, headers, settings.tenant or interface.tenant)
        await _check_connection(caller)
        yield caller
    finally:
        await transport.close()


async def _check_connection(caller: Caller) -> None:
    """Connects with a call that starts no work, so that a wrong address or credential stops the run at once."""
    try:
        await caller.call("GetTask", pb.GetTaskRequest(id=new_id()), FETCH_SECONDS)
    except RemoteError as error:
        if not error.sent or error.reason == "UNAUTHENTICATED":
            raise

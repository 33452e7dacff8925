"""Carries calls from grpc.aio. Handlers take and give bytes, so that parse errors are ours to word."""

from dataclasses import dataclass
from typing import Any, ClassVar, NoReturn, TypeAlias
from urllib.parse import unquote

import grpc

from a2a_grpc.auth.call import Call
from a2a_grpc.engine.streams import EventStream
from a2a_grpc.errors import A2AError, CallerLeft
from a2a_grpc.protocol.wire.dialects import DIALECTS, GRPC, Method
from a2a_grpc.protocol.wire.status import status_bytes, status_text
from a2a_grpc.service.dispatch import Dispatcher

RpcContext: TypeAlias = "grpc.aio.ServicerContext[bytes, bytes]"


class GrpcCall(Call):
    """Its source is the servicer context."""

    __slots__ = ()

    def address(self) -> str:
        return peer_host(self.source.peer()) if self.source else ""

    def certificate(self) -> bytes:
        return self.source.auth_context().get("x509_pem_cert", [b""])[0] if self.source else b""


def peer_host(peer: str) -> str:
    """From gRPC's forms, such as ipv4:10.0.0.1:443 and ipv6:%5B::1%5D:443."""
    kind, _, place = unquote(peer).partition(":")
    return place.rpartition(":")[0].strip("[]") if kind in ("ipv4", "ipv6") else ""


@dataclass(slots=True)
class Rpc:
    """One call."""

    lull: ClassVar[float] = 0.000_2  # each call passes through another thread
    method: Method
    call: Call
    context: RpcContext
    _announced: bool = False

    def open(self, body: bytes, version: str) -> tuple[Method, Any]:
        return self.method, body

    async def send(self, events: list[bytes], stream: EventStream) -> None:
        write = self.context.write
        try:
            if self.call.extensions:
                await self.announce_extensions()
            for event in events:
                await write(event)
        except grpc.aio.BaseError:
            raise CallerLeft from None

    async def announce_extensions(self) -> None:
        if not self._announced:
            self._announced, name = True, DIALECTS[GRPC, self.call.version].extensions_header
            await self.context.send_initial_metadata(((name, ",".join(self.call.extensions)),))


def add_service(server: grpc.aio.Server, dispatcher: Dispatcher) -> None:
    for (binding, _), dialect in DIALECTS.items():
        if binding == GRPC:
            handlers = {method.name: _handler(dispatcher, method) for method in dialect.methods.values()}
            server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(dialect.service, handlers)])


def _handler(dispatcher: Dispatcher, method: Method) -> "grpc.RpcMethodHandler[bytes, bytes]":
    async def serve(data: bytes, context: RpcContext) -> Any:
        rpc = Rpc(method, call := GrpcCall(read_headers(context), source=context), context)
        try:
            reply = await dispatcher.dispatch(call, data, rpc)
        except A2AError as error:
            await abort(context, error)
        except CallerLeft:
            return None
        if call.extensions:
            await rpc.announce_extensions()
        return reply

    return (grpc.unary_stream_rpc_method_handler if method.events else grpc.unary_unary_rpc_method_handler)(serve)


def read_headers(context: RpcContext) -> dict[str, str]:
    metadata: Any = context.invocation_metadata()
    headers = dict(metadata)
    if len(headers) < len(metadata):  # a repeated name is one comma-separated value, as in HTTP
        grouped: dict[str, list[str]] = {}
        for name, value in metadata:
            if isinstance(value, str):
                grouped.setdefault(name, []).append(value)
        headers = {name: ",".join(values) for name, values in grouped.items()}
    return headers


async def abort(context: RpcContext, error: A2AError) -> NoReturn:
    challenges = (("www-authenticate", challenge) for challenge in error.challenges)
    trailers: Any = (("grpc-status-details-bin", status_bytes(error)), *challenges)
    await context.abort(grpc.StatusCode[error.grpc_status], status_text(error), trailers)

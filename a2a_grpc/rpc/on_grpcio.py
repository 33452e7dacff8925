"""Carries gRPC calls from grpc.aio. Handlers take and give bytes, so that parse errors are ours to word."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any, ClassVar, NoReturn, TypeAlias
from urllib.parse import quote, unquote

import grpc

from a2a_grpc.auth.call import Call
from a2a_grpc.engine.streams import EventStream
from a2a_grpc.errors import A2AError, CallerLeft, ConfigurationError, ParseError
from a2a_grpc.limits import DAY, MAX_HEADER_BYTES, PING_TIMEOUT_SECONDS, Limits
from a2a_grpc.protocol.wire.dialects import DIALECTS, GRPC, Method
from a2a_grpc.protocol.wire.grpc import merge_repeats
from a2a_grpc.protocol.wire.status import status_bytes, status_text
from a2a_grpc.rpc.standard import ByteMethod, StandardServices
from a2a_grpc.service.budget import Share
from a2a_grpc.service.dispatch import Dispatcher, announced_extensions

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

    name: ClassVar[str] = "grpc"
    lull: ClassVar[float] = 0.000_2  # each call passes through another thread
    sends_slices: ClassVar[bool] = False
    method: Method
    call: Call
    context: RpcContext
    large_reply: bytes | None = None
    _announced: bool = False

    def open(self, body: bytes, version: str) -> tuple[Method, Any]:
        return self.method, body

    async def send(self, events: list[bytes], stream: EventStream, *, more: bool = False) -> None:
        write = self.context.write
        try:
            if self.call.extensions:
                await self.announce_extensions()
            for event in events:
                await write(event)
        except grpc.aio.BaseError:
            raise CallerLeft from None

    def send_now(self, events: list[bytes]) -> bool:
        return False

    async def send_large(self, message: Share, stream: EventStream | None) -> None:
        if stream:
            await self.send([message.data], stream)
        elif task := asyncio.current_task():  # grpc sends it in this task, once the handler has returned
            self.large_reply = message.data
            message.keep_for(task)

    async def announce_extensions(self) -> None:
        if not self._announced:
            self._announced = True
            await self.context.send_initial_metadata(announced_extensions(self.call))


def add_service(server: grpc.aio.Server, dispatcher: Dispatcher) -> None:
    for (binding, _), dialect in DIALECTS.items():
        if binding == GRPC:
            handlers = {method.name: _handler(dispatcher, method) for method in dialect.methods.values()}
            server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(dialect.service, handlers)])


def _handler(dispatcher: Dispatcher, method: Method) -> "grpc.RpcMethodHandler[bytes, bytes]":
    async def read(context: RpcContext) -> bytes:
        with dispatcher.uploads:
            data = await context.read()
        if not isinstance(data, bytes):
            raise ParseError("the request ended before its message did")
        return data

    async def serve(_: object, context: RpcContext) -> Any:
        rpc = Rpc(method, call := GrpcCall(read_headers(context), source=context), context)
        try:
            reply = await dispatcher.dispatch(call, await read(context), rpc)
        except A2AError as error:
            await dispatcher.report_refusal(call, error, rpc.name, method)
            await abort(context, error)
        except CallerLeft:
            return None
        if call.extensions:
            await rpc.announce_extensions()
        return rpc.large_reply or reply

    # As if requests were streams, because grpc would wait for a single one without limit.
    return (grpc.stream_stream_rpc_method_handler if method.events else grpc.stream_unary_rpc_method_handler)(serve)


def read_headers(context: RpcContext) -> dict[str, str]:
    metadata: Any = context.invocation_metadata()
    headers = dict(metadata)
    return headers if len(headers) == len(metadata) else merge_repeats(metadata)


async def abort(context: RpcContext, error: A2AError) -> NoReturn:
    challenges = (("www-authenticate", challenge) for challenge in error.challenges)
    trailers: Any = (("grpc-status-details-bin", status_bytes(error)), *challenges)
    try:
        await context.abort(grpc.StatusCode[error.grpc_status], status_text(error), trailers)
    except grpc.aio.InternalError:  # the call has ended already, as grpc ends one whose message it cannot read
        raise asyncio.CancelledError from None


def _standard_handler(method: ByteMethod) -> "grpc.RpcMethodHandler[bytes, bytes]":
    async def serve(requests: AsyncIterator[bytes], context: RpcContext) -> None:
        try:
            async for reply in method(aiter(requests)):
                await context.write(reply)
        except A2AError as error:
            await abort(context, error)

    return grpc.stream_stream_rpc_method_handler(serve)


def server_options(limits: Limits, *, share_port: bool = False) -> list[tuple[str, Any]]:
    calls = limits.runs + limits.streams
    return [
        ("grpc.max_receive_message_length", limits.request_bytes),
        ("grpc.max_send_message_length", -1),
        # By default grpc refuses a random share of calls with more than 8 KiB, which a large token passes.
        ("grpc.max_metadata_size", MAX_HEADER_BYTES),
        # By default a second server would share the port in silence.
        ("grpc.so_reuseport", int(share_port)),
        # By default grpc cancels calls once a burst leaves 1,000 waiting for the loop.
        ("grpc.server.max_pending_requests", calls),
        ("grpc.server.max_pending_requests_hard_limit", calls),
        # It also cancels one that has waited for 30 s. Admission refuses calls with a better status.
        ("grpc.server_max_unrequested_time_in_server", 3600),
        # Pings find dead peers, and show a proxy that a silent connection is in use.
        ("grpc.keepalive_time_ms", _milliseconds(limits.keep_alive)),
        ("grpc.keepalive_timeout_ms", _milliseconds(PING_TIMEOUT_SECONDS)),
        ("grpc.http2.ping_timeout_ms", _milliseconds(PING_TIMEOUT_SECONDS)),
        ("grpc.keepalive_permit_without_calls", 1),
        ("grpc.http2.max_pings_without_data", 0),
        # By default a client that pings more than once in five minutes is cut off.
        ("grpc.http2.min_ping_interval_without_data_ms", 1000),
        # With no limit on the grace that follows, so that streams are not cut.
        ("grpc.max_connection_age_ms", _milliseconds(limits.connection_age)),
    ]


def _milliseconds(seconds: float) -> int:
    return int(min(seconds * 1000, 2**31 - 1))


class GrpcioListener:
    def __init__(self, dispatcher: Dispatcher, standard: StandardServices, *, share_port: bool) -> None:
        self._server = grpc.aio.server(options=server_options(dispatcher.service.limits, share_port=share_port))
        add_service(self._server, dispatcher)
        for service, methods in standard.services.items():
            handlers = {name: _standard_handler(method) for name, method in methods.items()}
            self._server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(service, handlers)])

    async def start(self, address: str, credentials: grpc.ServerCredentials | None) -> int:
        server, uri = self._server, quote(address, "/:") if address.startswith("unix:") else address
        try:
            port = server.add_secure_port(uri, credentials) if credentials else server.add_insecure_port(uri)
        except RuntimeError:
            raise ConfigurationError(f"cannot listen for gRPC on {address}; is it in use?") from None
        await server.start()
        return port

    async def send_clients_away(self) -> None:
        await self._server.stop(DAY)  # grpc has no other way to send GOAWAY. Open calls go on until the real stop

    async def stop(self, grace: float) -> None:
        await self._server.stop(grace)

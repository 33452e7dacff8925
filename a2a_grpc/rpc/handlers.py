"""Adapts the service to grpc.aio. Handlers take and give bytes, so that parse errors are ours to word."""

from collections.abc import Awaitable, Callable
from typing import Any, NoReturn, TypeAlias

import grpc

from a2a_grpc.call import Call
from a2a_grpc.errors import A2AError, TooLarge
from a2a_grpc.rpc.call import GrpcCall
from a2a_grpc.service.service import Service, public_error
from a2a_grpc.wire.formats import PROTOBUF
from a2a_grpc.wire.operations import OPERATIONS, SERVICE_NAME, Operation, check_version
from a2a_grpc.wire.protobuf import parse
from a2a_grpc.wire.status import status_bytes

RpcContext: TypeAlias = "grpc.aio.ServicerContext[bytes, bytes]"


def add_service(server: grpc.aio.Server, service: Service) -> None:
    handlers = {name: _handler(service, operation) for name, operation in OPERATIONS.items()}
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(SERVICE_NAME, handlers)])


def _handler(service: Service, operation: Operation) -> "grpc.RpcMethodHandler[bytes, bytes]":
    method: Callable[[Any, Call], Awaitable[Any]] = getattr(service, operation.method)
    kind, limit = operation.request, service.limits.request_bytes

    async def serve(data: bytes, context: RpcContext) -> Any:
        try:
            call = _call(context)
            if len(data) > limit:  # grpc refuses it sooner, unless the server is a user's own with a higher limit
                raise TooLarge(f"the request is larger than the limit of {limit} bytes")
            result = await method(parse(data, kind), call)
        except Exception as error:
            await _abort(context, public_error(error))
        if not streams:
            if call.extensions:
                await _announce_extensions(context, call)
            return result.SerializeToString()
        with result as stream:
            if call.extensions:
                await _announce_extensions(context, call)
            write = context.write
            while True:
                try:
                    events = await stream.read(PROTOBUF)
                except Exception as error:
                    await _abort(context, public_error(error))
                if events is None:
                    return None
                for event in events:
                    await write(event)

    streams = operation.streams
    return (grpc.unary_stream_rpc_method_handler if streams else grpc.unary_unary_rpc_method_handler)(serve)


def _call(context: RpcContext) -> Call:
    metadata: Any = context.invocation_metadata()
    headers = dict(metadata)
    if len(headers) < len(metadata):  # a repeated name is one comma-separated value, as in HTTP
        grouped: dict[str, list[str]] = {}
        for name, value in metadata:
            if isinstance(value, str):
                grouped.setdefault(name, []).append(value)
        headers = {name: ",".join(values) for name, values in grouped.items()}
    check_version(headers.get("a2a-version", ""))
    return GrpcCall(headers, source=context)


async def _announce_extensions(context: RpcContext, call: Call) -> None:
    await context.send_initial_metadata((("a2a-extensions", ",".join(call.extensions)),))


async def _abort(context: RpcContext, error: A2AError) -> NoReturn:
    challenges = (("www-authenticate", challenge) for challenge in error.challenges)
    trailers: Any = (("grpc-status-details-bin", status_bytes(error)), *challenges)
    await context.abort(grpc.StatusCode[error.grpc_status], str(error), trailers)

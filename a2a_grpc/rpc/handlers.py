"""Adapts the service to grpc.aio. Handlers take and give bytes, so that parse errors are ours to word."""

from typing import Any, NoReturn, TypeAlias

import grpc

from a2a_grpc import types as pb
from a2a_grpc.auth.call import Call
from a2a_grpc.errors import A2AError, TooLarge
from a2a_grpc.limits import UNCHECKED_BODY_BYTES
from a2a_grpc.protocol.wire.dialects import DIALECTS, GRPC, Method
from a2a_grpc.protocol.wire.operations import check_version
from a2a_grpc.protocol.wire.status import status_bytes, status_text
from a2a_grpc.rpc.call import GrpcCall
from a2a_grpc.service.gather import Gatherer
from a2a_grpc.service.service import Service, public_error

RpcContext: TypeAlias = "grpc.aio.ServicerContext[bytes, bytes]"


def add_service(server: grpc.aio.Server, service: Service, versions: tuple[str, ...]) -> None:
    gatherer = Gatherer(worthwhile=4)
    for (binding, version), dialect in DIALECTS.items():
        if binding == GRPC:
            handlers = {
                each.name: _handler(service, each, version, versions, gatherer) for each in dialect.methods.values()
            }
            server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(dialect.service, handlers)])


def _handler(
    service: Service, method: Method, version: str, served: tuple[str, ...], gatherer: Gatherer
) -> "grpc.RpcMethodHandler[bytes, bytes]":
    form, writes = method.events, method.operation.request is pb.SendMessageRequest

    async def serve(data: bytes, context: RpcContext) -> Any:
        if writes and (turn := gatherer.join()):
            await turn
        try:
            call = read_call(context, version, served)
            result = await invoke(service, method, data, call)
        except Exception as error:
            await abort(context, public_error(error))
        if form is None:
            if call.extensions:
                await _announce_extensions(context, call)
            return method.response.write(result)
        with result as stream:
            if call.extensions:
                await _announce_extensions(context, call)
            write = context.write
            while True:
                try:
                    events = await stream.read(form)
                except Exception as error:
                    await abort(context, public_error(error))
                if events is None:
                    return None
                for event in events:
                    await write(event)

    return (grpc.unary_stream_rpc_method_handler if form else grpc.unary_unary_rpc_method_handler)(serve)


async def invoke(service: Service, method: Method, data: bytes, call: Call) -> Any:
    if len(data) > UNCHECKED_BODY_BYTES:
        await service.screen(call)
    if len(data) > service.limits.request_bytes:  # grpc refuses it sooner, unless it is a user's own server
        raise TooLarge(f"the request is larger than the limit of {service.limits.request_bytes} bytes")
    request = method.request.read(data)
    if type(request) is pb.ListTasksRequest and not request.page_size:  # Go's client sends 0 when it has no wish
        request.ClearField("page_size")
    return await getattr(service, method.operation.method)(request, call)


def read_call(context: RpcContext, version: str, served: tuple[str, ...]) -> Call:
    metadata: Any = context.invocation_metadata()
    headers = dict(metadata)
    if len(headers) < len(metadata):  # a repeated name is one comma-separated value, as in HTTP
        grouped: dict[str, list[str]] = {}
        for name, value in metadata:
            if isinstance(value, str):
                grouped.setdefault(name, []).append(value)
        headers = {name: ",".join(values) for name, values in grouped.items()}
    check_version(headers.get("a2a-version", ""), served)
    return GrpcCall(headers, check_version(version, served), source=context)  # the service's name has the last word


async def _announce_extensions(context: RpcContext, call: Call) -> None:
    await context.send_initial_metadata(((DIALECTS[GRPC, call.version].extensions_header, ",".join(call.extensions)),))


async def abort(context: RpcContext, error: A2AError) -> NoReturn:
    challenges = (("www-authenticate", challenge) for challenge in error.challenges)
    trailers: Any = (("grpc-status-details-bin", status_bytes(error)), *challenges)
    await context.abort(grpc.StatusCode[error.grpc_status], status_text(error), trailers)

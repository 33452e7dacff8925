"""Serves many unary calls on one stream, which spares each of them grpc.aio's cost for a call."""

import asyncio
from typing import Any

import grpc

from a2a_grpc._pb.multiplex_pb2 import Replies, Reply, Request, Requests
from a2a_grpc.errors import A2AError, MethodNotFound, Overloaded
from a2a_grpc.limits import MULTIPLEX_CALLS
from a2a_grpc.protocol.wire.dialects import DIALECTS, GRPC
from a2a_grpc.protocol.wire.multiplex import METHOD, SERVICE, Outgoing
from a2a_grpc.protocol.wire.operations import CURRENT, check_version
from a2a_grpc.protocol.wire.protobuf import parse
from a2a_grpc.protocol.wire.status import status_bytes
from a2a_grpc.rpc.handlers import GrpcCall, Rpc, RpcContext, abort, read_headers
from a2a_grpc.service.dispatch import Dispatcher

_UNARY = {name: method for name, method in DIALECTS[GRPC, CURRENT].methods.items() if method.events is None}


def add_multiplex(server: grpc.aio.Server, dispatcher: Dispatcher) -> None:
    async def carry(_: object, context: RpcContext) -> None:
        try:
            await _Lane(dispatcher, context).serve()
        except A2AError as error:
            await abort(context, error)

    handler: Any = grpc.stream_stream_rpc_method_handler(carry)
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(SERVICE, {METHOD: handler})])


class _Lane:
    def __init__(self, dispatcher: Dispatcher, context: RpcContext) -> None:
        self._dispatcher, self._context = dispatcher, context
        self._headers = read_headers(context)
        check_version(self._headers.get("a2a-version", ""), (CURRENT,))
        self._replies = Outgoing[Reply]()
        self._calls: set[asyncio.Task[None]] = set()
        self._unanswered = 0

    async def serve(self) -> None:
        reading = asyncio.create_task(self._read())
        reading.add_done_callback(lambda _: self._replies.close())
        try:
            async for frame in self._replies.frames():
                self._unanswered -= len(frame)
                await self._context.write(Replies(replies=frame).SerializeToString())
            await reading
        finally:
            for task in (reading, *self._calls):
                task.cancel()

    async def _read(self) -> None:
        while isinstance(data := await self._context.read(), bytes):
            requests = parse(data, Requests).requests
            self._unanswered += len(requests)
            if self._unanswered > MULTIPLEX_CALLS:
                raise Overloaded(f"a stream may have at most {MULTIPLEX_CALLS} unanswered calls")
            for request in requests[:]:
                self._calls.add(task := asyncio.create_task(self._answer(request)))
                task.add_done_callback(self._calls.discard)
        await asyncio.gather(*self._calls)

    async def _answer(self, request: Request) -> None:
        headers = self._headers.copy()
        if key := request.idempotency_key:
            headers["idempotency-key"] = key
        if (parent := request.traceparent) and parent.isprintable():
            headers["traceparent"] = parent
        call, reply = GrpcCall(headers, source=self._context), Reply(id=request.id)
        try:
            if (method := _UNARY.get(request.method)) is None:
                raise MethodNotFound(f"there is no unary method {request.method[:80]!a}")
            reply.body = await self._dispatcher.dispatch(call, request.body, Rpc(method, call, self._context))
            if call.extensions:
                reply.extensions.extend(call.extensions)
        except A2AError as error:
            reply.status = status_bytes(error)
            reply.challenges.extend(error.challenges)
        self._replies.put(reply)

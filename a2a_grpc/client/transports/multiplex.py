"""The multiplex binding: unary calls share a stream, and everything else goes as plain gRPC."""

import asyncio
from collections.abc import Callable, Mapping
from typing import Any

import grpc
from google.rpc import code_pb2, status_pb2

from a2a_grpc._pb.multiplex_pb2 import Replies, Reply, Request, Requests
from a2a_grpc.client.network import Network
from a2a_grpc.client.transports import unreadable
from a2a_grpc.client.transports.rpc import GrpcTransport
from a2a_grpc.errors import A2AError, RemoteError
from a2a_grpc.limits import MULTIPLEX_CALLS, MULTIPLEX_FRAME_BYTES
from a2a_grpc.protocol.wire.dialects import Dialect
from a2a_grpc.protocol.wire.failures import read_grpc_error
from a2a_grpc.protocol.wire.multiplex import METHOD, SERVICE, Outgoing
from a2a_grpc.protocol.wire.operations import Operation
from a2a_grpc.protocol.wire.protobuf import parse

# One stream for each set of headers, such as each user's credentials.
_MAX_SHARED_STREAMS = 64
# A stream takes calls for this long, so that load can move between replicas.
_SHARED_STREAM_SECONDS = 20.0


class _SharedStream:
    def __init__(self, stream: Any, explain: Callable[[grpc.aio.AioRpcError], Exception]) -> None:
        self.waiting: dict[int, asyncio.Future[Reply]] = {}
        self.open = True
        self._stream, self._explain = stream, explain
        self._requests = Outgoing[Request]()
        self._loop = asyncio.get_running_loop()
        self._sent = 0
        self._timer = self._loop.call_later(_SHARED_STREAM_SECONDS, self._retire)
        self._writing = asyncio.create_task(self._write())
        self.reading = asyncio.create_task(self._read())

    def send(self, request: Request) -> asyncio.Future[Reply]:
        request.id = self._sent = self._sent + 1
        self._requests.put(request)
        reply = self.waiting[self._sent] = self._loop.create_future()
        return reply

    def _retire(self) -> None:
        self.open = False
        self._timer.cancel()
        self._requests.close()

    async def _write(self) -> None:
        try:
            async for frame in self._requests.frames():
                await self._stream.write(Requests(requests=frame).SerializeToString())
            await self._stream.done_writing()
        except (grpc.aio.AioRpcError, asyncio.InvalidStateError):
            pass  # the reader finds out why

    async def _read(self) -> None:
        cause: grpc.aio.AioRpcError | None = None
        try:
            async for data in self._stream:
                for reply in parse(data, Replies).replies[:]:
                    if (waiter := self.waiting.pop(reply.id, None)) and not waiter.done():
                        waiter.set_result(reply)
        except grpc.aio.AioRpcError as error:
            cause = error
        except A2AError:
            self._stream.cancel()
        finally:
            self._retire()
            self._writing.cancel()
            for waiter in self.waiting.values():
                if not waiter.done():
                    waiter.set_exception(self._failure(cause))

    def _failure(self, cause: grpc.aio.AioRpcError | None) -> Exception:
        # What ends the stream says nothing about one call, which may have run: it must not look like a refusal.
        if cause and cause.code() in (grpc.StatusCode.UNAVAILABLE, *_REFUSED_ON_OPENING):
            return self._explain(cause)
        return RemoteError(f"the shared stream ended: {cause.details() if cause else 'no reply came'}", "UNAVAILABLE")


_REFUSED_ON_OPENING = grpc.StatusCode.UNIMPLEMENTED, grpc.StatusCode.UNAUTHENTICATED, grpc.StatusCode.PERMISSION_DENIED


class MultiplexTransport(GrpcTransport):
    def __init__(self, url: str, dialect: Dialect, network: Network) -> None:
        super().__init__(url, dialect, network)
        self._carry: Any = self._channel.stream_stream(f"/{SERVICE}/{METHOD}")
        self._streams: dict[tuple[tuple[str, str], ...], _SharedStream] = {}
        self._readers: set[asyncio.Task[None]] = set()

    async def call(self, operation: Operation, request: Any, headers: Mapping[str, str], timeout: float | None) -> Any:
        method, common = self._prepare(operation, request, headers)
        key, parent = common.pop("idempotency-key", ""), common.pop("traceparent", "")
        # A large request would hold up the others, and one over the server's limit would end their stream.
        shared = self._stream_for(tuple(common.items())) if request.ByteSize() < MULTIPLEX_FRAME_BYTES else None
        if shared is None:
            return await super().call(operation, request, headers, timeout)
        body = method.request.write(request)
        waiter = shared.send(Request(method=operation.name, body=body, idempotency_key=key, traceparent=parent))
        reply = await (waiter if timeout is None else asyncio.wait_for(waiter, timeout))
        try:
            if not reply.status:
                return method.response.read(reply.body)
            status = parse(reply.status, status_pb2.Status)
        except A2AError as error:
            raise unreadable(error) from None
        name = code_pb2.Code.Name(status.code) if status.code in code_pb2.Code.values() else "UNKNOWN"
        failure = read_grpc_error(name, status.message, reply.status)
        failure.challenge = next(iter(reply.challenges), "")
        raise failure

    def _stream_for(self, metadata: tuple[tuple[str, str], ...]) -> _SharedStream | None:
        shared = self._streams.get(metadata)
        if shared is None or not shared.open:
            self._streams = {key: each for key, each in self._streams.items() if each.open}
            if len(self._streams) >= _MAX_SHARED_STREAMS:
                return None
            stream = self._carry(metadata=metadata)
            shared = self._streams[metadata] = _SharedStream(stream, lambda error: self._failure(error, None))
            self._readers.add(shared.reading)
            shared.reading.add_done_callback(self._readers.discard)
        return shared if len(shared.waiting) < MULTIPLEX_CALLS else None

    async def close(self) -> None:
        await super().close()
        await asyncio.gather(*self._readers, return_exceptions=True)

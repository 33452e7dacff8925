"""gRPC's own services, health and reflection. Each method turns a stream of bytes into another, on any engine."""

import asyncio
from collections.abc import AsyncIterator, Callable
from typing import Any, TypeAlias

from google.protobuf import descriptor_pool, duration_pb2, text_format
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.message import DecodeError
from google.rpc import error_details_pb2
from grpc_health.v1 import health_pb2
from grpc_reflection.v1alpha import reflection, reflection_pb2

from a2a_grpc.errors import A2AError, ParseError
from a2a_grpc.protocol.wire.protobuf import true_schemas
from a2a_grpc.service.uploads import Uploads

ByteMethod: TypeAlias = Callable[[AsyncIterator[bytes]], AsyncIterator[bytes]]

_Health = health_pb2.HealthCheckResponse


class UnknownService(A2AError):
    reason = grpc_status = "NOT_FOUND"


class StandardServices:
    def __init__(self, uploads: Uploads) -> None:
        self._uploads = uploads
        # A pool of our own, because the default one holds our classes under private names.
        pool, files = descriptor_pool.DescriptorPool(), _files()
        for file in files:
            pool.Add(file)
        self._names = [f"{file.package}.{service.name}" for file in files for service in file.service]
        self._methods = {
            f"{file.package}.{service.name}.{method.name}"
            for file in files
            for service in file.service
            for method in service.method
        }
        self._reflection = reflection.ReflectionServicer(self._names, pool)
        self._status: Any = _Health.NOT_SERVING
        self._changed = asyncio.Event()
        self.services: dict[str, dict[str, ByteMethod]] = {
            "grpc.health.v1.Health": {"Check": self._check, "Watch": self._watch},
            "grpc.reflection.v1.ServerReflection": {"ServerReflectionInfo": self._reflect},
            "grpc.reflection.v1alpha.ServerReflection": {"ServerReflectionInfo": self._reflect},
        }

    def set_serving(self, serving: bool) -> None:
        if (status := _Health.SERVING if serving else _Health.NOT_SERVING) != self._status:
            self._changed.set()
            self._status, self._changed = status, asyncio.Event()

    async def _is_known(self, requests: AsyncIterator[bytes]) -> bool:
        with self._uploads:
            data = await anext(requests, None)
        if data is None:
            raise ParseError("the request ended before its message did")
        return _parse(data, health_pb2.HealthCheckRequest).service in ("", *self._names)

    async def _check(self, requests: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        if not await self._is_known(requests):
            raise UnknownService("there is no such service")
        yield _Health(status=self._status).SerializeToString()

    async def _watch(self, requests: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        known = await self._is_known(requests)
        while True:
            changed = self._changed if known else asyncio.Event()
            yield _Health(status=self._status if known else _Health.SERVICE_UNKNOWN).SerializeToString()
            await changed.wait()

    async def _reflect(self, requests: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        async for data in requests:
            request = _parse(data, reflection_pb2.ServerReflectionRequest)
            if request.file_containing_symbol in self._methods:  # the pool finds a service, but not its methods
                request.file_containing_symbol = request.file_containing_symbol.rpartition(".")[0]
            answers: Any = self._reflection.ServerReflectionInfo(iter([request]), None)  # type: ignore[arg-type]
            (answer := next(answers)).original_request.ParseFromString(data)
            yield answer.SerializeToString()
            await asyncio.sleep(0)  # a long row of questions holds up nobody


def _parse(data: bytes, kind: Any) -> Any:
    try:
        return kind.FromString(data)
    except DecodeError:
        raise ParseError(f"not a valid {kind.DESCRIPTOR.name} in protobuf") from None


def _files() -> list[FileDescriptorProto]:
    """With the error details, so that a tool can show why a call was refused."""
    modules = (health_pb2, duration_pb2, error_details_pb2, reflection_pb2)
    standard = [FileDescriptorProto.FromString(each.DESCRIPTOR.serialized_pb) for each in modules]
    return [*true_schemas(), *standard, _as_v1(standard[-1])]


def _as_v1(alpha: FileDescriptorProto) -> FileDescriptorProto:
    """The two versions of reflection differ only in name."""
    return text_format.Parse(str(alpha).replace("v1alpha", "v1"), FileDescriptorProto())

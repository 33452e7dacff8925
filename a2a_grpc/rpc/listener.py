"""Our own gRPC server: the A2A service with health checks and reflection."""

from collections.abc import Callable
from typing import Any, TypeAlias

import grpc
from google.protobuf import descriptor_pool, duration_pb2
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.rpc import error_details_pb2
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection, reflection_pb2

from a2a_grpc.errors import ConfigurationError
from a2a_grpc.limits import MAX_TOKEN_BYTES, PING_TIMEOUT_SECONDS, Limits
from a2a_grpc.protocol.wire.protobuf import true_schemas

AddServices: TypeAlias = Callable[[grpc.aio.Server], None]


def server_options(limits: Limits, *, share_port: bool = False) -> list[tuple[str, Any]]:
    calls = limits.runs + limits.streams
    return [
        ("grpc.max_receive_message_length", limits.request_bytes),
        ("grpc.max_send_message_length", -1),
        # By default grpc refuses a random share of calls with more than 8 KiB, which a large token passes.
        ("grpc.max_metadata_size", 2 * MAX_TOKEN_BYTES),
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
        ("grpc.keepalive_permit_without_calls", 1),
        ("grpc.http2.max_pings_without_data", 0),
        # By default a client that pings more than once in five minutes is cut off.
        ("grpc.http2.min_ping_interval_without_data_ms", 1000),
        # With no limit on the grace that follows, so that streams are not cut.
        ("grpc.max_connection_age_ms", _milliseconds(limits.connection_age)),
    ]


def _milliseconds(seconds: float) -> int:
    return int(min(seconds * 1000, 2**31 - 1))


class GrpcListener:
    def __init__(self, limits: Limits, add_services: AddServices, *, share_port: bool = False) -> None:
        self.server = grpc.aio.server(options=server_options(limits, share_port=share_port))
        self._health = health.aio.HealthServicer()
        add_services(self.server)
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self.server)
        self._names = _add_reflection(self.server)

    def bind(self, address: str, credentials: grpc.ServerCredentials | None = None) -> int:
        try:
            if credentials:
                return self.server.add_secure_port(address, credentials)
            return self.server.add_insecure_port(address)
        except RuntimeError:
            raise ConfigurationError(f"cannot listen for gRPC on {address}; is it in use?") from None

    async def start(self) -> None:
        await self.set_serving(False)
        await self.server.start()

    async def set_serving(self, serving: bool) -> None:
        status = health_pb2.HealthCheckResponse.SERVING if serving else health_pb2.HealthCheckResponse.NOT_SERVING
        for name in ("", *self._names):
            await self._health.set(name, status)

    async def stop(self, grace: float) -> None:
        await self.server.stop(grace)


def _add_reflection(server: grpc.aio.Server) -> list[str]:
    """From a pool of our own, because the default one holds our classes under private names."""
    pool = descriptor_pool.DescriptorPool()
    # With the error details, so that a tool can show why a call was refused.
    modules = (health_pb2, reflection_pb2, duration_pb2, error_details_pb2)
    standard = [FileDescriptorProto.FromString(each.DESCRIPTOR.serialized_pb) for each in modules]
    files = [*true_schemas(), *standard]
    for file in files:
        pool.Add(file)
    names = [f"{file.package}.{service.name}" for file in files for service in file.service]
    reflection.enable_server_reflection(names, server, pool)
    return names

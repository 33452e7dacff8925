"""A class for each binding and engine. They make single requests in 1.0 messages: no retries or credentials."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Mapping
from time import monotonic
from typing import Any

from a2a_grpc import types as pb
from a2a_grpc.client.network import Network, Origin
from a2a_grpc.errors import A2AError, RemoteError
from a2a_grpc.limits import DEADLINE_SLACK_SECONDS
from a2a_grpc.protocol.wire.dialects import DIALECTS, GRPC, JSONRPC, Dialect, Method
from a2a_grpc.protocol.wire.operations import LEGACY, Operation

# The note on a cancellation that interrupts a stream while an event is arriving.
INSIDE_EVENT = "inside an event"
_TRANSPORTS_OWN = {"connection", "keep-alive", "proxy-connection", "upgrade", "te", "transfer-encoding"}
_TRANSPORTS_OWN |= {"content-length", "content-encoding", "grpc-encoding", "grpc-timeout"}


class Transport(ABC):
    """Failures are RemoteError, or TimeoutError once `timeout` seconds have passed."""

    def __init__(self, url: str, dialect: Dialect, network: Network) -> None:
        self.origin = Origin.of_target(url)
        self._dialect, self._network = dialect, network
        self._fixed = {"a2a-version": dialect.version}
        self._own = _TRANSPORTS_OWN | {"content-type"} if dialect.binding == GRPC else _TRANSPORTS_OWN

    @abstractmethod
    async def call(
        self, operation: Operation, request: Any, headers: Mapping[str, str], timeout: float | None
    ) -> Any: ...

    @abstractmethod
    def stream(
        self, operation: Operation, request: Any, headers: Mapping[str, str], timeout: float | None
    ) -> AsyncGenerator[pb.StreamResponse, None]: ...

    @abstractmethod
    async def probe(self) -> None:
        """Returns at the first sign of life, or raises. It starts no work, and sends no credentials."""

    def is_connected(self) -> bool:
        """False if a request is known to need a new connection."""
        return True

    @abstractmethod
    async def close(self) -> None: ...

    def _prepare(self, operation: Operation, request: Any, given: Mapping[str, str]) -> tuple[Method, dict[str, str]]:
        dialect, headers = self._dialect, {**self._fixed, **given}
        if not self._own.isdisjoint(headers):  # as from a gateway that passes on all that it was sent
            headers = {name: value for name, value in headers.items() if name not in self._own}
        if dialect.version == LEGACY:
            if operation.name not in dialect.methods:
                raise RemoteError(f"protocol {LEGACY} has no {operation.name}", "UNSUPPORTED_OPERATION", sent=False)
            if request.tenant != request.tenant.strip():  # a header would lose them, and so name another tenant
                raise RemoteError(f"in {LEGACY}, a tenant has no spaces at its ends", "INVALID_PARAMS", sent=False)
            if dialect.binding == GRPC and not request.tenant.isascii():
                raise RemoteError(f"in {LEGACY}, a tenant over gRPC is ASCII text", "INVALID_PARAMS", sent=False)
            if request.tenant:
                headers["a2a-tenant"] = request.tenant
            if "a2a-extensions" in headers:
                headers[dialect.extensions_header] = headers.pop("a2a-extensions")
        return dialect.methods[operation.name], headers

    def _unreachable(self, cause: str) -> RemoteError:
        return RemoteError(f"cannot connect to {self.origin}: {cause}", "UNAVAILABLE", sent=False)

    def _not_grpc(self) -> str:
        return "it does not speak gRPC" + ("" if self.origin.name else f"; try http://{self.origin}")

    def _tls_failure(self, cause: object) -> RemoteError:
        return RemoteError(f"TLS with {self.origin} failed: {cause}", "TLS_FAILED", sent=False)


def unreadable(error: A2AError) -> RemoteError:
    return RemoteError(f"the agent's reply is not valid: {error}", "INVALID_AGENT_RESPONSE")


def is_past(deadline: float | None) -> bool:
    return bool(deadline and monotonic() > deadline - DEADLINE_SLACK_SECONDS)


def open_transport(interface: pb.AgentInterface, network: Network) -> Transport:
    """Call it in a running loop. Only the library that the binding needs is imported."""
    dialect = DIALECTS[interface.protocol_binding, interface.protocol_version]
    if dialect.binding == GRPC and network.engine_for(Origin.of_target(interface.url)) == "nghttp2":
        from a2a_grpc.client.transports.on_nghttp2 import Nghttp2Transport

        return Nghttp2Transport(interface.url, dialect, network)
    if dialect.binding == GRPC:
        from a2a_grpc.client.transports.on_grpcio import BorrowedChannel, GrpcioTransport

        return (BorrowedChannel if network.channel else GrpcioTransport)(interface.url, dialect, network)
    from a2a_grpc.client.transports.http import JsonRpcTransport, RestTransport

    return (JsonRpcTransport if dialect.binding == JSONRPC else RestTransport)(interface.url, dialect, network)

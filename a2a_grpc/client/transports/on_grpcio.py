"""The gRPC binding on grpc.aio."""

import asyncio
import re
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import Any
from urllib.parse import quote
from weakref import WeakSet

import grpc

from a2a_grpc import types as pb
from a2a_grpc.auth.network import is_loopback
from a2a_grpc.client.network import Network, Origin
from a2a_grpc.client.transports import Transport, is_past, unreadable
from a2a_grpc.errors import A2AError, ConfigurationError, RemoteError
from a2a_grpc.limits import CONNECT_SECONDS
from a2a_grpc.protocol.wire.dialects import Dialect
from a2a_grpc.protocol.wire.failures import read_grpc_error
from a2a_grpc.protocol.wire.operations import Operation

_NOT_CONNECTED = re.compile(
    "failed to connect to all addresses|connections to all backends failing|errors resolving|DNS resolution failed"
    "|empty address list|no children in weighted_target policy"
)
_UNDECIDED = grpc.ChannelConnectivity.IDLE, grpc.ChannelConnectivity.CONNECTING
_COMPRESSIONS = {"gzip": grpc.Compression.Gzip, "deflate": grpc.Compression.Deflate}
_RESOLVER_OPTIONS: dict[str, dict[str, str | int]] = {
    # By default a name is looked up at most every 30 s, in which all of its replicas may have been replaced.
    "dns": {"grpc.lb_policy_name": "round_robin", "grpc.dns_min_time_between_resolutions_ms": 1000},
    # A control plane's retry policy would repeat a send that the agent may have taken.
    "xds": {"grpc.enable_retries": 0},
    "unix": {"grpc.default_authority": "localhost"},
}


def check_channel_settings(network: Network) -> None:
    if network.channel:
        raise ConfigurationError("give channel_options, interceptors and compression to your channel when you make it")
    if network.compression and network.compression not in _COMPRESSIONS:
        raise ConfigurationError(f"there is no compression {network.compression!r}; there are 'gzip' and 'deflate'")
    given = network.interceptors
    if not (isinstance(given, Sequence) and all(isinstance(each, grpc.aio.ClientInterceptor) for each in given)):
        raise ConfigurationError("interceptors must be a list of grpc.aio's client interceptors")
    with suppress(TypeError, ValueError):
        options = dict(network.channel_options).items()
        if all(isinstance(name, str) and isinstance(value, str | int) for name, value in options):
            return
    raise ConfigurationError("channel_options must be names, each with a string or a whole number")


def _open_channel(origin: Origin, network: Network) -> grpc.aio.Channel:
    options = {
        "grpc.max_receive_message_length": min(network.max_reply_bytes, 2**31 - 1),
        "grpc.keepalive_time_ms": int(network.ping_after * 1000),
        "grpc.http2.ping_timeout_ms": int(network.ping_timeout * 1000),
        "grpc.http2.max_pings_without_data": 0,
        # By default all channels to one address share a wait that grows to two minutes.
        "grpc.use_local_subchannel_pool": 1,
        "grpc.initial_reconnect_backoff_ms": 100,
        "grpc.max_reconnect_backoff_ms": 1000,
        "grpc.min_reconnect_backoff_ms": int(CONNECT_SECONDS * 1000),  # despite its name, the time to connect
        "grpc.enable_http_proxy": int(not is_loopback(origin.host)),
        **_RESOLVER_OPTIONS.get(origin.name.partition(":")[0], {}),
        **dict(network.channel_options),
    }
    # A plain address gets a scheme, so that a host named `unix` is only a host.
    target = f"unix:{quote(origin.path)}" if origin.path else origin.name or f"dns:///{origin}"
    settings = list(options.items()), _COMPRESSIONS.get(network.compression or ""), network.interceptors or None
    if origin.secure:
        return grpc.aio.secure_channel(target, grpc.ssl_channel_credentials(*network.pems()), *settings)
    return grpc.aio.insecure_channel(target, *settings)


class GrpcioTransport(Transport):
    def __init__(self, url: str, dialect: Dialect, network: Network) -> None:
        super().__init__(url, dialect, network)
        self._channel: grpc.aio.Channel = network.channel or _open_channel(self.origin, network)
        self._stubs: dict[str, Any] = {
            name: (self._channel.unary_stream if method.operation.streams else self._channel.unary_unary)(
                f"/{dialect.service}/{method.name}"
            )
            for name, method in dialect.methods.items()
        }

    async def call(self, operation: Operation, request: Any, headers: Mapping[str, str], timeout: float | None) -> Any:
        method, headers = self._prepare(operation, request, headers)
        data, deadline = method.request.write(request), timeout and monotonic() + timeout
        try:
            reply = await self._stubs[operation.name](data, timeout=timeout, metadata=tuple(headers.items()))
            return method.response.read(reply)
        except (grpc.aio.AioRpcError, A2AError, asyncio.CancelledError) as error:
            raise self._translated(error, deadline) from None

    async def stream(
        self, operation: Operation, request: Any, headers: Mapping[str, str], timeout: float | None
    ) -> AsyncGenerator[pb.StreamResponse, None]:
        method, headers = self._prepare(operation, request, headers)
        data, deadline, read = method.request.write(request), timeout and monotonic() + timeout, method.response.read
        call = self._stubs[operation.name](data, timeout=timeout, metadata=tuple(headers.items()))
        try:
            async for event in call:
                yield read(event)
        except (grpc.aio.AioRpcError, A2AError, asyncio.CancelledError) as error:
            raise self._translated(error, deadline) from None
        finally:
            call.cancel()

    def _translated(self, error: BaseException, deadline: float | None) -> BaseException:
        if isinstance(error, grpc.aio.AioRpcError):
            return self._failure(error, deadline)
        if isinstance(error, A2AError):
            return unreadable(error)
        # grpc reports a closed channel as a cancellation, which would end the caller's task without a word.
        task = asyncio.current_task()
        if task and not task.cancelling():
            return RemoteError(f"the connection to {self.origin} was closed", "UNAVAILABLE")
        return error

    def _failure(self, error: grpc.aio.AioRpcError, deadline: float | None) -> Exception:
        if is_past(deadline):
            return TimeoutError()
        status, message = error.code().name, error.details() or ""
        # The words alone could be a proxy's, about a call that it did pass on.
        down = self._channel.get_state() == grpc.ChannelConnectivity.TRANSIENT_FAILURE
        if status == "UNAVAILABLE" and down and _NOT_CONNECTED.match(message):
            cause = message.rpartition("last error: ")[2]
            if re.search("(?i)certificate|hostname verification|SSL_ERROR|(ssl|tls) handshake", cause):
                return self._tls_failure(cause)
            if "http1.x server" in cause:
                cause = self._not_grpc()
            cause = "nothing is listening there" if re.search("refused|No such file", cause) else cause
            return self._unreachable(cause)
        trailers: Any = error.trailing_metadata() or grpc.aio.Metadata()
        failure = read_grpc_error(status, message, trailers.get("grpc-status-details-bin") or b"")
        failure.challenge = trailers.get("www-authenticate") or ""
        return failure

    async def probe(self) -> None:
        while (state := self._channel.get_state(try_to_connect=True)) in _UNDECIDED:
            await self._channel.wait_for_state_change(state)

    def is_connected(self) -> bool:
        return self._channel.get_state() == grpc.ChannelConnectivity.READY

    async def close(self) -> None:
        await self._channel.close()


class BorrowedChannel(GrpcioTransport):
    """Closing it ends our calls, and leaves the channel to its owner."""

    def __init__(self, url: str, dialect: Dialect, network: Network) -> None:
        super().__init__(url, dialect, network)
        self._calls = WeakSet[grpc.aio.Call]()
        self._stubs = {name: partial(self._start, stub) for name, stub in self._stubs.items()}

    def _start(self, stub: Any, data: bytes, **options: Any) -> Any:
        self._calls.add(call := stub(data, **options))
        return call

    async def close(self) -> None:
        for call in list(self._calls):
            call.cancel()

"""The gRPC binding on our HTTP/2 client."""

import asyncio
from collections.abc import AsyncGenerator, Mapping
from contextlib import suppress
from ssl import SSLError
from time import monotonic
from typing import Any

from a2a_grpc import types as pb
from a2a_grpc.client.network import Network
from a2a_grpc.client.transports import INSIDE_EVENT, Transport, is_past, unreadable
from a2a_grpc.errors import A2AError, InvalidAgentResponse, RemoteError, TooLarge
from a2a_grpc.http2.client import Channel, ClientConnection, NotHttp2, Response
from a2a_grpc.http2.connection import StreamCut
from a2a_grpc.protocol.wire import grpc
from a2a_grpc.protocol.wire.dialects import Dialect
from a2a_grpc.protocol.wire.failures import read_grpc_error
from a2a_grpc.protocol.wire.operations import Operation

# A request that a server turns away unread, as when it retires a connection, is sent this many times.
_TRIES = 3
_REFUSED = "REFUSED_STREAM"
_MALFORMED = 'it breaks a rule of HTTP/2, as an error text that ends in a space does; try grpc_engine="grpcio"'


class Nghttp2Transport(Transport):
    def __init__(self, url: str, dialect: Dialect, network: Network) -> None:
        super().__init__(url, dialect, network)
        (secure, host, port, _), path = self.origin, self.origin.path
        self._channel = Channel(host, port, network.ssl_context("h2") if secure else None, network.ping_after, path)
        name = host if host.isascii() else host.encode("idna").decode()
        authority = name if path else str(self.origin._replace(host=name))
        self._openings = {
            name: (
                (b":method", b"POST"),
                (b":scheme", b"https" if secure else b"http"),
                (b":authority", authority.encode()),
                (b":path", f"/{dialect.service}/{method.name}".encode()),
                (b"content-type", grpc.CONTENT_TYPE),
                (b"te", b"trailers"),
                (b"grpc-accept-encoding", grpc.ENCODINGS),
            )
            for name, method in dialect.methods.items()
        }

    async def call(self, operation: Operation, request: Any, headers: Mapping[str, str], timeout: float | None) -> Any:
        replies, first = self.stream(operation, request, headers, timeout), None
        async for reply in replies:
            if first is not None:
                await replies.aclose()
                raise unreadable(InvalidAgentResponse("it has several messages, and must have one"))
            first = reply
        if first is None:
            raise unreadable(InvalidAgentResponse("it has no message, and must have one"))
        return first

    async def stream(
        self, operation: Operation, request: Any, headers: Mapping[str, str], timeout: float | None
    ) -> AsyncGenerator[pb.StreamResponse, None]:
        method, headers = self._prepare(operation, request, headers)
        fields = [*self._openings[operation.name], *[(name.encode(), text.encode()) for name, text in headers.items()]]
        data, deadline, read = method.request.write(request), timeout and monotonic() + timeout, method.response.read
        for tries_left in reversed(range(_TRIES)):
            connection, timer = self._channel.ready() or await self._connect(deadline), None
            left = [(b"grpc-timeout", grpc.write_timeout(deadline - monotonic()))] if deadline else []
            response = connection.request(fields + left, grpc.prefix(len(data)), data)
            reader = grpc.MessageReader(self._network.max_reply_bytes)
            try:
                if deadline:
                    timer = connection.loop.call_later(deadline - monotonic(), response.reset)
                piece = await response.read()
                if _is_grpc(response):
                    while piece:
                        for message in reader.feed(piece):
                            yield read(message)
                        piece = await response.read()
                self._check_status(response, reader, deadline)
                return
            except StreamCut as cut:
                if is_past(deadline):
                    raise TimeoutError from None
                if response.is_malformed:
                    raise unreadable(InvalidAgentResponse(_MALFORMED)) from None
                unread = cut.code == _REFUSED and not response.headers
                if not (unread and tries_left):
                    complaint = f"the call to {self.origin} was cut: {cut}"
                    raise RemoteError(complaint, "UNAVAILABLE", sent=not unread) from None
            except A2AError as error:
                raise RemoteError(str(error), error.reason) if type(error) is TooLarge else unreadable(error) from None
            except asyncio.CancelledError as error:
                if reader.is_inside_message:
                    error.add_note(INSIDE_EVENT)
                raise
            finally:
                if timer:
                    timer.cancel()
                response.reset()

    def _check_status(self, response: Response, reader: grpc.MessageReader, deadline: float | None) -> None:
        if grpc.OK[0] in response.trailers and not reader.is_inside_message:
            return
        if is_past(deadline):
            raise TimeoutError
        fields = dict((*response.headers, *response.trailers))
        if fields.get(b"grpc-status") == b"0" or (_is_grpc(response) and b"grpc-status" not in fields):
            raise RemoteError(f"the reply from {self.origin} stops before its end", "UNAVAILABLE")
        failure = read_grpc_error(*grpc.read_status(fields))
        challenges = (value for name, value in response.trailers or response.headers if name == b"www-authenticate")
        failure.challenge = next(challenges, b"").decode("latin-1")
        raise failure

    async def _connect(self, deadline: float | None) -> ClientConnection:
        try:
            async with asyncio.timeout(deadline and deadline - monotonic()) as waiting:
                connection = await self._channel.connect()
        except SSLError as error:
            raise self._tls_failure(getattr(error, "verify_message", None) or error.reason or error) from None
        except NotHttp2:
            raise self._unreachable(self._not_grpc()) from None
        except (ConnectionRefusedError, FileNotFoundError):
            raise self._unreachable("nothing is listening there") from None
        except OSError as error:
            raise error if waiting.expired() else self._unreachable(str(error) or "it hung up") from None
        if not connection.takes_requests:
            raise self._unreachable("it is shutting down")
        return connection

    async def probe(self) -> None:
        with suppress(RemoteError):  # the call that follows will say why
            self._channel.ready() or await self._connect(None)

    def is_connected(self) -> bool:
        return self._channel.ready() is not None

    async def close(self) -> None:
        await self._channel.close()


def _is_grpc(response: Response) -> bool:
    """A proxy's page about an error is not."""
    fields = dict(response.headers)
    return fields.get(b":status") == b"200" and grpc.is_grpc(fields.get(b"content-type", b""))

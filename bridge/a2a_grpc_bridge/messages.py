"""An HTTP request and its reply, as the bridge sees them whatever carries them."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterable, Awaitable, Callable, Iterable, Iterator, KeysView, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, TypeAlias
from urllib.parse import parse_qsl

from multidict import CIMultiDict, CIMultiDictProxy, MultiDict

from a2a_grpc.auth.call import Call, Entrance
from a2a_grpc.protocol.wire.bodies import Body, inflated
from a2a_grpc.protocol.wire.grpc import merge_repeats

Headers: TypeAlias = Sequence[tuple[str, str]]


class Request(ABC):
    """A carrier fills in the attributes."""

    method: str
    mount = ""  # the path that the routes are under
    path: str  # below that, decoded apart from %2F and %25
    query_string: str
    headers: CIMultiDictProxy[str]
    scheme: str
    address: str  # the peer's IP address, or ""
    body: bytes | Body
    state: Mapping[str, Any] = MappingProxyType({})  # what the host application has attached
    # The routes fill these in.
    reply_headers: Headers = ()  # for whatever reply it gets
    find_entrance: Callable[["Request"], Entrance | None]

    @abstractmethod
    def certificate(self) -> bytes:
        """The client's verified certificate, as PEM or DER, or b""."""

    @abstractmethod
    async def begin_stream(self, headers: Headers) -> None:
        """Starts a reply with status 200. Like `write`, it raises OSError if the caller has left."""

    @abstractmethod
    async def write(self, data: bytes) -> None: ...

    @abstractmethod
    def cut(self) -> None:
        """Breaks a stream off, so that the caller cannot take it for a whole one."""

    async def write_message(self, pieces: Iterable[bytes | memoryview]) -> None:
        """Nothing can follow half of one."""
        try:
            for piece in filter(None, pieces):
                await self.write(bytes(piece))
        except BaseException:
            self.cut()
            raise

    def write_now(self, data: bytes) -> bool:
        """Writes it only if that needs no waiting."""
        return False

    def arriving(self, pieces: AsyncIterable[bytes]) -> Body:
        """The body, for a carrier that does not undo its Content-Encoding."""
        length, encoded = self.headers.get("content-length", ""), self.headers.get("content-encoding", "identity")
        size = int(length) if length.isdecimal() else 0
        return Body(pieces if encoded.lower() == "identity" else inflated(pieces), size)

    @property
    def query(self) -> dict[str, str]:
        """The first value of each name."""
        return dict(reversed(parse_qsl(self.query_string, keep_blank_values=True))) if self.query_string else {}


@dataclass(slots=True)
class Reply:
    """A whole reply. Where a request has been answered with a stream, None stands in its place."""

    body: bytes
    headers: Headers
    status: int = 200


Answer: TypeAlias = Callable[[Request], Awaitable[Reply | None]]


def plain(text: str, status: int = 200) -> Reply:
    headers = (("Content-Type", "text/plain; charset=utf-8"), ("Cache-Control", "no-store"))
    return Reply(f"{text}\n".encode(), headers, status)


class _LowerCased(CIMultiDictProxy[str]):
    """Lists names as gRPC does, whatever case the caller wrote them in."""

    __slots__ = ()

    def items(self) -> Any:
        return MultiDict([(name.lower(), value) for name, value in super().items()]).items()

    def keys(self) -> KeysView[str]:
        return MultiDict(self.items()).keys()

    def __iter__(self) -> Iterator[str]:
        return iter(self.keys())


class HttpCall(Call):
    """Its source is the Request."""

    __slots__ = ()

    @classmethod
    def of(cls, request: Request, agent_id: str) -> Call:
        headers: Any = request.headers
        for name in ("a2a-extensions", "x-a2a-extensions"):
            if name in headers:
                headers = headers.copy()
                headers[name] = ",".join(headers.getall(name))
        return cls(_LowerCased(headers), agent_id=agent_id, source=request, state=request.state)

    def address(self) -> str:
        return self.source.address if self.source else ""

    def certificate(self) -> bytes:
        return self.source.certificate() if self.source else b""

    def query(self, name: str) -> str:
        return self.source.query.get(name, "") if self.source else ""

    def entrance(self) -> Entrance | None:
        return self.source.find_entrance(self.source)  # type: ignore[no-any-return]

    def all_headers(self, name: str) -> list[str]:
        headers: Any = self.headers
        return list(headers.getall(name, ()))

    def joined_headers(self) -> Mapping[str, str]:
        return CIMultiDictProxy(CIMultiDict(merge_repeats(self.headers.items())))

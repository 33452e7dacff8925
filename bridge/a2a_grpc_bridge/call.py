"""What aiohttp can tell about a call's connection."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from a2a_grpc.auth.call import Call


class Disconnected(NamedTuple):
    """Stands in for a request whose connection has closed, which no longer knows who sent it."""

    query: Mapping[str, str]
    get_extra_info: Callable[[str], Any]


class HttpCall(Call):
    """Its source is the request."""

    __slots__ = ()

    def _connection(self, name: str) -> Any:
        return None if self.source is None else self.source.get_extra_info(name)

    def address(self) -> str:
        peer = self._connection("peername")  # not `remote`, which middleware may have set from a header
        return peer[0] if isinstance(peer, tuple) else ""

    def certificate(self) -> bytes:
        tls = self._connection("ssl_object")
        return (tls and tls.getpeercert(True)) or b""

    def query(self, name: str) -> str:
        return "" if self.source is None else self.source.query.get(name, "")

    def all_headers(self, name: str) -> list[str]:
        headers: Any = self.headers
        return list(headers.getall(name, ()))

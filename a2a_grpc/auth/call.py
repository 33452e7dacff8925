"""What a binding knows about one request, apart from its body."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any, NamedTuple

import orjson

from a2a_grpc.limits import SCOPE_BYTES
from a2a_grpc.protocol.ids import digest


@dataclass(frozen=True, slots=True)
class Principal:
    """An authenticated caller."""

    id: str  # the caller's name within its scheme
    scheme: str = ""  # the name of the scheme that vouched for the id
    scopes: frozenset[str] = frozenset()  # what the caller's token allows
    claims: Mapping[str, Any] = field(default_factory=dict, repr=False)  # all the claims of that token
    issuer: str = ""  # who issued that token

    @property
    def identity(self) -> str:
        """A name that, unlike `id`, is unique across schemes and issuers. Tasks are stored under it."""
        return f"{self.scheme} {len(self.issuer)}:{self.issuer} {self.id}"


class Entrance(NamedTuple):
    """How a caller came to the HTTP routes."""

    url: str
    proxied: bool


@dataclass(slots=True)
class Call:
    """One request, apart from its body. Authenticators and the scope hook are given it."""

    headers: Mapping[str, str] = field(repr=False)  # HTTP headers or gRPC metadata, by lower-case name
    version: str = "1.0"  # the version of the protocol that the caller speaks
    agent_id: str = ""  # the agent's id, if the URL names one
    source: Any = field(default=None, repr=False)  # the binding's own object, for its subclass; gone after the gate
    state: Mapping[str, Any] = field(default_factory=dict, repr=False)  # what a host application attached

    # The service fills these in.
    tenant: str = ""  # the tenant that the request named
    principal: Principal | None = None  # who is calling, once a scheme has accepted them
    scope: str = ""  # whose tasks the call may see
    extensions: tuple[str, ...] = ()  # URIs of the agent's extensions that the caller asked for
    vouched_for: str = ""  # the agent whose schemes found the principal
    binding: str = ""  # only if there are interceptors
    method: str = "_OTHER"  # the operation, once it is known
    task_id: str = ""  # once the call is known to be about one
    size: int = 0  # bytes to work on, of the request and then of the reply
    origin: str = ""  # an anonymous caller's address, when callers have limits or take turns
    traceparent: str = ""  # as stored, for a run that starts after the call

    @property
    def reached_agent(self) -> str:
        """Its id, or "" if the call was refused before it reached one."""
        return self.scope and agent_of(self.scope)

    def caller(self) -> str:
        """Whose limits the call counts against."""
        return self.principal.identity if self.principal else self.origin

    # For authenticators. Each binding's subclass works these out only when asked.

    def address(self) -> str:
        """The IP address at the other end of the connection, or "" if it has none."""
        return ""

    def certificate(self) -> bytes:
        """The client's verified certificate, as PEM or DER, or b"" if there is none."""
        return b""

    def query(self, name: str) -> str:
        """A parameter of the URL. gRPC has none, so there it is metadata."""
        return self.headers.get(name.lower(), "")

    def entrance(self) -> Entrance | None:
        """The URL at which an HTTP caller sees the routes."""
        return None

    def all_headers(self, name: str) -> list[str]:
        """Each value of a header that may be repeated."""
        return [self.headers[name]] if name in self.headers else []

    def joined_headers(self) -> Mapping[str, str]:
        """The headers, with the values of a repeated one joined."""
        return self.headers

    def cookie(self, name: str) -> str:
        """The value of a cookie, or "" if the request has no such cookie."""
        pairs = (pair.strip().partition("=") for header in self.all_headers("cookie") for pair in header.split(";"))
        return next((value.strip('"') for key, _, value in pairs if key == name), "")


def make_scope(agent_id: str, tenant: str, owner: str) -> str:
    """Tasks are stored under this. It is a storage format."""
    scope = orjson.dumps((agent_id, tenant, owner))
    return (scope if len(scope) <= SCOPE_BYTES else orjson.dumps((agent_id, sha256(scope).hexdigest()))).decode()


def agent_of(scope: str) -> str:
    return str(orjson.loads(scope)[0])


def conversation_id(scope: str, context_id: str) -> str:
    """Frameworks keep their memory under it, so it must never change."""
    return digest(f"{scope}\0{context_id}")

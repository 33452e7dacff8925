"""Every route of a server's agents, and what stands before them all: the Host guard and CORS."""

import re
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping
from email.utils import formatdate
from functools import partial
from hashlib import sha256
from typing import Any, TypeAlias
from urllib.parse import unquote

import orjson

from a2a_grpc.cards.catalog import Cards
from a2a_grpc.cards.site import host_of, is_local
from a2a_grpc.errors import A2AError, MethodNotFound, PermissionDenied
from a2a_grpc.limits import CARD_MAX_AGE
from a2a_grpc.protocol.wire.dialects import DIALECTS, REST
from a2a_grpc.protocol.wire.grpc import METHODS
from a2a_grpc.protocol.wire.operations import CURRENT, LEGACY, minor_version
from a2a_grpc.protocol.wire.routes import AGENTS_PATH, LEGACY_PREFIX, routes
from a2a_grpc.protocol.wire.status import rest_error
from a2a_grpc.service.dispatch import Dispatcher, asked_version
from a2a_grpc_bridge.access import Access, HostGuard
from a2a_grpc_bridge.bindings import Exchange, JsonRpc, KeepAlive, Rest, error_reply
from a2a_grpc_bridge.grpc_web import GrpcWeb
from a2a_grpc_bridge.messages import HttpCall, Reply, Request, plain

Path: TypeAlias = Mapping[str, str]  # the values of its variables
Endpoint: TypeAlias = Callable[[Request, Path], Awaitable[Reply | None]]

_TENANT = f"/{{tenant:(?!{LEGACY_PREFIX}/)[^/]+}}"
_VARIABLE = re.compile(r"\{(\w+):([^}]+)\}")
_AGENT = "{agent:[^/]+}"
# Whether each lists gRPC. Some clients refuse a card with any address on another origin.
_CARDS = {"agent-card.json": True, "agent.json": True, "agent-card-http.json": False}


class Routes:
    def __init__(
        self, dispatcher: Dispatcher, cards: Cards, access: Access, guard: HostGuard | None, mastra_prefix: str
    ) -> None:
        self._dispatcher, self._cards, self._access, self._guard = dispatcher, cards, access, guard
        self._agents, self._keep_alive = dispatcher.service.agents, KeepAlive(dispatcher.service.limits.keep_alive)
        self._modified = formatdate(time.time(), usegmt=True)
        # By verb, for each path. A variable is written {name:pattern}.
        self.table: dict[str, dict[str, Endpoint]] = {}
        for verb, path, endpoint in self._all(mastra_prefix):
            self.table.setdefault(path, {"OPTIONS": _preflight} if access.origins else {})[verb] = endpoint
        self._patterns = [(_compile(path), verbs) for path, verbs in self.table.items() if "{" in path]

    def _all(self, mastra_prefix: str) -> Iterator[tuple[str, str, Endpoint]]:
        bases, jsonrpc = ("", f"{AGENTS_PATH}/{_AGENT}"), partial(self._call, JsonRpc)
        for path in (*bases, f"{mastra_prefix}/a2a/{_AGENT}"):
            yield from (("POST", path + end, jsonrpc) for end in ("/", ""))
        for folder in (*(f"{base}/.well-known" for base in bases), f"{mastra_prefix}/.well-known/{_AGENT}"):
            for name, grpc in _CARDS.items():
                yield from ((verb, f"{folder}/{name}", partial(self._card, grpc)) for verb in ("GET", "HEAD"))
        if self._cards.signer:
            yield "GET", "/.well-known/jwks.json", partial(_key_set, self._cards.signer.key_set)
        for path, method in METHODS.items():
            yield "POST", path, partial(self._call, partial(GrpcWeb, method))
        # Tenants come last, so that none is mistaken for the start of another route.
        for base in (*bases, *(base + _TENANT for base in bases)):
            for (binding, version), dialect in DIALECTS.items():
                if binding == REST and not (version == LEGACY and base.endswith(_TENANT)):
                    for operation, route in routes(dialect).items():
                        rest = partial(self._call, Rest.of(dialect.methods[operation]))
                        yield from ((verb, base + route.path.replace("}", ":[^/]+}"), rest) for verb in route.verbs)

    def answer(self, request: Request) -> Awaitable[Reply | None]:
        path: Path = {}
        if (endpoint := self.table.get(request.path, _NOTHING).get(request.method)) is None:
            endpoint, path = self._search(request)
        if self._access.origins:
            request.reply_headers = self._access.cors_headers(request)
        if self._guard and not self._guard.admits(host := request.headers.get("host", "")):
            complaint = f"this server does not answer to {host[:80]!a}; see --allow-host and --public-url"
            return self._refuse(request, PermissionDenied(complaint))
        if (agent_id := path.get("agent")) and agent_id not in self._agents:
            return self._refuse(request, MethodNotFound(f"there is no agent {agent_id[:80]!a} on this server"))
        return endpoint(request, path)

    async def _refuse(self, request: Request, error: A2AError) -> Reply:
        await self._dispatcher.report_refusal(HttpCall.of(request, ""), error, "http")
        return error_reply(request, orjson.dumps(rest_error(error)), error, error.http_status)

    def _search(self, request: Request) -> tuple[Endpoint, Path]:
        allowed = set(self.table.get(request.path, ()))
        for pattern, verbs in self._patterns:
            if match := pattern.fullmatch(request.path):
                if request.method in verbs:
                    return verbs[request.method], {name: unquote(value) for name, value in match.groupdict().items()}
                allowed.update(verbs)
        return partial(_no_route, sorted(allowed)), {}

    def _call(self, kind: Callable[..., Exchange | GrpcWeb], request: Request, path: Path) -> Awaitable[Reply | None]:
        request.find_entrance = self._access.entrance
        return kind(request, path, self._keep_alive).answer(self._dispatcher)

    async def _card(self, grpc: bool, request: Request, path: Path) -> Reply:
        agent = self._agents[path.get("agent") or next(iter(self._agents))]
        legacy_fields = minor_version(asked_version(HttpCall.of(request, ""))) != CURRENT
        body = self._cards.document(agent, self._access.entrance(request), grpc=grpc, legacy_fields=legacy_fields)
        tag = f'"{sha256(body).hexdigest()[:32]}"'
        headers = [
            _lifetime(request),
            ("ETag", tag),
            ("Last-Modified", self._modified),
            ("Vary", self._access.card_varies),
        ]
        if (known := request.headers.get("if-none-match")) is not None:
            unchanged = tag in known or known == "*"
        else:
            unchanged = request.headers.get("if-modified-since") == self._modified
        return Reply(b"", headers, 304) if unchanged else Reply(body, [*headers, ("Content-Type", "application/json")])


_NOTHING: dict[str, Any] = {}


def _compile(path: str) -> re.Pattern[str]:
    *pieces, end = _VARIABLE.split(path)
    parts = zip(pieces[::3], pieces[1::3], pieces[2::3], strict=True)
    return re.compile("".join(f"{re.escape(text)}(?P<{name}>{form})" for text, name, form in parts) + re.escape(end))


async def _key_set(body: bytes, request: Request, _: Path) -> Reply:
    return Reply(body, [_lifetime(request), ("Content-Type", "application/json")])


def _lifetime(request: Request) -> tuple[str, str]:
    """A local port passes from one server to the next within seconds, and asking again costs little there."""
    return "Cache-Control", f"max-age={0 if is_local(host_of(request.headers.get('host', ''))) else CARD_MAX_AGE}"


async def _preflight(*_: object) -> Reply:
    return Reply(b"", (), 204)


async def _no_route(allowed: list[str], *_: object) -> Reply:
    if not allowed:
        return plain("404: Not Found", 404)
    reply = plain("405: Method Not Allowed", 405)
    return Reply(reply.body, (*reply.headers, ("Allow", ",".join(allowed))), reply.status)

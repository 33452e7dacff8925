"""Puts the HTTP bindings on an aiohttp application."""

from collections.abc import Iterator

import orjson
from aiohttp import web

from a2a_grpc.cards.catalog import AGENTS_PATH, Cards
from a2a_grpc.errors import A2AError, MethodNotFound, PermissionDenied
from a2a_grpc.protocol.wire.dialects import DIALECTS, REST
from a2a_grpc.protocol.wire.operations import LEGACY
from a2a_grpc.protocol.wire.routes import LEGACY_PREFIX, routes
from a2a_grpc.protocol.wire.status import rest_error
from a2a_grpc.service.gather import Gatherer
from a2a_grpc.service.service import Service
from a2a_grpc_bridge.access import Access, HostGuard
from a2a_grpc_bridge.cards import CardPage, key_set_page
from a2a_grpc_bridge.direct import Direct
from a2a_grpc_bridge.jsonrpc import JsonRpc
from a2a_grpc_bridge.mount import Endpoint, Handler, Mount
from a2a_grpc_bridge.responses import EventSender, Reply, error_response
from a2a_grpc_bridge.rest import rest_endpoint

_TENANT = f"/{{tenant:(?!{LEGACY_PREFIX}/)[^/]+}}"
# Whether each lists gRPC. Some clients refuse a card with any address on another origin.
_CARDS = {"agent-card.json": True, "agent.json": True, "agent-card-http.json": False}


def add_routes(
    app: web.Application,
    service: Service,
    cards: Cards,
    access: Access,
    prefix: str,
    mastra_prefix: str,
    guard: HostGuard | None,
) -> Direct:
    """Gives the routes that a listener may also serve without the application."""
    gatherer = Gatherer(worthwhile=4 if service.durable else 16)  # a small group pays only by sharing an fsync
    root, events = app.router.add_resource(f"{prefix}/"), EventSender(service.limits.keep_alive)
    mount = Mount(service, cards, access, root, events, gatherer)
    ours: set[object] = set()
    direct = Direct(mount, guard)
    resources = {f"{prefix}/": mount.root}
    for verb, tail, endpoint in _routes(mount, mastra_prefix):
        path = prefix + tail
        if not path:  # without a prefix, this is the root again
            continue
        if path not in resources:
            resources[path] = app.router.add_resource(path)
        resource = resources[path]
        assert isinstance(resource, web.Resource)
        if access.origins and not len(resource):
            ours.add(resource.add_route("OPTIONS", _preflight))
        ours.add(resource.add_route(verb, _handler(endpoint, service, guard)))
        if verb == "POST" and not access.origins:  # CORS needs the application's hook
            direct.add(path, endpoint)

    async def add_cors_headers(request: web.Request, response: web.StreamResponse) -> None:
        if request.match_info.route in ours:
            response.headers.update(access.cors_headers(request))
            response.headers.add("Vary", "Origin")

    if access.origins:
        app.on_response_prepare.append(add_cors_headers)
    return direct


def _routes(mount: Mount, mastra_prefix: str) -> Iterator[tuple[str, str, Endpoint]]:
    jsonrpc = JsonRpc(mount).handle
    bases = ("", f"{AGENTS_PATH}/{{agent}}")
    for path in (*bases, f"{mastra_prefix}/a2a/{{agent}}"):
        yield "POST", f"{path}/", jsonrpc
        yield "POST", path, jsonrpc
    for folder in (*(f"{base}/.well-known" for base in bases), f"{mastra_prefix}/.well-known/{{agent}}"):
        for name, grpc in _CARDS.items():
            card = CardPage(mount, grpc=grpc).handle
            yield "GET", f"{folder}/{name}", card
            yield "HEAD", f"{folder}/{name}", card
    if mount.cards.signer:
        yield "GET", "/.well-known/jwks.json", key_set_page(mount.cards.signer.key_set)
    # Tenants come last, so that none is mistaken for the start of another route.
    for base in (*bases, *(base + _TENANT for base in bases)):
        for (binding, version), dialect in DIALECTS.items():
            if binding == REST and not (version == LEGACY and base.endswith(_TENANT)):
                for operation, route in routes(dialect).items():
                    endpoint = rest_endpoint(mount, version, dialect.methods[operation])
                    yield from ((verb, base + route.path.replace("}", ":[^/]+}"), endpoint) for verb in route.verbs)


def _handler(endpoint: Endpoint, service: Service, guard: HostGuard | None) -> Handler:
    """The checks are not a middleware, which would also cover the other routes of the application."""

    async def handle(request: web.Request) -> web.StreamResponse:
        error: A2AError
        if guard and not guard.admits(host := request.headers.get("host", "")):
            error = PermissionDenied(f"this server does not answer to {host[:80]!a}; see --allow-host and --public-url")
        elif (agent_id := request.match_info.get("agent")) and agent_id not in service.agents:
            error = MethodNotFound(f"there is no agent {agent_id[:80]!a} on this server")
        else:
            reply = await endpoint(request, request.match_info)
            return reply.to_response() if isinstance(reply, Reply) else reply
        return error_response(request, orjson.dumps(rest_error(error)), error, error.http_status)

    return handle


async def _preflight(request: web.Request) -> web.Response:
    return web.Response(status=204)

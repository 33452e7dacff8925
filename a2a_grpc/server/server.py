"""Joins agents, a store and the bindings into one server."""

import asyncio
from collections.abc import Sequence
from contextlib import AsyncExitStack
from typing import Any, Self

import grpc as grpcio
from aiohttp import web

from a2a_grpc import types as pb
from a2a_grpc.agent.agent import Agent
from a2a_grpc.auth.tls import Certificates, Tls
from a2a_grpc.cards.catalog import Cards
from a2a_grpc.cards.site import Site, check_prefix, is_loopback, split_url
from a2a_grpc.defaults import GRPC_ADDRESS, HTTP_ADDRESS, MASTRA_PREFIX, STORE_URL
from a2a_grpc.engine.engine import Engine
from a2a_grpc.engine.upkeep import Upkeep
from a2a_grpc.errors import ConfigurationError
from a2a_grpc.limits import TLS_RELOAD_SECONDS, Limits
from a2a_grpc.push.sender import Sender
from a2a_grpc.push.settings import Push
from a2a_grpc.rpc.handlers import add_service
from a2a_grpc.rpc.listener import GrpcListener, server_options
from a2a_grpc.server.address import Address
from a2a_grpc.server.exposure import check_exposure
from a2a_grpc.service.service import Service
from a2a_grpc.service.webhooks import Webhooks
from a2a_grpc.store import create_store
from a2a_grpc.store.base import Store
from a2a_grpc.wire.operations import CURRENT, VERSIONS
from a2a_grpc_bridge.access import Access, HostGuard
from a2a_grpc_bridge.app import add_routes
from a2a_grpc_bridge.listener import HttpListener

# For open calls to receive their last events, once every run is settled.
_FAREWELL_SECONDS = 2.0
_DEFAULT_PUSH = Push()


class Server:
    """Use it with `async with`. Give None for a listener that you do not want, and port 0 for any free one."""

    def __init__(
        self,
        agents: Agent | Sequence[Agent],
        *,
        grpc: str | None = GRPC_ADDRESS,
        http: str | None = HTTP_ADDRESS,
        store: str | Store = STORE_URL,
        limits: Limits | None = None,
        push: Push | None = _DEFAULT_PUSH,
        tls: Tls | None = None,
        allow_anonymous: bool = False,
        legacy: bool = True,
        public_url: str = "",
        public_grpc: str = "",
        mastra_prefix: str = MASTRA_PREFIX,
        allowed_hosts: Sequence[str] = (),
        trusted_proxies: Sequence[str] = (),
        cors_origins: Sequence[str] = (),
    ) -> None:
        self._site, self._mastra_prefix = Site(public_url, public_grpc), check_prefix(mastra_prefix)
        self._access = Access(allowed_hosts, trusted_proxies, cors_origins)
        self._grpc = Address.parse(grpc) if grpc else None
        self._http = Address.parse(http) if http else None
        self._engine = Engine(
            _by_id(agents), create_store(store) if isinstance(store, str) else store, limits or Limits()
        )
        listeners = [address for address in (self._grpc, self._http) if address]
        check_exposure(self._engine.agents.values(), listeners, tls, allow_anonymous=allow_anonymous)
        self._tls = Certificates(tls) if tls else None
        self._upkeep = Upkeep(self._engine)
        self._grpc_listener: GrpcListener | None = None
        self._cleanup = AsyncExitStack()
        self._sender = Sender(self._engine.store, push, self._engine.limits.lease) if push else None
        self.cards = Cards(self._engine.agents, self._site, VERSIONS if legacy else (CURRENT,), push=bool(push))
        webhooks = Webhooks(self._engine.store, self._sender) if self._sender else None
        self.service = Service(self._engine, webhooks)

    @property
    def grpc_address(self) -> str:
        return str(self._grpc or "")

    @property
    def grpc_url(self) -> str:
        return f"grpc{'s' if self._tls else ''}://{self._grpc}" if self._grpc else ""

    @property
    def http_url(self) -> str:
        return f"http{'s' if self._tls else ''}://{self._http}" if self._http else ""

    @property
    def ready(self) -> bool:
        return self._engine.accepting and self._upkeep.healthy

    def card(self, agent_id: str = "") -> pb.AgentCard:
        """Of the agent named, or of the first."""
        agents = self.service.agents
        return self.cards.card(agents[agent_id or next(iter(agents))])

    @property
    def grpc_options(self) -> list[tuple[str, Any]]:
        """For your own `grpc.aio.server(options=...)`."""
        return server_options(self.service.limits)

    def add_to_grpc(self, server: grpcio.aio.Server, address: str = "") -> None:
        """Give the HOST:PORT that your server listens on, and cards will list it."""
        add_service(server, self.service, self.cards.versions)
        if address:
            self._site.grpc_address = str(Address.parse(address))

    def add_to_app(self, app: web.Application, prefix: str = "") -> None:
        self._add_routes(app, prefix, loopback=False)

    def _add_routes(self, app: web.Application, prefix: str, *, loopback: bool) -> None:
        hosts = self._access.hosts
        guard = HostGuard({*hosts, split_url(self._site.public_url).host}) if loopback or hosts else None
        add_routes(app, self.service, self.cards, self._access, check_prefix(prefix), self._mastra_prefix, guard)

    async def start(self) -> None:
        tls = self._tls
        async with AsyncExitStack() as cleanup:
            await self._engine.store.open()
            cleanup.push_async_callback(self._engine.store.close)
            if self._sender:
                cleanup.push_async_callback(self._sender.close, _FAREWELL_SECONDS)
            cleanup.push_async_callback(self._upkeep.stop)
            # Bound before the engine starts, so that a server which cannot listen adopts no tasks.
            if self._grpc:
                self._grpc_listener = listener = GrpcListener(self.service, self.cards.versions)
                cleanup.push_async_callback(listener.stop, _FAREWELL_SECONDS)
                self._grpc = self._grpc._replace(port=listener.bind(str(self._grpc), tls.for_grpc() if tls else None))
                self._site.grpc_address = self.grpc_address
                await listener.start()
            if self._http:
                self._add_routes(app := web.Application(), "", loopback=is_loopback(self._http.host))
                site = HttpListener(app, _FAREWELL_SECONDS)
                cleanup.push_async_callback(site.stop)
                self._http = self._http._replace(port=await site.start(*self._http, tls.for_http() if tls else None))
                self._site.http_url = self.http_url
            await self._upkeep.start()
            await self._report_health()
            self._upkeep.repeat(self._report_health, 0.5)
            if tls:
                self._upkeep.repeat(tls.reload, TLS_RELOAD_SECONDS)
            if self._sender:
                self._upkeep.repeat(self._sender.dispatch, 0)
            self._cleanup = cleanup.pop_all()

    async def _report_health(self) -> None:
        if self._grpc_listener:
            await self._grpc_listener.set_serving(self.ready)

    async def stop(self, grace: float | None = None) -> None:
        """Lets runs end for up to `grace` seconds, settles the rest, and closes streams, listeners and the store."""
        self._engine.accepting = False
        await self._report_health()
        await self._engine.drain(self.service.limits.grace if grace is None else grace)
        self._engine.feeds.close("the server is shutting down")
        await asyncio.sleep(0)
        await self._cleanup.aclose()

    def hurry(self) -> None:
        """Ends the grace period of a `stop` that is under way."""
        self._engine.hurried = True

    async def __aenter__(self) -> Self:
        await self.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.stop()


def _by_id(agents: Agent | Sequence[Agent]) -> dict[str, Agent]:
    by_id: dict[str, Agent] = {}
    for agent in [agents] if isinstance(agents, Agent) else agents:
        if agent.run is None and agent.reply_hook is None:
            raise ConfigurationError(f"agent {agent.name!r} has no handler; decorate a function with @agent.handler")
        if by_id.setdefault(agent.id, agent) is not agent:
            raise ConfigurationError(f"two agents have the id {agent.id!r}")
    if not by_id:
        raise ConfigurationError("there is no agent to serve")
    return by_id

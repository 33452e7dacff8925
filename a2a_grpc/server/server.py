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
from a2a_grpc.cards.build import build_card
from a2a_grpc.defaults import GRPC_ADDRESS, HTTP_ADDRESS, STORE_URL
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
    ) -> None:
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
        self.service = Service(self._engine, Webhooks(self._engine.store, self._sender) if self._sender else None)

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

    def card(self) -> pb.AgentCard:
        urls = {"GRPC": self.grpc_address, "JSONRPC": self.http_url and f"{self.http_url}/"}
        interfaces = [
            pb.AgentInterface(url=url, protocol_binding=binding, protocol_version="1.0")
            for binding, url in urls.items()
            if url
        ]
        return build_card(next(iter(self.service.agents.values())), interfaces, push=self.service.push is not None)

    @property
    def grpc_options(self) -> list[tuple[str, Any]]:
        """For your own `grpc.aio.server(options=...)`."""
        return server_options(self.service.limits)

    def add_to_grpc(self, server: grpcio.aio.Server) -> None:
        add_service(server, self.service)

    def add_to_app(self, app: web.Application, prefix: str = "") -> None:
        add_routes(app, self.service, self.card, prefix.rstrip("/"))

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
                self._grpc_listener = listener = GrpcListener(self.service)
                cleanup.push_async_callback(listener.stop, _FAREWELL_SECONDS)
                self._grpc = self._grpc._replace(port=listener.bind(str(self._grpc), tls.for_grpc() if tls else None))
                await listener.start()
            if self._http:
                self.add_to_app(app := web.Application())
                site = HttpListener(app, _FAREWELL_SECONDS)
                cleanup.push_async_callback(site.stop)
                self._http = self._http._replace(port=await site.start(*self._http, tls.for_http() if tls else None))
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

"""Joins agents, a store and the bindings into one server."""

import asyncio
import os
from collections.abc import Awaitable, Sequence
from contextlib import AsyncExitStack, suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import grpc as grpcio
from aiohttp import web

from a2a_grpc import types as pb
from a2a_grpc.agent.agent import Agent
from a2a_grpc.auth.tls import Tls
from a2a_grpc.cards.catalog import Cards
from a2a_grpc.cards.site import Site, check_prefix, is_local, split_url
from a2a_grpc.engine.engine import Engine
from a2a_grpc.engine.push.sender import Sender
from a2a_grpc.engine.push.settings import Push
from a2a_grpc.engine.recovery import Recovery
from a2a_grpc.engine.scheduler import Scheduler
from a2a_grpc.errors import ConfigurationError, Unavailable
from a2a_grpc.http2 import GrpcEngine
from a2a_grpc.limits import (
    FAREWELL_SECONDS,
    GRPC_ADDRESS,
    HTTP_ADDRESS,
    MASTRA_PREFIX,
    STORE_URL,
    Limits,
)
from a2a_grpc.protocol.wire.operations import CURRENT, VERSIONS
from a2a_grpc.rpc.on_grpcio import add_service, server_options
from a2a_grpc.server.address import Address, check_exposure
from a2a_grpc.server.listeners import Listeners
from a2a_grpc.service.admission import Admission
from a2a_grpc.service.dispatch import Dispatcher
from a2a_grpc.service.service import Service
from a2a_grpc.service.webhooks import Webhooks
from a2a_grpc.store import create_store
from a2a_grpc.store.base import Store
from a2a_grpc.telemetry import require
from a2a_grpc.telemetry.logs import label_call, label_run
from a2a_grpc.telemetry.watchdog import watchdog
from a2a_grpc_bridge.access import Access, HostGuard
from a2a_grpc_bridge.messages import Reply, Request, plain
from a2a_grpc_bridge.on_aiohttp import add_routes
from a2a_grpc_bridge.on_asgi import Asgi
from a2a_grpc_bridge.routes import Routes

if TYPE_CHECKING:
    from a2a_grpc.auth.jose import KeySource
    from a2a_grpc.cards.signer import Signer

_DEFAULT_PUSH = Push()
_PROBES = ("/healthz", "/readyz", "/ping")
_JSON_HEADERS = ("Content-Type", "application/json"), ("Cache-Control", "no-store")


class Server:
    """Serves agents over gRPC and HTTP. Use it with `async with`.

    Args:
        agents: One agent, or several with different ids.
        grpc: HOST:PORT or unix:PATH for gRPC, or None for no listener. Port 0 is any free port.
        http: The same, for the card, JSON-RPC and REST.
        grpc_engine: "grpcio" or "nghttp2". With "auto" it is nghttp2 if the extra `fast` is installed.
        store: Where tasks are kept: "sqlite:///PATH", "postgresql://...", "memory" or a Store.
        limits: Sizes, counts and times, in place of the defaults.
        push: Settings for push notifications, or None to send none.
        tls: The certificate and key for both listeners.
        allow_anonymous: Whether an agent without `auth` may be served beyond loopback.
        signing_keys: The keys to sign cards with.
        legacy: Whether protocol 0.3 is served beside 1.0.
        public_url: The HTTP address for cards, behind a proxy.
        public_grpc: The gRPC address for cards.
        mastra_prefix: The `apiPrefix` of Mastra's clients.
        allowed_hosts: Names to accept in the Host header.
        trusted_proxies: Networks whose X-Forwarded headers are believed.
        cors_origins: Web origins that may call.
        metrics: HOST:PORT for Prometheus metrics.
        tracing: Whether to make OpenTelemetry spans.
        log_ids: Whether log records carry the ids of their call and task.
        access_log: Whether each call is logged when it ends.
        share_ports: Whether other processes may listen on the same ports.
    """

    def __init__(
        self,
        agents: Agent | Sequence[Agent],
        *,
        grpc: str | None = GRPC_ADDRESS,
        http: str | None = HTTP_ADDRESS,
        grpc_engine: GrpcEngine = "auto",
        store: str | Store = STORE_URL,
        limits: Limits | None = None,
        push: Push | None = _DEFAULT_PUSH,
        tls: Tls | None = None,
        allow_anonymous: bool = False,
        signing_keys: "KeySource" = (),
        legacy: bool = True,
        public_url: str = "",
        public_grpc: str = "",
        mastra_prefix: str = MASTRA_PREFIX,
        allowed_hosts: Sequence[str] = (),
        trusted_proxies: Sequence[str] = (),
        cors_origins: Sequence[str] = (),
        metrics: str | None = None,
        tracing: bool = False,
        log_ids: bool = False,
        access_log: bool = False,
        share_ports: bool = False,
    ) -> None:
        by_id, limits = _by_id(agents), limits or Limits()
        exposed = [Address.parse(address) for address in (grpc, http) if address]
        check_exposure(by_id.values(), exposed, tls, allow_anonymous=allow_anonymous)
        self.listeners = Listeners(grpc, http, metrics, tls, grpc_engine, share_ports=share_ports)
        signer = _signer(signing_keys) if signing_keys else None
        self._site, self._mastra_prefix = Site(public_url, public_grpc, fixed=bool(signer)), check_prefix(mastra_prefix)
        self._access = Access(allowed_hosts, trusted_proxies, cors_origins)
        store = create_store(store) if isinstance(store, str) else store
        versions = VERSIONS if legacy else (CURRENT,)
        self.cards = Cards(
            by_id,
            self._site,
            versions,
            push=bool(push),
            durable=store.shared,
            keep_alive=limits.keep_alive,
            signer=signer,
        )

        self._engine = engine = Engine(by_id, store, limits)
        self._recovery, self._scheduler = Recovery(engine), Scheduler()
        self._sender = Sender(engine.store, push, engine.limits.lease) if push else None
        self.service = Service(engine, self.cards, Webhooks(engine.store, self._sender) if self._sender else None)
        self._dispatcher = Dispatcher(self.service, Admission(engine), versions)
        self._add_telemetry(tracing=tracing, log_ids=log_ids, access_log=access_log)
        self._lifespans = [agent.lifespan_hook for agent in by_id.values() if agent.lifespan_hook]
        self._cleanup = AsyncExitStack()
        # Tasks of their own, so that a caller who is canceled leaves neither half done.
        self._opening: asyncio.Task[None] | None = None  # of the lifespans, which may take any time
        self._starting: asyncio.Task[None] | None = None
        self._stopping: asyncio.Task[None] | None = None
        self._hurried = asyncio.Event()

    def _add_telemetry(self, *, tracing: bool, log_ids: bool, access_log: bool) -> None:
        """Each part is imported only if it is wanted."""
        interceptors, around_runs = self._dispatcher.interceptors, self._engine.around_runs
        if self.listeners.metrics:
            require("metrics", "prometheus_client")
            from a2a_grpc.telemetry.metrics import Metrics

            self._metrics = Metrics(self._dispatcher, self._engine, self._sender, lambda: self.ready)
        if access_log:  # inside the call's span, so that its record has the ids
            from a2a_grpc.telemetry.access import log_call

            interceptors.append(log_call)
        if tracing:
            require("tracing", "opentelemetry.trace")
            from a2a_grpc.telemetry.tracing import trace_call, trace_run

            interceptors.append(trace_call)
            around_runs.append(trace_run)
        if log_ids:
            interceptors.append(label_call)
            around_runs.append(label_run)

    @property
    def grpc_address(self) -> str:
        """HOST:PORT, with the true port once the server has started. Like the URLs, it is empty if that is off."""
        return str(self.listeners.grpc or "")

    @property
    def grpc_url(self) -> str:
        """The gRPC address as a URL that `connect` takes."""
        return self.listeners.grpc_url

    @property
    def grpc_engine(self) -> str:
        """What serves the gRPC port: "nghttp2" or "grpcio"."""
        return self.listeners.engine

    @property
    def http_url(self) -> str:
        """The base URL of the card, JSON-RPC and REST."""
        return self.listeners.http_url

    @property
    def metrics_url(self) -> str:
        """The URL for Prometheus to scrape."""
        return self.listeners.metrics_url

    @property
    def alive(self) -> bool:
        """False once a background job, such as the committer or a lifespan, has died. Only a new server mends that."""
        return self._scheduler.alive and not any(each.has_died for each in self._lifespans)

    @property
    def ready(self) -> bool:
        """Whether it wants new tasks: it has started, its store answers, and it is not stopping."""
        return self._engine.accepting and self._recovery.healthy and not self._stopping

    def card(self, agent_id: str = "") -> pb.AgentCard:
        """The card of the agent with that id, or else of the first agent."""
        agents = self.service.agents
        return self.cards.card(agents[agent_id or next(iter(agents))])

    @property
    def grpc_options(self) -> list[tuple[str, Any]]:
        """The options to give your own `grpc.aio.server(options=...)`."""
        return server_options(self.service.limits)

    def add_to_grpc(self, server: grpcio.aio.Server, address: str = "") -> None:
        """Adds the services to a server of yours. Give the HOST:PORT that it listens on, and cards will list it."""
        add_service(server, self._dispatcher)
        if address:
            self._site.grpc_address = str(Address.parse(address))

    def add_to_app(self, app: web.Application, prefix: str = "") -> None:
        """Adds the card, JSON-RPC and REST to an aiohttp application of yours."""
        add_routes(app, self._make_routes(loopback=False), check_prefix(prefix))

    @cached_property
    def asgi(self) -> Asgi:
        """The card, JSON-RPC and REST as an ASGI application, to mount in FastAPI or Starlette or to serve alone."""
        if self._site.fixed and not (self._site.public_url or self.listeners.http):
            raise ConfigurationError("a signed card cannot take its address from a request; give a public_url")
        return Asgi(self._make_routes(loopback=False), self)

    def _make_routes(self, *, loopback: bool) -> Routes:
        hosts = self._access.hosts
        guard = HostGuard({*hosts, split_url(self._site.public_url).host}) if loopback or hosts else None
        return Routes(self._dispatcher, self.cards, self._access, guard, self._mastra_prefix)

    def _answer_http(self, request: Request) -> Awaitable[Reply | None]:
        return self._answer_probe(request) if request.path in _PROBES else self._routes.answer(request)

    async def _answer_probe(self, request: Request) -> Reply:
        """For an orchestrator, so with any Host and no credentials."""
        if request.path == "/readyz":
            return plain("ready") if self.ready else plain("not ready", 503)
        if not self.alive:
            return plain("a background job has died", 503)
        if request.path == "/healthz":
            return plain("alive")
        busy = self._engine.active or self._engine.jobs.pending  # AgentCore ends a session that has been idle for long
        return Reply(b'{"status":"HealthyBusy"}' if busy else b'{"status":"Healthy"}', _JSON_HEADERS)

    async def _answer_metrics(self, request: Request) -> Reply:
        if request.path == "/metrics":
            return Reply(await self._metrics.page(), [("Content-Type", "text/plain; version=0.0.4; charset=utf-8")])
        return await self._answer_probe(request) if request.path in _PROBES else plain("404: Not Found", 404)

    async def start(self) -> None:
        """Opens the agents' lifespans, the store and the listeners. If it is canceled, the server stops."""
        if self._stopping:
            raise ConfigurationError("a Server that has stopped cannot start again; make a new one")
        if self._dispatcher.started or (self._starting and not self._starting.done()):
            raise ConfigurationError("this Server has already been started; use either `start` or `async with`, once")
        self._starting = self._dispatcher.starting = asyncio.create_task(self._start())
        try:
            await asyncio.shield(self._starting)
        except asyncio.CancelledError:
            await self.stop(0)
            raise

    async def _start(self) -> None:
        engine, scheduler, listeners = self._engine, self._scheduler, self.listeners
        async with AsyncExitStack() as cleanup:
            if self._lifespans and not self._stopping:
                self._opening = asyncio.create_task(self._open_lifespans(cleanup))
                await asyncio.wait([self._opening])
                if self._stopping and self._opening.cancelled():
                    return
                self._opening.result()
            await engine.store.open()
            cleanup.push_async_callback(engine.store.close)
            if self._sender:
                cleanup.push_async_callback(self._sender.close, FAREWELL_SECONDS)
            cleanup.push_async_callback(self._recovery.give_back_lease)
            cleanup.push_async_callback(scheduler.stop)

            # Bound before the engine starts, so that a server which cannot listen adopts no tasks.
            if http := listeners.http:
                self._routes = self._make_routes(loopback=not http.path and is_local(http.host))
            await listeners.open(self._dispatcher, self._answer_http, self._answer_metrics, cleanup)
            if listeners.http and not listeners.http.path:  # a Unix socket is no address for a card
                self._site.http_url = self.http_url
            if listeners.grpc and not listeners.grpc.path:
                self._site.grpc_address = self.grpc_address

            if self._stopping:
                return
            await self._recovery.start(scheduler)
            self._dispatcher.started = True
            await self._report_health()
            scheduler.repeat(self._report_health, 0.5)
            scheduler.repeat(_accepting_connections, 0.25)
            listeners.keep_up(scheduler, engine.limits.connection_age)
            if listeners.metrics:
                scheduler.repeat(self._metrics.sample, 0.5)
            if self._sender:
                scheduler.repeat(self._sender.dispatch, 0)
            cleanup.enter_context(watchdog(engine.agents.values()))
            self._cleanup = cleanup.pop_all()

    async def _open_lifespans(self, cleanup: AsyncExitStack) -> None:
        for lifespan in self._lifespans:
            await cleanup.enter_async_context(lifespan.hold())

    async def _report_health(self) -> None:
        self.listeners.set_serving(self.ready)

    async def stop(self, grace: float | None = None, *, linger: bool = False) -> None:
        """Lets runs end for up to `grace` seconds, settles the rest, and closes all that `start` opened.

        With `linger`, it takes new tasks for the first `Limits.linger` seconds of those, though it is not ready.
        Canceling it only ends the grace period. A further call waits for the first.
        """
        limits = self.service.limits
        grace = limits.grace if grace is None else grace
        lingering = min(limits.linger, grace / 2) if linger and self.ready else 0  # the last task needs time too
        if not lingering:
            self._engine.accepting = False
        self._stopping = self._stopping or asyncio.create_task(self._stop(grace, lingering))
        try:
            await asyncio.wait([self._stopping], timeout=grace)
        finally:
            self.hurry()
            await asyncio.shield(self._stopping)

    async def _stop(self, grace: float, lingering: float) -> None:
        if self._opening:
            self._opening.cancel()
        if self._starting and not self._starting.done():
            await asyncio.wait([self._starting])
        await self._report_health()
        leaving = asyncio.create_task(self.listeners.send_clients_away(lingering))
        try:
            async with self._cleanup:
                if lingering:
                    with suppress(TimeoutError):
                        await asyncio.wait_for(self._hurried.wait(), lingering)
                await self._engine.drain(grace - lingering)
                self._engine.feeds.close("the server is shutting down")
                await asyncio.sleep(0)
                self._dispatcher.started = False
        finally:
            leaving.cancel()

    def hurry(self) -> None:
        """Ends the grace period of a `stop` that is under way."""
        self._engine.hurried = True
        self._hurried.set()

    async def __aenter__(self) -> Self:
        await self.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.stop()


async def _accepting_connections() -> None:
    """With no descriptor to spare, libuv closes each new connection and tells nobody."""
    try:
        os.close(os.open(os.devnull, os.O_RDONLY))
    except OSError as error:
        raise Unavailable(f"no listener can take a connection: {error.strerror}; see `ulimit -n`") from None


def _signer(keys: "KeySource") -> "Signer":
    from a2a_grpc.cards.signer import Signer  # its libraries are slow to load

    return Signer(keys)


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

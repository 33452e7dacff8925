"""The sockets that a server opens for itself."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from functools import partial

from a2a_grpc.auth.tls import BOTH, HTTP1, HTTP2, Certificates, Tls
from a2a_grpc.engine.scheduler import Scheduler
from a2a_grpc.errors import ConfigurationError
from a2a_grpc.http2 import choose_engine
from a2a_grpc.limits import FAREWELL_SECONDS, LAME_DUCK_SECONDS, TLS_RELOAD_SECONDS
from a2a_grpc.rpc.on_grpcio import GrpcioListener
from a2a_grpc.rpc.standard import StandardServices
from a2a_grpc.server.address import Address
from a2a_grpc.server.sockets import Acceptor, EitherHttp, MakeProtocol
from a2a_grpc.service.dispatch import Dispatcher
from a2a_grpc_bridge.messages import Answer
from a2a_grpc_bridge.on_aiohttp import HttpListener


class Listeners:
    """An address is None if that listener is off, and has its true port once it is open."""

    def __init__(
        self,
        grpc: str | None,
        http: str | None,
        metrics: str | None,
        tls: Tls | None,
        engine: str,
        *,
        share_ports: bool,
    ) -> None:
        self.grpc, self.http, self.metrics = (Address.parse(text) if text else None for text in (grpc, http, metrics))
        self.engine = choose_engine(engine)
        self._one_port = bool(self.grpc and self.grpc == self.http and (self.grpc.port or self.grpc.path))
        if self._one_port and self.engine != "nghttp2":
            raise ConfigurationError(
                f"gRPC and HTTP can share {self.grpc} only on the nghttp2 engine, which comes with the extra `fast`"
            )
        self._tls = Certificates(tls) if tls else None
        self._share_ports = share_ports
        self._standard: StandardServices | None = None
        self._retire_grpc: Callable[[], Awaitable[None]] | None = None
        self._http: list[HttpListener] = []

    @property
    def grpc_url(self) -> str:
        if self.grpc and self.grpc.path:
            return f"unix{'+tls' if self._tls else ''}:{self.grpc.path}"
        return f"grpc{'s' if self._tls else ''}://{self.grpc}" if self.grpc else ""

    @property
    def http_url(self) -> str:
        return f"http{'s' if self._tls else ''}://{self.http.authority}" if self.http else ""

    @property
    def metrics_url(self) -> str:
        return f"http://{self.metrics.authority}/metrics" if self.metrics else ""

    def __str__(self) -> str:
        urls = (self.grpc, self.grpc_url), (self.http, self.http_url), (self.metrics, self.metrics_url)
        listed = " and ".join(str(address) if address.path else url for address, url in urls if address)
        return f"{listed} (gRPC engine: {self.engine})" if self.grpc else listed

    async def open(self, dispatcher: Dispatcher, http: Answer, metrics: Answer, cleanup: AsyncExitStack) -> None:
        if self.grpc:
            self.grpc.check_vacant()
            self._standard = StandardServices(dispatcher.uploads)
            if self.engine == "grpcio":
                self.grpc = await self._open_grpcio(self.grpc, dispatcher, self._standard, cleanup)
            else:
                self.grpc = await self._open_nghttp2(self.grpc, dispatcher, self._standard, http, cleanup)
        if self.http and not self._one_port:
            self.http = await self._accept(self.http, "HTTP", await self._http1(http, cleanup), HTTP1, cleanup)
        if self.metrics:  # never with TLS, so that probes and scrapers need no certificate
            self.metrics = await self._accept(self.metrics, "HTTP", await self._http1(metrics, cleanup), (), cleanup)

    async def _open_grpcio(
        self, address: Address, dispatcher: Dispatcher, standard: StandardServices, cleanup: AsyncExitStack
    ) -> Address:
        listener = GrpcioListener(dispatcher, standard, share_port=self._share_ports)
        cleanup.push_async_callback(listener.stop, FAREWELL_SECONDS)
        self._retire_grpc = listener.send_clients_away
        credentials = self._tls.for_grpcio() if self._tls else None
        return address._replace(port=await listener.start(str(address), credentials))

    async def _open_nghttp2(
        self,
        address: Address,
        dispatcher: Dispatcher,
        standard: StandardServices,
        http: Answer,
        cleanup: AsyncExitStack,
    ) -> Address:
        from a2a_grpc.http2.server import Http2Listener
        from a2a_grpc.rpc.on_nghttp2 import GrpcHandler
        from a2a_grpc_bridge import on_http2

        grpc, acceptor = GrpcHandler(dispatcher, standard), Acceptor()
        handler = partial(grpc.serve_or_pass, partial(on_http2.serve, http)) if self._one_port else grpc.serve
        listener = Http2Listener(handler, dispatcher.service.limits)
        cleanup.push_async_callback(listener.stop, FAREWELL_SECONDS)

        async def retire() -> None:
            if not self._one_port:  # which goes on answering probes
                acceptor.close()
            listener.send_clients_away()

        self._retire_grpc = retire
        if not self._one_port:
            return await self._accept(address, "gRPC", listener.protocol, HTTP2, cleanup, acceptor)
        either = EitherHttp(await self._http1(http, cleanup), listener.protocol)
        cleanup.callback(either.close)
        return await self._accept(address, "gRPC and HTTP", either.protocol, BOTH, cleanup)

    async def _http1(self, answer: Answer, cleanup: AsyncExitStack) -> MakeProtocol:
        self._http.append(listener := HttpListener(answer, FAREWELL_SECONDS))
        await listener.start()
        cleanup.push_async_callback(listener.stop)
        return listener.protocol

    async def _accept(
        self,
        address: Address,
        purpose: str,
        make: MakeProtocol,
        over_tls: tuple[str, ...],
        cleanup: AsyncExitStack,
        acceptor: Acceptor | None = None,
    ) -> Address:
        address.check_vacant()
        cleanup.callback((acceptor := acceptor or Acceptor()).close)
        tls = self._tls.for_ssl(over_tls) if self._tls and over_tls else None
        return await acceptor.open(address, purpose, make, tls, share_port=self._share_ports)

    def keep_up(self, scheduler: Scheduler, connection_age: float) -> None:
        if self._tls:
            scheduler.repeat(self._tls.reload, TLS_RELOAD_SECONDS)
        for listener in self._http:
            scheduler.repeat(listener.age_connections, connection_age / 2)

    async def send_clients_away(self, lingering: float) -> None:
        """A client that kept its connection would be refused here for the whole drain, with other replicas ready."""
        for listener in self._http:
            listener.draining = True
        await asyncio.sleep(max(LAME_DUCK_SECONDS, lingering))
        if self._retire_grpc:
            await self._retire_grpc()

    def set_serving(self, serving: bool) -> None:
        if self._standard:
            self._standard.set_serving(serving)

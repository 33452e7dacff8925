"""The sockets that a server opens for itself."""

import asyncio
from contextlib import AsyncExitStack

from a2a_grpc.auth.tls import Certificates, Tls
from a2a_grpc.engine.scheduler import Scheduler
from a2a_grpc.limits import DAY, FAREWELL_SECONDS, LAME_DUCK_SECONDS, TLS_RELOAD_SECONDS, Limits
from a2a_grpc.rpc.listener import AddServices, GrpcListener
from a2a_grpc.server.address import Address
from a2a_grpc_bridge.on_aiohttp import Answer, HttpListener


class Listeners:
    """An address is None if that listener is off, and has its true port once it is open."""

    def __init__(
        self, grpc: str | None, http: str | None, metrics: str | None, tls: Tls | None, *, share_ports: bool
    ) -> None:
        self.grpc, self.http, self.metrics = (Address.parse(text) if text else None for text in (grpc, http, metrics))
        self._tls = Certificates(tls) if tls else None
        self._share_ports = share_ports
        self._grpc: GrpcListener | None = None
        self._http: list[HttpListener] = []

    @property
    def grpc_url(self) -> str:
        return f"grpc{'s' if self._tls else ''}://{self.grpc}" if self.grpc else ""

    @property
    def http_url(self) -> str:
        return f"http{'s' if self._tls else ''}://{self.http.authority}" if self.http else ""

    @property
    def metrics_url(self) -> str:
        return f"http://{self.metrics.authority}/metrics" if self.metrics else ""

    def __str__(self) -> str:
        urls = (self.grpc, self.grpc_url), (self.http, self.http_url), (self.metrics, self.metrics_url)
        return " and ".join(str(address) if address.path else url for address, url in urls if address)

    async def open(
        self, limits: Limits, add_services: AddServices, http: Answer, metrics: Answer, cleanup: AsyncExitStack
    ) -> None:
        if self.grpc:
            self.grpc.check_vacant()
            self._grpc = listener = GrpcListener(limits, add_services, share_port=self._share_ports)
            cleanup.push_async_callback(listener.stop, FAREWELL_SECONDS)
            port = listener.bind(str(self.grpc), self._tls.for_grpc() if self._tls else None)
            self.grpc = self.grpc._replace(port=port)
            await listener.start()
        if self.http:
            self.http = await self._open_http(self.http, http, self._tls, cleanup)
        if self.metrics:  # never with TLS, so that probes and scrapers need no certificate
            self.metrics = await self._open_http(self.metrics, metrics, None, cleanup)

    async def _open_http(
        self, address: Address, answer: Answer, tls: Certificates | None, cleanup: AsyncExitStack
    ) -> Address:
        address.check_vacant()
        self._http.append(listener := HttpListener(answer, FAREWELL_SECONDS))
        cleanup.push_async_callback(listener.stop)
        port = await listener.start(*address, tls.for_http() if tls else None, share_port=self._share_ports)
        return address._replace(port=port)

    def keep_up(self, scheduler: Scheduler, connection_age: float) -> None:
        if self._tls:
            scheduler.repeat(self._tls.reload, TLS_RELOAD_SECONDS)
        for listener in self._http:
            scheduler.repeat(listener.age_connections, connection_age / 2)

    async def send_clients_away(self) -> None:
        """A client that kept its connection would be refused here for the whole drain, with other replicas ready."""
        for listener in self._http:
            listener.draining = True
        await asyncio.sleep(LAME_DUCK_SECONDS)
        if self._grpc:
            await self._grpc.stop(DAY)  # gRPC has no other way to send GOAWAY. Open calls go on until the real stop

    async def set_serving(self, serving: bool) -> None:
        if self._grpc:
            await self._grpc.set_serving(serving)

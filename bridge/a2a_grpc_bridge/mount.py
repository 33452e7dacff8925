"""What the handlers under one prefix of an application share."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from aiohttp import web

from a2a_grpc import types as pb
from a2a_grpc.auth.call import Call, Entrance
from a2a_grpc.cards.catalog import Cards
from a2a_grpc.protocol.wire.dialects import Method
from a2a_grpc.service.gather import Gatherer
from a2a_grpc.service.service import Service
from a2a_grpc_bridge.access import Access
from a2a_grpc_bridge.call import Disconnected
from a2a_grpc_bridge.responses import EventSender, Reply

Handler: TypeAlias = Callable[[web.Request], Awaitable[web.StreamResponse]]
# Also takes the parameters of the request's path.
Endpoint: TypeAlias = Callable[[web.Request, Mapping[str, str]], Awaitable[Reply | web.StreamResponse]]


@dataclass(slots=True)
class Mount:
    service: Service
    cards: Cards
    access: Access
    # Ends in a slash. Its path is read late, because an application can be mounted in another after we are added.
    root: web.AbstractResource
    events: EventSender
    gatherer: Gatherer

    def entrance(self, request: web.Request) -> Entrance | None:
        return self.access.entrance(request, self.root.canonical.rstrip("/"))

    async def invoke(self, method: Method, message: Any, call: Call, request: web.Request) -> Any:
        operation = method.operation
        if operation.request is pb.SendMessageRequest and (turn := self.gatherer.join()):
            peer, tls = request.get_extra_info("peername"), request.get_extra_info("ssl_object")
            try:
                await turn
            except asyncio.CancelledError:  # its sender has left, but it gets as far as it would have without this wait
                _cancel_at_next_wait()
            if request.transport is None:
                call.source = Disconnected(request.query, {"peername": peer, "ssl_object": tls}.get)
        elif operation.response is pb.AgentCard:
            call.entrance = self.entrance(request)
        return await getattr(self.service, operation.method)(message, call)


def _cancel_at_next_wait() -> None:
    if task := asyncio.current_task():
        task.uncancel()
        task.cancel()

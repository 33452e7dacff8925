"""What the handlers under one prefix of an application share."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from aiohttp import web

from a2a_grpc import types as pb
from a2a_grpc.call import Call, Entrance
from a2a_grpc.cards.catalog import Cards
from a2a_grpc.service.service import Service
from a2a_grpc.wire.dialects import Method
from a2a_grpc_bridge.access import Access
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

    def entrance(self, request: web.Request) -> Entrance | None:
        return self.access.entrance(request, self.root.canonical.rstrip("/"))

    def invoke(self, method: Method, message: Any, call: Call, request: web.Request) -> Awaitable[Any]:
        if method.operation.response is pb.AgentCard:
            call.entrance = self.entrance(request)
        return getattr(self.service, method.operation.method)(message, call)  # type: ignore[no-any-return]

"""What the two ends of the multiplex binding share. proto/a2agrpc/multiplex/v1 describes it."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from typing import Generic, Protocol, TypeVar

from a2a_grpc.limits import MULTIPLEX_FRAME_BYTES

MULTIPLEX = "urn:a2a-grpc:binding:multiplex:1"
SERVICE, METHOD = "a2agrpc.multiplex.v1.MultiplexService", "Carry"


class _Item(Protocol):
    body: bytes


Item = TypeVar("Item", bound=_Item)


class Outgoing(Generic[Item]):
    """Requests or replies. Those that gather while one frame is being written share the next."""

    def __init__(self) -> None:
        self._items: deque[Item] = deque()
        self._ready = asyncio.Event()
        self._closed = False

    def put(self, item: Item) -> None:
        self._items.append(item)
        self._ready.set()

    def close(self) -> None:
        self._closed = True
        self._ready.set()

    async def frames(self) -> AsyncIterator[list[Item]]:
        items = self._items
        while items or not self._closed:
            if not items:
                self._ready.clear()
                await self._ready.wait()
                continue
            frame, size = [], 0
            while items and size < MULTIPLEX_FRAME_BYTES:
                frame.append(item := items.popleft())
                size += len(item.body) + _ENVELOPE_BYTES
            yield frame


_ENVELOPE_BYTES = 128

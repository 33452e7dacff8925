"""What runs share in order to pace their output."""

import asyncio
from collections.abc import Callable
from math import ceil
from time import monotonic

from a2a_grpc.limits import MERGED_EVENTS_BURST, MERGED_EVENTS_PER_SECOND, MERGED_TICK_SECONDS


class Iterations:
    """Numbers the event loop's iterations, so that a run can tell whether its handler has waited for anything."""

    def __init__(self) -> None:
        self._number, self._is_watching = 0, False

    def current(self) -> int:
        if not self._is_watching:
            self._is_watching = True
            asyncio.get_running_loop().call_soon(self._count)
        return self._number

    def _count(self) -> None:
        self._number, self._is_watching = self._number + 1, False


class Pacer:
    """Spaces out the writes of agents that merge their chunks. Nothing waits until they come thick and fast."""

    def __init__(self) -> None:
        self._booked_until = float("-inf")

    def book(self, write: Callable[[], None]) -> asyncio.TimerHandle | None:
        """Calls it now, or else gives the slot at which it will."""
        now = monotonic()
        earliest = now - MERGED_EVENTS_BURST / MERGED_EVENTS_PER_SECOND
        self._booked_until = max(self._booked_until, earliest) + 1 / MERGED_EVENTS_PER_SECOND
        if self._booked_until <= now:
            write()
            return None
        tick = ceil(self._booked_until / MERGED_TICK_SECONDS) * MERGED_TICK_SECONDS
        return asyncio.get_running_loop().call_later(tick - now, write)

    def give_back(self, slot: asyncio.TimerHandle) -> None:
        slot.cancel()
        self._booked_until -= 1 / MERGED_EVENTS_PER_SECOND

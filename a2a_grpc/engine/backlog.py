"""Refuses new tasks while they arrive faster than they can be started, so that those let in stay quick.

A burst is let through, because its backlog drains. Under overload the backlog stands or grows.
"""

import asyncio
import logging
import time
from collections.abc import Callable

from a2a_grpc.errors import Overloaded
from a2a_grpc.limits import BACKLOG_PATIENCE, BACKLOG_SHARE_KEPT, BURST_PATIENCE, Limits

log = logging.getLogger("a2a_grpc")

# Seconds between looks at the queues.
_CALM_PAUSE, _SHEDDING_PAUSE = 0.25, 0.05
# A backlog this far below its peak is draining.
_DRAINING = 0.9
# A burst can take the loop longer than our patience to read, and then be stored all at once.
_FEWEST_LOOKS = 4


class Backlog:
    def __init__(self, limits: Limits, unstored: Callable[[], int]) -> None:
        """`unstored` counts the runs that wait for their first commit."""
        self.limit, self._burst, self._unstored = limits.backlog, limits.runs, unstored
        self._queued = self._peak = self._arrived = 0
        # Since the last look. Requests over HTTP come in waves, and a look can fall between two.
        self._most_unstored = 0
        self._looks_over = 0  # in a row, with the backlog over its limit
        self._over_since = self._refused_at = 0.0
        self._refused = False
        self.queues: list[Callable[[], int]] = []  # each counts calls that a listener has not handed over yet
        self.shedding = False

    @property
    def size(self) -> int:
        return self._queued + self._unstored()

    @property
    def pause(self) -> float:
        return _SHEDDING_PAUSE if self.shedding else _CALM_PAUSE

    def admit(self) -> None:
        """Or refuses. The oldest calls are the ones to go, as their callers are the likeliest to have left."""
        self._arrived += 1
        if (unstored := self._unstored()) > self._most_unstored:
            self._most_unstored = unstored
        if self.shedding:
            size, self._queued = self._queued + unstored, max(self._queued - 1, 0)
            if size > self.limit * BACKLOG_SHARE_KEPT:
                self._refused = True
                raise Overloaded("tasks are arriving faster than the server can start them", retry_after=1)

    async def watch(self) -> None:
        self.look(time.monotonic())
        await asyncio.sleep(self.pause)

    def look(self, now: float) -> None:
        self._queued = sum(count() for count in self.queues)
        size, self._most_unstored = max(self.size, self._queued + self._most_unstored), 0
        if self._refused:
            self._refused, self._refused_at = False, now
        if self.shedding or size <= self.limit:
            self._looks_over = self._peak = self._arrived = 0
            if self.shedding and now - self._refused_at > BACKLOG_PATIENCE:
                self.shedding = False
                log.warning("The overload is over")
            return
        if not self._looks_over:
            self._over_since = now
        self._looks_over, self._peak = self._looks_over + 1, max(self._peak, size)
        patience = BACKLOG_PATIENCE if self._arrived + self._queued > self._burst else BURST_PATIENCE
        if self._looks_over >= _FEWEST_LOOKS and now - self._over_since >= patience and size > self._peak * _DRAINING:
            self.shedding, self._refused_at = True, now
            log.warning("Overloaded: %d calls are waiting, so new tasks are refused when they cannot start soon", size)

"""While the loop is behind, new tasks queue here. A queue that stays too long is cut, so those let in stay quick."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable
from time import monotonic

from a2a_grpc.errors import Overloaded
from a2a_grpc.limits import (
    BACKLOG_CALM_SECONDS,
    BACKLOG_CUT_SECONDS,
    BACKLOG_OVER_SECONDS,
    BACKLOG_PATIENCE,
    BACKLOG_SHARE_KEPT,
    LATE_SECONDS,
)

log = logging.getLogger("a2a_grpc")

# Tasks that leave the queue in one turn of the loop: this many, and one in so many of those that wait.
_GROUP, _ONE_IN = 16, 32
_TURNS_TO_START = 3
_RETRY_SECONDS = 1
# A listener that is behind gets this many times as long as a group took, up to so many seconds.
_LISTENER_SHARE, _LONGEST_WAY = 4, 0.5


class Backlog:
    def __init__(self, limit: int, unstored: Callable[[], int]) -> None:
        """`unstored` counts the runs that wait for their first commit."""
        self._limit = self._allowed = limit
        self._unstored = unstored
        self._queue: deque[asyncio.Future[None]] = deque()
        self._first_excess = self._last_excess = self._first_refusal = self._last_refusal = self._cut_ends = 0.0
        self.filling = False  # a listener is handing over calls that have piled up in it
        self.queueing = self.shedding = False

    @property
    def size(self) -> int:
        return len(self._queue) + max(self._unstored(), 0)

    def turn(self) -> asyncio.Future[None]:
        """To be waited for while `queueing`."""
        self._queue.append(turn := asyncio.Future[None]())
        return turn

    def admit(self) -> None:
        if self._unstored() >= self._allowed and self._refuses():
            raise _refusal()

    async def work(self) -> None:
        try:
            while True:
                # Asleep while queueing, it would hold up new arrivals, and take their queue for a reason to go on.
                pause = 0 if (self.queueing or self._queue) and not self.filling else LATE_SECONDS
                due = monotonic() + pause
                await asyncio.sleep(pause)
                self.queueing = bool(self._queue) or self.filling or monotonic() - due > LATE_SECONDS
                self._advance()
                if self.filling:
                    await self._make_way()
        finally:
            self.queueing = False
            while self._queue:
                self._let_go()

    async def _make_way(self) -> None:
        """However slow the group that has just left, the listener gets most of the time."""
        started = monotonic()
        for _ in range(_TURNS_TO_START):
            await asyncio.sleep(0)
        now = monotonic()
        until = now + min((now - started) * _LISTENER_SHARE, _LONGEST_WAY)
        while self.filling and monotonic() < until:
            await asyncio.sleep(LATE_SECONDS / 5)

    def _advance(self) -> None:
        if len(self._queue) > self._allowed and self._refuses():
            while len(self._queue) > self._allowed:  # the oldest, as their callers are the likeliest to have left
                self._let_go(_refusal())
        self._relax()
        for _ in range(min(_GROUP + len(self._queue) // _ONE_IN, len(self._queue))):
            self._let_go()

    def _relax(self) -> None:
        """A cut ends even while it refuses: callers who fit the whole limit would otherwise keep it up for ever."""
        calm = (now := monotonic()) - self._last_excess > BACKLOG_CALM_SECONDS
        # Refused callers who come back when they were told to are no new burst.
        if calm and now - self._last_refusal > _RETRY_SECONDS + BACKLOG_CALM_SECONDS:
            self._first_excess = 0.0
        if calm or now > self._cut_ends:
            self._allowed = self._limit
        if self.shedding and now - self._last_refusal > BACKLOG_OVER_SECONDS:
            self.shedding = False
            log.warning("The overload is over")

    def _let_go(self, refusal: Overloaded | None = None) -> None:
        if not (turn := self._queue.popleft()).done():
            turn.set_exception(refusal) if refusal else turn.set_result(None)

    def _refuses(self) -> bool:
        """Takes note of an excess, which at first may be only a burst."""
        now = self._last_excess = monotonic()
        self._first_excess = self._first_excess or now
        if now - self._first_excess < BACKLOG_PATIENCE:
            return False
        self._last_refusal = now
        if not self.shedding:
            self.shedding, self._first_refusal = True, now
            log.warning("Overloaded: over %d tasks wait, so those that cannot start soon are refused", self._limit)
        if self._allowed == self._limit:
            shortest, longest = BACKLOG_CUT_SECONDS
            self._cut_ends = now + min(max(now - self._first_refusal, shortest), longest)
            self._allowed = max(int(self._limit * BACKLOG_SHARE_KEPT), 1)
        return True


def _refusal() -> Overloaded:
    return Overloaded("tasks are arriving faster than the server can start them", retry_after=_RETRY_SECONDS)

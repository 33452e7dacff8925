"""Lets calls that arrive back to back go through the service together.

A listener hands over a few calls in each turn of the loop. Served as they come, they would run on cold
CPU caches and commit in twos and threes; served together they take up to a third less CPU.
"""

import asyncio
from time import perf_counter

# A group goes on when it is full, when the loop has idled this long with no new call, or after the longest wait.
_FULL, _LULL, _LONGEST_WAIT = 32, 0.000_2, 0.004
# A turn of the loop that is shorter than this did nothing.
_IDLE_TURN = 0.000_01
# After a few groups in a row that were too small to pay, calls go straight through for a while.
_TRIES, _BYPASS = 3, 200


class Gatherer:
    def __init__(self, worthwhile: int) -> None:
        """`worthwhile` is the size of the smallest group that saves more than its wait costs."""
        self._worthwhile = worthwhile
        self._group: list[asyncio.Future[None]] = []
        self._idle = 0.0
        self._misses = 0
        self._bypass = 0
        self.busy = False  # the last group was worthwhile

    def join(self) -> asyncio.Future[None] | None:
        """What to wait for, if anything."""
        if self._bypass:
            self._bypass -= 1
            return None
        loop = asyncio.get_running_loop()
        if not self._group:
            now = perf_counter()
            loop.call_soon(self._check, loop, now, now + _LONGEST_WAIT)
        self._idle = 0.0
        self._group.append(turn := loop.create_future())
        return turn

    def _check(self, loop: asyncio.AbstractEventLoop, before: float, deadline: float) -> None:
        now = perf_counter()
        self._idle += min(now - before, _IDLE_TURN)
        if self._idle < _LULL and now < deadline and len(self._group) < _FULL:
            loop.call_soon(self._check, loop, now, deadline)
            return
        group, self._group = self._group, []
        self.busy = len(group) >= self._worthwhile
        self._misses = 0 if self.busy else self._misses + 1
        if self._misses == _TRIES:
            self._misses, self._bypass = 0, _BYPASS
        for turn in group:
            if not turn.done():
                turn.set_result(None)

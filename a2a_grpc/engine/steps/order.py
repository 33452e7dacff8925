"""Gives stored results back in the order in which they first came, so that a handler decides as it did before."""

import asyncio
import heapq
from collections import deque
from collections.abc import Iterable
from itertools import count
from math import inf
from time import monotonic
from typing import NamedTuple

# Iterations of the loop in which one result can make its way through gather, wait and the like.
_ITERATIONS = 6
_POLL_SECONDS = 0.005


async def let_results_arrive() -> None:
    for _ in range(_ITERATIONS):
        await asyncio.sleep(0)


class Due(NamedTuple):
    rank: float
    patience: float  # seconds for which later results wait for the handler to come to this one


class Order:
    def __init__(self, due: Iterable[Due] = ()) -> None:
        self._due = deque(sorted(due))
        self._held: list[tuple[float, int, bool, asyncio.Future[None]]] = []
        self._numbers = count()
        self._releasing: asyncio.Task[None] | None = None

    async def wait(self, rank: float = inf, *, alone: bool) -> None:
        """New work has no rank, and comes last. The handler's own task is `alone`: nothing else can be on its way."""
        if not self._releasing and (not self._due or (alone and rank <= self._due[0].rank)):
            self._pass(rank)
            return
        heapq.heappush(self._held, (rank, next(self._numbers), alone, released := asyncio.Future[None]()))
        self._releasing = self._releasing or asyncio.create_task(self._release())
        await released

    def _pass(self, rank: float) -> None:
        while self._due and self._due[0].rank <= rank:
            self._due.popleft()

    async def _release(self) -> None:
        since = monotonic()
        while True:
            if self._due:
                await let_results_arrive()
            if not self._held:
                break
            rank, _, alone, released = self._held[0]
            while self._due and self._due[0].rank < rank and monotonic() - since >= self._due[0].patience:
                self._due.popleft()  # the handler skips it
            if self._due and self._due[0].rank < rank and not (alone or released.done()):
                await asyncio.sleep(_POLL_SECONDS)
                continue
            heapq.heappop(self._held)
            if not released.done():
                self._pass(rank)
                released.set_result(None)
                since = monotonic()
        self._releasing = None

"""Group commit with no timer: commit at once when idle, and gather what arrives meanwhile into the next batch."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from typing import Protocol

from a2a_grpc.limits import COMMIT_BYTES, MIB
from a2a_grpc.protocol.records import Record
from a2a_grpc.store.base import Head, Store, StoreDown, Write

log = logging.getLogger("a2a_grpc")

_FIRST_RETRY, _LONGEST_RETRY = 0.05, 1.0
# Callers wait through this many failed tries, which covers a dropped connection.
_PATIENCE = 4
# They also stop waiting for a commit that is still under way after this many checks, and one for each MiB.
CHECK_SECONDS, _CHECKS = 0.5, 10


class Writer(Protocol):
    def take(self) -> tuple[Write, list[Record]]:
        """Hands over everything that it has at this moment."""
        ...

    def settle(self, write: Write, stored: bool) -> None: ...

    def stall(self) -> None:
        """The store is down. The write will be tried until it is up, but nobody should be kept waiting."""


class OneWrite:
    def __init__(self, write: Write, records: list[Record]) -> None:
        self.write, self._records = write, records
        self.settled = asyncio.Future[None]()  # fails if the store is down
        self.stored = asyncio.Future[bool]()  # waits for as long as that takes

    def take(self) -> tuple[Write, list[Record]]:
        return self.write, self._records

    def settle(self, write: Write, stored: bool) -> None:
        if not self.stored.done():
            self.stored.set_result(stored)
        if not self.settled.done():
            self.settled.set_result(None)

    def stall(self) -> None:
        if not self.settled.done():
            self.settled.set_exception(StoreDown())


class Committer:
    loop: asyncio.AbstractEventLoop  # from its start; kept, because before Python 3.12 asking for it is a system call

    def __init__(
        self,
        store: Store,
        owner: str,
        on_commit: Callable[[Write, list[Record]], None],
        on_refusal: Callable[[Head], None],
    ) -> None:
        self.owner = owner  # this process, as the store knows it
        self.healthy = True
        self.around_commits: list[Callable[[], AbstractContextManager[object]]] = []
        self._store = store
        self._on_commit = on_commit
        self._on_refusal = on_refusal  # is told where the task stands instead
        self._queue: deque[Writer] = deque()
        self._in_flight: list[Writer] = []
        self._reserved: set[str] = set()
        self._checks = 0
        self._wakeup: asyncio.Future[None] | None = None

    def start(self) -> asyncio.Task[None]:
        self.loop = asyncio.get_running_loop()
        (task := self.loop.create_task(self._work())).add_done_callback(self._stopped)
        return task

    def _stopped(self, _: object) -> None:
        self.healthy = False

    def schedule(self, writer: Writer) -> None:
        self._queue.append(writer)
        if (wakeup := self._wakeup) is not None:
            self._wakeup = None
            if not wakeup.cancelled():
                wakeup.set_result(None)

    async def reserve(self, key: str) -> bool:
        """Whether a write that has just been scheduled is sure to win its retry key. Only a private store can say."""
        if self._store.shared or key in self._reserved:
            return False
        self._reserved.add(key)
        return await self._store.find_key(key) is None

    def submit(self, write: Write, records: list[Record]) -> OneWrite:
        if not self.healthy:
            raise StoreDown()
        self.schedule(writer := OneWrite(write, records))
        return writer

    async def _work(self) -> None:
        while True:
            if not self._queue:
                self._wakeup = self.loop.create_future()
                await self._wakeup
            await self._commit_some()

    async def _commit_some(self) -> None:
        queue, writers, writes, records, weight = self._queue, [], [], [], 0
        while queue and weight < COMMIT_BYTES:
            writer = queue.popleft()
            write, its_records = writer.take()
            writers.append(writer)
            writes.append(write)
            records.append(its_records)
            weight += write.size
        self._in_flight, self._checks = writers, -(weight // MIB)
        try:
            results = await (self._observed(writes) if self.around_commits else self._store.commit(writes))
        except Exception as error:
            results = await self._persist(writes, error)
        self._in_flight, self.healthy = [], True
        for writer, write, its_records, stored in zip(writers, writes, records, results, strict=True):
            if write.key:
                self._reserved.discard(write.key.key)
            if write.found and not stored:
                self._on_refusal(write.found)
            writer.settle(write, stored)
            if stored:
                self._on_commit(write, its_records)

    async def _observed(self, writes: list[Write]) -> list[bool]:
        with ExitStack() as stack:
            for around in self.around_commits:
                stack.enter_context(around())
            return await self._store.commit(writes)

    async def check(self) -> None:
        """Notices a commit that hangs. Counting calls, not seconds, spares the commits a timer."""
        self._checks += 1
        if self._in_flight and self._checks > _CHECKS:
            self._stall()

    def _stall(self) -> None:
        self.healthy = False
        for writer in (*self._in_flight, *self._queue):
            writer.stall()

    async def _persist(self, writes: list[Write], error: Exception) -> list[bool]:
        log.error("A commit failed, and will be tried until it succeeds: %r", error)
        for write in writes:
            write.retried = True
        failures = 0
        while True:
            await asyncio.sleep(min(_FIRST_RETRY * 2 ** min(failures, 10), _LONGEST_RETRY))
            try:
                results = await self._observed(writes)
            except Exception:
                if (failures := failures + 1) >= _PATIENCE:
                    self._stall()
            else:
                log.warning("The store takes commits again")
                return results

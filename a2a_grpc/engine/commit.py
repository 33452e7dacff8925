"""Group commit: commit at once when idle, and gather what arrives meanwhile into the next batch.

Only further chunks of text wait for a timer, and only if such a commit has just been made.
"""

import asyncio
import logging
from collections import deque
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field
from typing import Protocol

from a2a_grpc.errors import InternalError
from a2a_grpc.limits import CHUNK_COMMIT_SECONDS, CHUNK_TASK_SECONDS, COMMIT_BYTES, MIB
from a2a_grpc.protocol.ids import new_id
from a2a_grpc.protocol.records import Record
from a2a_grpc.store.base import Append, Appends, Head, Store, StoreDown, Write

log = logging.getLogger("a2a_grpc")

_FIRST_RETRY, _LONGEST_RETRY = 0.05, 1.0
# Callers wait through this many failed tries, which covers a dropped connection.
_PATIENCE = 4
# They also stop waiting for a commit that is still under way after this many checks, and one for each MiB.
CHECK_SECONDS, _CHECKS = 0.5, 10
_OUTAGES = (StoreDown, OSError)


class Writer(Protocol):
    def take(self) -> tuple[Write, list[Record]]:
        """Hands over everything that it has at this moment."""
        ...

    def settle(self, write: Write, stored: bool) -> None: ...

    def fail(self, error: InternalError) -> None:
        """The store is up, but cannot take this write."""

    def stall(self) -> None:
        """The store is down. The write will be tried until it is up, but nobody should be kept waiting."""


class ChunkWriter(Writer, Protocol):
    head: Head
    chunks: tuple[list[Record], int]

    def take_chunks(self) -> Append | None: ...
    def settle_chunks(self) -> None: ...
    def lose(self) -> None: ...


class Listener(Protocol):
    def committed(self, head: Head, records: list[Record], weight: int) -> None: ...

    def observe(self, head: Head) -> None:
        """A write was refused, and this is where its task stands instead."""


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

    def fail(self, error: InternalError) -> None:
        if not self.settled.done():
            self.settled.set_exception(error)
        self.settle(self.write, False)

    def stall(self) -> None:
        if not self.settled.done():
            self.settled.set_exception(StoreDown())


@dataclass(slots=True)
class _Commit:
    writers: list[Writer] = field(default_factory=list)
    writes: list[Write] = field(default_factory=list)
    records: list[list[Record]] = field(default_factory=list)
    appenders: list[ChunkWriter] = field(default_factory=list)
    appends: Appends | None = None

    def halves(self) -> list["_Commit"]:
        """In the order in which they must be stored. There are none of a single write."""
        rows = self.appends.rows if self.appends else []
        if rows and self.writes:
            return [_Commit([], [], [], self.appenders, self.appends), _Commit(self.writers, self.writes, self.records)]
        middle = len(rows or self.writes) // 2
        parts = (slice(middle), slice(middle, None)) if middle else ()
        if rows:
            return [_Commit([], [], [], self.appenders[part], Appends(rows[part])) for part in parts]
        return [_Commit(self.writers[part], self.writes[part], self.records[part]) for part in parts]


class Committer:
    loop: asyncio.AbstractEventLoop  # from its start; kept, because before Python 3.12 asking for it is a system call

    def __init__(self, store: Store, owner: str, listener: Listener, chunk_delay: float) -> None:
        self.owner = owner  # this process, as the store knows it
        self.healthy = True
        self.around_commits: list[Callable[[], AbstractContextManager[object]]] = []
        self._store, self._listener, self._chunk_delay = store, listener, chunk_delay
        self._queue: deque[Writer] = deque()
        self._gathered: list[ChunkWriter] = []
        self._chunks_are_due, self._next_chunks_at = False, 0.0
        self._in_flight: _Commit | None = None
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
        if self._wakeup is not None:
            self._wake()

    def gather(self, writer: ChunkWriter) -> None:
        if not self._gathered:
            self.loop.call_later(max(self._next_chunks_at - self.loop.time(), 0), self._release_chunks)
        self._gathered.append(writer)

    def _release_chunks(self) -> None:
        self._chunks_are_due = True
        self._wake()

    def _wake(self) -> None:
        wakeup, self._wakeup = self._wakeup, None
        if wakeup is not None and not wakeup.cancelled():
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
            if not (self._queue or self._chunks_are_due):
                self._wakeup = self.loop.create_future()
                await self._wakeup
            if (commit := self._take()).writes or commit.appends:
                self._in_flight = commit
                await self._commit(commit)
                self._in_flight = None
            del commit  # or it would be held for as long as the server is idle

    def _take(self) -> _Commit:
        commit, queue, weight = _Commit([], [], [], []), self._queue, 0
        if self._chunks_are_due:
            gathered, self._gathered, rows = self._gathered, [], []
            pause = min(max(CHUNK_COMMIT_SECONDS, CHUNK_TASK_SECONDS * len(gathered)), self._chunk_delay)
            self._chunks_are_due, self._next_chunks_at = False, self.loop.time() + pause
            for appender in gathered:
                if row := appender.take_chunks():
                    rows.append(row)
                    commit.appenders.append(appender)
            commit.appends = Appends(rows) if rows else None
        while queue and weight < COMMIT_BYTES:
            write, records = (writer := queue.popleft()).take()
            commit.writers.append(writer)
            commit.writes.append(write)
            commit.records.append(records)
            weight += write.size
        self._checks = -(weight // MIB)
        return commit

    async def _commit(self, commit: _Commit) -> None:
        try:
            try:
                results = await self._try(commit)
            except _OUTAGES as outage:
                results = await self._persist(commit, outage)
        except Exception as error:
            self.healthy = True
            await self._find_fault(commit, error)
            return
        self.healthy, listener = True, self._listener
        if commit.appends:
            self._settle_chunks(commit.appenders, commit.appends.refused)
        for writer, write, records, stored in zip(commit.writers, commit.writes, commit.records, results, strict=True):
            if write.key:
                self._reserved.discard(write.key.key)
            if write.found and not stored:
                listener.observe(write.found)
            writer.settle(write, stored)
            if stored:
                listener.committed(write.head, records, write.weight)

    def _settle_chunks(self, appenders: list[ChunkWriter], refused: dict[str, Head | None]) -> None:
        committed = self._listener.committed
        for appender in appenders:
            if refused and appender.head.id in refused:
                if found := refused[appender.head.id]:
                    self._listener.observe(found)
                appender.lose()
            else:
                committed(appender.head, *appender.chunks)
                appender.settle_chunks()

    async def _try(self, commit: _Commit) -> list[bool]:
        if not self.around_commits:
            return await self._store.commit(commit.writes, commit.appends)
        with ExitStack() as stack:
            for around in self.around_commits:
                stack.enter_context(around())
            return await self._store.commit(commit.writes, commit.appends)

    async def _find_fault(self, commit: _Commit, error: Exception) -> None:
        """Stores all but the writes that fail by themselves."""
        for write in commit.writes:
            write.retried = True
        for half in (halves := commit.halves()):
            await self._commit(half)
        if not halves:
            [writer], head = commit.writers or commit.appenders, (commit.writes or commit.appenders)[0].head
            if commit.writes and (key := commit.writes[0].key):
                self._reserved.discard(key.key)
            reference, task = new_id(), {"task_id": head.id}
            log.error("Task %s cannot be stored; reference %s", head.id, reference, exc_info=error, extra=task)
            writer.fail(InternalError(f"the task could not be stored; the server's log has why, under {reference}"))

    async def check(self) -> None:
        """Notices a commit that hangs. Counting calls, not seconds, spares the commits a timer."""
        self._checks += 1
        if self._in_flight and self._checks > _CHECKS:
            self._stall()

    def _stall(self) -> None:
        self.healthy = False
        for writer in (*(self._in_flight.writers if self._in_flight else ()), *self._queue):
            writer.stall()

    async def _persist(self, commit: _Commit, outage: Exception) -> list[bool]:
        log.error("A commit failed, and will be tried until it succeeds: %r", outage)
        for write in commit.writes:
            write.retried = True
        failures = 0
        while True:
            await asyncio.sleep(min(_FIRST_RETRY * 2 ** min(failures, 10), _LONGEST_RETRY))
            try:
                results = await self._try(commit)
            except _OUTAGES:
                if (failures := failures + 1) >= _PATIENCE:
                    self._stall()
            else:
                log.warning("The store takes commits again")
                return results

"""One run's writes: fenced, in order, one in flight at a time."""

import asyncio
from collections.abc import Callable

from a2a_grpc.engine.committer import Committer
from a2a_grpc.engine.outbox import Outbox
from a2a_grpc.limits import SNAPSHOT_TAIL_BYTES
from a2a_grpc.protocol.fold import Fold, Snapshot
from a2a_grpc.protocol.machine import AT_REST, TERMINAL
from a2a_grpc.protocol.records import Record, count, encode
from a2a_grpc.store.base import Fence, Head, Job, RetryKey, StoreDown, Webhook, Write

# What reading one more entry costs, in bytes of snapshot.
_ENTRY_COST = 256


class Journal:
    __slots__ = (
        "_committer", "_fence", "_flushes", "_reply", "_snapshot_size", "_tail", "_turn", "_wants_result", "accepted",
        "busy", "ended", "fold", "has_notes", "head", "job", "key", "lost", "on_change", "outbox", "webhook",
    )  # fmt: skip

    def __init__(
        self, committer: Committer, head: Head, fold: Fold, outbox: Outbox, on_change: Callable[[], None]
    ) -> None:
        """`head` is the task as stored, or has epoch 0 if it is new. The first write takes the task over."""
        self._committer = committer
        self.on_change = on_change  # called when the task is won or lost, and when the last write is stored
        self._fence: Fence | tuple[int, int] = (head.epoch, head.seq) if head.epoch else Fence.ABSENT
        self._snapshot_size, self._tail = head.size, 0
        self._flushes: list[asyncio.Future[None]] = []
        self._reply: asyncio.Future[Snapshot | None] | None = None
        self._wants_result = False
        self._turn: asyncio.TimerHandle | None = None
        self.head = head  # head and fold are as of the last write handed over, which may not be stored yet
        self.fold = fold
        self.outbox = outbox
        self.key: RetryKey | None = None
        self.webhook: Webhook | None = None
        self.job: Job | None = None  # goes with the run's last write
        self.has_notes = False
        self.busy = False  # queued or being committed
        self.accepted = False  # the first write is stored
        self.ended = False  # nothing more will be added
        self.lost = False  # the task is in other hands

    def reply(self, *, result: bool) -> asyncio.Future[Snapshot | None]:
        """The task once the first write is stored, or with `result`, once it comes to rest. None if it was lost."""
        self._wants_result = result
        self._reply = reply = self._committer.loop.create_future()
        return reply

    def offer(self) -> None:
        """Like `touch`, for output. Under load, that of an agent which merges its chunks waits for its turn."""
        if not self.outbox.merges or not self.accepted or self.ended or self._flushes:
            self.touch()
        elif not self.busy and self._turn is None:
            if delay := self._committer.merging_delay():
                self._turn = self._committer.loop.call_later(delay, self._take_turn)
            else:
                self.touch()

    def _take_turn(self) -> None:
        self._turn = None
        self.touch()

    def touch(self) -> None:
        if self._turn is not None:
            self._turn.cancel()
            self._committer.give_back_turn()
            self._turn = None
        if not self.busy and not self.lost:
            self.busy = True
            self._committer.schedule(self)

    async def flush(self) -> None:
        """Returns when all that is in the outbox now is stored, or the task is lost."""
        if self._turn is not None:
            self.touch()
        for _ in range(2):  # the write in flight, and then the one after it
            if self.lost or not self.busy:
                return
            self._flushes.append(waiter := self._committer.loop.create_future())
            await waiter

    def take(self) -> tuple[Write, list[Record]]:
        (records, weight), old, fold, size = self.outbox.take(), self.head, self.fold, self.outbox.size
        fold.apply(records)
        status, seq = fold.status, old.seq + count(records)
        owner = None if status.ends_run else self._committer.owner
        epoch = old.epoch if self.accepted else old.epoch + 1
        self.head = head = Head(old.id, old.scope, old.context_id, status.state, status.time, epoch, seq, owner, size)

        creates = self._fence is Fence.ABSENT
        self._tail += size - old.size + _ENTRY_COST
        snapshot = None
        opens = creates or not (self.accepted or self._wants_result)
        if opens or status.state in AT_REST or self._tail > max(self._snapshot_size, SNAPSHOT_TAIL_BYTES):
            snapshot = fold.snapshot(seq)
            self._snapshot_size, self._tail = len(snapshot.task) + len(snapshot.artifacts), 0
        # Nobody can have a cursor on a task that is created and ended at once, except the stream that is handed this.
        log = None if creates and status.ends_run and not self.webhook else encode(records)
        write = Write(head, self._fence, log, weight, snapshot, self.key, self.webhook)
        if self.outbox.notes or self.has_notes:
            self._add_notes(write)
        self._fence, self.key, self.webhook = (epoch, seq), None, None
        return write, records

    def _add_notes(self, write: Write) -> None:
        write.notes, self.outbox.notes, self.has_notes = self.outbox.notes, None, True
        if self.job:
            write.job = self.job = self.job._replace(epoch=write.head.epoch)
        write.clears_notes = write.head.state in TERMINAL and not self.job

    def settle(self, write: Write, stored: bool) -> None:
        self.busy = False
        if not stored:
            self.lose()
            return
        if self._reply is not None and (not self._wants_result or write.head.state in AT_REST):
            self._answer(write.snapshot)
        if self.outbox.records:
            self.offer()
        if self._flushes:
            self._release_flushes()
        if not self.accepted or (self.ended and not self.busy):
            self.accepted = True
            self.on_change()

    def stall(self) -> None:
        if not self.accepted and self._reply is not None and not self._reply.done():
            self._reply.set_exception(StoreDown())

    def lose(self) -> None:
        self.lost = True
        self._answer(None)
        self._release_flushes()
        self.on_change()

    def give_up(self) -> None:
        """The run is over. A caller who still waits for a result has to follow the task in the store."""
        self._answer(None)

    def _answer(self, snapshot: Snapshot | None) -> None:
        reply, self._reply = self._reply, None
        if reply is not None and not reply.done():
            reply.set_result(snapshot)

    def _release_flushes(self) -> None:
        flushes, self._flushes = self._flushes, []
        for waiter in flushes:
            if not waiter.done():
                waiter.set_result(None)

"""One run's writes: fenced, in order, one in flight at a time."""

import asyncio
from typing import Protocol

from a2a_grpc.engine.commit import Committer
from a2a_grpc.engine.output import Outbox
from a2a_grpc.engine.pacing import Pacer
from a2a_grpc.errors import A2AError, InternalError, UnsupportedOperation
from a2a_grpc.limits import SNAPSHOT_TAIL_BYTES, TAIL_BYTES
from a2a_grpc.protocol.fold import Fold
from a2a_grpc.protocol.machine import AT_REST, TERMINAL
from a2a_grpc.protocol.records import Record, continued_text, count, encode, encode_chunks
from a2a_grpc.store.base import Append, Fence, Head, Job, Remembered, RetryKey, Webhook, Write

# What reading one more entry costs, in bytes of snapshot.
_ENTRY_COST = 256
_NOTHING = Remembered()


class Owner(Protocol):
    """The run, which decides what becomes of it."""

    def written(self, write: Write, *, is_first: bool, is_last: bool) -> None: ...
    def lose(self) -> None: ...
    def abandon(self, error: A2AError) -> None: ...
    def stall(self) -> None: ...


class Journal:
    __slots__ = (
        "_busy", "_committer", "_flushes", "_gathering", "_has_notes", "_owner", "_pacer", "_room", "_slot",
        "_snapshot_size", "_tail_of", "_text", "_unsnapshotted", "chunks", "conversation", "fold", "head", "is_first",
        "job", "key", "outbox", "remembered", "shows_opening", "webhook",
    )  # fmt: skip
    chunks: tuple[list[Record], int]  # the record that `take_chunks` took, and its weight
    _text: list[str] | None  # where the fold keeps the tail's chunks

    def __init__(
        self, owner: Owner, committer: Committer, pacer: Pacer | None, head: Head, fold: Fold, outbox: Outbox
    ) -> None:
        """`head` is the task as stored, or has epoch 0 if it is new. The first write takes the task over."""
        self._owner: Owner | None = owner
        self._committer, self._pacer = committer, pacer
        self._snapshot_size, self._unsnapshotted = head.size, 0
        self._room, self._tail_of = TAIL_BYTES, ""  # left in the stored tail, and the artifact that it is of
        self._flushes: list[asyncio.Future[None]] = []
        self._slot: asyncio.TimerHandle | None = None
        self._busy = False  # queued or being committed
        self._gathering = False  # waiting for a commit of chunks
        self._has_notes = bool(head.epoch)
        self.is_first = True  # until a write has been stored
        self.head, self.fold = head, fold  # as of the last write handed over, which may not be stored yet
        self.outbox = outbox
        # These go with the next write.
        self.key: RetryKey | None = None
        self.webhook: Webhook | None = None
        self.job: Job | None = None
        self.conversation: bytes | None = None
        self.remembered = _NOTHING  # the conversation's state, as of the last write handed over
        self.shows_opening = True  # somebody waits for the task as the first write leaves it

    def write(self) -> None:
        """Has what is in the outbox go with the next commit."""
        if self._slot is not None and self._pacer:
            self._pacer.give_back(self._slot)
            self._slot = None
        if not self._busy and self._owner is not None:
            self._busy, self._gathering = True, False
            self._committer.schedule(self)

    def write_output(self) -> None:
        """Further chunks of text wait for others to share their commit, and under load, merging ones for a slot."""
        if self._busy:
            return
        if self.is_first or self._flushes or self.outbox.is_closed:
            self.write()
        elif self._pacer is not None:
            self._slot = self._slot or self._pacer.book(self._gather)
        elif continued_text(self.outbox.records):
            self._gather()
        else:
            self.write()

    def stop_gathering(self) -> None:
        """Output of another kind takes the chunks that wait before it along at once."""
        if self._gathering and self._pacer is None and not continued_text(self.outbox.records[-1:]):
            self.write()

    def _gather(self) -> None:
        self._slot, self._gathering = None, True
        self._committer.gather(self)

    async def flush(self) -> None:
        """Returns when all that has been written is stored, or the task is lost."""
        for _ in range(2):  # the write in flight, and then the one after it
            if self._gathering or self._slot is not None:
                self.write()
            if self._owner is None or not self._busy:
                return
            self._flushes.append(waiter := self._committer.loop.create_future())
            await waiter

    def close(self) -> None:
        """Nothing more is written."""
        self._owner = None
        if self._flushes:
            self._release_flushes()

    def _release_flushes(self) -> None:
        flushes, self._flushes = self._flushes, []
        for waiter in flushes:
            if not waiter.done():
                waiter.set_result(None)

    # What the committer calls.

    def take_chunks(self) -> Append | None:
        """Those that it has gathered, unless they have to go as a Write."""
        if not self._gathering or self._owner is None:
            return None
        outbox = self.outbox
        task_id, scope, context_id, state, updated, epoch, old_seq, owner, old_size = self.head
        text, room = continued_text(outbox.records), self._room - (outbox.size - old_size)
        if room < 0 or text is None or self._tail_of not in ("", text.artifact_id):
            self.write()
            return None
        self.chunks = records, _ = outbox.take()
        data = encode_chunks(text.chunks, "" if self._tail_of else text.artifact_id)
        if self._tail_of and self._text is not None:
            self._text += text.chunks
        else:
            self.fold.apply(records)
            self._text = self.fold.last_text(text.artifact_id)
        seq, size = old_seq + len(text.chunks), outbox.size
        self.head = tuple.__new__(Head, (task_id, scope, context_id, state, updated, epoch, seq, owner, size))
        self._busy, self._gathering, self._room, self._tail_of = True, False, room, text.artifact_id
        return task_id, epoch, old_seq, seq, size, data

    def settle_chunks(self) -> None:
        """They are stored."""
        self._busy = False
        if self.outbox.records:
            self.write_output()
        if self._flushes:
            self._release_flushes()

    def take(self) -> tuple[Write, list[Record]]:
        outbox, old, fold = self.outbox, self.head, self.fold
        (records, weight), size = outbox.take(), outbox.size
        fold.apply(records)
        status, seq = fold.status, old.seq + count(records)
        owner = None if status.ends_run else self._committer.owner
        epoch = old.epoch + self.is_first
        self.head = head = Head(old.id, old.scope, old.context_id, status.state, status.time, epoch, seq, owner, size)

        creates = not old.epoch
        self._unsnapshotted += size - old.size + TAIL_BYTES - self._room + _ENTRY_COST
        self._room, self._tail_of = TAIL_BYTES, ""
        snapshot = None
        opens = creates or (self.is_first and self.shows_opening)
        if opens or status.state in AT_REST or self._unsnapshotted > max(self._snapshot_size, SNAPSHOT_TAIL_BYTES):
            snapshot = fold.snapshot(seq)
            self._snapshot_size, self._unsnapshotted = len(snapshot.task) + len(snapshot.artifacts), 0
        # Nobody can have a cursor on a task that is created and ended at once, except the stream that is handed this.
        log = None if creates and status.ends_run and not self.webhook else encode(records)
        fence = Fence.ABSENT if creates else (old.epoch, old.seq)
        write = Write(head, fence, log, weight, snapshot, self.key, self.webhook)
        if outbox.notes or self._has_notes:
            write.notes, outbox.notes, self._has_notes = outbox.notes, None, True
            write.job = self.job and self.job._replace(epoch=epoch)
            write.clears_notes = status.state in TERMINAL and not self.job
        if self.conversation is not None:
            write.conversation = self.remembered = Remembered(self.remembered.version + 1, self.conversation)
        self.key = self.webhook = self.conversation = None
        return write, records

    def settle(self, write: Write, stored: bool) -> None:
        self._busy = False
        if (owner := self._owner) is None:
            return
        if write.refusal:
            owner.abandon(UnsupportedOperation(f"{write.refusal.value} meanwhile; send the message again"))
            return
        if not stored:
            owner.lose()
            return
        is_first, self.is_first = self.is_first, False
        if self.outbox.records:
            self.write_output()
        if self._flushes:
            self._release_flushes()
        if is_first or write.snapshot or self.outbox.is_closed:
            owner.written(write, is_first=is_first, is_last=self.outbox.is_closed and not self._busy)

    def lose(self) -> None:
        if self._owner is not None:
            self._owner.lose()

    def fail(self, error: InternalError) -> None:
        if self._owner is not None:
            self._owner.abandon(error)

    def stall(self) -> None:
        if self._owner is not None:
            self._owner.stall()

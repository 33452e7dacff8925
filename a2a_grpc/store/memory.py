"""Keeps tasks in this process. Past its capacity, the oldest go before their retention is up."""

import asyncio
import heapq
import time
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, takewhile
from operator import attrgetter, itemgetter
from typing import Any, TypeAlias

from sortedcontainers import SortedList

from a2a_grpc.limits import MEMORY_STORE_BYTES
from a2a_grpc.state.fold import Snapshot
from a2a_grpc.state.machine import TRANSITIONS
from a2a_grpc.store.base import AT_ONCE, Entry, Head, Query, RetryKey, Store, Stored, Webhook, Write

Position: TypeAlias = tuple[int, str]  # (updated, id)
# A Head's fields and then a Snapshot's. What piles up is kept in plain tuples, which garbage collection skips.
Row: TypeAlias = tuple[Any, ...]
_SNAPSHOT = len(Head._fields)

# About what Python's own objects add to a task, an entry, a retry key and a webhook.
_TASK_OVERHEAD = 700
_ENTRY_OVERHEAD = 150
_KEY_COST = 380
_WEBHOOK_OVERHEAD = 600


@dataclass(slots=True)
class _Job:
    webhook: Webhook
    owner: str | None = None
    due: float | None = None


class MemoryStore(Store):
    shared = False

    def __init__(self, capacity: int = MEMORY_STORE_BYTES) -> None:
        super().__init__()
        self._room = capacity
        self._rows: dict[str, Row] = {}
        self._logs: defaultdict[str, list[tuple[int, int, bytes]]] = defaultdict(list)
        self._by_scope: dict[tuple[str, int], SortedList[Position]] = {}
        self._by_context: dict[tuple[str, str], str | dict[str, None]] = {}  # most have one task
        self._by_age: dict[int, dict[str, None]] = {state: {} for state in TRANSITIONS}  # in order of arrival
        self._running: set[str] = set()
        self._keys: dict[str, tuple[str, str]] = {}
        self._keys_of: dict[str, tuple[str, ...]] = {}
        self._leases: dict[str, float] = {}
        self._jobs: dict[str, dict[str, _Job]] = {}
        self._due: SortedList[tuple[float, str, str]] = SortedList()  # (when, task id, webhook id)

    async def open(self) -> None:
        """There is nothing to connect to."""

    async def close(self) -> None:
        """There is nothing to release."""

    async def commit(self, writes: Sequence[Write]) -> list[bool]:
        return [self._write(write) for write in writes]

    def _write(self, write: Write) -> bool:
        task_id, snapshot, key = write.head.id, write.snapshot, write.key
        row = self._rows.get(task_id, ())
        old = _head(row) if row else None
        if not write.admit(old) or (key and key.key in self._keys):
            return write.landed(old)
        head = write.head
        if snapshot:
            self._rows[task_id] = new = (*head, snapshot.seq, snapshot.task, snapshot.artifacts, snapshot.private)
            self._room -= _row_cost(new) - (_row_cost(row) if row else 0)
        else:
            self._rows[task_id] = head + row[_SNAPSHOT:]
        if old is None:
            self._join_context(head)
            self._list(head)
        elif old.updated != head.updated or old.state != head.state or old.owner != head.owner:
            self._unlist(old)
            self._list(head)
        if write.log is not None:
            self._logs[task_id].append((head.seq, write.weight, write.log))
            self._room -= _ENTRY_OVERHEAD + len(write.log)
        if key:
            self._keys[key.key] = key.digest, key.task_id
            self._keys_of[task_id] = (*self._keys_of.get(task_id, ()), key.key)
            self._room -= _KEY_COST
        if write.webhook:
            self._register(write.webhook, old.seq if old else 0)
        if self._jobs and head.id in self._jobs:
            for job in self._jobs[head.id].values():
                if job.due is None:
                    self._schedule(job, AT_ONCE)
            self.webhooks_due.set()
        return True

    def _list(self, head: Head) -> None:
        positions = self._by_scope.get((head.scope, head.state))
        if positions is None:
            positions = self._by_scope[head.scope, head.state] = SortedList()
        positions.add((head.updated, head.id))
        if head.owner:
            self._running.add(head.id)
        else:
            self._by_age[head.state][head.id] = None

    def _unlist(self, head: Head) -> None:
        positions = self._by_scope[head.scope, head.state]
        positions.remove((head.updated, head.id))
        if not positions:
            del self._by_scope[head.scope, head.state]
        self._running.discard(head.id)
        self._by_age[head.state].pop(head.id, None)

    def _join_context(self, head: Head) -> None:
        context = head.scope, head.context_id
        members = self._by_context.setdefault(context, head.id)
        if isinstance(members, dict):
            members[head.id] = None
        elif members != head.id:
            self._by_context[context] = {members: None, head.id: None}

    def _leave_context(self, head: Head) -> None:
        members = self._by_context[head.scope, head.context_id]
        if isinstance(members, dict) and len(members) > 1:
            del members[head.id]
        else:
            del self._by_context[head.scope, head.context_id]

    def _head_of(self, task_id: str) -> Head:
        return _head(self._rows[task_id])

    def _entries(self, task_id: str, after: int) -> Iterator[Entry]:
        """Those that end after a seq."""
        log = self._logs.get(task_id, ())
        return (Entry(*log[index]) for index in range(bisect_right(log, after, key=itemgetter(0)), len(log)))

    def _cost(self, task_id: str) -> int:
        log = sum(_ENTRY_OVERHEAD + len(data) for _, _, data in self._logs.get(task_id, ()))
        webhooks = sum(_webhook_cost(job.webhook) for job in self._jobs.get(task_id, {}).values())
        return _row_cost(self._rows[task_id]) + log + webhooks + _KEY_COST * len(self._keys_of.get(task_id, ()))

    async def load(self, ids: Sequence[str], *, artifacts: bool = True) -> list[Stored]:
        found = []
        for row in filter(None, map(self._rows.get, ids)):
            head, snapshot = _head(row), Snapshot(*row[_SNAPSHOT:])
            tail = [entry.data for entry in self._entries(head.id, snapshot.seq)] if snapshot.seq < head.seq else []
            found.append(Stored(head, snapshot, tail))
        return found

    async def heads(self, ids: Sequence[str]) -> list[Head]:
        return [_head(row) for row in map(self._rows.get, ids) if row]

    async def read_log(self, task_id: str, after: int, weight: int) -> list[Entry]:
        entries = []
        for entry in self._entries(task_id, after):
            entries.append(entry)
            if (weight := weight - entry.weight) <= 0:
                break
        return entries

    async def search(self, query: Query, before: Position | None, limit: int) -> list[Head]:
        if query.context_id:
            found = heapq.nlargest(limit, (at for at in self._in_context(query) if not before or at < before))
        else:
            since = (query.since, "")
            runs = [each.irange(since, before, (True, False), reverse=True) for each in self._in_scope(query)]
            found = list(islice(heapq.merge(*runs, reverse=True), limit))
        return [self._head_of(task_id) for _, task_id in found]

    async def count(self, query: Query) -> int:
        if query.context_id:
            return sum(1 for _ in self._in_context(query))
        return sum(len(each) - each.bisect_left((query.since, "")) for each in self._in_scope(query))

    def _in_scope(self, query: Query) -> "list[SortedList[Position]]":
        states = [query.state] if query.state else TRANSITIONS
        return [positions for state in states if (positions := self._by_scope.get((query.scope, state)))]

    def _in_context(self, query: Query) -> Iterator[Position]:
        members = self._by_context.get((query.scope, query.context_id), {})
        for head in map(self._head_of, [members] if isinstance(members, str) else members):
            if query.state in (0, head.state) and head.updated >= query.since:
                yield head.updated, head.id

    async def find_key(self, key: str) -> RetryKey | None:
        return RetryKey(key, *self._keys[key]) if key in self._keys else None

    async def changes(self) -> Collection[str] | None:
        return await asyncio.Future[Collection[str]]()  # no other process can write

    async def renew(self, owner: str, seconds: float) -> None:
        self._leases[owner] = time.monotonic() + seconds

    def _alive(self, owner: str | None) -> bool:
        return owner is not None and self._leases.get(owner, 0) > time.monotonic()

    async def orphans(self) -> list[Head]:
        return [head for head in await self.heads(list(self._running)) if not self._alive(head.owner)]

    async def stale(self, states: Collection[int], before: int, limit: int) -> list[Head]:
        queues = [map(self._head_of, self._by_age[state]) for state in states]
        found, room = [], self._room
        for head in islice(heapq.merge(*queues, key=attrgetter("updated")), limit):
            if head.updated >= before and room >= 0:
                break
            found.append(head)
            room += self._cost(head.id)
        return found

    async def delete(self, ids: Sequence[str]) -> None:
        for head in await self.heads(list(dict.fromkeys(ids))):
            self._room += self._cost(head.id)
            self._unlist(head)
            self._leave_context(head)
            del self._rows[head.id]
            self._logs.pop(head.id, None)
            for key in self._keys_of.pop(head.id, ()):
                del self._keys[key]
            for job in self._jobs.pop(head.id, {}).values():
                self._schedule(job, None)

    async def put_webhook(self, webhook: Webhook) -> bool:
        if known := webhook.task_id in self._rows:
            self._register(webhook, self._head_of(webhook.task_id).seq)
        return known

    def _register(self, webhook: Webhook, start: int) -> None:
        old = self._unregister(webhook.task_id, webhook.id)
        sent, upto = (old.sent, old.upto) if old else (start, start)
        job = _Job(webhook._replace(sent=sent, upto=upto, attempts=0))
        self._jobs.setdefault(webhook.task_id, {})[webhook.id] = job
        self._room -= _webhook_cost(webhook)
        self._schedule(job, AT_ONCE if sent < start else None)

    def _unregister(self, task_id: str, webhook_id: str) -> Webhook | None:
        if job := self._jobs.get(task_id, {}).pop(webhook_id, None):
            self._room += _webhook_cost(job.webhook)
            self._schedule(job, None)
        return job.webhook if job else None

    def _schedule(self, job: _Job, delay: float | None) -> None:
        """None if it has nothing to send."""
        if job.due is not None:
            self._due.remove((job.due, job.webhook.task_id, job.webhook.id))
        job.due = None if delay is None else time.monotonic() + delay
        if job.due is not None:
            self._due.add((job.due, job.webhook.task_id, job.webhook.id))

    async def webhooks(self, task_id: str) -> list[Webhook]:
        return sorted(job.webhook for job in self._jobs.get(task_id, {}).values())

    async def delete_webhook(self, task_id: str, webhook_id: str) -> None:
        self._unregister(task_id, webhook_id)

    async def claim_webhooks(self, owner: str, limit: int) -> list[Webhook]:
        ready = takewhile(lambda each: each[0] <= time.monotonic(), self._due)
        due = (self._jobs[task_id][webhook_id] for _, task_id, webhook_id in ready)
        jobs = list(islice((job for job in due if not self._alive(job.owner)), limit))
        for job in jobs:
            job.owner = owner
            if job.webhook.sent >= job.webhook.upto:
                job.webhook = job.webhook._replace(upto=self._head_of(job.webhook.task_id).seq)
        return [job.webhook for job in jobs]

    async def release_webhook(self, webhook: Webhook, owner: str, delay: float) -> None:
        job = self._jobs.get(webhook.task_id, {}).get(webhook.id)
        if job and job.owner == owner and job.webhook.nonce == webhook.nonce:
            job.owner, job.webhook = None, job.webhook._replace(sent=webhook.sent, attempts=webhook.attempts)
            self._schedule(job, (delay or AT_ONCE) if webhook.sent < self._head_of(webhook.task_id).seq else None)


def _head(row: Row) -> Head:
    return tuple.__new__(Head, row[:_SNAPSHOT])


def _row_cost(row: Row) -> int:
    _, task, artifacts, private = row[_SNAPSHOT:]
    return _TASK_OVERHEAD + len(task) + len(artifacts) + len(private)


def _webhook_cost(webhook: Webhook) -> int:
    return _WEBHOOK_OVERHEAD + len(webhook.config)

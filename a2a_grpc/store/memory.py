"""Keeps tasks in this process. Past its capacity, the oldest go before their retention is up."""

import asyncio
import heapq
import time
from bisect import bisect_right
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, takewhile
from typing import TypeAlias

from sortedcontainers import SortedList

from a2a_grpc.limits import MEMORY_STORE_BYTES
from a2a_grpc.state.fold import Snapshot
from a2a_grpc.state.machine import TRANSITIONS
from a2a_grpc.store.base import AT_ONCE, Entry, Head, Query, RetryKey, Store, Stored, Webhook, Write

Position: TypeAlias = tuple[int, str]  # (updated, id)

# About what Python's own objects add to a task, an entry and a webhook.
_TASK_OVERHEAD = 1000
_ENTRY_OVERHEAD = 150
_WEBHOOK_OVERHEAD = 600


@dataclass(slots=True)
class _Task:
    head: Head
    snapshot: Snapshot
    log: list[Entry]
    keys: tuple[str, ...] = ()
    cost: int = _TASK_OVERHEAD


@dataclass(slots=True)
class _Job:
    webhook: Webhook
    owner: str | None = None
    due: float | None = None


def _size(snapshot: Snapshot) -> int:
    return len(snapshot.task) + len(snapshot.artifacts) + len(snapshot.private)


class MemoryStore(Store):
    shared = False

    def __init__(self, capacity: int = MEMORY_STORE_BYTES) -> None:
        super().__init__()
        self._room = capacity
        self._tasks: dict[str, _Task] = {}
        self._by_scope: dict[tuple[str, int], SortedList[Position]] = {}
        self._by_context: dict[tuple[str, str], dict[str, None]] = {}
        self._by_age: dict[int, dict[str, None]] = {state: {} for state in TRANSITIONS}  # in order of arrival
        self._running: set[str] = set()
        self._keys: dict[str, RetryKey] = {}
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
        task = self._tasks.get(write.head.id)
        old = task.head if task else None
        if not write.admit(old) or (write.key and write.key.key in self._keys):
            return write.landed(old)
        head, snapshot = write.head, write.snapshot
        if task is None:
            assert snapshot
            task = self._tasks[head.id] = _Task(head, snapshot, [], cost=0)
            self._by_context.setdefault((head.scope, head.context_id), {})[head.id] = None
            cost = _TASK_OVERHEAD + _size(snapshot)
        else:
            cost = _size(snapshot) - _size(task.snapshot) if snapshot else 0
            task.head, task.snapshot = head, snapshot or task.snapshot
        if old is None or old.updated != head.updated or old.state != head.state or old.owner != head.owner:
            if old:
                self._unlist(old)
            self._list(head)
        if write.log is not None:
            task.log.append(Entry(head.seq, write.weight, write.log))
            cost += _ENTRY_OVERHEAD + len(write.log)
        task.cost += cost
        self._room -= cost
        if write.key:
            self._keys[write.key.key] = write.key
            task.keys += (write.key.key,)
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

    async def load(self, ids: Sequence[str], *, artifacts: bool = True) -> list[Stored]:
        return [
            Stored(task.head, task.snapshot, [entry.data for entry in task.log[_index(task, task.snapshot.seq) :]])
            for task in map(self._tasks.get, ids)
            if task
        ]

    async def heads(self, ids: Sequence[str]) -> list[Head]:
        return [task.head for task in map(self._tasks.get, ids) if task]

    async def read_log(self, task_id: str, after: int, weight: int) -> list[Entry]:
        entries = []
        if task := self._tasks.get(task_id):
            for index in range(_index(task, after), len(task.log)):
                entries.append(task.log[index])
                if (weight := weight - task.log[index].weight) <= 0:
                    break
        return entries

    async def search(self, query: Query, before: Position | None, limit: int) -> list[Head]:
        if query.context_id:
            found = heapq.nlargest(limit, (at for at in self._in_context(query) if not before or at < before))
        else:
            since = (query.since, "")
            runs = [each.irange(since, before, (True, False), reverse=True) for each in self._in_scope(query)]
            found = list(islice(heapq.merge(*runs, reverse=True), limit))
        return [self._tasks[task_id].head for _, task_id in found]

    async def count(self, query: Query) -> int:
        if query.context_id:
            return sum(1 for _ in self._in_context(query))
        return sum(len(each) - each.bisect_left((query.since, "")) for each in self._in_scope(query))

    def _in_scope(self, query: Query) -> "list[SortedList[Position]]":
        states = [query.state] if query.state else TRANSITIONS
        return [positions for state in states if (positions := self._by_scope.get((query.scope, state)))]

    def _in_context(self, query: Query) -> Iterator[Position]:
        for task_id in self._by_context.get((query.scope, query.context_id), ()):
            head = self._tasks[task_id].head
            if query.state in (0, head.state) and head.updated >= query.since:
                yield head.updated, task_id

    async def find_key(self, key: str) -> RetryKey | None:
        return self._keys.get(key)

    async def changes(self) -> Collection[str] | None:
        return await asyncio.Future[Collection[str]]()  # no other process can write

    async def renew(self, owner: str, seconds: float) -> None:
        self._leases[owner] = time.monotonic() + seconds

    def _alive(self, owner: str | None) -> bool:
        return owner is not None and self._leases.get(owner, 0) > time.monotonic()

    async def orphans(self) -> list[Head]:
        return [head for head in await self.heads(list(self._running)) if not self._alive(head.owner)]

    async def stale(self, states: Collection[int], before: int, limit: int) -> list[Head]:
        queues = [map(self._tasks.__getitem__, self._by_age[state]) for state in states]
        found, room = [], self._room
        for task in islice(heapq.merge(*queues, key=lambda task: task.head.updated), limit):
            if task.head.updated >= before and room >= 0:
                break
            found.append(task.head)
            room += task.cost
        return found

    async def delete(self, ids: Sequence[str]) -> None:
        for task_id in ids:
            if task := self._tasks.pop(task_id, None):
                self._room += task.cost
                self._unlist(task.head)
                context = task.head.scope, task.head.context_id
                del self._by_context[context][task_id]
                if not self._by_context[context]:
                    del self._by_context[context]
                for key in task.keys:
                    del self._keys[key]
                for job in self._jobs.pop(task_id, {}).values():
                    self._schedule(job, None)

    async def put_webhook(self, webhook: Webhook) -> bool:
        if task := self._tasks.get(webhook.task_id):
            self._register(webhook, task.head.seq)
        return task is not None

    def _register(self, webhook: Webhook, start: int) -> None:
        old = self._unregister(webhook.task_id, webhook.id)
        sent, upto = (old.sent, old.upto) if old else (start, start)
        job = _Job(webhook._replace(sent=sent, upto=upto, attempts=0))
        self._jobs.setdefault(webhook.task_id, {})[webhook.id] = job
        self._charge(webhook, 1)
        self._schedule(job, AT_ONCE if sent < start else None)

    def _unregister(self, task_id: str, webhook_id: str) -> Webhook | None:
        if job := self._jobs.get(task_id, {}).pop(webhook_id, None):
            self._charge(job.webhook, -1)
            self._schedule(job, None)
        return job.webhook if job else None

    def _charge(self, webhook: Webhook, sign: int) -> None:
        cost = sign * (_WEBHOOK_OVERHEAD + len(webhook.config))
        self._tasks[webhook.task_id].cost += cost
        self._room -= cost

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
                job.webhook = job.webhook._replace(upto=self._tasks[job.webhook.task_id].head.seq)
        return [job.webhook for job in jobs]

    async def release_webhook(self, webhook: Webhook, owner: str, delay: float) -> None:
        job = self._jobs.get(webhook.task_id, {}).get(webhook.id)
        if job and job.owner == owner and job.webhook.nonce == webhook.nonce:
            job.owner, job.webhook = None, job.webhook._replace(sent=webhook.sent, attempts=webhook.attempts)
            self._schedule(job, (delay or AT_ONCE) if webhook.sent < self._tasks[webhook.task_id].head.seq else None)


def _index(task: _Task, after: int) -> int:
    """Of the first entry that ends after a seq."""
    return bisect_right(task.log, after, key=lambda entry: entry.seq)

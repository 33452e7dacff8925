"""Reads tasks from the store, one or a page at a time."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Sequence
from zlib import crc32

from a2a_grpc import types as pb
from a2a_grpc.errors import InvalidParams, TaskNotFound
from a2a_grpc.limits import PAGE_BYTES
from a2a_grpc.state.fold import Fold, Snapshot
from a2a_grpc.store.base import Head, Query, Store, Stored


async def find(store: Store, scope: str, task_id: str) -> Stored:
    """Another caller's task looks exactly like one that does not exist."""
    for stored in await store.load((task_id,)):
        if stored.head.scope == scope:
            return stored
    raise TaskNotFound(f"task {task_id} was not found")


def current(stored: Stored) -> Snapshot:
    if not stored.tail:
        return stored.snapshot
    return Fold.restore(stored.snapshot, stored.tail).snapshot(stored.head.seq)


def fill(task: pb.Task, snapshot: Snapshot, history_length: int | None = None, *, artifacts: bool = True) -> pb.Task:
    task.MergeFromString(snapshot.task)
    if artifacts:
        task.MergeFromString(snapshot.artifacts)
    if history_length is not None:
        del task.history[: max(len(task.history) - history_length, 0)]
    return task


async def list_tasks(
    store: Store, query: Query, token: str, size: int, history_length: int | None, *, artifacts: bool
) -> pb.ListTasksResponse:
    heads = await store.search(query, _read_token(token, query) if token else None, size + 1)
    response = pb.ListTasksResponse(page_size=size, total_size=await store.count(query))
    listed, room = 0, PAGE_BYTES
    while listed < min(size, len(heads)) and room > 0:
        group = fitting(heads[listed:size], room)
        loaded = {stored.head.id: stored for stored in await store.load([h.id for h in group], artifacts=artifacts)}
        for head in group:
            # It may have expired or changed state since the search.
            if (stored := loaded.get(head.id)) and query.state in (0, stored.head.state):
                snapshot = current(stored)
                fill(response.tasks.add(), snapshot, history_length, artifacts=artifacts)
                room -= len(snapshot.task) + (len(snapshot.artifacts) if artifacts else 0)
        listed += len(group)
    if listed < len(heads):
        response.next_page_token = _write_token(heads[listed - 1], query)
    return response


def fitting(heads: Sequence[Head], room: int) -> Sequence[Head]:
    """As many as are sure to fit, and at least one."""
    for index, head in enumerate(heads):
        if (room := room - head.size) < 0:
            return heads[: max(index, 1)]
    return heads


async def earlier_tasks(store: Store, head: Head, limit: int) -> list[pb.Task]:
    heads = await store.search(Query(head.scope, head.context_id), None, max(limit, 0) + 1)
    found = await store.load([other.id for other in heads if other.id != head.id][:limit])
    return [fill(pb.Task(), current(stored)) for stored in sorted(found, key=lambda stored: stored.head.updated)]


# A token is only a position. The checksum catches damage, and use with other filters; the query's scope keeps secrets.


def _write_token(head: Head, query: Query) -> str:
    position = f"{head.updated} {head.id}"
    return urlsafe_b64encode(f"{position} {_checksum(position, query)}".encode()).decode().rstrip("=")


def _read_token(token: str, query: Query) -> tuple[int, str]:
    try:
        updated, task_id, checksum = urlsafe_b64decode(token + "==").decode().split(" ")
        valid = checksum == _checksum(f"{updated} {task_id}", query) and task_id.isprintable()
        if valid and 0 <= int(updated) < 2**62:
            return int(updated), task_id
    except ValueError:
        pass
    raise InvalidParams("is not a token from a listing with these filters", field="pageToken")


def _checksum(position: str, query: Query) -> str:
    return f"{crc32(f'{position} {query.scope} {query.context_id} {query.state} {query.since}'.encode()):x}"

"""Writes to give straight to a store."""

from dataclasses import replace

from a2a_grpc.protocol.fold import Snapshot
from a2a_grpc.protocol.machine import CANCELED, WORKING
from a2a_grpc.store.base import Fence, Head, Webhook, Write


def new(task_id, state=WORKING, updated=1, scope="s", context="c", owner=None, **extras):
    head = Head(task_id, scope, context, state, updated, 1, 1, owner, 10)
    return Write(head, Fence.ABSENT, b"1", 10, Snapshot(1, b"task", b"artifacts", b"private"), **extras)


def then(write, records=1, extras=None, **changes):
    old = write.head
    head = old._replace(seq=old.seq + records, **changes)
    return Write(head, (old.epoch, old.seq), str(head.seq).encode(), 10, **(extras or {}))


def cancel(write):
    return replace(then(write, state=CANCELED, owner=None), fence=Fence.UNFINISHED)


def hook(task_id="a", webhook_id="w", nonce="n"):
    return Webhook(task_id, webhook_id, b"config", "1.0", nonce)

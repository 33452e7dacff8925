"""Tells an agent's `on_cancel` of each cancel that this process stores, even after its caller has gone."""

import asyncio
import logging
from contextlib import suppress

from a2a_grpc import types as pb
from a2a_grpc.agent.agent import Agent
from a2a_grpc.agent.context import Cancellation
from a2a_grpc.call import Call
from a2a_grpc.engine import saved
from a2a_grpc.engine.committer import OneWrite
from a2a_grpc.engine.reading import fill, find
from a2a_grpc.engine.run import Run, report_failure
from a2a_grpc.state.fold import Fold
from a2a_grpc.store.base import Head, Store, Stored, StoreDown

log = logging.getLogger("a2a_grpc")

_REREAD_SECONDS = 0.5


class CancelHooks:
    def __init__(self, store: Store) -> None:
        self._store = store
        self.pending: dict[asyncio.Task[None], str] = {}  # with the ids of their tasks

    def start(self, agent: Agent, call: Call, run: Run | None, cancel: OneWrite) -> None:
        hook = asyncio.create_task(self._tell(agent, call, run, cancel))
        self.pending[hook] = cancel.write.head.id
        hook.add_done_callback(self.pending.pop)

    def cut_off(self) -> None:
        for hook, task_id in self.pending.items():
            log.warning("The server shut down before on_cancel was done", extra={"task_id": task_id})
            hook.cancel()

    async def _tell(self, agent: Agent, call: Call, run: Run | None, cancel: OneWrite) -> None:
        if not await cancel.stored:
            return
        head = cancel.write.replaced or cancel.write.head
        # The store still shows an owner when the handler has finished and its last write comes second.
        finished = run is not None and run.journal.ended and run.journal.head.epoch == head.epoch
        await asyncio.sleep(0)  # the handler is told first
        try:
            stored = await self._read(head)
            fold = Fold.restore(stored.snapshot, stored.tail)
            task, state = fill(pb.Task(), fold.snapshot(stored.head.seq)), saved.restore(fold.checkpoint)[0]
        except Exception:
            log.exception("The task could not be read for on_cancel", extra={"task_id": head.id})
            return
        assert agent.cancel_hook
        try:
            await agent.cancel_hook(Cancellation(task, state, head.owner is not None and not finished, call))
        except Exception as error:
            report_failure(agent, error, head.id)

    async def _read(self, head: Head) -> Stored:
        while True:
            with suppress(StoreDown):
                return await find(self._store, head.scope, head.id)
            await asyncio.sleep(_REREAD_SECONDS)

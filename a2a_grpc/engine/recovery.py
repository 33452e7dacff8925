"""Keeps an engine in step with its store: its lease, other processes' changes and deaths, and retention."""

import asyncio
import logging
import time
from contextlib import suppress

from a2a_grpc.auth.call import agent_of
from a2a_grpc.engine.commit import CHECK_SECONDS
from a2a_grpc.engine.engine import Engine
from a2a_grpc.engine.reading import fitting, read_notes
from a2a_grpc.engine.run import HandlerRun
from a2a_grpc.engine.scheduler import RETRY_SECONDS, Scheduler
from a2a_grpc.engine.steps import saved
from a2a_grpc.errors import TooLarge
from a2a_grpc.limits import COMMIT_BYTES
from a2a_grpc.protocol.fold import Fold
from a2a_grpc.protocol.ids import now
from a2a_grpc.protocol.machine import FAILED, TERMINAL, WAITING
from a2a_grpc.store.base import Head

log = logging.getLogger("a2a_grpc")

_BEATS_PER_LEASE = 5
_SWEEP_SECONDS = 1.0
# Small enough that a commit never waits long behind one.
_SWEEP_TASKS = 200
_WATCH_TASKS = 1000
# How often to look at every watched task, in case a hint was lost.
_POLL_SECONDS = 2.0


class Recovery:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._reachable = True
        self._renewed = self._recover_after = 0.0

    @property
    def healthy(self) -> bool:
        return self._reachable and self._engine.committer.healthy

    async def start(self, scheduler: Scheduler) -> None:
        engine = self._engine
        beat = engine.limits.lease / _BEATS_PER_LEASE
        await self._renew()
        # If the store has only just come back, this is time enough for the others' next tries.
        self._recover_after = time.monotonic() + min(beat, 2 * RETRY_SECONDS)
        engine.accepting = True
        scheduler.depend_on(engine.committer.start(), "committer")
        scheduler.repeat(self._renew, beat)
        scheduler.repeat(self._recover, min(beat, 1.0))
        scheduler.repeat(self._sweep, _SWEEP_SECONDS)
        if engine.store.shared:
            scheduler.repeat(self._watch, 0)
            scheduler.repeat(self._poll, _POLL_SECONDS)
            scheduler.repeat(engine.committer.check, CHECK_SECONDS)

    async def give_back_lease(self) -> None:
        """So that others need not wait for it to end."""
        try:
            async with asyncio.timeout(2):
                await self._engine.store.renew(self._engine.committer.owner, 0)
        except Exception as error:
            log.warning("The lease could not be given back: %r", error)

    async def _renew(self) -> None:
        engine = self._engine
        try:
            await engine.store.renew(engine.committer.owner, engine.limits.lease)
        except Exception:
            self._reachable = False
            raise
        if not self._in_touch():
            # If the store was away for everyone, the others need time to renew before they are judged.
            self._recover_after = time.monotonic() + engine.limits.lease
        self._reachable, self._renewed = True, time.monotonic()

    def _in_touch(self) -> bool:
        return self._reachable and time.monotonic() - self._renewed < self._engine.limits.lease / 2

    async def _recover(self) -> None:
        engine = self._engine
        orphans = await engine.store.orphans() if engine.accepting else []
        if self._in_touch() and time.monotonic() >= self._recover_after:
            await asyncio.gather(*(self._adopt(head) for head in orphans if head.owner != engine.committer.owner))
            if engine.accepting:
                await engine.jobs.take_over(_ago(engine.limits.keep_waiting))

    async def _adopt(self, head: Head) -> None:
        engine = self._engine
        agent = engine.agents.get(agent_of(head.scope))
        if agent is None and head.updated > _ago(engine.limits.keep_waiting):
            return  # it is for a server that has this agent
        for stored in await engine.store.load([head.id]) if agent and agent.retries else ():
            fold = Fold.restore(stored.snapshot, stored.tail)
            kept = saved.Saved.read(notes := await read_notes(engine.store, head.id, fold))
            if stored.head != head or not engine.accepting or len(engine.active) >= engine.limits.runs:
                return
            if agent and (retry := kept.retry) and retry.attempt - retry.moves < agent.retries:
                retry.attempt += 1
                request = saved.with_message(retry.request, fold.last_received)
                run = HandlerRun(engine, agent, head, fold, request, retry.call(head.scope), retry.answer)
                with suppress(TooLarge):
                    run.restore(notes, kept)
                    await run.start_again(retry)
                    return
        reason = "The server that was running this task stopped."
        await engine.interrupt(head, FAILED, reason).settled

    async def _sweep(self) -> None:
        engine, store, limits = self._engine, self._engine.store, self._engine.limits
        while True:
            if finished := await store.stale(TERMINAL, _ago(limits.keep_finished), _SWEEP_TASKS):
                await store.delete([head.id for head in fitting(finished, COMMIT_BYTES)])
                await asyncio.sleep(0)
            elif waiting := await store.stale(WAITING, _ago(limits.keep_waiting), _SWEEP_TASKS):
                # Failed first, not deleted, so that streams and webhooks see an end.
                reason = "The task expired while it waited for an answer."
                await asyncio.gather(*(engine.interrupt(head, FAILED, reason).settled for head in waiting))
            else:
                return await store.tidy()

    async def _watch(self) -> None:
        engine = self._engine
        if (changed := await engine.store.changes()) is None:
            await self._poll(longest_rest=1.0)
        else:
            await self._look([task for task in changed if task in engine.feeds.by_task or task in engine.owned])

    async def _poll(self, longest_rest: float = 10.0) -> None:
        """However many tasks are watched, looking at them all takes a small share of the time."""
        engine, started = self._engine, time.monotonic()
        await self._look(list(engine.feeds.by_task.keys() | engine.owned.keys()))
        await asyncio.sleep(min((time.monotonic() - started) * 10, longest_rest))

    async def _look(self, watched: list[str]) -> None:
        engine, feeds = self._engine, self._engine.feeds.by_task
        for start in range(0, len(watched), _WATCH_TASKS):
            ids = watched[start : start + _WATCH_TASKS]
            known = {task_id for task_id in ids if task_id in feeds and feeds[task_id].seq}
            for head in await engine.store.heads(ids):
                known.discard(head.id)
                engine.observe(head)
            engine.feeds.end(known, "the task has expired")
            await asyncio.sleep(0)


def _ago(seconds: float) -> int:
    return now() - int(min(seconds * 1e6, now()))

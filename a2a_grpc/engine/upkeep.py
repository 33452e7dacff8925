"""The engine's background work: its lease, other processes' changes and deaths, and retention."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable

from a2a_grpc import types as pb
from a2a_grpc.call import agent_of
from a2a_grpc.engine import saved
from a2a_grpc.engine.engine import Engine
from a2a_grpc.engine.reading import fill
from a2a_grpc.engine.run import Run
from a2a_grpc.ids import now
from a2a_grpc.state.fold import Fold
from a2a_grpc.state.machine import FAILED, TERMINAL, WAITING
from a2a_grpc.store.base import Head

log = logging.getLogger("a2a_grpc")

_BEATS_PER_LEASE = 5
_SWEEP_SECONDS = 1.0
# Small enough that a commit never waits long behind one.
_SWEEP_TASKS = 200
_WATCH_TASKS = 1000


class Upkeep:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._jobs: list[asyncio.Task[None]] = []
        self._reachable = True
        self._recover_after = 0.0

    @property
    def healthy(self) -> bool:
        return self._reachable and self._engine.committer.healthy

    async def start(self) -> None:
        engine = self._engine
        await self._renew()
        engine.accepting = True
        self._jobs.append(asyncio.create_task(engine.committer.work()))
        self._jobs[0].add_done_callback(self._committer_stopped)
        beat = engine.limits.lease / _BEATS_PER_LEASE
        self.repeat(self._renew, beat)
        self.repeat(self._recover, min(beat, 1.0))
        self.repeat(self._sweep, _SWEEP_SECONDS)
        self.repeat(self._watch, 0)
        self.repeat(engine.backlog.watch, 0)

    async def stop(self) -> None:
        for job in self._jobs:
            job.cancel()
        await asyncio.gather(*self._jobs, return_exceptions=True)
        try:
            async with asyncio.timeout(2):
                await self._engine.store.renew(self._engine.committer.owner, 0)  # others need not wait for it to end
        except Exception as error:
            log.warning("The lease could not be given back: %r", error)

    def repeat(self, job: Callable[[], Awaitable[None]], pause: float) -> None:
        async def forever() -> None:
            failing = False
            while True:
                try:
                    await job()
                    failing = False
                except Exception as error:
                    if not failing:
                        log.error("Background work (%s) failed, and will be tried again: %r", job.__name__, error)
                    failing = True
                await asyncio.sleep(min(pause or 0.5, 0.5) if failing else pause)

        self._jobs.append(asyncio.create_task(forever()))

    def _committer_stopped(self, job: asyncio.Task[None]) -> None:
        if not job.cancelled():
            log.critical("The committer has stopped; restart the server", exc_info=job.exception())
            self._engine.committer.healthy = False
            for other in self._jobs:
                other.cancel()  # the lease ends, and other processes settle our tasks

    async def _renew(self) -> None:
        engine, started = self._engine, time.monotonic()
        try:
            await engine.store.renew(engine.committer.owner, engine.limits.lease)
        except Exception:
            self._reachable = False
            raise
        finally:
            if not self._reachable or time.monotonic() - started > engine.limits.lease / 2:
                # If the store was away for everyone, the others need time to renew before they are judged.
                self._recover_after = time.monotonic() + engine.limits.lease
        self._reachable = True

    async def _recover(self) -> None:
        engine = self._engine
        orphans = await engine.store.orphans() if engine.accepting else []
        if self._reachable and time.monotonic() >= self._recover_after:
            await asyncio.gather(*(self._adopt(head) for head in orphans if head.owner != engine.committer.owner))

    async def _adopt(self, head: Head) -> None:
        engine = self._engine
        agent = engine.agents.get(agent_of(head.scope))
        if agent is None and head.updated > _ago(engine.limits.keep_waiting):
            return  # it is for a server that has this agent
        for stored in await engine.store.load([head.id]) if agent and agent.retries else ():
            fold = Fold.restore(stored.snapshot, stored.tail)
            retry = saved.restore(fold.checkpoint)[1]
            if stored.head != head or not engine.accepting or len(engine.active) >= engine.limits.runs:
                return
            if agent and retry and retry.attempt < agent.retries:
                retry.attempt += 1
                request, call = retry.restore(head.scope, fold.last_said)
                run = Run(engine, agent, head, fold, request, call, retry.answer)
                run.start_again(retry, fill(pb.Task(), fold.snapshot(head.seq)))
                await run.journal.reply(result=False)
                return
        await engine.interrupt(head, (head.epoch, head.seq), FAILED, "The server that was running this task stopped.")

    async def _sweep(self) -> None:
        engine, store, limits = self._engine, self._engine.store, self._engine.limits
        while True:
            if finished := await store.stale(TERMINAL, _ago(limits.keep_finished), _SWEEP_TASKS):
                await store.delete([head.id for head in finished])
                await asyncio.sleep(0)
            elif waiting := await store.stale(WAITING, _ago(limits.keep_waiting), _SWEEP_TASKS):
                # Failed first, not deleted, so that streams and webhooks see an end.
                reason = "The task expired while it waited for an answer."
                await asyncio.gather(*(engine.interrupt(h, (h.epoch, h.seq), FAILED, reason) for h in waiting))
            else:
                return

    async def _watch(self) -> None:
        engine = self._engine
        changed, started = await engine.store.changes(), time.monotonic()
        feeds, owned = engine.feeds.by_task, engine.owned
        watched = list(
            feeds.keys() | owned.keys() if changed is None else (t for t in changed if t in feeds or t in owned)
        )
        for start in range(0, len(watched), _WATCH_TASKS):
            ids = watched[start : start + _WATCH_TASKS]
            known = {task_id for task_id in ids if task_id in feeds and feeds[task_id].seq}
            for head in await engine.store.heads(ids):
                known.discard(head.id)
                engine.observe(head)
            engine.feeds.end(known, "the task has expired")
            await asyncio.sleep(0)
        if changed is None:  # however many tasks are watched, looking at them all takes a small share of the time
            await asyncio.sleep(min((time.monotonic() - started) * 10, 1.0))


def _ago(seconds: float) -> int:
    return now() - int(min(seconds * 1e6, now()))

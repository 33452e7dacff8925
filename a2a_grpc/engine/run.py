"""One call of a handler, from a message to the task's next rest. It belongs to the engine, not to the request."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Callable, Coroutine
from functools import partial
from time import perf_counter
from types import AsyncGeneratorType
from typing import Any, Protocol

from a2a_grpc import types as pb
from a2a_grpc.agent.agent import Agent
from a2a_grpc.agent.context import Context, RunEnded
from a2a_grpc.agent.outcomes import Outcome
from a2a_grpc.agent.skills import skill_of
from a2a_grpc.call import Call
from a2a_grpc.engine import saved
from a2a_grpc.engine.committer import Committer
from a2a_grpc.engine.journal import Journal
from a2a_grpc.engine.outbox import Outbox
from a2a_grpc.engine.reading import earlier_tasks
from a2a_grpc.engine.replay import Replay
from a2a_grpc.errors import A2AError
from a2a_grpc.ids import new_id
from a2a_grpc.limits import RUN_AHEAD_BYTES, TURN_SECONDS, Limits
from a2a_grpc.state.fold import Fold
from a2a_grpc.state.machine import COMPLETED, FAILED, WAITING, WORKING
from a2a_grpc.state.records import Checkpoint, Said
from a2a_grpc.store.base import Head, Store

log = logging.getLogger("a2a_grpc")

_NO_CONTEXT = Context.__new__(Context)


def _ignore() -> None:
    pass


class Host(Protocol):
    """What a run needs from its engine."""

    store: Store
    limits: Limits
    committer: Committer
    active: set["Run"]  # from its start until both its handler and its writes are over
    owned: dict[str, "Run"]  # by task, from winning it
    perform: Callable[["Run"], Coroutine[Any, Any, None]]  # Run.perform, inside any telemetry


class BadOutput(Exception):
    """Something that the agent produced cannot be stored. The text is ours, so the caller may see it."""


def report_failure(agent: Agent, error: BaseException, task_id: str = "") -> str:
    """Logs an agent's exception, and gives words for the caller that reveal nothing of it."""
    reference = new_id()
    log.error("Agent %s failed; reference %s", agent.id, reference, exc_info=error, extra={"task_id": task_id})
    cause = f": {error}" if type(error) is BadOutput else ""
    return f"The agent failed{cause}. Its log has the details, under reference {reference}."


class Run:
    __slots__ = (
        "_checkpoint",
        "_handler",
        "_host",
        "_retry",
        "_started",
        "_turn_ends",
        "agent",
        "attempt",
        "context",
        "instead",
        "journal",
        "stop_reason",
    )

    def __init__(
        self, host: Host, agent: Agent, head: Head, fold: Fold, request: pb.SendMessageRequest, call: Call, answer: Any
    ) -> None:
        self._host = host
        self._handler: asyncio.Task[None] | None = None
        self._started = False
        self._turn_ends = 0.0
        self._retry: saved.Retry | None = None
        self.agent = agent
        self.attempt = 0
        self.stop_reason = ""
        self.instead: pb.Message | A2AError | None = None  # an adapter's answer in place of a task
        outbox = Outbox(head.id, head.context_id, head.size, host.limits.task_bytes)
        outbox.merges = agent.merge_chunks
        if fold.artifacts:
            outbox.number_after(fold.artifacts)
        if agent.schemas:
            outbox.check = partial(agent.schemas.check_output, skill_of(fold.history[0]))
        self.journal = Journal(host.committer, head, fold, outbox, self._journal_changed)
        self.context = Context(request, call, self, saved.restore(fold.checkpoint)[0], answer)

    def start(self) -> None:
        """Starts on the context's message: the first of a new task, or an answer."""
        journal, context = self.journal, self.context
        if journal.head.epoch:
            said = context.message.SerializeToString()
            journal.outbox.add(Said(said), len(said))
        if self.agent.retries:
            self._retry = saved.Retry.of(context.request, context.call, context.answer)
            journal.outbox.replay = Replay((), (), {})
        self._launch()

    def start_again(self, retry: saved.Retry, stored: pb.Task) -> None:
        outbox = self.journal.outbox
        self._retry, self.attempt = retry, retry.attempt
        outbox.made, outbox.named, outbox.open = retry.made, retry.named, dict.fromkeys(retry.positions)
        outbox.replay = Replay(stored.artifacts, self.journal.fold.open_artifacts, retry.positions)
        self._launch()

    def _launch(self) -> None:
        if self._retry:
            self._save(self._retry)
        self.journal.outbox.put_status(WORKING, ())
        self._host.active.add(self)
        self._handler = self._host.committer.loop.create_task(self._host.perform(self))

    async def perform(self) -> None:
        journal = self.journal
        self._started = True
        self._turn_ends = perf_counter() + TURN_SECONDS
        try:
            if self.stop_reason:
                return
            if not self.agent.defers_task:
                journal.touch()  # not before now, so that a handler which never waits is done by the first commit
                if (journal.key and not await self._host.committer.reserve(journal.key.key)) or journal.head.epoch:
                    await self.flush()  # another may win the key or the task, and then the handler must not run
            assert self.agent.run
            result = self.agent.run(self.context)
            if type(result) is not AsyncGeneratorType:
                result = await result
            if type(result) is AsyncGeneratorType:
                await self._drain(result)
            elif isinstance(result, Outcome):
                raise result
            elif result is not None:
                self._put(result)
            self._end(None)
        except BaseException as error:  # SystemExit too: no handler may take the server down
            if not self.stop_reason:
                self._end_with(error)
            elif not isinstance(error, (asyncio.CancelledError, Outcome)):
                log.warning("Agent %s failed while it was being stopped", self.agent.id, exc_info=error)
        finally:
            self._handler = None
            self._journal_changed()

    async def _drain(self, items: AsyncGenerator[object, None]) -> None:
        try:
            async for item in items:
                if self._put(item):
                    await self._pause()
        finally:
            if items.ag_frame is not None:  # type: ignore[attr-defined]
                await self._interrupt(items)

    async def _interrupt(self, items: AsyncGenerator[object, None]) -> None:
        """A generator that was stopped at a yield gets the same CancelledError as one stopped at an await."""
        try:
            if self.stop_reason:
                await items.athrow(asyncio.CancelledError(self.stop_reason))
        except StopAsyncIteration:
            pass
        finally:
            await items.aclose()

    def _put(self, item: object) -> bool:
        """Whether the agent should now pause."""
        journal = self.journal
        if self.stop_reason or journal.ended:
            self._refuse()
        outbox = journal.outbox
        # Judged without this item, so that a run whose one large result is its last act is still a single write.
        had_output, now = outbox.weight, perf_counter()
        try:
            outbox.put(item)
        except A2AError as error:
            raise BadOutput(f"its output was refused ({error})") from error
        if outbox.weight != had_output and not had_output:
            journal.offer()
            self._turn_ends = now + TURN_SECONDS
        return had_output > RUN_AHEAD_BYTES or now > self._turn_ends

    async def _pause(self) -> None:
        await (self.journal.flush() if self.journal.outbox.weight > RUN_AHEAD_BYTES else asyncio.sleep(0))
        self._turn_ends = perf_counter() + TURN_SECONDS

    def _refuse(self) -> None:
        if self.stop_reason:
            raise asyncio.CancelledError(self.stop_reason)
        raise RunEnded("this run has ended, so its Context can no longer be used")

    def _end_with(self, error: BaseException) -> None:
        while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
            error = error.exceptions[0]  # from inside a TaskGroup
        if isinstance(error, Outcome):
            try:
                self._end(error)
                return
            except Exception as failure:
                error = failure
        self._fail(report_failure(self.agent, error, self.journal.head.id))

    def _end(self, outcome: Outcome | None) -> None:
        if self.stop_reason or self.journal.ended:
            return
        journal, outbox = self.journal, self.journal.outbox
        state = outcome.state if outcome else COMPLETED
        try:
            if state == COMPLETED or state in WAITING:
                outbox.close_artifacts()
            if state in WAITING:
                if outbox.state != WORKING:
                    outbox.put_status(WORKING, ())
                self._save(None)
            if outcome:
                outbox.put_status(state, outcome.content, outcome.metadata, ends_run=True)
            else:
                outbox.put_status(state, (), ends_run=True)
        except A2AError as error:
            raise BadOutput(f"its output was refused ({error})") from error
        journal.ended = True
        journal.touch()

    def _fail(self, reason: str) -> None:
        self.journal.outbox.limit += len(reason) + 2048  # a full task still has room for why it failed
        self.journal.outbox.put_status(FAILED, (reason,), ends_run=True)
        self.journal.ended = True
        self.journal.touch()

    def _save(self, retry: saved.Retry | None) -> None:
        outbox = self.journal.outbox
        if retry and outbox.replay:
            retry.made, retry.named, retry.positions = outbox.made, outbox.named, outbox.replay.positions
        data = saved.save(self.context.state, retry)
        outbox.add(Checkpoint(data), len(data))
        self._checkpoint = data

    def stop(self, reason: str) -> None:
        """Cancels the handler. Nothing that it produces from now on is taken."""
        if not self.stop_reason:
            self.stop_reason = reason
            if self._handler and self._started:
                self._handler.cancel(reason)

    def shut_down(self) -> None:
        """Fails the task, unless the agent can be retried: then it is left for whoever finds our lease ended."""
        journal = self.journal
        if not (journal.ended or journal.lost):
            self.stop("shutdown")
            if self._retry:
                journal.outbox.add(Checkpoint(saved.moved(self._checkpoint)))
                journal.ended = True
                journal.touch()
            else:
                self._fail("The server shut down before the task was finished.")

    def _journal_changed(self) -> None:
        journal, owned, task_id = self.journal, self._host.owned, self.journal.head.id
        if journal.lost:
            self.stop("replaced")
        if journal.lost or (journal.ended and not journal.busy):
            if owned.get(task_id) is self:
                del owned[task_id]
            if self._handler is None:
                self._host.active.discard(self)
                journal.give_up()
                # Both refer back to the run. Without the cycles it is freed now, not by the collector.
                journal.on_change = _ignore
                self.context = _NO_CONTEXT
        elif journal.accepted:
            owned[task_id] = self

    # What a Context calls.

    def history(self) -> list[pb.Message]:
        return self.journal.fold.history

    async def emit(self, item: object) -> None:
        if self._put(item):
            await self._pause()

    async def set_state(self, state: pb.TaskState, content: tuple[object, ...]) -> None:
        self._put(None)
        self.journal.outbox.put_status(state, content)
        self.journal.touch()

    async def flush(self) -> None:
        await self.journal.flush()
        if self.stop_reason:
            self._refuse()

    async def checkpoint(self) -> None:
        self._put(None)
        self._save(self._retry)
        self.journal.touch()
        await self.flush()

    async def earlier_tasks(self, limit: int) -> list[pb.Task]:
        return await earlier_tasks(self._host.store, self.journal.head, limit)

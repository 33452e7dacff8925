"""One call of a handler, from a message to the task's next rest. It belongs to the engine, not to the request."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Callable, Coroutine, Mapping
from functools import partial
from time import perf_counter
from types import AsyncGeneratorType
from typing import Any, Protocol

from a2a_grpc import types as pb
from a2a_grpc.agent.agent import Agent
from a2a_grpc.agent.context import Context, RunEnded
from a2a_grpc.agent.functions import as_async
from a2a_grpc.agent.outcomes import Outcome
from a2a_grpc.agent.skills import skill_of
from a2a_grpc.auth.call import Call
from a2a_grpc.engine import saved
from a2a_grpc.engine.committer import Committer
from a2a_grpc.engine.failures import refused_output, report_failure
from a2a_grpc.engine.jobs import Jobs
from a2a_grpc.engine.journal import Journal
from a2a_grpc.engine.outbox import Outbox
from a2a_grpc.engine.reading import earlier_tasks
from a2a_grpc.engine.replay import Replay
from a2a_grpc.engine.saved import CHECKPOINT, Retry, Saved
from a2a_grpc.engine.steps import Steps
from a2a_grpc.errors import A2AError
from a2a_grpc.limits import RUN_AHEAD_BYTES, TURN_SECONDS, Limits
from a2a_grpc.protocol.fold import Fold
from a2a_grpc.protocol.machine import COMPLETED, FAILED, WAITING, WORKING
from a2a_grpc.protocol.parts import spell
from a2a_grpc.protocol.records import Said
from a2a_grpc.store.base import Head, Job, Store

log = logging.getLogger("a2a_grpc")

_NO_CONTEXT = Context.__new__(Context)


def _ignore() -> None:
    pass


class Host(Protocol):
    """What a run needs from its engine."""

    store: Store
    limits: Limits
    committer: Committer
    jobs: Jobs
    active: set["Run"]  # from its start until both its handler and its writes are over
    owned: dict[str, "Run"]  # by task, from winning it
    perform: Callable[["Run"], Coroutine[Any, Any, None]]  # Run.perform, inside any telemetry


class Run:
    __slots__ = (
        "_checkpoint", "_handler", "_host", "_retry", "_started", "_steps", "_turn_ends",
        "agent", "attempt", "carries_on", "context", "instead", "journal", "stop_reason",
    )  # fmt: skip

    def __init__(
        self, host: Host, agent: Agent, head: Head, fold: Fold, request: pb.SendMessageRequest, call: Call, answer: Any
    ) -> None:
        self._host = host
        self._handler: asyncio.Task[None] | None = None
        self._started = False
        self._turn_ends = 0.0
        self._retry: Retry | None = None
        self._steps: Steps | None = None
        self.agent = agent
        self.attempt = 0
        self.stop_reason = ""
        self.carries_on = False  # it was stopped, and another attempt will follow
        self.instead: pb.Message | A2AError | None = None  # an adapter's answer in place of a task
        outbox = Outbox(head.id, head.context_id, head.size, host.limits.task_bytes)
        outbox.merges = agent.merge_chunks
        if fold.artifacts:
            outbox.number_after(fold.artifacts)
        if agent.schemas:
            outbox.check = partial(agent.schemas.check_output, skill_of(fold.history[0]))
        self.journal = Journal(host.committer, head, fold, outbox, self._journal_changed)
        self.context = Context(request, call, self, {}, answer)

    def restore(self, notes: Mapping[str, bytes], kept: Saved) -> None:
        """Takes up what the task's earlier runs have left."""
        journal, fold, context = self.journal, self.journal.fold, self.context
        context.state, journal.has_notes = kept.state, bool(notes)
        journal.outbox.reserve(len(notes.get(CHECKPOINT, b"")))
        for name, data in notes.items() if fold.checkpoint else ():  # they are not stored as notes yet
            journal.outbox.keep(name, data)
        if kept.turn or kept.steps:
            self._steps = Steps(self, kept, self._host.limits.task_bytes)
        if (turn := kept.turn) and turn.message is not None:  # a delegate has asked, and the handler's work goes on
            context.request, context.answer = saved.with_message(turn.request, fold.history[turn.message]), turn.answer
            journal.outbox.named, journal.outbox.open = turn.named.copy(), dict.fromkeys(sorted(fold.open_artifacts))

    def start(self, message: pb.Message) -> None:
        """Starts on the first message of a new task, or on an answer."""
        journal, context, outbox, fold = self.journal, self.context, self.journal.outbox, self.journal.fold
        if journal.head.epoch:
            said = message.SerializeToString()
            outbox.add(Said(said), len(said))
        if self._steps:
            self._steps.begin(answer=len(fold.history) + (fold.status.message is not None))
        if self.agent.retries:
            self._retry = Retry.of(context.request, context.call, context.answer)
            own = filter(None, map(fold.artifact, outbox.named.values()))
            outbox.replay = Replay((), (), {each.artifact_id: len(spell(each.parts)) for each in own})
        self._launch()

    def start_again(self, retry: Retry, stored: pb.Task) -> None:
        outbox, still_open = self.journal.outbox, self.journal.fold.open_artifacts
        self._retry, self.attempt = retry, retry.attempt
        relayed = sorted(each for each in still_open if self._steps and not each.startswith(stored.id))
        outbox.made, outbox.named, outbox.open = retry.made, retry.named, dict.fromkeys([*retry.positions, *relayed])
        outbox.replay = Replay(stored.artifacts, still_open, retry.positions)
        if self._steps:
            self._steps.begin(answer=None)
        self._launch()

    def _launch(self) -> None:
        if self.agent.delegates:
            self.steps()  # now, because it takes note of the handler's output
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
            if self._steps:
                await self._conclude(None)
            else:
                self._end(None)
        except BaseException as error:  # SystemExit too: no handler may take the server down
            if not self.stop_reason:
                await self._conclude(_cause(error))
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

    def _put(self, item: object, relayed: bool = False) -> bool:
        """Whether the agent should now pause."""
        journal = self.journal
        if self.stop_reason or journal.ended:
            self._refuse()
        outbox = journal.outbox
        # Judged without this item, so that a run whose one large result is its last act is still a single write.
        had_output, now = outbox.weight, perf_counter()
        try:
            if relayed:
                outbox.relay(item)  # type: ignore[arg-type]
            elif not (self._steps and self._steps.is_repeat(item)):
                outbox.put(item)
        except A2AError as error:
            raise refused_output(error) from error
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

    async def _conclude(self, ending: BaseException | None) -> None:
        try:
            if self._steps:
                ending = await self._steps.conclude(ending)
            if ending is None or isinstance(ending, Outcome):
                self._end(ending)
                return
        except (Exception, asyncio.CancelledError) as failure:
            ending = failure
        if not self.stop_reason:
            self._fail(report_failure(self.agent, ending, self.journal.head.id))

    def _end(self, outcome: Outcome | None) -> None:
        if self.stop_reason or self.journal.ended:
            return
        outbox = self.journal.outbox
        state = outcome.state if outcome else COMPLETED
        try:
            if outcome and outcome.asker:
                self._suspend_turn()
            elif state == COMPLETED or state in WAITING:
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
            raise refused_output(error) from error
        self._finish()

    def _suspend_turn(self) -> None:
        """The next run gets the same message, and adds to the artifacts that are open."""
        turn, context = self.steps().turn, self.context
        turn.named = self.journal.outbox.named
        if turn.message is None:
            ids = [message.message_id for message in self.journal.fold.history]
            turn.message = len(ids) - 1 - ids[::-1].index(context.message.message_id)
            turn.request, turn.answer = saved.without_message(context.request), context.answer

    def _fail(self, reason: str) -> None:
        self.journal.outbox.limit += len(reason) + 2048  # a full task still has room for why it failed
        self.journal.outbox.put_status(FAILED, (reason,), ends_run=True)
        self._finish()

    def _finish(self) -> None:
        journal = self.journal
        if self._steps and self._steps.need_tending(parked=journal.outbox.state in WAITING):
            journal.job = Job(journal.head.id, 0, self.agent.id, self._host.committer.owner)
        journal.ended = True
        journal.touch()

    def _save(self, retry: Retry | None) -> None:
        journal, outbox = self.journal, self.journal.outbox
        if retry and outbox.replay:
            retry.made, retry.named, retry.positions = outbox.made, outbox.named, outbox.replay.positions
        data = saved.checkpoint(self.context.state, retry, self._steps.checkpoint() if self._steps else None)
        outbox.reserve(len(data or b""))
        if data or journal.has_notes or outbox.notes:
            outbox.keep(CHECKPOINT, data)
        self._checkpoint = data or b""

    def stop(self, reason: str, *, carries_on: bool = False) -> None:
        """Cancels the handler. Nothing that it produces from now on is taken."""
        if not self.stop_reason:
            self.stop_reason, self.carries_on = reason, carries_on
            if self._steps:
                self._steps.stop()
            if self._handler and self._started:
                self._handler.cancel(reason)

    def shut_down(self) -> None:
        """Fails the task, unless the agent can be retried: then it is left for whoever finds our lease ended."""
        journal = self.journal
        if not (journal.ended or journal.lost):
            self.stop("shutdown", carries_on=bool(self._retry))
            if self._retry:
                journal.outbox.keep(CHECKPOINT, saved.moved(self._checkpoint))
                journal.ended = True
                journal.touch()
            else:
                self._fail("The server shut down before the task was finished.")

    def _journal_changed(self) -> None:
        journal, owned, task_id = self.journal, self._host.owned, self.journal.head.id
        if journal.lost:
            self.stop("replaced", carries_on=True)
        elif journal.job and not journal.busy:
            assert self._steps
            self._host.jobs.start(journal.job, self.context.call, self._steps.children)
            journal.job = None
        if journal.lost or (journal.ended and not journal.busy):
            if owned.get(task_id) is self:
                del owned[task_id]
            if self._handler is None:
                self._host.active.discard(self)
                journal.give_up()
                # Both refer back to the run. Without the cycles it is freed now, not by the collector.
                journal.on_change = _ignore
                self.context, self._steps = _NO_CONTEXT, None
        elif journal.accepted:
            owned[task_id] = self

    # What a Context calls.

    def history(self) -> list[pb.Message]:
        history, index = self.journal.fold.history, self._steps.turn.message if self._steps else None
        return history if index is None else history[: index + 1]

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

    async def step(self, name: str, function: Callable[[], Any]) -> Any:
        if not (isinstance(name, str) and callable(function)):
            raise TypeError('ctx.step takes a name and a function, as in ctx.step("plan", lambda: model(order))')
        return await self.steps().call(name, as_async(function))

    async def earlier_tasks(self, limit: int) -> list[pb.Task]:
        return await earlier_tasks(self._host.store, self.journal.head, limit)

    # What steps and delegates call.

    def steps(self) -> Steps:
        self._put(None)
        if self._steps is None:
            self._steps = Steps(self, Saved(), self._host.limits.task_bytes)
        return self._steps

    @property
    def id(self) -> str:
        """The same in each attempt. The ids of messages to delegates are made from it, so it must never change."""
        fold = self.journal.fold
        said = sum(message.role == pb.ROLE_USER for message in fold.history)
        return f"{self.journal.head.id} {said} {fold.last_said.message_id}"

    def keep(self, name: str, data: bytes | None) -> None:
        """Changes a note with the next write, unless the run is over."""
        if not (self.stop_reason or self.journal.ended):
            self.journal.outbox.keep(name, data)
            self.journal.touch()

    def in_handler(self) -> bool:
        return asyncio.current_task() is self._handler

    async def relay(self, update: pb.TaskArtifactUpdateEvent) -> None:
        if self._put(update, relayed=True):
            await self._pause()


def _cause(error: BaseException) -> BaseException:
    """What a TaskGroup's exceptions come to. Of several questions one is shown, and the others come up again."""
    if not isinstance(error, BaseExceptionGroup):
        return error
    causes = [_cause(each) for each in error.exceptions]
    if questions := [each for each in causes if isinstance(each, Outcome) and each.state in WAITING]:
        causes = [each for each in causes if each not in questions] or [max(questions, key=lambda q: bool(q.asker))]
    return causes[0] if len(causes) == 1 else error

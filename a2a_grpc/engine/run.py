"""One call of a handler, from a message to the task's next rest. It belongs to the engine, not to the request."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Callable, Collection, Coroutine, Mapping
from concurrent.futures import CancelledError
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from math import isnan
from time import perf_counter
from types import AsyncGeneratorType
from typing import Any, NoReturn, Protocol, TypeVar

from a2a_grpc import types as pb
from a2a_grpc.agent.agent import Agent
from a2a_grpc.agent.content import narrow
from a2a_grpc.agent.context import Context, RunEnded
from a2a_grpc.agent.conversation import Conversation
from a2a_grpc.agent.functions import running_loop, use_spare_threads
from a2a_grpc.agent.outcomes import Outcome
from a2a_grpc.agent.schemas import ANSWER_CLASS
from a2a_grpc.agent.skills import skill_of
from a2a_grpc.auth.call import Call
from a2a_grpc.engine.checkpoints import Checkpoints
from a2a_grpc.engine.commit import Committer
from a2a_grpc.engine.failures import Unmatched, refused_output, report_failure
from a2a_grpc.engine.jobs import Jobs
from a2a_grpc.engine.journal import Journal
from a2a_grpc.engine.mailbox import Mailbox
from a2a_grpc.engine.output import Outbox
from a2a_grpc.engine.pacing import Iterations, Pacer
from a2a_grpc.engine.phases import CLOSING, DEFERRED, MOVES, NEW, OPENING, OVER, RUNNING, Phase
from a2a_grpc.engine.reading import earlier_tasks, fill
from a2a_grpc.engine.steps.repeats import put_back
from a2a_grpc.engine.steps.saved import GIVEN, QUEUED, Queued, Retry, Saved, dump
from a2a_grpc.engine.steps.steps import Steps
from a2a_grpc.errors import A2AError, TooLarge
from a2a_grpc.limits import CONVERSATION_BYTES, RUN_AHEAD_BYTES, SLICE_SECONDS, Limits
from a2a_grpc.protocol.fold import Fold, Snapshot
from a2a_grpc.protocol.machine import AT_REST, AUTH_REQUIRED, COMPLETED, FAILED, WAITING, WORKING, state_name
from a2a_grpc.protocol.records import Received, Status
from a2a_grpc.protocol.wire.protojson import loads
from a2a_grpc.store.base import LETTER, LISTENING, Head, Job, Remembered, RetryKey, Store, StoreDown, Webhook, Write

log = logging.getLogger("a2a_grpc")

T = TypeVar("T")

_NO_CONTEXT = Context.__new__(Context)
# The reason for stopping a handler whose delegate has asked a question.
_PARKED = "parked"
_STATE = "ctx.conversation.state"
_STARTED = AT_REST | {WORKING}


class Host(Protocol):
    """What a run needs from its engine."""

    store: Store
    limits: Limits
    committer: Committer
    pacer: Pacer
    iterations: Iterations
    jobs: Jobs
    active: set["HandlerRun"]  # from its start until both its handler and its writes are over
    owned: dict[str, "HandlerRun"]  # by task, from winning it
    deferred: int  # how many are in that phase
    around_runs: list[Callable[["HandlerRun"], AbstractContextManager[object]]]
    on_failure: list[Callable[[str, BaseException], object]]

    def give_up(self, task_id: str, epoch: int, error: A2AError) -> None: ...
    def interrupted(self, head: Head, cause: str) -> None: ...


class HandlerRun:
    """Only its own methods change its phase."""

    __slots__ = (
        "_checkpoints", "_conversation", "_given", "_handler", "_host", "_iteration", "_journal", "_outbox", "_past",
        "_reply", "_slice_ends", "_steps", "_stored", "_timer", "agent", "attempt", "carries_on", "context",
        "declined_with", "error_type", "mailbox", "on_leave", "phase", "retry_key", "stop_reason",
    )  # fmt: skip

    def __init__(
        self, host: Host, agent: Agent, head: Head, fold: Fold, request: pb.SendMessageRequest, call: Call, answer: Any
    ) -> None:
        self._host, self.agent, self.phase = host, agent, NEW
        self._handler: asyncio.Task[None] | None = None
        self._reply: asyncio.Future[Snapshot | None] | None = None
        self._slice_ends = 0.0  # until the handler's task has begun
        self._iteration: int | None = None  # of the loop, in which the handler was last known to be running
        self._checkpoints: Checkpoints | None = None
        self._steps: Steps | None = None
        self._conversation: Conversation | None = None
        self._past: bytes | None = None  # shown in place of the conversation's state
        self._stored: Queued | Retry | None = None  # what it is made from, if not a request at hand
        self._timer: asyncio.TimerHandle | None = None
        self.mailbox: Mailbox | None = None
        self.on_leave: Callable[[], None] | None = None
        self.attempt, self.stop_reason, self._given = 0, "", 0
        self.error_type: type[BaseException] | None = None  # of what made it fail
        self.carries_on = False  # it was stopped, and another attempt will follow
        self.retry_key: RetryKey | None = None
        self.declined_with: pb.Message | A2AError | None = None  # an adapter's answer in place of a task
        self._outbox = outbox = Outbox(head.id, head.context_id, head.size, host.limits.task_bytes, agent.merge_chunks)
        if fold.artifacts:
            outbox.go_on_from(fold)
        if agent.schemas:
            outbox.check = partial(agent.schemas.check_output, skill := skill_of(fold.history[0]))
            outbox.models = agent.schemas.output_models.get(skill)
        self._journal = Journal(self, host.committer, host.pacer if agent.merge_chunks else None, head, fold, outbox)
        self.context = agent.context_type(request, call, self, {}, answer)

    @property
    def head(self) -> Head:
        """The task as of the run's last write. Before the first, its epoch is 0 if the task is new."""
        return self._journal.head

    @property
    def fold(self) -> Fold:
        return self._journal.fold

    @property
    def state(self) -> pb.TaskState:
        """The latest that the run has given the task."""
        return self._outbox.state

    @property
    def won(self) -> bool:
        """Whether its first write was stored."""
        return not self._journal.is_first

    @property
    def closed(self) -> bool:
        """Whether it came to an end of its own, stored or not."""
        return self._outbox.is_closed

    @property
    def outcome(self) -> str:
        """How it ended, for telemetry."""
        return state_name(self.state).lower() if self.stop_reason in ("", _PARKED) else self.stop_reason

    def on_first_chunk(self, observe: Callable[[], object]) -> None:
        self._outbox.on_first_chunk = observe

    def _enter(self, phase: Phase) -> None:
        assert phase in MOVES[self.phase], f"a run cannot go from {self.phase.name} to {phase.name}"
        if self.agent.defers_task:
            self._host.deferred += (phase is DEFERRED) - (self.phase is DEFERRED)
        self.phase = phase

    # Starting.

    def remember(self, conversation: Remembered) -> None:
        self._journal.remembered = conversation

    def restore(self, notes: Mapping[str, bytes], kept: Saved, stored: Queued | Retry | None = None) -> None:
        """Takes up what the task's earlier runs have left."""
        self._stored, self._given = stored, int(notes.get(GIVEN, 0))
        self._saving().restore(notes, kept, self.context)
        if kept.turn or kept.steps:
            self._steps = self._new_steps(kept)
        if LISTENING in notes or f"{LETTER}0" in notes:
            self.mailbox = Mailbox(self, self._host.store, notes)
            read = stored.received if isinstance(stored, Retry) else 0
            self.mailbox.go_on(read, self._steps.received() if self._steps else ())

    def start(
        self, message: pb.Message, key: RetryKey | None, webhook: Webhook | None, *, to_rest: bool
    ) -> asyncio.Future[Snapshot | None]:
        """Starts on the first message of a new task, or on an answer.

        The future gives the task once the first write is stored or, with `to_rest`, once it comes to rest. It gives
        None if the run ends without that.
        """
        journal, fold = self._journal, self._journal.fold
        self.retry_key, journal.key, journal.webhook, journal.shows_opening = key, key, webhook, not to_rest
        if journal.head.epoch:
            received = message.SerializeToString(deterministic=True)
            self._outbox.add(Received(received), len(received))
        return self._begin(len(fold.history) + (fold.status.message is not None) if self._steps else 0)

    def start_stored(self) -> asyncio.Future[Snapshot | None]:
        """Starts on a message that has waited in the queue, or as another attempt after a crash."""
        if isinstance(self._stored, Retry):
            return self._start_again(self._stored)
        self._outbox.keep(QUEUED, None)
        return self._begin(len(self.fold.history) - 1 if self._steps else 0)

    def _begin(self, place_in_history: int) -> asyncio.Future[Snapshot | None]:
        if self._journal.fold.artifacts and not (self._steps and self._steps.turn.message is not None):
            self._given = len(self.fold.artifacts)
            if self.agent.retries or self.agent.delegates:  # another run may be for the same message
                self._outbox.keep(GIVEN, b"%d" % self._given)
        if self._steps:
            self._steps.begin(answer=place_in_history)
        if self.agent.retries:
            self._saving().begin_attempts(self.context)
        return self._launch()

    def _start_again(self, retry: Retry) -> asyncio.Future[Snapshot | None]:
        self.attempt = retry.attempt
        self._saving().attempt_again(retry, self.task(), relays=self._steps is not None)
        if self._steps:
            self._steps.begin(answer=None)
        return self._launch()

    def _launch(self) -> asyncio.Future[Snapshot | None]:
        host, agent = self._host, self.agent
        if agent.delegates:
            self.steps().show_conversation("")  # made now, because it takes note of the handler's output
        if agent.retries:
            self._save()
        self._outbox.put_status(WORKING, ())
        self._enter(DEFERRED if agent.defers_task else OPENING)
        host.active.add(self)
        self._handler = host.committer.loop.create_task(self._observed() if host.around_runs else self.perform())
        if agent.timeout:
            self._timer = host.committer.loop.call_later(agent.timeout, self._time_out)
        self._reply = reply = host.committer.loop.create_future()
        return reply

    # Driving the handler.

    async def _observed(self) -> None:
        with ExitStack() as stack:
            for around in self._host.around_runs:
                stack.enter_context(around(self))
            await self.perform()

    async def perform(self) -> None:
        self._slice_ends = perf_counter() + SLICE_SECONDS
        try:
            if self.stop_reason:
                return
            if self.phase is OPENING:
                self._journal.write()  # not before now, so that a handler which never waits is done by the first commit
                key = self.retry_key
                if (key and not await self._host.committer.reserve(key.key)) or self._journal.head.epoch:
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
            winds_up = (self._steps or self.mailbox) and not self.stop_reason
            self._end_with(await self._wind_up(None) if winds_up else None)
        except BaseException as error:  # SystemExit too: no handler may take the server down
            if not self.stop_reason:
                await self._conclude(_cause(error))
            elif not isinstance(error, (asyncio.CancelledError, Outcome)):
                log.warning("Agent %s failed while it was being stopped", self.agent.id, exc_info=error)
        finally:
            self._handler = None
            if self.phase is OVER:
                self._leave()

    async def _conclude(self, ending: BaseException) -> None:
        try:
            self._end_with(await self._wind_up(ending))
        except asyncio.CancelledError as error:
            self._end_with(error)

    async def _wind_up(self, ending: BaseException | None) -> BaseException | None:
        """Sees to the run's steps and its mailbox, and gives what it then ends with."""
        if self._steps:
            ending = await self._steps.conclude(ending)
        if self.mailbox and self.phase < CLOSING:
            self._outbox.put_letters(await self.mailbox.close(), self.mailbox.read)
        return ending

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

    def _put(self, item: Any, relayed: bool = False) -> bool:
        """Whether the agent should now pause."""
        if self.phase >= CLOSING:
            self._refuse()
        outbox = self._outbox
        # Judged without this item, so that a run whose one large result is its last act is still a single write.
        had_output, now = outbox.weight, perf_counter()
        try:
            if outbox.models and type(item) is not str:  # before a step can store the item
                item = narrow(outbox.models, item)
            if relayed:
                outbox.relay(item)
            elif not (self._steps and self._steps.is_repeat(item)):
                outbox.put(item)
        except A2AError as error:
            raise refused_output(error) from error
        if outbox.weight != had_output and not had_output:
            self._journal.write_output()
            self._slice_ends = now + SLICE_SECONDS
        elif len(outbox.records) > 1:
            self._journal.stop_gathering()
        return had_output > RUN_AHEAD_BYTES or (now > self._slice_ends and self._next_slice(now))

    def _next_slice(self, now: float) -> bool:
        """Begins one, and gives whether the handler may have kept the loop to itself all through the last."""
        last, self._iteration, self._slice_ends = self._iteration, self._host.iterations.current(), now + SLICE_SECONDS
        return last is None or last == self._iteration

    async def _pause(self) -> None:
        await (self._journal.flush() if self._outbox.weight > RUN_AHEAD_BYTES else asyncio.sleep(0))
        self._next_slice(perf_counter())

    def _refuse(self) -> NoReturn:
        if self.stop_reason:
            raise asyncio.CancelledError(self.stop_reason)
        raise RunEnded("this run has ended, so its Context can no longer be used")

    # Ending.

    def _end_with(self, ending: BaseException | None, *, suspends: bool = False) -> None:
        if self.phase >= CLOSING:
            return
        if ending is not None and not isinstance(ending, Outcome):
            self.fail(ending)
            return
        outbox, state = self._outbox, ending.state if ending else COMPLETED
        try:
            if self._conversation:
                self._save_conversation(self._conversation, midway=suspends)
            if suspends:
                if self._conversation:
                    self.steps().keep_seen()
                self._saving().suspend(self.steps().turn, self.context)
                if self.mailbox:
                    outbox.keep(LISTENING, None)  # the next run receives the same messages
            elif state == COMPLETED or state in WAITING:
                outbox.close_artifacts(completes=state == COMPLETED)
            if state in WAITING:
                if outbox.state != WORKING:
                    outbox.put_status(WORKING, ())
                self._save(parks=True)
                if ending and ending.answer_class:
                    outbox.keep(ANSWER_CLASS, ending.answer_class.encode())
            content, metadata = (ending.content, ending.metadata) if ending else ((), None)
            if content and state == COMPLETED:
                content = outbox.checked_closing(content)
            outbox.put_status(state, content, metadata, ends_run=True)
        except Exception as error:
            self.fail(refused_output(error) if isinstance(error, A2AError) else error)
        else:
            self._close()

    def fail(self, error: BaseException | str) -> None:
        """Ends the task with these words, or with a reference to the exception in the log."""
        reason = error if isinstance(error, str) else report_failure(self.agent, error, self.head.id)
        if not isinstance(error, str):
            self.error_type = type(error)
            for observe in self._host.on_failure:
                observe(self.head.id, error)
        self._outbox.limit += len(reason) + 2048  # a full task still has room for why it failed
        self._outbox.put_status(FAILED, (reason,), ends_run=True)
        self._close()

    def _close(self) -> None:
        outbox, steps = self._outbox, self._steps
        if steps and outbox.state in AT_REST and steps.need_tending(parked=outbox.state in WAITING):
            self._journal.job = Job(self.head.id, 0, self.agent.id, self._host.committer.owner)
        outbox.is_closed = True
        self._enter(CLOSING)
        self._journal.write()

    def _stop_handler(self, reason: str, *, carries_on: bool = False) -> None:
        if not self.stop_reason:
            self.stop_reason, self.carries_on = reason, carries_on
            if self._steps:
                self._steps.stop()
            if self._handler and self._slice_ends:
                self._handler.cancel(reason)

    def suspend(self, question: Exception) -> None:
        """Parks the task on a delegate's question, and only then unwinds the handler, so that none of that is kept."""
        self._end_with(question, suspends=True)
        self._stop_handler(_PARKED)

    def _time_out(self) -> None:
        if self.phase < CLOSING:
            self._stop_handler("timeout")
            self.fail(f"The agent did not finish within its timeout of {self.agent.timeout:g} seconds.")
        elif self._handler and not self.stop_reason:  # an adapter's code goes on after its last event, and holds a slot
            self._handler.cancel("timeout")

    def shut_down(self) -> None:
        """Fails the task, unless the agent can be retried: then it is left for whoever finds our lease ended."""
        if self.phase < CLOSING:
            self._stop_handler("shutdown", carries_on=bool(self.agent.retries))
            if self.agent.retries:
                self._saving().move()
                self._close()
            else:
                self.fail("The server shut down before the task was finished.")

    def lose(self, reason: str = "replaced", *, carries_on: bool = True) -> None:
        """The task is in other hands."""
        if self.phase is not OVER:
            self._stop_handler(reason, carries_on=carries_on)
            self._finish()

    def abandon(self, error: A2AError) -> None:
        """One of its writes cannot be stored."""
        if self.won or self._stored is not None:
            self._host.give_up(self.head.id, self.head.epoch - (not self.won), error)
        elif self._reply is not None and not self._reply.done():
            self._reply.set_exception(error)
        self.lose("failed", carries_on=False)

    def written(self, write: Write, *, is_first: bool, is_last: bool) -> None:
        if self._reply is not None and (self._journal.shows_opening or write.head.state in AT_REST):
            self._answer(write.snapshot)
        if is_last:
            if write.job and self._steps:
                self._host.jobs.start(write.job, self.context.call, self._steps.children)
            if self.stop_reason in ("timeout", "shutdown") and not self.carries_on:
                self._host.interrupted(write.head, self.stop_reason)
            self._finish()
        elif is_first:
            self._host.owned[write.head.id] = self
            if self.attempt:
                log.info("A task of agent %s is run again after a stop", self.agent.id, extra={"task_id": self.head.id})
            if self.phase is OPENING:
                self._enter(RUNNING)

    def stall(self) -> None:
        """The store is down, and the caller should not be kept waiting for the first write."""
        if self._reply is not None and not self._reply.done() and not self.won:
            self._reply.set_exception(StoreDown())

    def _finish(self) -> None:
        self._enter(OVER)
        self._journal.close()
        self._answer(None)  # a caller who still waits has to follow the task in the store
        if (owned := self._host.owned).get(task_id := self._journal.head.id) is self:
            del owned[task_id]
        if self._handler is None:
            self._leave()

    def _leave(self) -> None:
        self._host.active.discard(self)
        # They refer back to the run. Without the cycles it is freed now, not by the collector.
        self.context, self._steps, self._conversation, self.mailbox = _NO_CONTEXT, None, None, None
        if self._timer:
            self._timer.cancel()
        if self.on_leave:
            on_leave, self.on_leave = self.on_leave, None
            on_leave()

    def _answer(self, snapshot: Snapshot | None) -> None:
        reply, self._reply = self._reply, None
        if reply is not None and not reply.done():
            reply.set_result(snapshot)

    def _saving(self) -> Checkpoints:
        self._checkpoints = self._checkpoints or Checkpoints(self._journal)
        return self._checkpoints

    def _save(self, *, parks: bool = False) -> None:
        self._outbox.show_drafts()
        state, turn = self._steps.checkpoint() if self._steps else (self.context.state, None)
        self._saving().save(state, turn, self.mailbox.read if self.mailbox else 0, parks=parks)

    def _save_conversation(self, conversation: Conversation, *, midway: bool) -> None:
        if midway and self._steps and self._steps.is_on_way_back:
            return
        if self._past:  # the handler ends without having come back to the call that asked
            self.show_conversation(may_be_new=True)
        journal, data = self._journal, dump(conversation.state, _STATE)
        if len(data) > CONVERSATION_BYTES:
            raise TooLarge(f"is larger than the limit of {CONVERSATION_BYTES} bytes", field=_STATE)
        if data != self._remembered():
            journal.conversation = data
            self._outbox.mark()

    def _new_steps(self, kept: Saved) -> Steps:
        return Steps(self, kept, self._host.limits.task_bytes, retries=bool(self.agent.retries))

    # What a Context calls.

    def history(self) -> list[pb.Message]:
        history, index = self.fold.history, self._steps.turn.message if self._steps else None
        return history if index is None else history[: index + 1]

    def earlier_output(self) -> list[pb.Artifact]:
        return list(filter(None, map(self.fold.artifact, list(self.fold.artifacts)[: self._given])))

    async def emit(self, item: object) -> None:
        if self._put(item):
            await self._pause()

    async def set_state(self, state: pb.TaskState, content: tuple[object, ...]) -> None:
        self._put(None)
        self._mail().set_open(state == AUTH_REQUIRED or self._mail().is_wanted)
        self._outbox.put_status(state, content)
        self._journal.write()

    async def listen(self) -> None:
        self._put(None)
        await self._mail().listen()

    async def receive(self, timeout: float | None) -> pb.Message | None:
        if timeout is not None and (not isinstance(timeout, (int, float)) or isnan(timeout)):
            raise ValueError(f"timeout must be a number of seconds or None, not {timeout!r}")
        self._put(None)
        if (letter := await self._mail().receive(timeout)) and self._steps:
            self._steps.note_received(letter[0])
        return letter[1] if letter else None

    def _mail(self) -> Mailbox:
        self.mailbox = self.mailbox or Mailbox(self, self._host.store, {})
        return self.mailbox

    def conversation(self) -> Conversation:
        kind = self.agent.context_type.conversation_type
        self._conversation = self._conversation or kind(self, loads(self._past or self._remembered()))
        return self._conversation

    def _remembered(self) -> bytes:
        return self._journal.conversation or self._journal.remembered.data or b"{}"

    async def flush(self) -> None:
        await self._journal.flush()
        if self.stop_reason:
            self._refuse()

    async def checkpoint(self) -> None:
        self._put(None)
        self._save()
        if self._conversation:
            self._save_conversation(self._conversation, midway=True)
        if self._outbox.records:
            self._journal.write()
        await self.flush()

    async def step(self, name: str, function: Callable[[], Any]) -> Any:
        if not (isinstance(name, str) and callable(function)):
            raise TypeError('ctx.step takes a name and a function, as in ctx.step("plan", lambda: model(order))')
        return await self.steps().call(name, function)

    async def earlier_tasks(self, limit: int, states: Collection[int] = _STARTED) -> list[pb.Task]:
        if not isinstance(limit, int) or limit < 0:
            raise ValueError(f"limit must be a whole number, zero or more, not {limit!r}")
        return await earlier_tasks(self._host.store, self.head, limit, states)

    def wait_in_thread(self, work: Coroutine[Any, Any, T]) -> T:
        """Has the loop do the work, which is stopped when the handler is, and blocks until it is over."""

        async def as_part_of_handler() -> T:
            if (handler := self._handler) is None or self.stop_reason:
                work.close()
                self._refuse()
            use_spare_threads()
            task = asyncio.create_task(work)
            await asyncio.wait([task, handler], return_when=asyncio.FIRST_COMPLETED)
            task.cancel()
            return await task

        loop = self._host.committer.loop
        if running_loop() is loop:
            work.close()
            raise RuntimeError("this would block the event loop that it waits for; in async code, use await")
        try:
            return asyncio.run_coroutine_threadsafe(as_part_of_handler(), loop).result()
        except CancelledError:  # which, unlike asyncio's, an `except Exception` would swallow
            raise asyncio.CancelledError(self.stop_reason) from None

    # What steps and delegates call.

    @property
    def id(self) -> str:
        """The same in each attempt. The ids of messages to delegates are made from it, so it must never change."""
        received = sum(message.role == pb.ROLE_USER for message in self.fold.history)
        return f"{self.head.id} {received} {self.fold.last_received.message_id}"

    def steps(self) -> Steps:
        self._put(None)
        self._steps = self._steps or self._new_steps(Saved())
        return self._steps

    def keep(self, name: str, data: bytes | None) -> None:
        """Changes a note with the next write, unless the run is over."""
        if self.phase < CLOSING:
            self._outbox.keep(name, data)
            self._journal.write()

    def show_conversation(self, past: bytes | None = None, *, may_be_new: bool = False) -> bytes:
        """Puts an earlier state, or else the real one, in place of the handler's, whose changes `may_be_new`."""
        shown, real = self._past, self._remembered()
        if self._conversation and (shown or not may_be_new):
            if shown and may_be_new and self._conversation.state not in (loads(shown), loads(real)):
                raise Unmatched(f"it made a new change to {_STATE} on its way back to the call that asked", keyed=True)
            put_back(self._conversation.state, loads(past or real), exactly=True)
        self._past = past
        return real

    def conversation_mark(self) -> object:
        """Differs once the state does. An agent without retries or delegates skips no step whose change is unsaved."""
        if not (self.agent.retries or self.agent.delegates):
            return None
        return dump(self.conversation().state, _STATE) if self._conversation else self._past or self._remembered()

    def in_handler(self) -> bool:
        return asyncio.current_task() is self._handler

    async def relay(self, update: pb.TaskArtifactUpdateEvent) -> None:
        if self._put(update, relayed=True):
            await self._pause()

    # What an adapter calls. Its agent has `defers_task` set, so nothing is stored until it opens the task.

    def task(self) -> pb.Task:
        return fill(pb.Task(), self.fold.snapshot(self.head.seq))

    def answered_task(self) -> pb.Task | None:
        """The task as it was before the message that the run is for. None if that is its first."""
        if not isinstance(queued := self._stored, Queued):
            return self.task() if self.head.epoch else None
        if queued.answers is None:
            return None
        task = self.task()
        task.history.pop()
        task.status.state = queued.answers
        if queued.has_question:
            task.status.message.CopyFrom(task.history.pop())
        return task

    def open(self) -> None:
        """There will be a task. Does nothing after the first time."""
        if self.phase is DEFERRED:
            self._enter(OPENING)
            self._journal.write()

    def publish(self, event: pb.TaskArtifactUpdateEvent | Status) -> None:
        """Adds a ready-made event. A status that ends the run closes it."""
        if not isinstance(event, Status):
            self._outbox.put(event)
        else:
            self._outbox.add_status(event)
            if event.ends_run:
                self._close()
        self.open()
        self._journal.write()

    def decline(self, reply: pb.Message | A2AError, outcome: pb.TaskState) -> None:
        """Gives the caller this in place of a task."""
        self.declined_with, self._outbox.state = reply, outcome
        self._finish()

    async def stored(self) -> None:
        """Like `flush`, but it does not raise for a run that has been stopped."""
        await self._journal.flush()

    async def stop_if_repeated(self) -> None:
        """Raises CancelledError if an earlier copy of the request has been stored."""
        if self.retry_key and await self._host.store.find_key(self.retry_key.key):
            self.lose()
            self._refuse()


def _cause(error: BaseException) -> BaseException:
    """What a TaskGroup's exceptions come to. Of several questions the first is shown."""
    if not isinstance(error, BaseExceptionGroup):
        return error
    causes = [_cause(each) for each in error.exceptions]
    questions: list[BaseException] = [each for each in causes if isinstance(each, Outcome) and each.state in WAITING]
    causes = [each for each in causes if each not in questions] or questions[:1]
    return causes[0] if len(causes) == 1 else error

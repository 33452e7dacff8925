"""Starts, answers, follows and cancels tasks."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from itertools import chain
from typing import Any

from a2a_grpc import types as pb
from a2a_grpc.agent.agent import Agent
from a2a_grpc.agent.content import to_message
from a2a_grpc.agent.schemas import ANSWER_CLASS, read_answer
from a2a_grpc.auth.call import Call, agent_of
from a2a_grpc.engine.commit import Committer, OneWrite
from a2a_grpc.engine.jobs import Jobs
from a2a_grpc.engine.pacing import Iterations, Pacer
from a2a_grpc.engine.phases import CLOSING
from a2a_grpc.engine.queue import Entry, Queue
from a2a_grpc.engine.reading import current, fill, find, read_notes
from a2a_grpc.engine.run import HandlerRun
from a2a_grpc.engine.scheduler import REMINDER_SECONDS, RETRY_SECONDS
from a2a_grpc.engine.steps.saved import CHECKPOINT, QUEUED, Queued, Saved, with_message
from a2a_grpc.engine.streams import EventStream, Feeds, TaskStream
from a2a_grpc.errors import (
    A2AError,
    InvalidParams,
    NotAccepted,
    Overloaded,
    TaskNotCancelable,
    TooLarge,
    Unavailable,
    UnsupportedOperation,
)
from a2a_grpc.limits import EVENT_BYTES, Limits
from a2a_grpc.protocol.bulk import off_loop_if_large, task_limit
from a2a_grpc.protocol.fold import Fold, Snapshot
from a2a_grpc.protocol.ids import new_id, now
from a2a_grpc.protocol.machine import AT_REST, CANCELED, FAILED, SUBMITTED, TERMINAL, WAITING, state_name
from a2a_grpc.protocol.records import Received, Record, Status, decode, encode
from a2a_grpc.store.base import Fence, Head, RetryKey, Store, Stored, StoreDown, Webhook, Write

log = logging.getLogger("a2a_grpc")

# For stopped handlers to clean up at shutdown, and for their last writes.
_SETTLE_SECONDS = 3.0


class Submission:
    """A message on its way in."""

    __slots__ = ("agent", "call", "history_length", "key", "message", "request", "surcharge", "waits", "webhook")

    def __init__(self, agent: Agent, request: pb.SendMessageRequest, call: Call) -> None:
        self.agent, self.request, self.message, self.call = agent, request, request.message, call
        self.waits = True  # for the task's next rest, and not only until it is stored
        self.history_length: int | None = None
        self.surcharge = 0  # what the message's values count for against the task's limit
        self.key: RetryKey | None = None  # the engine fills in the task id of these two
        self.webhook: Webhook | None = None


class RunsByCaller(set[HandlerRun]):
    """Stands in for the engine's set of runs when callers have a limit, so that nothing is counted otherwise."""

    def __init__(self, limit: int) -> None:
        super().__init__()
        self._limit = limit
        self._counts: Counter[str] = Counter()

    def check(self, caller: str) -> None:
        if self._counts[caller] >= self._limit:
            complaint = f"the limit for one caller is {self._limit} running tasks"
            raise Overloaded(complaint, retry_after=1).by("max-caller-runs")

    def add(self, run: HandlerRun) -> None:
        self._counts[run.context.call.caller()] += 1
        super().add(run)

    def discard(self, run: object) -> None:
        if isinstance(run, HandlerRun) and run in self:
            self.remove(run)
            self._counts[caller := run.context.call.caller()] -= 1
            if not self._counts[caller]:
                del self._counts[caller]


class Engine:
    def __init__(self, agents: Mapping[str, Agent], store: Store, limits: Limits) -> None:
        self.agents, self.store, self.limits = agents, store, limits
        self.committer = Committer(store, new_id(), self, limits.chunk_delay)
        self.feeds = Feeds(store, limits.streams)
        self._by_caller = RunsByCaller(limits.caller_runs) if limits.caller_runs else None
        self.active: set[HandlerRun] = set() if self._by_caller is None else self._by_caller
        self.owned: dict[str, HandlerRun] = {}
        self.deferred, self.pacer, self.iterations = 0, Pacer(), Iterations()
        self.around_runs: list[Callable[[HandlerRun], AbstractContextManager[object]]] = []
        self.on_interruption: list[Callable[[str, str], object]] = []  # given the agent's id and the cause
        self.on_failure: list[Callable[[str, BaseException], object]] = []  # given the task's id and the exception
        self.jobs = Jobs(agents, store, limits, self.committer.owner)
        self.queue = Queue(self)
        self._failing: set[asyncio.Task[None]] = set()
        self.accepting = self.drained = False
        self.hurried = False  # cuts a drain's grace period short

    @property
    def unstored(self) -> int:
        """Runs that wait for their first commit. In an outage they hold up nobody: new tasks are refused for that."""
        runs = max(len(self.active) - len(self.owned) - self.deferred, 0)
        return runs + self.queue.unstored if self.committer.healthy else 0

    async def send(self, submission: Submission) -> Snapshot | pb.Message:
        run, wait = await self._prepare(submission), submission.waits
        if not isinstance(run, str):
            opening = None if wait or run.head.epoch else run.fold.snapshot(0)
            if snapshot := await _start(run, submission, to_rest=wait):
                return opening or snapshot
            if run.declined_with is not None:
                return _direct(run.declined_with)
            task_id = run.head.id if run.won else await self._winner(submission, run)
        else:
            task_id = run
        scope = submission.call.scope
        return await self._result(scope, task_id) if wait else current(await find(self.store, scope, task_id))

    async def stream(self, submission: Submission) -> EventStream:
        """The task, and its events until this run ends."""
        run, history_length = await self._prepare(submission), submission.history_length
        if not isinstance(run, str):
            stream = self.feeds.open(run.head.id, one_run=True)
            try:
                opening = None if run.head.epoch else run.fold.snapshot(0)
                if snapshot := await _start(run, submission, to_rest=False):
                    return _opened(stream, opening or snapshot, history_length)
            except BaseException:
                stream.close()
                raise
            stream.close()
            if run.declined_with is not None:
                return EventStream(pb.StreamResponse(message=_direct(run.declined_with)))
            run = await self._winner(submission, run)
        stream, stored = await self._follow(submission.call.scope, run, one_run=True)
        return _opened(stream, current(stored), history_length)

    async def subscribe(self, scope: str, task_id: str) -> TaskStream:
        stream, stored = await self._follow(scope, task_id, one_run=False)
        if stream.finished:
            stream.close()
            raise UnsupportedOperation(f"task {task_id} is {state_name(stored.head.state)}, so it has no more events")
        return _opened(stream, current(stored), None)

    async def cancel(self, call: Call, task_id: str) -> Snapshot:
        stored = await find(self.store, call.scope, task_id)
        if stored.head.state not in TERMINAL:
            if self.drained:  # nobody would wait for its write or its hook
                raise NotAccepted("the server is shutting down", retry_after=1)
            await self.interrupt(stored.head, CANCELED, call=call).settled
            stored = await find(self.store, call.scope, task_id)  # whoever won, the reply is what is stored
            if stored.head.state == CANCELED:
                return current(stored)
        raise TaskNotCancelable(f"task {task_id} is already {state_name(stored.head.state)}")

    def interrupt(
        self, head: Head, state: pb.TaskState, reason: str = "", call: Call | None = None, *, cause: str = "canceled"
    ) -> OneWrite:
        """Ends a task from outside its run, with one record. Only a cancel holds if it has moved on from `head`."""
        message = to_message((reason,), head.id, head.context_id) if reason else None
        status = Status(state, max(now(), head.updated + 1), message, ends_run=True)
        after = head._replace(state=state, updated=status.time, epoch=head.epoch + 1, seq=head.seq + 1, owner=None)
        fence = Fence.UNFINISHED if state == CANCELED else (head.epoch, head.seq)
        job = self.jobs.for_interruption(after, agent_of(head.scope))
        write = Write(after, fence, encode([status]), EVENT_BYTES, clears_notes=not job, job=job, leaves_queue=True)
        submitted, run = self.committer.submit(write, [status]), self.owned.get(head.id)
        if job and job.owner:
            self.jobs.start_after(submitted, call, lambda: run.head.epoch if run and run.closed else 0)

        def report(stored: asyncio.Future[bool]) -> None:
            if not stored.cancelled() and stored.result():
                self.interrupted(after, cause)

        submitted.stored.add_done_callback(report)
        return submitted

    def interrupted(self, head: Head, cause: str) -> None:
        """Reports an end that was not the handler's doing. Only the process whose write was stored does so."""
        agent_id = agent_of(head.scope)
        if head.state == FAILED:
            about = {"agent": agent_id, "task_id": head.id, "cause": cause}
            log.warning("A task of agent %s has failed: %s", agent_id, cause, extra=about)
        for observe in self.on_interruption:
            observe(agent_id, cause)

    def observe(self, head: Head) -> None:
        """Takes note of where a task stands in the store, whoever moved it there."""
        run = self.owned.get(head.id)
        # A run that has ended learns from its own last write whether that came first.
        if run and head.epoch > run.head.epoch and run.phase < CLOSING:
            run.lose("canceled" if head.state == CANCELED else "replaced", carries_on=head.state not in TERMINAL)
        if feed := self.feeds.by_task.get(head.id):
            feed.advance(head)

    def committed(self, head: Head, records: list[Record], weight: int) -> None:
        if records and (feed := self.feeds.by_task.get(head.id)):
            feed.publish(head, records, weight)
        if head.owner is None and head.id in self.owned:
            self.observe(head)

    def give_up(self, task_id: str, epoch: int, error: A2AError) -> None:
        """Fails a task whose run could not store a write. Until that can be stored too, its streams are cut."""

        async def fail() -> None:
            refused_until = 0.0
            while True:
                try:
                    for head in await self.store.heads([task_id]):
                        if head.epoch == epoch and head.state not in TERMINAL:
                            if time.monotonic() < refused_until:
                                break
                            reason = f"The run was stopped: {error}."
                            await self.interrupt(head, FAILED, reason, cause="store_error").settled
                    else:
                        return
                except StoreDown:
                    pass
                except Exception:  # the committer or the store has logged it
                    refused_until = time.monotonic() + REMINDER_SECONDS
                if refused_until:
                    self.feeds.end([task_id], str(error))
                await asyncio.sleep(RETRY_SECONDS)

        self._failing.add(failing := asyncio.create_task(fail()))
        failing.add_done_callback(self._failing.discard)

    def _check_capacity(self, agent: Agent) -> None:
        if not self.accepting:
            raise NotAccepted("the server is starting or shutting down", retry_after=1)
        if not self.committer.healthy:
            raise NotAccepted(StoreDown().message, retry_after=1)
        if len(self.active) >= self.limits.runs and not agent.queues:
            complaint = f"the server is at its limit of {self.limits.runs} running tasks"
            raise Overloaded(complaint, retry_after=1).by("max-runs")

    async def _prepare(self, submission: Submission) -> HandlerRun | Entry | str:
        """What is ready to start, or else the id of the task that has this request, or an earlier copy of it."""
        message, scope = submission.message, submission.call.scope
        answer: Any = None
        notes: dict[str, bytes] = {}
        kept, conversation = None, None
        # Such an agent starts before the first write can tell that the key is taken.
        if submission.agent.defers_task and (earlier := await self._repeated(submission)):
            return earlier
        try:
            if message.task_id:
                stored = await find(self.store, scope, message.task_id)
                _check_answerable(head := stored.head, message)
                if not _is_parked(head):
                    return await self._post(submission, head)
                fold = await off_loop_if_large(head.size, Fold.restore, stored.snapshot, stored.tail)
                notes = await read_notes(self.store, head.id, fold)
                kept = Saved.read(notes) if notes else None
                # A delegate checks the answers to its own questions. Its schema could take any time to apply.
                if not (kept and kept.turn and kept.turn.message is not None):
                    question, model = fold.status.message, notes.get(ANSWER_CLASS, b"")
                    answer = await off_loop_if_large(message.ByteSize(), read_answer, question, message, model)
                message.context_id = head.context_id
            if message.context_id and not submission.agent.queues:
                conversation = await self.store.conversation(scope, message.context_id)
            if not message.task_id:
                head, fold = _new_task(scope, message)
            if submission.surcharge:
                head = head._replace(size=head.size + submission.surcharge)
            added = message.ByteSize() + len(notes.get(CHECKPOINT, b"")) if head.epoch else 0
            if head.size + added > self.limits.task_bytes:
                raise TooLarge(f"would take the task past {task_limit(self.limits.task_bytes)}", field="message")
            self._check_capacity(submission.agent)
            self.store.make_room(for_new_task=not head.epoch)
            if self._by_caller and not submission.agent.queues:
                self._by_caller.check(submission.call.caller())
        except (UnsupportedOperation, InvalidParams, TooLarge, Overloaded):
            if earlier := await self._repeated(submission):  # the first copy is why this one does not fit
                return earlier
            raise
        if submission.agent.queues:
            return Entry(self.queue, submission.agent, head, fold, submission.request, submission.call, answer, notes)
        run = HandlerRun(self, submission.agent, head, fold, submission.request, submission.call, answer)
        if conversation:
            run.remember(conversation)
        if kept:
            run.restore(notes, kept)
        return run

    async def _post(self, submission: Submission, head: Head) -> str:
        """Gives a message to a task that is running, if its handler takes any."""
        message, key, room = submission.message, submission.key, self.limits.task_bytes - head.size
        message.context_id = head.context_id
        letter, key = message.SerializeToString(deterministic=True), key and key._replace(task_id=head.id)
        self.store.make_room(for_new_task=False)
        if not (head.owner and await self.store.post(head, letter, key, room - submission.surcharge)):
            doing = "running" if head.owner else "waiting its turn"
            raise UnsupportedOperation(f"task {head.id} is {doing}, and takes a message only when it asks for one")
        if submission.webhook:
            await self.store.put_webhook(submission.webhook._replace(task_id=head.id))
        await self.deliver_letters([head.id])
        return head.id

    async def deliver_letters(self, task_ids: Iterable[str]) -> None:
        """Tells those of the tasks that run here, and take messages, how many they have been sent."""
        mailboxes = {each: run.mailbox for each in task_ids if (run := self.owned.get(each)) and run.mailbox}
        for task_id, count in (await self.store.count_letters(list(mailboxes))).items() if mailboxes else ():
            mailboxes[task_id].notice(count)

    async def revive(self, agent: Agent, task_id: str, epoch: int, call: Call | None = None) -> HandlerRun | None:
        """A run for a stored task that has waited its turn or lost its process. None if it has moved on since."""
        for stored in await self.store.load([task_id]):
            if (head := stored.head).epoch != epoch:
                break
            fold = await off_loop_if_large(head.size, Fold.restore, stored.snapshot, stored.tail)
            notes = await read_notes(self.store, task_id, fold)
            kept, queued = Saved.read(notes), Queued.read(notes[QUEUED]) if QUEUED in notes else None
            if not (origin := queued.run if queued else kept.retry):
                break  # it was ended between the two reads
            origin.attempt += not queued
            request = with_message(origin.request, fold.history[-1] if queued else fold.last_received)
            call = call or origin.call(head.scope)
            call.traceparent = origin.traceparent
            run = HandlerRun(self, agent, head, fold, request, call, origin.answer)
            run.remember(await self.store.conversation(head.scope, head.context_id))
            run.restore(notes, kept, queued or origin)
            return run
        return None

    async def _repeated(self, submission: Submission) -> str | None:
        earlier = await self.store.find_key(submission.key.key) if submission.key else None
        if earlier and submission.key and earlier.digest != submission.key.digest:
            raise InvalidParams("was already used for a different message", field="Idempotency-Key")
        return earlier.task_id if earlier else None

    async def _winner(self, submission: Submission, run: HandlerRun | Entry) -> str:
        """After losing the first write: the task to join, if it was lost to a copy of the request or to itself."""
        if earlier := await self._repeated(submission):
            return earlier
        # A try whose reply was lost may have been stored, and the task have moved on before the next.
        head, received = run.head, Received(submission.message.SerializeToString(deterministic=True))
        for entry in await self.store.read_log(head.id, head.seq - 1, 1):
            records = decode(entry.data)
            if received in records and any(isinstance(each, Status) and each.time == head.updated for each in records):
                return head.id
        raise UnsupportedOperation(f"task {submission.message.task_id} was answered or ended by another request")

    async def _follow(self, scope: str, task_id: str, *, one_run: bool) -> tuple[TaskStream, Stored]:
        stream = self.feeds.open(task_id, one_run=one_run)
        try:
            stored = await find(self.store, scope, task_id)
        except BaseException:
            stream.close()
            raise
        self.observe(head := stored.head)
        stream.cursor, stream.finished = head.seq, head.state in TERMINAL or (one_run and _is_parked(head))
        return stream, stored

    async def _result(self, scope: str, task_id: str) -> Snapshot:
        stream, stored = await self._follow(scope, task_id, one_run=True)
        with stream:
            while stored.head.state not in AT_REST:
                try:
                    batch = await stream.next_batch()
                except Unavailable as error:
                    error.task_id = task_id  # the caller has no other way to learn it, and the task may yet run
                    raise
                if batch and (status := batch.closing_status) and status.state in AT_REST:
                    stored = await find(self.store, scope, task_id)
                    if status.ends_run:
                        break  # even if it has been answered since
        return current(stored)

    def _is_settled(self) -> bool:
        return self.queue.is_idle and not (self.active or self.jobs.pending or self._failing)

    async def drain(self, grace: float) -> None:
        """Refuses new runs, gives the others time to end, and settles those that do not."""
        self.accepting = False
        await _until(lambda: not self.active or self.hurried, grace)
        for run in list(self.active):
            run.shut_down()
        self.jobs.wind_down()
        await _until(self._is_settled, _SETTLE_SECONDS)
        self.drained = True
        for run in list(self.active):
            run.stall()
            run.lose()
        self.jobs.cut_off()
        for failing in self._failing:
            failing.cancel()
        for agent in self.agents.values():
            for delegate in chain.from_iterable(agent.delegates.values()):
                await delegate.disconnect()


async def _until(condition: Callable[[], bool], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        await asyncio.sleep(0.01)


def _start(run: HandlerRun | Entry, submission: Submission, *, to_rest: bool) -> Awaitable[Snapshot | None]:
    key, webhook = submission.key, submission.webhook
    key = key and RetryKey(key.key, key.digest, run.head.id)
    return run.start(submission.message, key, webhook and webhook._replace(task_id=run.head.id), to_rest=to_rest)


def _new_task(scope: str, message: pb.Message) -> tuple[Head, Fold]:
    task_id = message.task_id = new_id()
    context_id = message.context_id = message.context_id or new_id()
    received, status = message.SerializeToString(deterministic=True), Status(SUBMITTED, now())
    fold = Fold(task_id, context_id, status)
    fold.add_to_history(received)
    return Head(task_id, scope, context_id, SUBMITTED, status.time, 0, 0, None, len(received)), fold


def _check_answerable(head: Head, message: pb.Message) -> None:
    if message.context_id not in ("", head.context_id):
        raise InvalidParams(f"is not the context of task {head.id}", field="message.contextId")
    if head.state in TERMINAL:
        raise UnsupportedOperation(f"task {head.id} is {state_name(head.state)}; start a new task in its context")


def _is_parked(head: Head) -> bool:
    return head.owner is None and head.state in WAITING


def _direct(reply: pb.Message | A2AError) -> pb.Message:
    if isinstance(reply, A2AError):
        raise reply
    return reply


def _opened(stream: TaskStream, snapshot: Snapshot, history_length: int | None) -> TaskStream:
    stream.cursor, stream.opening = snapshot.seq, pb.StreamResponse()
    fill(stream.opening.task, snapshot, history_length)
    return stream

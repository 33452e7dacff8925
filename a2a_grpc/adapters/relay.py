"""Drives a run with protocol events, for code that publishes its own and may reply without making a task."""

import asyncio
from typing import TypeAlias, cast

from a2a_grpc import types as pb
from a2a_grpc.agent.content import to_message
from a2a_grpc.agent.context import Context
from a2a_grpc.engine.failures import BadOutput, refused_output, report_failure
from a2a_grpc.engine.reading import fill
from a2a_grpc.engine.run import Run
from a2a_grpc.errors import A2AError
from a2a_grpc.limits import ADAPTER_AUTH_SECONDS
from a2a_grpc.protocol.ids import now
from a2a_grpc.protocol.machine import AUTH_REQUIRED, COMPLETED, REJECTED, TERMINAL, WAITING, WORKING
from a2a_grpc.protocol.records import Status
from a2a_grpc.protocol.validate import check_metadata
from a2a_grpc.store.base import RetryKey

Event = pb.Message | pb.Task | pb.TaskStatusUpdateEvent | pb.TaskArtifactUpdateEvent
# An agent's runs whose retry keys are not stored yet, by key and message.
Starting: TypeAlias = dict[tuple[str, str], asyncio.Future[Run]]


class Relay:
    """The agent must have `defers_task` set, so that nothing is stored before its first event."""

    def __init__(self, context: Context, starting: Starting) -> None:
        self._starting = starting
        self._held: tuple[str, str] | None = None
        self._run = run = cast(Run, context.run)
        self._journal = run.journal
        self._begun = False
        self._has_result = False
        self._has_note = False
        # Held back, because only the code's return shows that the task may be parked and answered.
        self._question: pb.TaskStatusUpdateEvent | None = None
        self._timer: asyncio.TimerHandle | None = None

    @property
    def over(self) -> bool:
        return self._journal.ended or bool(self._run.stop_reason)

    def task(self) -> pb.Task:
        return fill(pb.Task(), self._journal.fold.snapshot(self._journal.head.seq))

    async def open(self) -> pb.Task | None:
        """The task that the message answers, as it was before the message. None if the message is a first one."""
        journal = self._journal
        if not journal.head.epoch:
            if journal.key:
                await self._wait_for_copies(journal.key)
            return None
        task = self.task()
        self._begun = True
        journal.touch()
        await self._run.flush()  # another answer may win the task
        return task

    async def _wait_for_copies(self, key: RetryKey) -> None:
        """The store cannot refuse a copy of a request until the first event, so in one process copies take turns."""
        name = key.key, key.digest
        while earlier := self._starting.get(name):
            first = await asyncio.shield(earlier)
            if first.instead is not None:
                self._decline(first.instead, first.journal.outbox.state)
                return
            await first.journal.flush()  # if it raised, its key is stored with its failure
        self._starting[name], self._held = asyncio.get_running_loop().create_future(), name
        if await self._run._host.store.find_key(key.key):
            self._journal.lose()
            await self._run.flush()  # which raises, now that the run is stopped

    def release(self) -> None:
        """Lets copies of the request go on. Call it however the run ends."""
        if self._held:
            self._starting.pop(self._held).set_result(self._run)
            self._held = None

    async def publish(self, event: Event) -> None:
        journal = self._journal
        if journal.outbox.state == AUTH_REQUIRED:
            await journal.flush()  # a pause has to be the last record of its commit
        if self.over:
            await asyncio.sleep(0)  # dropped, but code that only publishes must still let itself be canceled
            return
        first, keyed = not self._begun, journal.key is not None
        try:
            if isinstance(event, pb.Message):
                self._reply(event)
                return
            self._check_ids(event.id if isinstance(event, pb.Task) else event.task_id, event.context_id)
            self._begun = True
            if isinstance(event, pb.TaskArtifactUpdateEvent):
                self._add_artifact(event)
            elif isinstance(event, pb.TaskStatusUpdateEvent):
                self._change_status(event)
            elif first:  # a2a-sdk, too, ignores a Task that comes later
                for artifact in event.artifacts:
                    self._add_artifact(pb.TaskArtifactUpdateEvent(artifact=artifact, last_chunk=True))
                self._change_status(pb.TaskStatusUpdateEvent(status=event.status, metadata=event.metadata))
        except A2AError as error:
            raise refused_output(error) from error
        finally:
            if self._begun and journal.outbox.records:
                journal.touch()
        if first and keyed:
            await self._run.flush()  # a copy of this request may win its retry key, and then this code must stop
            self.release()
        elif not self.over:
            await self._run.emit(None)  # pauses code that has run too far ahead

    async def finish(self) -> None:
        """The code has returned."""
        if self._journal.outbox.state == AUTH_REQUIRED:
            await self._journal.flush()
        if self.over:
            return
        if self._question is None and not self._has_result:
            raise BadOutput("it returned with no reply, artifact or final state")
        try:
            self._end(self._question or pb.TaskStatusUpdateEvent(status=pb.TaskStatus(state=COMPLETED)))
        except A2AError as error:
            raise refused_output(error) from error

    def refuse(self, error: A2AError) -> bool:
        """Gives the caller an error in place of a task, if there is no task yet."""
        if not self._begun:
            self._decline(error, REJECTED)
        return not self._begun

    def _reply(self, message: pb.Message) -> None:
        if self._begun:
            raise BadOutput("it published a Message on a task, where a status or an artifact belongs")
        self._decline(to_message((message,), "", self._journal.head.context_id), COMPLETED)

    def _decline(self, reply: pb.Message | A2AError, outcome: pb.TaskState) -> None:
        journal = self._journal
        self._run.instead, journal.outbox.state, journal.ended = reply, outcome, True
        journal.give_up()
        self.release()

    def _check_ids(self, task_id: str, context_id: str) -> None:
        head = self._journal.head
        if task_id not in ("", head.id) or context_id not in ("", head.context_id):
            raise BadOutput("it published an event whose task or context id is not the request's")

    def _add_artifact(self, update: pb.TaskArtifactUpdateEvent) -> None:
        self._journal.outbox.put(update)
        self._has_result = True

    def _change_status(self, update: pb.TaskStatusUpdateEvent) -> None:
        state = update.status.state
        if self._timer:
            self._timer.cancel()
        if self._question and self._journal.outbox.state != AUTH_REQUIRED:
            self._note(self._question)  # the code went on without an answer
        self._question = None
        if state in TERMINAL:
            self._end(update)
        elif state in WAITING:
            self._question = update
            if state == AUTH_REQUIRED:
                self._timer = asyncio.get_running_loop().call_later(ADAPTER_AUTH_SECONDS, self._show_wait, update)
        else:
            self._note(update)

    def _note(self, update: pb.TaskStatusUpdateEvent) -> None:
        """The engine has already said that the task is working, so that alone is no news."""
        has_note = update.status.HasField("message") or bool(update.metadata.fields)
        if has_note or self._has_note or self._journal.outbox.state != WORKING:
            self._put_status(WORKING, update, ends_run=False)
        self._has_note = has_note

    def _show_wait(self, update: pb.TaskStatusUpdateEvent) -> None:
        """Code that has not returned by now is waiting for a credential that comes some other way."""
        if not self.over:
            try:
                self._put_status(AUTH_REQUIRED, update, ends_run=False)
            except A2AError as error:
                self._run._fail(report_failure(self._run.agent, refused_output(error), self._journal.head.id))
            update.status.message.ClearField("message_id")  # in case the task parks on the same words after all

    def _end(self, update: pb.TaskStatusUpdateEvent) -> None:
        self._put_status(update.status.state, update, ends_run=True)
        self._journal.ended = True

    def _put_status(self, state: pb.TaskState, update: pb.TaskStatusUpdateEvent, *, ends_run: bool) -> None:
        head, outbox, status = self._journal.head, self._journal.outbox, update.status
        message = to_message((status.message,), head.id, head.context_id) if status.message.parts else None
        check_metadata(update.metadata)
        metadata = update.metadata if update.metadata.fields else None
        size = (message.ByteSize() if message else 0) + update.metadata.ByteSize()
        outbox.add(Status(state, now(), message, ends_run, metadata), size)
        outbox.state = state
        self._journal.touch()

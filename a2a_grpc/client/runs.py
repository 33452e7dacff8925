"""What a call gives back: a task's results, and the ways to go on with it."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing, suppress
from copy import copy, deepcopy
from typing import Any, Literal, Self, TypeVar, Unpack, cast, overload

from a2a_grpc import types as pb
from a2a_grpc.agent.content import File, files_of, first_data, text_of
from a2a_grpc.agent.schemas import answer_schema
from a2a_grpc.client.answers import checked_task, only_answer, read_task, with_history_answer
from a2a_grpc.client.assembly import Assembly
from a2a_grpc.client.following import SEND, Events, Follower, Start
from a2a_grpc.client.options import CallOptions, SendOptions, inherit, new_call, send_request
from a2a_grpc.client.remote import ClientCall, RemoteAgent
from a2a_grpc.errors import RemoteError, TaskCanceled, TaskFailed, TaskRejected
from a2a_grpc.limits import TASK_ID_SECONDS
from a2a_grpc.protocol import machine
from a2a_grpc.protocol.models import read_model
from a2a_grpc.protocol.wire.operations import OPERATIONS

T = TypeVar("T")

_FAILURES = {machine.FAILED: TaskFailed, machine.REJECTED: TaskRejected, machine.CANCELED: TaskCanceled}
# What made tasks fail, by their ids. Only a server of `testing` adds to it.
causes: dict[str, BaseException] = {}

StateName = Literal[
    "SUBMITTED", "WORKING", "INPUT_REQUIRED", "AUTH_REQUIRED", "COMPLETED", "FAILED", "CANCELED", "REJECTED"
]


class Result:
    """A task as it was last seen, or a direct reply."""

    __slots__ = ("_message", "_task")
    _task: pb.Task
    _message: pb.Message | None

    @property
    def task(self) -> pb.Task:
        """The whole task. It is empty after a direct reply."""
        return self._task

    @property
    def message(self) -> pb.Message | None:
        """The direct reply, if there was one."""
        return self._message

    @property
    def task_id(self) -> str:
        """The task's id. It is empty after a direct reply."""
        return self.task.id

    @property
    def context_id(self) -> str:
        """The conversation that the task or reply belongs to."""
        return self.message.context_id if self.message else self.task.context_id

    @property
    def status(self) -> pb.TaskStatus:
        """The task's state, with its message and time."""
        return self.task.status

    @property
    def state(self) -> StateName:
        """WORKING, INPUT_REQUIRED, COMPLETED and so on. A direct reply counts as COMPLETED."""
        return "COMPLETED" if self.message else cast(StateName, machine.state_name(self.status.state))

    @property
    def needs_input(self) -> bool:
        """Whether the agent waits for an answer to its `question`."""
        return self.state == "INPUT_REQUIRED"

    @property
    def needs_auth(self) -> bool:
        """Whether the agent waits for authorization."""
        return self.state == "AUTH_REQUIRED"

    @property
    def question(self) -> str:
        """What the agent asks, while it needs input or authorization."""
        return text_of(self._question.parts)

    @property
    def question_data(self) -> Any:
        """The first data part of the question, or None."""
        return first_data(self._question.parts)

    @property
    def question_schema(self) -> dict[str, Any] | None:
        """The JSON Schema that the answer must fit, or None if the question has none."""
        return answer_schema(self._question)

    @property
    def _question(self) -> pb.Message:
        return self.status.message if self.status.state in machine.WAITING else pb.Message()

    @property
    def artifacts(self) -> list[pb.Artifact]:
        """The task's output."""
        return self.task.artifacts[:]

    @property
    def parts(self) -> list[pb.Part]:
        """The parts of the direct reply, or else of the artifacts, or else of a completed task's closing message."""
        if said := self.closing_message:
            return said.parts[:]
        return [part for artifact in self.artifacts for part in artifact.parts[:]]

    @property
    def closing_message(self) -> pb.Message | None:
        """The message that is the result, where there is no artifact."""
        if self.message or self.status.state != machine.COMPLETED or self.task.artifacts:
            return self.message
        return self.status.message if self.status.message.parts else None

    @property
    def text(self) -> str:
        """Each artifact's chunks joined, and a line break between artifacts."""
        if self.message is None and (artifacts := self.artifacts):
            return "\n".join([text for artifact in artifacts if (text := _joined(artifact.parts[:]))])
        return text_of(self.parts)

    @property
    def data(self) -> Any:
        """The first data part of the result, or None. While the agent sends drafts of it, this is the latest."""
        return first_data(self.parts)

    @overload
    def data_as(self, kind: type[T]) -> T: ...
    @overload
    def data_as(self, kind: object) -> Any: ...
    def data_as(self, kind: object) -> Any:
        """`data` as an instance of a pydantic model or a dataclass. It raises ValueError if the data does not fit."""
        if not any(part.HasField("data") for part in self.parts):
            raise ValueError(f"{self!r} has no data")
        return read_model(kind, self.data)

    @property
    def files(self) -> list[File]:
        """The files of the result. One that was sent in chunks is one file."""
        holders = [said] if (said := self.closing_message) else self.artifacts
        return [file for holder in holders for file in files_of(holder.parts)]

    def check(self) -> Self:
        """Raises if the task failed, was rejected or was canceled."""
        if failure := _FAILURES.get(self.status.state):
            words = text_of(self.status.message.parts) or "the agent gave no reason"
            error = failure(words, self.state, task_id=self.task_id)
            error.run = self
            if self.task_id in causes:
                error.__cause__ = causes[self.task_id]
            raise error
        return self

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.task_id or 'without a task'} {self.state}>"


class Run(Result):
    """A result that can be carried on, with the credentials, headers and timeout of the call that made it."""

    __slots__ = ("_options", "_remote")

    def __init__(
        self, remote: RemoteAgent, options: CallOptions, task: pb.Task, message: pb.Message | None = None
    ) -> None:
        self._remote, self._options, self._task, self._message = remote, options, task, message

    async def reply(self, *content: object, wait: bool = True, **options: Unpack[SendOptions]) -> "Run":
        """Answers the task's question. If the task has ended, it starts another in the same context."""
        return await send(self._remote, content, self._continued(options), wait=wait)

    def stream_reply(self, *content: object, **options: Unpack[SendOptions]) -> "Stream":
        """`reply` as a stream, which gives only what follows the answer."""
        options = self._continued(options)
        known = self.task if self.task_id and options.get("task_id") == self.task_id else None
        return Stream(self._remote, options, content=content, known=known)

    async def wait(self, *, to_end: bool = False, **options: Unpack[CallOptions]) -> "Run":
        """The task once it has ended or, without `to_end`, waits for its caller."""
        if self.message or self.status.state in machine.TERMINAL:
            return self.check()
        return await self.follow(to_end=to_end, **options).result()

    def follow(self, *, to_end: bool = False, **options: Unpack[CallOptions]) -> "Stream":
        """Streams what the task has done since this was seen, and what it does next."""
        options = inherit(self._options, options)
        return Stream(self._remote, options, task_id=self._needed_id(), known=self.task, to_end=to_end)

    async def cancel(self, **options: Unpack[CallOptions]) -> "Run":
        """Asks the agent to cancel the task, and gives the task as it then stands."""
        return await cancel(self._remote, self._needed_id(), inherit(self._options, options))

    def _needed_id(self) -> str:
        if not self.task_id:
            cause = "the agent replied without one" if self.message else "read the stream's first event to start it"
            raise RuntimeError(f"there is no task: {cause}")
        return self.task_id

    def _continued(self, options: SendOptions) -> SendOptions:
        ended = self.message is not None or self.status.state in machine.TERMINAL
        task_id = "" if ended else self.task_id
        # A key among the headers was for the earlier message.
        ids: SendOptions = {"task_id": task_id, "context_id": self.context_id, "idempotency_key": ""}
        return ids | inherit(self._options, options)


class Stream(Run):
    """A run that fills in as it is read: its text by iterating, or its `events()`. The first read makes the call."""

    __slots__ = ("_assembly", "_content", "_events", "_finished", "_task_id", "_to_end")

    def __init__(
        self,
        remote: RemoteAgent,
        options: CallOptions,
        *,
        content: tuple[object, ...] | None = None,
        task_id: str = "",
        known: pb.Task | None = None,
        to_end: bool = False,
    ) -> None:
        self._remote, self._options, self._content, self._to_end = remote, options, content, to_end
        self._assembly, self._task_id = (
            Assembly(known if known and known.id else None, guarded=not remote.is_ours),
            task_id,
        )
        self._events: Events | None = None
        self._finished = False

    @property
    def task(self) -> pb.Task:
        return self._task if self._finished else self._assembly.task()

    @property
    def message(self) -> pb.Message | None:
        return self._assembly.message

    @property
    def task_id(self) -> str:
        return self._assembly.task_id or self._task_id

    @property
    def status(self) -> pb.TaskStatus:
        return self._assembly.status

    def events(self) -> Events:
        """The Task or a direct Message, then each update once. An answer's stream has only the updates."""
        if self._events is None:
            self._events = Follower(self._remote, self._assembly, to_end=self._to_end).events(self._begin, self._end)
        return self._events

    def _continued(self, options: SendOptions) -> SendOptions:
        if self._content is not None and not (self._events and (self.task_id or self.message)):
            raise RuntimeError("this stream's own message has not been sent: read its first event before you reply")
        return super()._continued(options)

    def _begin(self) -> Start:
        if self._content is None:
            return new_call(self._remote, self._options), None, self._task_id
        call = ClientCall(self._remote.settings, self._options)
        request = send_request(self._content, self._options, call, self._remote)  # type: ignore[arg-type]
        return call, request, request.message.task_id

    def _end(self) -> None:
        self._task, self._finished = self._assembly.task(), True
        self.check()

    async def __aiter__(self) -> AsyncGenerator[str, None]:
        deltas, assembly = TextDeltas(self.artifacts), self._assembly
        async for event in self.events():
            if text := deltas.add(*assembly.chunk) if assembly.chunk else deltas.of_event(event):
                yield text
        if (said := self.closing_message) and (text := text_of(said.parts)):
            yield text

    async def result(self) -> Self:
        """Reads the rest."""
        async for _ in self.events():
            pass
        if not self._finished:
            raise RemoteError("the stream was closed or failed before its end", "UNAVAILABLE", task_id=self.task_id)
        return self.check()

    async def close(self) -> None:
        """Stops reading. The task goes on."""
        await self.events().aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


class TextDeltas:
    """Turns events into text that can be shown as it comes."""

    def __init__(self, known: Iterable[pb.Artifact] = ()) -> None:
        self._given = defaultdict(list, {artifact.artifact_id: [_joined(artifact.parts)] for artifact in known})
        self._latest: str | None = None  # the artifact that text last came from

    def of_event(self, event: pb.StreamResponse) -> str:
        if event.HasField("task"):
            return "".join([self._of_artifact(artifact, False) for artifact in event.task.artifacts])
        update = event.artifact_update
        return self._of_artifact(update.artifact, update.append)

    def add(self, artifact_id: str, text: str) -> str:
        if not text:
            return ""
        self._given[artifact_id].append(text)
        latest, self._latest = self._latest, artifact_id
        return text if latest is None or latest == artifact_id else f"\n{text}"

    def _of_artifact(self, artifact: pb.Artifact, append: bool) -> str:
        artifact_id, text = artifact.artifact_id, _joined(artifact.parts[:])
        if text and not append:
            given = "".join(self._given[artifact_id])
            if text.startswith(given):
                text = text[len(given) :]
            else:  # text cannot be taken back, so its replacement starts a new line
                self._given[artifact_id].clear()
                self._latest = None if self._latest is None else ""
        return self.add(artifact_id, text)


def _joined(parts: Iterable[pb.Part]) -> str:
    return "".join([part.text for part in parts])


async def send(remote: RemoteAgent, content: tuple[object, ...], options: SendOptions, *, wait: bool) -> Run:
    call = ClientCall(remote.settings, options)
    request = send_request(content, options, call, remote)
    asking = None
    if not wait:
        request.configuration.return_immediately = True
    elif call.deadline is not None and not call.task_id:
        # A blocking call names its task only at the end, which is too late for a timeout to tell it.
        if remote.repeats_cost_nothing:
            asking = asyncio.create_task(_ask_for_task_id(remote, request, call))
        elif remote.streams_like_it_blocks:
            return await _until_rest(remote, options, Assembly(), (call, request, ""))
    try:
        response = await remote.request(SEND, request, call, repeatable=False)
    except RemoteError as error:
        if not (remote.deduplicates and call.sent):
            raise
        await call.back_off(error, repeatable=True)
        request.configuration.return_immediately = True  # whatever cut the long call would cut another
        response = await remote.request(SEND, request, call)
    finally:
        if asking:
            asking.cancel()
    task = response.task
    if task.status.state == machine.COMPLETED:
        return Run(remote, options, task if remote.is_ours else with_history_answer(task))
    if response.HasField("message"):
        return Run(remote, options, task, only_answer([response.message]))
    if checked_task(task).status.state in machine.AT_REST or not wait:
        return Run(remote, options, task).check()
    return await _until_rest(remote, options, Assembly(task, guarded=not remote.is_ours), (call, None, task.id))


async def _ask_for_task_id(remote: RemoteAgent, request: pb.SendMessageRequest, call: ClientCall) -> None:
    """Shortly before the deadline, sends a repeat that does not wait, and so names the task that it joins."""
    with suppress(Exception):  # the blocking call reports whatever is wrong
        left = call.remaining() or 0
        await asyncio.sleep(max(left - TASK_ID_SECONDS, left / 2))
        repeat, call.sent = deepcopy(request), True
        repeat.configuration.return_immediately = True
        call.task_id = (await remote.request(SEND, repeat, copy(call))).task.id


async def _until_rest(remote: RemoteAgent, options: SendOptions, assembly: Assembly, start: Start) -> Run:
    async with aclosing(Follower(remote, assembly).events(lambda: start, lambda: None)) as events:
        async for _ in events:
            if assembly.status.state == machine.AUTH_REQUIRED:  # at which a stream may stay open
                break
    return Run(remote, options, pb.Task() if assembly.message else assembly.task(), assembly.message).check()


async def cancel(remote: RemoteAgent, task_id: str, options: CallOptions) -> Run:
    call = new_call(remote, options, task_id)
    try:
        task = await remote.request(OPERATIONS["CancelTask"], pb.CancelTaskRequest(id=task_id), call)
    except RemoteError as error:
        if not call.failures or error.transient:
            raise
        task = await read_task(remote, pb.GetTaskRequest(id=task_id), call)  # a try whose reply was lost may have won
        if task.status.state != machine.CANCELED:
            raise
    return Run(remote, options, checked_task(task, task_id))

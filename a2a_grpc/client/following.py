"""Follows a task until it rests, through cut streams, and by polling where there are none."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import suppress
from typing import TypeAlias

from a2a_grpc import types as pb
from a2a_grpc.client.assembly import Assembly
from a2a_grpc.client.link import Effort, Link
from a2a_grpc.errors import RemoteError
from a2a_grpc.limits import STREAM_END_SECONDS
from a2a_grpc.state.machine import AT_REST, AUTH_REQUIRED, TERMINAL, TRANSITIONS, WAITING
from a2a_grpc.wire.operations import LEGACY, OPERATIONS

Events: TypeAlias = AsyncGenerator[pb.StreamResponse, None]
Opened: TypeAlias = tuple[pb.StreamResponse | None, Events | None]  # a stream's first event, and the rest
Start: TypeAlias = tuple[Effort, pb.SendMessageRequest | None, str]  # and the task's id, if it is known

SEND, GET = OPERATIONS["SendMessage"], OPERATIONS["GetTask"]
_STREAM, _SUBSCRIBE = OPERATIONS["SendStreamingMessage"], OPERATIONS["SubscribeToTask"]


def checked_task(task: pb.Task) -> pb.Task:
    if task.status.state not in TRANSITIONS or not task.id:
        raise RemoteError("the agent's reply is not a task with an id and a known state", "INVALID_AGENT_RESPONSE")
    return task


class Follower:
    _effort: Effort

    def __init__(self, link: Link, assembly: Assembly, *, to_end: bool = False) -> None:
        self._link, self._assembly = link, assembly
        self._rests = TERMINAL if to_end else AT_REST
        self._question: pb.TaskStatus | None = None  # one that was answered, until the agent moves on from it
        self._unmoved = 0  # reads that still showed it
        # a2a-sdk 0.3 stores each event again for every subscriber, so a subscription would spoil the result.
        self._subscribes = link.streams and (link.interface.protocol_version != LEGACY or link.subscribes_exactly)

    async def events(self, begin: Callable[[], Start], end: Callable[[], object]) -> Events:
        """Sends the request, if there is one, and gives each change to the task once.

        It is one generator, with hooks for its two ends, because every layer costs time for each event.
        """
        assembly, exact, quiet = self._assembly, self._link.subscribes_exactly, 0
        self._effort, request, task_id = begin()
        own = request is not None  # a send's own stream ends when its run does, and misses nothing
        try:
            event, rest = await self._send(request, task_id) if request else (None, None)
            while True:
                try:
                    while event is not None:
                        if event.HasField("artifact_update"):
                            if not (own or exact):
                                break  # the opening Task may hold this chunk already, or lack the one before
                            assembly.add_output(event.artifact_update)
                            yield event
                        else:
                            for news in self._take(event):
                                yield news
                            # Under AUTH_REQUIRED the run may be alive, waiting for a credential from elsewhere.
                            if self._resting() and not (own and assembly.status.state == AUTH_REQUIRED):
                                if rest and (own or assembly.status.state in TERMINAL):
                                    await _let_end(rest)
                                break
                        event = await anext(rest, None) if rest else None
                except RemoteError as error:
                    if not (error.transient and assembly.task_id):
                        raise
                finally:
                    if rest:
                        await rest.aclose()
                if own and self._resting():
                    break
                if not own and quiet and not self._resting():
                    await self._effort.pause(min(quiet - 1, 4))
                # The stored task has the last word: on some servers a subscription can miss or repeat an event.
                own, task_id, self._effort.failures = False, assembly.task_id or task_id, 0
                changes = self._take_snapshot(await self._get(task_id))
                for news in changes:
                    yield news
                if self._resting():
                    break
                quiet = 1 if changes else quiet + 1
                polls = not exact and any(change.HasField("artifact_update") for change in changes)
                event, rest = (None, None) if polls else await self._subscribe(task_id)
        except RemoteError as error:
            error.task_id = assembly.task_id or task_id
            raise
        end()

    async def _get(self, task_id: str) -> pb.Task:
        return checked_task(await self._link.call(GET, pb.GetTaskRequest(id=task_id), self._effort))

    async def _send(self, request: pb.SendMessageRequest, task_id: str) -> Opened:
        link, assembly = self._link, self._assembly
        if task_id and not assembly.task_id:  # to tell what the answer leads to from what was there
            assembly.catch_up(await self._get(task_id))
        if task_id and not link.deduplicates:  # one that does takes the answer before it replies
            self._question = assembly.status
        if link.streams:
            try:
                return await link.call(_STREAM, request, self._effort, repeatable=link.deduplicates)  # type: ignore[no-any-return]
            except RemoteError as error:
                if link.has_card or error.reason != "UNSUPPORTED_OPERATION":
                    raise
        request.configuration.return_immediately = True
        response = await link.call(SEND, request, self._effort, repeatable=link.deduplicates)
        if response.HasField("message"):
            return pb.StreamResponse(message=response.message), None
        return pb.StreamResponse(task=response.task), None

    async def _subscribe(self, task_id: str) -> Opened:
        """Gives no stream where the task has to be polled."""
        if self._question is not None:
            self._unmoved += 1
            if self._unmoved > self._effort.settings.retries:
                raise RemoteError("the agent shows no sign of having taken the answer", "UNAVAILABLE")
        elif self._subscribes:
            self._effort.failures = 0
            # It is most often refused because the task has just ended. If not, the next read will tell.
            with suppress(RemoteError):
                opening, rest = await self._link.call(_SUBSCRIBE, pb.SubscribeToTaskRequest(id=task_id), self._effort)
                if opening.HasField("task"):
                    return opening, rest
                await rest.aclose()  # nothing says where these events join what is known
            self._subscribes = False
        return None, None

    def _take(self, event: pb.StreamResponse) -> list[pb.StreamResponse]:
        assembly, kind = self._assembly, event.WhichOneof("payload")
        assembly.chunk = None
        if kind == "task":
            return self._take_snapshot(checked_task(event.task))
        if kind == "message":
            assembly.message = event.message
        elif event.status_update.status.state not in TRANSITIONS:
            return []
        elif assembly.status.HasField("message") and event.status_update.status == assembly.status:
            return []  # the opening Task had it already
        else:
            self._question = None
            assembly.add_status(event.status_update)
        return [event]

    def _take_snapshot(self, task: pb.Task) -> list[pb.StreamResponse]:
        question, status, first = self._question, task.status, not self._assembly.task_id
        if question is not None:
            same = status.state == question.state and status.message.message_id in ("", question.message.message_id)
            if same and status.state in WAITING:
                status.CopyFrom(question)
            else:
                self._question = None
        news = self._assembly.catch_up(task)
        return [pb.StreamResponse(task=task)] if first else news

    def _resting(self) -> bool:
        assembly = self._assembly
        return assembly.message is not None or (assembly.status.state in self._rests and self._question is None)


async def _let_end(rest: Events) -> None:
    """A stream that is read to its end leaves its connection for the next call."""
    with suppress(TimeoutError, RemoteError):
        async with asyncio.timeout(STREAM_END_SECONDS):
            await anext(rest, None)

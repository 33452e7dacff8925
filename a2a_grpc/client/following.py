"""Follows a task until it rests, through cut streams, and by polling where there are none."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from typing import TypeAlias

from a2a_grpc import types as pb
from a2a_grpc.client.assembly import Assembly
from a2a_grpc.client.link import Effort, Link
from a2a_grpc.errors import RemoteError
from a2a_grpc.limits import STREAM_END_SECONDS
from a2a_grpc.state.machine import AT_REST, AUTH_REQUIRED, TERMINAL, TRANSITIONS, WAITING
from a2a_grpc.wire.operations import LEGACY, OPERATIONS

Events: TypeAlias = AsyncGenerator[pb.StreamResponse, None]

SEND, GET = OPERATIONS["SendMessage"], OPERATIONS["GetTask"]
_STREAM, _SUBSCRIBE = OPERATIONS["SendStreamingMessage"], OPERATIONS["SubscribeToTask"]


def checked_task(task: pb.Task) -> pb.Task:
    if task.status.state not in TRANSITIONS or not task.id:
        raise RemoteError("the agent's reply is not a task with an id and a known state", "INVALID_AGENT_RESPONSE")
    return task


class Follower:
    def __init__(self, link: Link, effort: Effort, assembly: Assembly, *, to_end: bool = False) -> None:
        self._link, self._effort, self._assembly = link, effort, assembly
        self._rests = TERMINAL if to_end else AT_REST
        self._question: pb.TaskStatus | None = None  # one that was answered, until the agent moves on from it
        self._done = False

    async def events(self, request: pb.SendMessageRequest | None, task_id: str) -> Events:
        """Sends the request, if there is one, and gives each change to the task once."""
        assembly = self._assembly
        try:
            if request is not None:
                if task_id and not assembly.task_id:  # to tell what the answer leads to from what was there
                    assembly.catch_up(await self._get(task_id))
                if task_id and not self._link.deduplicates:  # one that does takes the answer before it replies
                    self._question = assembly.status
                async with aclosing(self._read(*await self._send(request), own=True)) as events:
                    async for event in events:
                        yield event
            if not self._done:
                async with aclosing(self._rejoin(assembly.task_id or task_id)) as events:
                    async for event in events:
                        yield event
        except RemoteError as error:
            error.task_id = assembly.task_id or task_id
            raise

    async def _get(self, task_id: str) -> pb.Task:
        return checked_task(await self._link.call(GET, pb.GetTaskRequest(id=task_id), self._effort))

    async def _send(self, request: pb.SendMessageRequest) -> tuple[pb.StreamResponse, Events | None]:
        link = self._link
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

    async def _read(self, event: pb.StreamResponse, rest: Events | None, *, own: bool) -> Events:
        """Reads one stream, to the task's rest or to a cut. A send's `own` stream ends when its run does."""
        assembly = self._assembly
        self._effort.failures = 0
        try:
            while True:
                kind = event.WhichOneof("payload")
                if kind == "artifact_update":
                    assembly.add_output(event.artifact_update)
                    yield event
                elif kind is not None:
                    for news in self._take(event, kind):
                        yield news
                    # Under AUTH_REQUIRED the run may be alive, waiting for a credential that comes another way.
                    if self._resting() and not (own and rest and assembly.status.state == AUTH_REQUIRED):
                        break
                if rest is None:
                    break
                event = await anext(rest)
            self._done = self._resting()
            if rest is not None and (own or assembly.status.state in TERMINAL):
                await _let_end(rest)
        except StopAsyncIteration:
            self._done = self._resting()
        except RemoteError as error:
            if not (error.transient and assembly.task_id):
                raise
        finally:
            if rest is not None:
                await rest.aclose()

    def _take(self, event: pb.StreamResponse, kind: str) -> list[pb.StreamResponse]:
        assembly = self._assembly
        if kind == "task":
            return self._take_snapshot(checked_task(event.task))
        if kind == "message":
            assembly.message = event.message
        elif event.status_update.status.state not in TRANSITIONS:
            return []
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

    async def _rejoin(self, task_id: str) -> Events:
        """The stored task always has the last word: on some servers a subscription can miss or repeat an event."""
        link, effort = self._link, self._effort
        # a2a-sdk 0.3 stores each event again for every subscriber, so a subscription would spoil the result.
        subscribes = link.streams and (link.interface.protocol_version != LEGACY or link.deduplicates)
        quiet = unmoved = 0
        while True:
            news = self._take_snapshot(await self._get(task_id))
            for event in news:
                yield event
            if self._resting():
                return
            effort.failures, quiet = 0, 0 if news else quiet + 1
            if self._question is not None:
                unmoved += 1
                if unmoved > effort.settings.retries:
                    raise RemoteError("the agent shows no sign of having taken the answer", "UNAVAILABLE")
            elif subscribes:
                try:
                    opening, rest = await link.call(_SUBSCRIBE, pb.SubscribeToTaskRequest(id=task_id), effort)
                except RemoteError:
                    subscribes = False  # most often because the task has just ended; if not, the next read will tell
                    continue
                if not opening.HasField("task"):
                    subscribes = False  # nothing says where these events join what is known
                    await rest.aclose()
                    continue
                async with aclosing(self._read(opening, rest, own=False)) as events:
                    async for event in events:
                        quiet = 0
                        yield event
                if self._done:
                    self._done = False
                    continue
            await effort.pause(min(quiet, 4))


async def _let_end(rest: Events) -> None:
    """A stream that is read to its end leaves its connection for the next call."""
    with suppress(TimeoutError, RemoteError):
        async with asyncio.timeout(STREAM_END_SECONDS):
            await anext(rest, None)

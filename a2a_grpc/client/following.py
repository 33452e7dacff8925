"""Follows a task until it rests, through cut streams, and by polling where there are none."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from time import monotonic
from typing import TypeAlias

from a2a_grpc import types as pb
from a2a_grpc.client.answers import only_answer, read_task
from a2a_grpc.client.assembly import Assembly, invalid_response
from a2a_grpc.client.interpreter import NOT_FAILED, Interpreter
from a2a_grpc.client.remote import ClientCall, RemoteAgent
from a2a_grpc.client.transports import INSIDE_EVENT
from a2a_grpc.errors import CallTimeout, RemoteError
from a2a_grpc.limits import STREAM_END_SECONDS
from a2a_grpc.protocol.machine import AT_REST, AUTH_REQUIRED, COMPLETED, TERMINAL
from a2a_grpc.protocol.wire.operations import LEGACY, OPERATIONS

Events: TypeAlias = AsyncGenerator[pb.StreamResponse, None]
Opened: TypeAlias = tuple[pb.StreamResponse | None, Events | None]  # a stream's first event, and the rest
Start: TypeAlias = tuple[ClientCall, pb.SendMessageRequest | None, str]  # and the task's id, if it is known

SEND = OPERATIONS["SendMessage"]
_STREAM, _SUBSCRIBE = OPERATIONS["SendStreamingMessage"], OPERATIONS["SubscribeToTask"]
_UNREADABLE = "INVALID_AGENT_RESPONSE", "TOO_LARGE"  # the agent sent something, and it was lost
_KEEPS_NO_TASKS = "TASK_NOT_FOUND", "NOT_FOUND", "METHOD_NOT_FOUND", "UNSUPPORTED_OPERATION"


class Follower:
    _call: ClientCall

    def __init__(self, remote: RemoteAgent, assembly: Assembly, *, to_end: bool = False) -> None:
        self._remote, self._assembly = remote, assembly
        self._rests = TERMINAL if to_end else AT_REST
        self._interpreter = Interpreter(assembly)
        self._left_open = False  # the stream went silent after its last status, and did not close
        self._unmoved = 0  # reads that still showed a question which was answered
        # a2a-sdk 0.3 stores each event again for every subscriber, so a subscription would spoil the result.
        self._subscribes = remote.streams and (remote.interface.protocol_version != LEGACY or remote.is_ours)

    async def events(self, begin: Callable[[], Start], end: Callable[[], object]) -> Events:
        """Sends the request, if there is one, and gives each change to the task once.

        It is one generator, with hooks for its two ends, because every layer costs time for each event.
        """
        assembly, ours, quiet = self._assembly, self._remote.is_ours, 0
        interpreter, rests = self._interpreter, self._rests
        self._call, request, task_id = begin()
        own = request is not None  # a send's own stream ends when its run does, and misses nothing
        try:
            event, rest = await self._send(request, task_id) if request else (None, None)
            if event is not None and event.HasField("message") and rest is None:
                assembly.message = event.message
                yield event
                end()
                return
            while True:
                closing, closed_on_message, last = False, False, None
                try:
                    while event is not None:
                        if event.HasField("artifact_update"):
                            if not (own or ours):
                                interpreter.expect(event.artifact_update)
                                break  # the opening Task may hold this chunk already, or lack the one before
                            assembly.add_output(event.artifact_update)
                            yield event
                        else:
                            for news in interpreter.take(event):
                                yield news
                            state = assembly.status.state
                            # Under AUTH_REQUIRED the run may be alive, waiting for a credential from elsewhere.
                            if interpreter.is_in(rests) and not (closing or (own and state == AUTH_REQUIRED)):
                                if not (rest and (own or state in TERMINAL)):
                                    break
                                rest, closing = self._last_events(rest), True
                        last = event
                        event = await anext(rest, None) if rest else None
                    closed_on_message = own and last is not None and last.HasField("message")
                except RemoteError as error:
                    # A subscription may outlive its credentials. The next read has fresh ones, or is refused too.
                    lapsed = error.reason == "UNAUTHENTICATED" and not own
                    if not ((error.transient or lapsed) and assembly.task_id):
                        raise
                finally:
                    if rest:
                        await rest.aclose()
                if (own or (closing and not ours)) and interpreter.is_in(rests):
                    if not ours and (not own or self._needs_confirming()):
                        for news in await self._confirm(required=not own):
                            yield news
                    break
                if not own and quiet and not interpreter.is_in(rests):
                    await self._call.pause(min(quiet - 1, 4))
                # The stored task has the last word: on some servers a subscription can miss or repeat an event.
                own, task_id, self._call.failures = False, assembly.task_id or task_id, 0
                changes = interpreter.take_stored(await self._get(task_id))
                for news in changes:
                    yield news
                if interpreter.is_in(rests):
                    break
                if closed_on_message:  # some servers take that for the end, and leave the task running for ever
                    raise invalid_response("a Message as the last event of a task that has not ended")
                quiet = 1 if changes else quiet + 1
                polls = not ours and any(change.HasField("artifact_update") for change in changes)
                event, rest = (None, None) if polls else await self._subscribe(task_id)
            interpreter.conclude()
        except RemoteError as error:
            error.task_id = assembly.task_id or task_id or error.task_id
            raise
        except TimeoutError:
            raise CallTimeout(assembly.task_id or task_id) from None
        end()

    async def _get(self, task_id: str) -> pb.Task:
        return await read_task(self._remote, pb.GetTaskRequest(id=task_id), self._call)

    async def _send(self, request: pb.SendMessageRequest, task_id: str) -> Opened:
        remote, assembly = self._remote, self._assembly
        interpreter = self._interpreter
        if task_id and not assembly.task_id:  # to tell what the answer leads to from what was there
            interpreter.take_stored(await self._get(task_id))
        interpreter.may_change_task = bool(task_id)
        if task_id and not remote.deduplicates:  # one that does takes the answer before it replies
            interpreter.answered = assembly.status
        if remote.streams:
            try:
                first, rest = await remote.request(_STREAM, request, self._call, repeatable=remote.deduplicates)
            except RemoteError as error:
                if remote.has_card or error.reason != "UNSUPPORTED_OPERATION":
                    raise
            else:
                interpreter.in_own_stream = True
                return await self._past_messages(first, rest) if first.HasField("message") else (first, rest)
        request.configuration.return_immediately = True
        response = await remote.request(SEND, request, self._call, repeatable=remote.deduplicates)
        if response.HasField("message"):
            return pb.StreamResponse(message=only_answer([response.message])), None
        return pb.StreamResponse(task=response.task), None

    async def _past_messages(self, first: pb.StreamResponse, rest: Events) -> Opened:
        """A Message is the reply only if the stream closes with nothing else."""
        messages = self._interpreter.messages
        messages.append(first.message)
        async for event in rest:
            if not event.HasField("message"):
                return event, rest
            messages.append(event.message)
        return pb.StreamResponse(message=only_answer(messages)), None

    async def _last_events(self, rest: Events) -> Events:
        """What follows the event at which a task rests: some agents send output, or the whole task, after it.

        Only new output extends the wait. A stream that is read to its end leaves its connection for the next call.
        """
        patience, seen = STREAM_END_SECONDS, set()
        async with aclosing(rest):
            try:
                while patience > 0:
                    began = monotonic()
                    async with asyncio.timeout(patience):
                        event = await anext(rest)
                    patience -= monotonic() - began
                    if event.HasField("artifact_update"):
                        mark = hash(event.SerializeToString(deterministic=True))
                        patience = STREAM_END_SECONDS if event.artifact_update.append or mark not in seen else patience
                        seen.add(mark)
                    yield event
            except StopAsyncIteration:
                return
            except TimeoutError as error:
                if INSIDE_EVENT in getattr(error.__cause__, "__notes__", ()):
                    self._interpreter.doubt = invalid_response("an event after its last status, and did not finish it")
            except RemoteError as error:
                if error.reason in _UNREADABLE:
                    raise
                self._interpreter.doubt = error
        self._left_open = True

    def _needs_confirming(self) -> bool:
        """A send's stream is believed if it closed cleanly with output. Some agents stream only their statuses."""
        interpreter, state = self._interpreter, self._assembly.status.state
        in_doubt = state in NOT_FAILED and (self._left_open or interpreter.doubt is not None)
        return in_doubt or (state == COMPLETED and not interpreter.unstored())

    async def _confirm(self, *, required: bool) -> list[pb.StreamResponse]:
        """Reads the stored task, once it has come as far as the stream."""
        assembly, interpreter = self._assembly, self._interpreter
        for step in range(self._call.settings.retries + 1):
            if step:
                await self._call.pause(step - 1)
            try:
                if not assembly.task_id:
                    raise RemoteError("the agent named no task", "TASK_NOT_FOUND")
                stored = await self._get(assembly.task_id)
            except RemoteError as error:
                if required or error.reason not in _KEEPS_NO_TASKS:
                    raise
                if interpreter.doubt:
                    raise interpreter.doubt from None
                return []  # it keeps no tasks, so the stream was all there is
            if stored.status.state in TERMINAL or stored.status.state == assembly.status.state:
                return interpreter.take_stored(stored, after_end=True)
        raise invalid_response("a last status that its stored task does not reach")

    async def _subscribe(self, task_id: str) -> Opened:
        """Gives no stream where the task has to be polled."""
        if self._interpreter.answered is not None:
            self._unmoved += 1
            if self._unmoved > self._call.settings.retries:
                raise RemoteError("the agent shows no sign of having taken the answer", "UNAVAILABLE")
        elif self._subscribes:
            self._call.failures = 0
            # It is most often refused because the task has just ended. If not, the next read will tell.
            with suppress(RemoteError):
                opening, rest = await self._remote.request(
                    _SUBSCRIBE, pb.SubscribeToTaskRequest(id=task_id), self._call
                )
                if opening.HasField("task"):
                    return opening, rest
                await rest.aclose()  # nothing says where these events join what is known
            self._subscribes = False
        return None, None

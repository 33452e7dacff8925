"""What one call of each scenario does. Each returns only if the agent's reply was right."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from dataclasses import dataclass, field
from time import monotonic
from typing import TypeAlias

from a2a_grpc import types as pb
from a2a_grpc.client.assembly import Assembly
from a2a_grpc.load.caller import Caller
from a2a_grpc.load.plan import Payload
from a2a_grpc.protocol.ids import new_id
from a2a_grpc.protocol.machine import AT_REST, COMPLETED, WAITING, state_name
from a2a_grpc.protocol.parts import comparable

Reply: TypeAlias = pb.Task | pb.Message


class WrongReply(Exception):
    def __init__(self, kind: str, detail: str) -> None:
        super().__init__(detail)
        self.kind = kind


@dataclass(slots=True)
class Attempt:
    caller: Caller
    payload: Payload
    subscribers: int
    # These join the tally only if the whole call succeeds.
    streams: list[list[float]] = field(default_factory=list)  # when each chunk came
    turn_seconds: list[float] = field(default_factory=list)


Scenario: TypeAlias = Callable[[Attempt], Awaitable[None]]


async def send(attempt: Attempt) -> None:
    _check(await _send(attempt.caller, _request(attempt.payload.messages[0])), attempt.payload)


async def stream(attempt: Attempt) -> None:
    _check(await _read(attempt, "SendStreamingMessage", _request(attempt.payload.messages[0])), attempt.payload)


async def multi_turn(attempt: Attempt) -> None:
    _check(await _converse(attempt, attempt.payload.messages), attempt.payload)


async def fan_out(attempt: Attempt) -> None:
    """Subscribes while the task waits for its answers, if the payload has any, and otherwise while it runs."""
    first, *answers = attempt.payload.messages
    request = _request(first)
    request.configuration.return_immediately = not answers
    task = await _send(attempt.caller, request)
    if isinstance(task, pb.Message) or (answers and task.status.state not in WAITING):
        raise WrongReply("NOTHING_TO_WATCH", "the first message must start a task, which waits if there are answers")
    attached = asyncio.Semaphore(0)
    subscription = pb.SubscribeToTaskRequest(id=task.id)
    async with asyncio.TaskGroup() as group:
        readers = [
            group.create_task(_read(attempt, "SubscribeToTask", subscription, attached.release))
            for _ in range(attempt.subscribers)
        ]
        if answers:
            for _ in readers:
                await attached.acquire()
            _check(await _converse(attempt, tuple(answers), task), attempt.payload)
    for reader in readers:
        _check(reader.result(), attempt.payload)
    if len({tuple(map(comparable, _output(reader.result()))) for reader in readers}) > 1:
        raise WrongReply("SUBSCRIBERS_DIFFER", f"subscribers of task {task.id} got different output")


SCENARIOS: dict[str, Scenario] = {"send": send, "stream": stream, "multi-turn": multi_turn, "fan-out": fan_out}


def _request(serialized: bytes, after: Reply | None = None) -> pb.SendMessageRequest:
    """It answers a task that waits, and otherwise starts a new one in the same context."""
    request = pb.SendMessageRequest()
    message = request.message
    message.MergeFromString(serialized)
    message.message_id = new_id()
    if after is not None:
        message.context_id = after.context_id
        if isinstance(after, pb.Task) and after.status.state in WAITING:
            message.task_id = after.id
    return request


async def _send(caller: Caller, request: pb.SendMessageRequest) -> Reply:
    response: pb.SendMessageResponse = await caller.call("SendMessage", request)
    return response.message if response.HasField("message") else response.task


async def _converse(attempt: Attempt, messages: tuple[bytes, ...], reply: Reply | None = None) -> Reply:
    for message in messages:
        if isinstance(reply, pb.Task) and reply.status.state not in WAITING:
            _check_completed(reply)
        start = monotonic()
        reply = await _send(attempt.caller, _request(message, reply))
        attempt.turn_seconds.append(monotonic() - start)
    assert reply is not None
    return reply


async def _read(
    attempt: Attempt,
    operation: str,
    request: pb.SendMessageRequest | pb.SubscribeToTaskRequest,
    on_snapshot: Callable[[], None] | None = None,
) -> Reply:
    assembly = Assembly()
    attempt.streams.append(arrivals := [])
    async with aclosing(attempt.caller.stream(operation, request)) as events:
        async for event in events:
            match event.WhichOneof("payload"):
                case "artifact_update":
                    update = event.artifact_update
                    if not update.last_chunk or any(map(_has_content, update.artifact.parts)):
                        arrivals.append(monotonic())
                    assembly.add_output(update)
                case "status_update":
                    assembly.add_status(event.status_update)
                case "task":
                    assembly.catch_up(event.task)
                    if on_snapshot:
                        on_snapshot()
                        on_snapshot = None
                case "message" if not assembly.task_id:
                    arrivals.append(monotonic())
                    assembly.message = event.message
    if on_snapshot:
        raise WrongReply("UNFINISHED", "a subscription ended without sending the task")
    return assembly.message or assembly.task()


def _has_content(part: pb.Part) -> bool:
    return bool(part.text) or not part.HasField("text")


def _output(reply: Reply) -> list[list[pb.Part]]:
    return [reply.parts[:]] if isinstance(reply, pb.Message) else [artifact.parts[:] for artifact in reply.artifacts]


def _check_completed(task: pb.Task) -> None:
    state = task.status.state
    if state not in AT_REST:
        raise WrongReply("UNFINISHED", "the reply or stream ended before its task did")
    if state != COMPLETED:
        words = "".join(part.text for part in task.status.message.parts)
        raise WrongReply(f"TASK_{state_name(state)}", words or "the agent gave no reason")


def _check(reply: Reply, payload: Payload) -> None:
    if isinstance(reply, pb.Task):
        _check_completed(reply)
    if payload.expect:
        pieces = _output(reply) + ([reply.status.message.parts[:]] if isinstance(reply, pb.Task) else [])
        text = "".join([part.text for parts in pieces for part in parts])
        if payload.expect not in text:
            raise WrongReply("UNEXPECTED_TEXT", f"the reply lacks {payload.expect[:60]!r}: {text[:100]!r}")

"""Checks the tasks and messages that an agent gives, and finds the answer where it is not in an artifact."""

from copy import copy
from itertools import takewhile

from a2a_grpc import types as pb
from a2a_grpc.client.assembly import invalid_response
from a2a_grpc.client.remote import ClientCall, RemoteAgent
from a2a_grpc.protocol.machine import COMPLETED, TRANSITIONS
from a2a_grpc.protocol.parts import comparable
from a2a_grpc.protocol.wire.operations import OPERATIONS

_GET = OPERATIONS["GetTask"]


def checked_task(task: pb.Task, expected_id: str = "") -> pb.Task:
    if task.status.state not in TRANSITIONS or not task.id:
        raise invalid_response("a reply that is not a task with an id and a known state")
    if expected_id and task.id.lower() != expected_id.lower():  # a UUID has two spellings
        raise invalid_response("another task than the one that was asked for", expected_id)
    return task


def only_answer(messages: list[pb.Message], task_id: str = "") -> pb.Message:
    """Several could be the pieces of an answer, its drafts, or notes around it, and nothing says which."""
    answers = [message for message in messages if message.role != pb.ROLE_USER]
    if not answers:
        raise invalid_response("a message of the user's in place of an answer", task_id)
    if len({comparable(message.parts) for message in answers}) > 1:
        raise invalid_response("several Messages, and nothing that tells which is its answer", task_id)
    return answers[0]


def with_history_answer(task: pb.Task) -> pb.Task:
    """If another server's task completed with no output, what the agent said last becomes its closing message."""
    if task.status.state == COMPLETED and not task.artifacts:
        closing = task.status.message
        if (closing.role == pb.ROLE_USER or not closing.parts) and (turn := _last_turn(task)):
            closing.CopyFrom(only_answer(turn, task.id))
        elif closing.parts:
            only_answer([closing], task.id)
    return task


async def read_task(remote: RemoteAgent, request: pb.GetTaskRequest, call: ClientCall) -> pb.Task:
    stored = checked_task(await remote.request(_GET, request, call), request.id)
    return await with_langgraph_answer(remote, stored, call)


async def with_langgraph_answer(remote: RemoteAgent, stored: pb.Task, call: ClientCall) -> pb.Task:
    """LangGraph's server stores a completed task with a stock note and no output. The answer is in the history."""
    if remote.is_langgraph and stored.status.state == COMPLETED and not stored.artifacts:
        # The history at hand may be cut short, or credit this task with the thread's older messages.
        scoped = copy(call)
        scoped.headers = call.headers | {"langgraph-a2a-history-scope": "task"}
        turn = _last_turn(await remote.request(_GET, pb.GetTaskRequest(id=stored.id), scoped))
        # A send would have added earlier UI parts to the last message, and a tool's result is no answer.
        earlier_data = [part for message in turn[1:] for part in message.parts if part.HasField("data")]
        if not turn or any(map(_is_tool_result, turn[0].parts)) or not all(map(_is_tool_result, earlier_data)):
            raise invalid_response("no output, and a history that does not show what the answer was", stored.id)
        stored.status.message.CopyFrom(turn[0])
    return stored


def _last_turn(task: pb.Task) -> list[pb.Message]:
    """The agent's messages at the end of the history, the latest first."""
    latest_first = reversed(task.history)
    return list(takewhile(lambda each: each.role == pb.ROLE_AGENT and each.task_id in (task.id, ""), latest_first))


def _is_tool_result(part: pb.Part) -> bool:
    return "tool_results" in part.data.struct_value

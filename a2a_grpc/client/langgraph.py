"""LangGraph's server stores a completed task with a stock note and no output. The answer is only in the history."""

from copy import copy
from itertools import takewhile

from a2a_grpc import types as pb
from a2a_grpc.client.interpreter import checked_task
from a2a_grpc.client.remote import ClientCall, RemoteAgent
from a2a_grpc.errors import RemoteError
from a2a_grpc.protocol.machine import COMPLETED
from a2a_grpc.protocol.wire.operations import OPERATIONS


async def with_answer(remote: RemoteAgent, stored: pb.Task, call: ClientCall) -> pb.Task:
    """The stored task, checked. If it is one of those, its answer becomes its closing message."""
    checked_task(stored)
    if remote.answers_in_history and stored.status.state == COMPLETED and not stored.artifacts:
        # The history at hand may be cut short, or credit this task with the thread's older messages.
        scoped = copy(call)
        scoped.headers = call.headers | {"langgraph-a2a-history-scope": "task"}
        whole = await remote.request(OPERATIONS["GetTask"], pb.GetTaskRequest(id=stored.id), scoped)
        stored.status.message.CopyFrom(_answer(whole))
    return stored


def _answer(task: pb.Task) -> pb.Message:
    """The agent's last message, unless that is a tool's result, or a send would have added earlier UI parts to it."""
    turn = list(takewhile(lambda said: said.role == pb.ROLE_AGENT and said.task_id == task.id, reversed(task.history)))
    earlier_data = [part for said in turn[1:] for part in said.parts if part.HasField("data")]
    if turn and not any(map(_is_tool_result, turn[0].parts)) and all(map(_is_tool_result, earlier_data)):
        return turn[0]
    complaint = "the agent keeps no output for this task, and its history does not show what the answer was"
    raise RemoteError(complaint, "INVALID_AGENT_RESPONSE", task_id=task.id)


def _is_tool_result(part: pb.Part) -> bool:
    return "tool_results" in part.data.struct_value

"""Reads a task that has not run since format 1, which kept its checkpoint in the log and its delegations in that."""

from a2a_grpc import types as pb
from a2a_grpc.agent.schemas import read_answer
from a2a_grpc.engine.steps.saved import CHECKPOINT, RESULT, Step, Turn
from a2a_grpc.protocol.fold import Fold
from a2a_grpc.protocol.ids import digest
from a2a_grpc.protocol.machine import WAITING
from a2a_grpc.protocol.parts import comparable
from a2a_grpc.protocol.wire.protojson import Json, dump_json, from_json, loads


def notes_of(fold: Fold) -> dict[str, bytes]:
    checkpoint, notes = loads(fold.checkpoint), {}
    calls: list[Json] = checkpoint["state"].pop("a2a_grpc.delegations", [])
    waiting = [call for call in calls if call["stage"] == "waiting"]
    turn = _turn(fold, calls[0]) if waiting else Turn()
    turn.shares_contexts = not checkpoint["retry"]
    steps = [_step(call, number, retired=not waiting) for number, call in enumerate(calls, 1)]
    if waiting:
        parked = fold.status.state in WAITING
        question = fold.status.message if parked else _last_question(fold.history)
        shown = digest(comparable(question.parts if question else ()))
        turn.asker = next((call for call in waiting if call["question"] == shown), waiting[0])["id"]
        if not parked:  # its answer had come, and its process went
            next(step for step in steps if step.name == turn.asker).answer = len(fold.history) - 1
    for call in calls:
        if "message" in call:
            reply = pb.SendMessageResponse(message=from_json(call["message"], pb.Message))
            notes[RESULT + call["id"]] = reply.SerializeToString()
    return notes | dict(step.note() for step in steps) | {CHECKPOINT: dump_json({**checkpoint, "turn": turn})}


def _step(call: Json, number: int, *, retired: bool) -> Step:
    return Step(
        call["id"],
        id=call["id"],
        delegate=call["name"],
        content=call["content"],
        details=None,
        started=number,
        finished=number if call["stage"] == "done" else 0,
        retired=retired or call["stage"] == "abandoned",
        message_id=call["id"],
        task_id=call.get("task", ""),
        alive=call["stage"] in ("running", "waiting") and bool(call.get("task")),
        question=call.get("question", ""),
    )


def _turn(fold: Fold, first: Json) -> Turn:
    """A call's id is a digest of, among other things, the message on which the handler first made it."""
    history, said = fold.history, 0
    for index, message in enumerate(history):
        said += message.role == pb.ROLE_USER
        if first["id"] == digest(f"{message.task_id} {said} {message.message_id} {first['name']} {first['content']} 0"):
            return Turn(index, answer=read_answer(_last_question(history[:index]), message) if index else None)
    return Turn(0)


def _last_question(history: list[pb.Message]) -> pb.Message | None:
    return next((message for message in reversed(history) if message.role == pb.ROLE_AGENT), None)

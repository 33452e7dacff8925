"""Decides what each event says about a task. Real agents stray from the order that the specification gives."""

from a2a_grpc import types as pb
from a2a_grpc.client.assembly import Assembly, invalid_response, is_news
from a2a_grpc.errors import RemoteError
from a2a_grpc.protocol.machine import AT_REST, COMPLETED, TERMINAL, TRANSITIONS, WAITING
from a2a_grpc.protocol.parts import comparable


def checked_task(task: pb.Task) -> pb.Task:
    if task.status.state not in TRANSITIONS or not task.id:
        raise RemoteError("the agent's reply is not a task with an id and a known state", "INVALID_AGENT_RESPONSE")
    return task


class Interpreter:
    """Its `take` methods change the assembly, and give the events that tell the change."""

    def __init__(self, assembly: Assembly) -> None:
        self._assembly = assembly
        self.answered: pb.TaskStatus | None = None  # a question that was answered, until the agent moves on from it
        self.messages: list[pb.Message] = []  # those that came as events

    def is_in(self, states: frozenset[pb.TaskState]) -> bool:
        return self._assembly.status.state in states and self.answered is None

    def take(self, event: pb.StreamResponse) -> list[pb.StreamResponse]:
        """Any event but an artifact's update."""
        assembly, kind = self._assembly, event.WhichOneof("payload")
        assembly.chunk, known, rests = None, assembly.status, self.is_in(AT_REST)
        if kind is None:
            raise invalid_response("an event that holds no task, message or update")
        if kind == "message":
            return self._take_message(event.message)
        status = checked_task(event.task).status if kind == "task" else event.status_update.status
        if status.state not in (TERMINAL if rests and known.state in TERMINAL else TRANSITIONS):
            return []  # a state that says nothing, or one from before the end
        if rests and not _overrules(status, known):
            status.CopyFrom(known)
        if kind == "task":
            return self._take_snapshot(event.task)
        if (rests or known.HasField("message")) and status == known:
            return []  # the opening Task had it already, or the end or the question is told twice
        self.answered = None
        assembly.add_status(event.status_update)
        return [event]

    def take_stored(self, task: pb.Task) -> list[pb.StreamResponse]:
        assembly = self._assembly
        completed_unseen = task.status.state == COMPLETED and assembly.status.state != COMPLETED
        if completed_unseen and assembly.artifact_ids - {artifact.artifact_id for artifact in task.artifacts}:
            raise invalid_response("output that its stored task lacks, so the rest of that output cannot be read")
        return self._take_snapshot(task)

    def _take_snapshot(self, task: pb.Task) -> list[pb.StreamResponse]:
        question, status, first = self.answered, task.status, not self._assembly.task_id
        if question is not None:
            if status.state in WAITING and not is_news(status, question):
                status.CopyFrom(question)
            else:
                self.answered = None
        news = self._assembly.catch_up(task)
        return [pb.StreamResponse(task=task)] if first else news

    def _take_message(self, message: pb.Message) -> list[pb.StreamResponse]:
        """Inside a task it is no reply. While the task runs, it is passed on as a progress note."""
        self.messages.append(message)
        assembly, state = self._assembly, self._assembly.status.state
        if state in TERMINAL or state in WAITING:
            return []
        status = pb.TaskStatus(state=state, message=message)
        note = pb.TaskStatusUpdateEvent(task_id=assembly.task_id, context_id=assembly.context_id, status=status)
        assembly.add_status(note)
        return [pb.StreamResponse(status_update=note)]

    def conclude(self) -> None:
        """A Message is the result of a task that completes with no artifact, or the question of one that put none."""
        status = self._assembly.status
        closing = [status.message] if status.message.parts else []
        lacks_result = status.state == COMPLETED and not self._assembly.artifact_ids
        if self.messages and (lacks_result or (status.state in WAITING and not closing)):
            status.message.CopyFrom(only_message([*self.messages, *closing]))


def _overrules(status: pb.TaskStatus, known: pb.TaskStatus) -> bool:
    """After its end a task may still turn out to have failed, or say what it had not. A failure is never undone."""
    if known.state in WAITING:  # some agents repeat the state without its question
        return status.state != known.state or bool(status.message.parts)
    return not known.HasField("message") if status.state == known.state else known.state == COMPLETED


def only_message(messages: list[pb.Message]) -> pb.Message:
    """Several could be the pieces of an answer, its drafts, or notes around it, and nothing says which."""
    if len({comparable(message.parts) for message in messages}) > 1:
        raise invalid_response("several Messages in one stream, and nothing that tells which is its answer")
    return messages[0]

"""Decides what each event says about a task. Real agents stray from the order that the specification gives."""

from collections.abc import Container, Iterable

from a2a_grpc import types as pb
from a2a_grpc.client.answers import checked_task, only_answer, with_history_answer
from a2a_grpc.client.assembly import Assembly, invalid_response, is_empty, is_news
from a2a_grpc.errors import RemoteError
from a2a_grpc.protocol.machine import AT_REST, COMPLETED, TERMINAL, TRANSITIONS, WAITING
from a2a_grpc.protocol.parts import comparable

NOT_FAILED = WAITING | {COMPLETED}  # the states in which a caller takes the output for whole
_NOT_STORED = "output that its stored task lacks, so the whole of that output cannot be read"


class Interpreter:
    """Its `take` methods change the assembly, and give the events that tell the change."""

    def __init__(self, assembly: Assembly) -> None:
        self._assembly = assembly
        self.answered: pb.TaskStatus | None = None  # a question that was answered, until the agent moves on from it
        self.messages: list[pb.Message] = []  # those that came as events
        self.doubt: RemoteError | None = None  # why the stream cannot be believed without the stored task
        self.in_own_stream = False  # whose Tasks count as streamed, and not as stored
        self.may_change_task = False  # some agents give an answer a new task
        self._stored = self._held()  # each artifact's content, as last seen in the store
        self._owed: dict[str, int] = {}  # the least size of each artifact that the store has yet to show
        self._final_history: list[pb.Message] = []

    def _held(self) -> dict[str, str]:
        assembly = self._assembly
        return _contents(map(assembly.artifact, assembly.artifacts)) if assembly.guarded else {}

    def unstored(self) -> dict[str, int]:
        """The size of each artifact whose content is known only from a stream."""
        return {name: len(content) for name, content in self._held().items() if content != self._stored.get(name)}

    def expect(self, update: pb.TaskArtifactUpdateEvent) -> None:
        """For a subscription's chunk, which is not taken because it may be a repeat. The store must come to hold it."""
        [(name, chunk)] = _contents([update.artifact]).items()
        held = self._held().get(name, "")
        least = len(held if chunk in held else held + chunk) if update.append else min(len(chunk), 1)
        self._owed[name] = max(least, self._owed.get(name, 0))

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
        status = event.status_update.status
        if kind == "task":
            status = checked_task(event.task, "" if self.may_change_task else assembly.task_id).status
        self.may_change_task = False
        if status.state not in (TERMINAL if rests and known.state in TERMINAL else TRANSITIONS):
            return []  # a state that says nothing, or one from before the end
        if rests and not _overrules(status, known):
            status.CopyFrom(known)
        if kind == "task":
            return self._take_streamed_task(event.task)
        if (rests or known.HasField("message")) and status == known:
            return []  # the opening Task had it already, or the end or the question is told twice
        self.answered = None
        assembly.add_status(event.status_update)
        return [event]

    def _take_streamed_task(self, task: pb.Task) -> list[pb.StreamResponse]:
        """It may be stale, or have only one chunk of an artifact. Neither replaces what is held."""
        assembly = self._assembly
        if assembly.guarded:
            held, shown, rests = self._held(), _contents(task.artifacts), task.status.state in AT_REST
            pieces = [name for name in shown if shown[name] in held.get(name, "") and shown[name] != held.get(name, "")]
            if pieces := [name for name in pieces if not assembly.may_shrink(name)]:
                _leave_out(task, pieces)
                self.doubt = invalid_response("a Task with less output than it had streamed") if rests else self.doubt
            if not (self.in_own_stream or rests):
                self._stored |= _contents(task.artifacts)
        return self._take_snapshot(task)

    def take_stored(self, task: pb.Task, *, after_end: bool = False) -> list[pb.StreamResponse]:
        """The stored task has the last word. It may lag while it runs, but at rest it must hold what was streamed."""
        assembly, known, self.in_own_stream = self._assembly, self._assembly.status, False
        if not assembly.guarded:
            return self._take_snapshot(task)
        if after_end and (not _overrules(task.status, known) or (self.messages and task.status.state == known.state)):
            task.status.CopyFrom(known)  # a stock note in the store does not displace what the stream said
        owed, self._stored = self.unstored() | self._owed, _contents(task.artifacts)
        owed = {name: size for name, size in owed.items() if size > len(self._stored.get(name, ""))}
        self._owed = {name: size for name, size in owed.items() if not assembly.may_shrink(name)}
        _leave_out(task, self._owed)
        drafts = assembly.artifacts.keys() - self._stored.keys() if task.status.state == COMPLETED else set()
        news = self._take_snapshot(task)
        if (self._owed and self.is_in(NOT_FAILED)) or (drafts and not self._stored and known.state != COMPLETED):
            raise invalid_response(_NOT_STORED)
        return [*map(assembly.remove, drafts if self._stored else ()), *news]

    def _take_snapshot(self, task: pb.Task) -> list[pb.StreamResponse]:
        if task.status.state == COMPLETED:
            self._final_history = task.history[:]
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
        assembly, state = self._assembly, self._assembly.status.state
        self.messages.append(message)
        if state in AT_REST or message.role == pb.ROLE_USER:
            return []
        status = pb.TaskStatus(state=state, message=message)
        note = pb.TaskStatusUpdateEvent(task_id=assembly.task_id, context_id=assembly.context_id, status=status)
        assembly.add_status(note)
        return [pb.StreamResponse(status_update=note)]

    def conclude(self) -> None:
        """A Message is the result of a task that completes with no artifact, or the question of one that put none."""
        assembly, status = self._assembly, self._assembly.status
        if self.is_in(NOT_FAILED) and any(is_empty(assembly.artifact(name)) for name in assembly.emptied):
            raise invalid_response("an empty chunk that erased its output")
        closing = [status.message] if status.message.parts else []
        lacks_result = status.state == COMPLETED and not assembly.artifacts
        from_agent = [message for message in self.messages if message.role != pb.ROLE_USER]
        if from_agent and (lacks_result or (status.state in WAITING and not closing)):
            status.message.CopyFrom(only_answer([*from_agent, *closing]))
        elif lacks_result and assembly.guarded:
            ended = pb.Task(id=assembly.task_id, status=status, history=self._final_history)
            assembly.status = with_history_answer(ended).status


def _contents(artifacts: Iterable[pb.Artifact]) -> dict[str, str]:
    """Stripped, because agents often trim the text that they have streamed."""
    return {artifact.artifact_id: comparable(artifact.parts).strip() for artifact in artifacts}


def _leave_out(task: pb.Task, artifact_ids: Container[str]) -> None:
    for index in reversed(range(len(task.artifacts))):
        if task.artifacts[index].artifact_id in artifact_ids:
            del task.artifacts[index]


def _overrules(status: pb.TaskStatus, known: pb.TaskStatus) -> bool:
    """After its end a task may still turn out to have failed, or say what it had not. A failure is never undone."""
    if known.state in WAITING:  # some agents repeat the state without its question
        return status.state != known.state or bool(status.message.parts)
    return not known.HasField("message") if status.state == known.state else known.state == COMPLETED

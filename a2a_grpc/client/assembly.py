"""Builds a task from its events, and works out what a later snapshot adds to it."""

from a2a_grpc import types as pb
from a2a_grpc.state.fold import GrowingArtifact
from a2a_grpc.state.parts import cut, spell
from a2a_grpc.state.records import is_plain_text


class Assembly:
    __slots__ = ("_artifacts", "_rest", "chunk", "context_id", "message", "status", "task_id")

    def __init__(self, known: pb.Task | None = None) -> None:
        self.task_id = self.context_id = ""
        self.status = pb.TaskStatus()
        self.message: pb.Message | None = None  # a direct reply, in place of a task
        # The artifact id and text of the event just taken in, if it only adds text. It spares a second reading.
        self.chunk: tuple[str, str] | None = None
        self._artifacts: dict[str, GrowingArtifact] = {}
        self._rest = pb.Task()  # history and metadata, as of the last snapshot
        if known is not None:
            self.catch_up(known)

    def task(self) -> pb.Task:
        task = pb.Task(id=self.task_id, context_id=self.context_id, status=self.status)
        task.MergeFrom(self._rest)
        for artifact_id, artifact in self._artifacts.items():
            artifact.write(artifact_id, task.artifacts.add())
        return task

    def add_output(self, update: pb.TaskArtifactUpdateEvent) -> None:
        artifact = update.artifact
        artifact_id, self.chunk = artifact.artifact_id, None
        growing = self._artifacts.get(artifact_id)
        if growing is None or not update.append:
            update.append = False  # some agents mark their first chunk too
            growing = self._artifacts[artifact_id] = GrowingArtifact([])
            growing.add(artifact, append=False)
            self.task_id, self.context_id = self.task_id or update.task_id, self.context_id or update.context_id
            return
        parts = artifact.parts
        # The usual chunk, without the general way's cost.
        if len(parts) == 1 and len(artifact.ListFields()) == 2 and is_plain_text(part := parts[0]):
            growing.add_text([text := part.text])
            self.chunk = artifact_id, text
        else:
            growing.add(artifact, append=True)

    def add_status(self, update: pb.TaskStatusUpdateEvent) -> None:
        self.status = update.status
        self.task_id, self.context_id = self.task_id or update.task_id, self.context_id or update.context_id

    def catch_up(self, snapshot: pb.Task) -> list[pb.StreamResponse]:
        """Takes in a snapshot, and gives the events that lead to it from what was known."""
        self.task_id, self.context_id = snapshot.id, snapshot.context_id
        self._rest = pb.Task(history=snapshot.history, metadata=snapshot.metadata or None)
        events = []
        for artifact in snapshot.artifacts:
            if update := self._difference(artifact):
                update.task_id, update.context_id = self.task_id, self.context_id
                self.add_output(update)
                events.append(pb.StreamResponse(artifact_update=update))
        self.chunk = None
        if not _same_status(snapshot.status, self.status):
            change = pb.TaskStatusUpdateEvent(task_id=self.task_id, context_id=self.context_id, status=snapshot.status)
            self.add_status(change)
            events.append(pb.StreamResponse(status_update=change))
        return events

    def _difference(self, artifact: pb.Artifact) -> pb.TaskArtifactUpdateEvent | None:
        """By content and not by parts, because a server may store chunks joined or apart."""
        update = pb.TaskArtifactUpdateEvent(artifact=artifact)
        if growing := self._artifacts.get(artifact.artifact_id):
            growing.write(artifact.artifact_id, held := pb.Artifact())
            before, after = spell(held.parts), spell(artifact.parts)
            if before == after:
                return None
            if after.startswith(before):
                update.append = True
                del update.artifact.parts[:]
                update.artifact.parts.extend(cut(artifact.parts, len(before), len(after)))
        return update


def _same_status(one: pb.TaskStatus, other: pb.TaskStatus) -> bool:
    """Some servers stamp the event and the stored task separately, so times are not compared."""
    return one.state == other.state and one.message.message_id == other.message.message_id

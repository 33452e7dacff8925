"""Turns a snapshot and the records after it into a Task."""

from dataclasses import dataclass
from typing import Self

from a2a_grpc import types as pb
from a2a_grpc._pb import log_pb2
from a2a_grpc.state.machine import WAITING, check_transition
from a2a_grpc.state.records import Output, Record, Said, Status, Text, decode, is_plain_text


@dataclass(slots=True)
class Snapshot:
    """A task as of one sequence number. `task + artifacts` is the serialized Task; listings read only `task`."""

    seq: int
    task: bytes
    artifacts: bytes
    private: bytes = b""


class GrowingArtifact:
    """Keeps text as a list of chunks, so that an append never copies what came before."""

    __slots__ = ("header", "parts")

    def __init__(self, parts: list[pb.Part | list[str]]) -> None:
        self.header: pb.Artifact | None = None
        self.parts = parts

    def add_text(self, chunks: list[str]) -> None:
        last = self.parts[-1] if self.parts else None
        if isinstance(last, list):
            last += chunks
        elif last is None or any(chunks):  # an empty chunk only carries the lastChunk mark
            self.parts.append(chunks[:])

    def add(self, artifact: pb.Artifact, *, append: bool) -> None:
        for field, value in artifact.ListFields():
            if field.name not in ("artifact_id", "parts"):
                self.header = self.header or pb.Artifact()
                if field.name == "extensions":
                    self.header.ClearField("extensions")
                self.header.MergeFrom(pb.Artifact(**{field.name: value}))
        for index, part in enumerate(artifact.parts):
            if not is_plain_text(part):
                self.parts.append(part)
            elif append and index == 0:
                self.add_text([part.text])
            else:
                self.parts.append([part.text])

    def write(self, artifact_id: str, target: pb.Artifact) -> None:
        if self.header is not None:
            target.CopyFrom(self.header)
        target.artifact_id = artifact_id
        parts = target.parts
        for part in self.parts:
            if isinstance(part, list):
                part[:] = ("".join(part),)
                parts.add().text = part[0]
            else:
                parts.add().CopyFrom(part)


class Fold:
    __slots__ = ("_task", "artifacts", "checkpoint", "open_artifacts", "status")

    def __init__(self, task: pb.Task, status: Status) -> None:
        self._task = task  # ids, history and metadata only
        self.status = status
        self.artifacts: dict[str, GrowingArtifact] = {}
        self.open_artifacts: set[str] = set()
        self.checkpoint = b""

    @classmethod
    def restore(cls, snapshot: Snapshot, entries: list[bytes]) -> Self:
        task = pb.Task.FromString(snapshot.task)
        status = task.status
        message = status.message if status.HasField("message") else None
        fold = cls(task, Status(status.state, status.timestamp.ToMicroseconds(), message))
        task.ClearField("status")
        for artifact in pb.Task.FromString(snapshot.artifacts).artifacts:
            fold._change(artifact, append=False)
        private = log_pb2.Private.FromString(snapshot.private)
        fold.checkpoint, fold.open_artifacts = private.checkpoint, set(private.open_artifacts)
        for entry in entries:
            fold.apply(decode(entry))
        return fold

    @property
    def history(self) -> list[pb.Message]:
        return self._task.history[:]

    @property
    def last_said(self) -> pb.Message:
        """The message that the latest run started on. A live wait for authorization may have put others after it."""
        history = self.history
        return next((message for message in reversed(history) if message.role == pb.ROLE_USER), history[-1])

    def apply(self, records: list[Record]) -> None:
        for record in records:
            if isinstance(record, Text):
                if record.opens or record.artifact_id not in self.artifacts:
                    self.artifacts[record.artifact_id] = GrowingArtifact([record.chunks[:]])
                else:
                    self.artifacts[record.artifact_id].add_text(record.chunks)
                self._mark(record.artifact_id, record.closes)
            elif isinstance(record, Status):
                check_transition(self.status.state, record.state)
                if self.status.message is not None:
                    self._keep_question()
                if record.metadata is not None:
                    self._task.metadata.MergeFrom(record.metadata)
                self.status = record
            elif isinstance(record, Output):
                update = record.update
                self._change(update.artifact, append=update.append)
                self._mark(update.artifact.artifact_id, update.last_chunk)
            elif isinstance(record, Said):
                self._keep_question()
                self._task.history.add().CopyFrom(record.message)
            else:
                self.checkpoint = record.data

    def snapshot(self, seq: int) -> Snapshot:
        # Built afresh: a long-lived message would keep every value that was ever overwritten in it.
        rest = pb.Task()
        self.status.write(rest.status)
        task = self._task.SerializeToString() + rest.SerializeToString()
        rest.ClearField("status")
        for artifact_id, artifact in self.artifacts.items():
            artifact.write(artifact_id, rest.artifacts.add())
        private = b""
        if self.checkpoint or self.open_artifacts:
            private = log_pb2.Private(
                checkpoint=self.checkpoint, open_artifacts=self.open_artifacts
            ).SerializeToString()
        return Snapshot(seq, task, rest.SerializeToString(), private)

    def _change(self, artifact: pb.Artifact, *, append: bool) -> None:
        if not append or artifact.artifact_id not in self.artifacts:
            self.artifacts[artifact.artifact_id] = GrowingArtifact([])
        self.artifacts[artifact.artifact_id].add(artifact, append=append)

    def _mark(self, artifact_id: str, closed: bool) -> None:
        if closed:
            self.open_artifacts.discard(artifact_id)
        else:
            self.open_artifacts.add(artifact_id)

    def _keep_question(self) -> None:
        """A question joins the history once it is answered or dropped. Progress notes do not."""
        status = self.status
        if status.message is not None and status.state in WAITING:
            self._task.history.add().CopyFrom(status.message)
            self.status = Status(status.state, status.time)

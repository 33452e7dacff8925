"""Turns a snapshot and the records after it into a Task."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Self

from google.protobuf.struct_pb2 import Struct

from a2a_grpc import types as pb
from a2a_grpc._pb import log_pb2
from a2a_grpc.protocol.machine import WAITING, check_transition
from a2a_grpc.protocol.records import Output, Received, Record, Status, Text, decode, is_plain_text

_ARTIFACTS, _HISTORY = pb.Task.ARTIFACTS_FIELD_NUMBER, pb.Task.HISTORY_FIELD_NUMBER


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

    def write(self, artifact_id: str, target: pb.Artifact) -> pb.Artifact:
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
        return target


class Fold:
    """Holds what is finished as bytes, so that a large part is not copied and encoded again for each snapshot."""

    __slots__ = ("_history", "_ids", "_metadata", "_parsed", "artifacts", "checkpoint", "open_artifacts", "status")

    def __init__(self, task_id: str, context_id: str, status: Status) -> None:
        self._ids = task_id, context_id
        self._history: list[bytes] = []  # joined, they are a Task with nothing else
        self._parsed: pb.Task | None = None  # the same, once it is asked for
        self._metadata: Struct | None = None
        self.status = status
        self.artifacts: dict[str, GrowingArtifact | bytes] = {}
        self.open_artifacts: set[str] = set()
        self.checkpoint = b""  # of a task that has not run since format 1

    @classmethod
    def restore(cls, snapshot: Snapshot, entries: list[bytes]) -> Self:
        task = pb.Task.FromString(snapshot.task)
        status = task.status
        message = status.message if status.HasField("message") else None
        fold = cls(task.id, task.context_id, Status(status.state, status.timestamp.ToMicroseconds(), message))
        fold._metadata = task.metadata if task.HasField("metadata") else None
        for name in ("id", "context_id", "status", "metadata"):  # what was read from them lives on
            task.ClearField(name)
        # A large map takes quadratic time to parse in the order that it has in memory, so its keys are sorted.
        fold._history = [task.SerializeToString(deterministic=True)]
        for artifact in pb.Task.FromString(snapshot.artifacts).artifacts:
            fold.artifacts[artifact.artifact_id] = artifact.SerializeToString(deterministic=True)
        private = log_pb2.Private.FromString(snapshot.private)
        fold.checkpoint, fold.open_artifacts = private.checkpoint, set(private.open_artifacts)
        fold.status.is_progress = private.is_progress
        for entry in entries:
            fold.apply(decode(entry))
        return fold

    @property
    def history(self) -> list[pb.Message]:
        if self._parsed is None:
            self._parsed = pb.Task.FromString(b"".join(self._history))
        return self._parsed.history[:]

    def add_to_history(self, message: bytes) -> None:
        """Adds a serialized message to the history."""
        self._history += field_header(_HISTORY, len(message)), message
        self._parsed = None

    @property
    def last_received(self) -> pb.Message:
        """The message that the latest run started on. A live wait for authorization may have put others after it."""
        history = self.history
        return next((message for message in reversed(history) if message.role == pb.ROLE_USER), history[-1])

    def apply(self, records: list[Record]) -> None:
        for record in records:
            if isinstance(record, Status):
                check_transition(self.status.state, record.state)
                if self.status.message is not None:
                    self._keep_question()
                if record.metadata is not None:
                    self._metadata = Struct() if self._metadata is None else self._metadata
                    self._metadata.MergeFrom(record.metadata)
                self.status = record
            elif isinstance(record, Text):
                if record.opens:
                    self.artifacts[record.artifact_id] = GrowingArtifact([record.chunks[:]])
                else:
                    self._growing(record.artifact_id).add_text(record.chunks)
                self._set_closed(record.artifact_id, record.closes)
            elif isinstance(record, Output):
                update, artifact = record.update, record.update.artifact
                if update.append:
                    self._growing(artifact.artifact_id).add(artifact, append=True)
                else:
                    self.artifacts[artifact.artifact_id] = record.serialized_artifact or artifact.SerializeToString()
                self._set_closed(artifact.artifact_id, update.last_chunk)
            elif isinstance(record, Received):
                self._keep_question()
                self.add_to_history(record.message)
            else:
                self.checkpoint = record.data

    def snapshot(self, seq: int) -> Snapshot:
        # Built afresh: a long-lived message would keep every value that was ever overwritten in it.
        task = pb.Task()
        task.id, task.context_id = self._ids
        self.status.write(task.status)
        if self._metadata is not None:
            task.metadata.CopyFrom(self._metadata)
        artifacts: list[bytes] = []
        for artifact_id, artifact in self.artifacts.items():
            if isinstance(artifact, GrowingArtifact):
                artifact = artifact.write(artifact_id, pb.Artifact()).SerializeToString()
            artifacts += field_header(_ARTIFACTS, len(artifact)), artifact
        private = b""
        if self.checkpoint or self.open_artifacts or self.status.is_progress:
            private = log_pb2.Private(
                checkpoint=self.checkpoint, open_artifacts=self.open_artifacts, is_progress=self.status.is_progress
            ).SerializeToString()
        return Snapshot(seq, b"".join([task.SerializeToString(), *self._history]), b"".join(artifacts), private)

    def artifact(self, artifact_id: str) -> pb.Artifact | None:
        known = self.artifacts.get(artifact_id)
        if isinstance(known, GrowingArtifact):
            return known.write(artifact_id, pb.Artifact())
        return None if known is None else pb.Artifact.FromString(known)

    def last_text(self, artifact_id: str) -> list[str] | None:
        """The chunks that end a growing artifact. To extend them is to apply further ones, for far less."""
        last = self._growing(artifact_id).parts[-1]
        return last if isinstance(last, list) else None

    def _growing(self, artifact_id: str) -> GrowingArtifact:
        known = self.artifacts.get(artifact_id, b"")
        if isinstance(known, GrowingArtifact):
            return known
        growing = self.artifacts[artifact_id] = GrowingArtifact([])
        growing.add(pb.Artifact.FromString(known), append=False)
        return growing

    def _set_closed(self, artifact_id: str, closed: bool) -> None:
        if closed:
            self.open_artifacts.discard(artifact_id)
        else:
            self.open_artifacts.add(artifact_id)

    def _keep_question(self) -> None:
        """A question joins the history once it is answered or dropped. Progress notes do not."""
        status = self.status
        if status.message is not None and status.state in WAITING and not status.is_progress:
            self.add_to_history(status.message.SerializeToString())
            self.status = Status(status.state, status.time)


@lru_cache(maxsize=4096)
def field_header(field: int, size: int) -> bytes:
    """What goes before `size` bytes to make them the value of a field, numbered below 16, without parsing them."""
    header = bytearray((field << 3 | 2,))
    while size > 0x7F:
        header.append(size & 0x7F | 0x80)
        size >>= 7
    header.append(size)
    return bytes(header)

"""Turns what an agent produces into records, and holds them until the next commit."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from a2a_grpc import types as pb
from a2a_grpc.agent.content import (
    CONTINUES,
    PARTIAL,
    Artifact,
    File,
    Progress,
    narrow,
    to_message,
    to_metadata,
    to_part,
)
from a2a_grpc.agent.outcomes import Outcome
from a2a_grpc.engine.replay import Replay
from a2a_grpc.errors import InvalidParams, TooLarge
from a2a_grpc.limits import EVENT_BYTES, UNCOUNTED_BYTES
from a2a_grpc.protocol.bulk import surcharge, task_limit
from a2a_grpc.protocol.fold import Fold
from a2a_grpc.protocol.ids import now
from a2a_grpc.protocol.machine import WAITING, WORKING
from a2a_grpc.protocol.records import Checkpoint, Output, Received, Record, Status, Text, is_plain_text
from a2a_grpc.protocol.validate import check_artifact, check_metadata
from a2a_grpc.protocol.values import NOT_UNICODE
from a2a_grpc.store.base import LETTER

# The key, in a task's metadata, of the ids of messages that its handler ended without receiving.
UNREAD = "unreadMessageIds"
# Before the name of a Partial, among the names of open artifacts. This is a storage format.
_DRAFT = "\0"


class Outbox:
    __slots__ = (
        "_chunks", "_context_id", "_drafts", "_has_artifacts", "_merges", "_passed", "_reserved", "_task_id", "check",
        "is_closed", "limit", "made", "models", "named", "notes", "on_first_chunk", "open", "records", "replay", "size",
        "state", "weight",
    )  # fmt: skip

    def __init__(self, task_id: str, context_id: str, size: int, limit: int, merges: bool) -> None:
        self._task_id, self._context_id = task_id, context_id
        self.size, self.limit = size, limit  # of the whole task
        self._reserved = 0  # of the limit, for the saved state
        self.records: list[Record] = []
        self.notes: dict[str, bytes | None] | None = None  # changes that go with them
        self.weight = 0  # of `records`
        self.state = WORKING
        self.made = 0  # artifacts so far; numbering them gives a retry the same ids
        self.named: dict[str, str] = {}  # ids of open artifacts by name; yielded strings go to the one named ""
        self.open: dict[str, None] = {}  # ids of all open artifacts
        self.replay: Replay | None = None
        self._merges = merges
        self.is_closed = False  # its last record is the run's last
        self.check: Callable[[Iterable[pb.Part]], None] | None = None  # against the skill's output schema
        self.models: list[type] | None = None  # that this schema was made from
        self._has_artifacts = False  # besides those that `made` counts
        self._passed: dict[str, bool] = {}  # this run's drafts by name, and whether a result has gone past each
        self.on_first_chunk: Callable[[], object] | None = None
        self._chunks: list[str] | None = None  # of the last record, while a yielded string can join it
        self._drafts: dict[str, tuple[pb.Artifact, bool]] = {}  # the latest Partials by id, and whether each went out

    def take(self) -> tuple[list[Record], int]:
        if self._merges:
            for record in self.records:
                if isinstance(record, Text):
                    self.weight -= (len(record.chunks) - 1) * EVENT_BYTES
                    record.chunks = ["".join(record.chunks)]
        taken = self.records, self.weight
        self.records, self.weight, self._chunks = [], 0, None
        return taken

    def add(self, record: Record, size: int = 0) -> None:
        if size:
            self._charge(size)
        else:
            self.weight += EVENT_BYTES
        self.records.append(record)
        self._chunks = None

    def mark(self) -> dict[str, bytes | None]:
        """Gives the next write a record, for changes that no caller sees."""
        if self.notes is None:
            self.notes = {}
            self.add(Checkpoint())
        return self.notes

    def keep(self, name: str, data: bytes | None) -> None:
        self.mark()[name] = data

    def put_letters(self, letters: list[bytes], read: int) -> None:
        """Moves the messages that the run was sent to the history. The task says which its handler never received."""
        for number, letter in enumerate(letters):
            self.limit += len(letter)  # they were taken when there was room
            self.keep(f"{LETTER}{number}", None)
            self.add(Received(letter), len(letter))
        if unread := [pb.Message.FromString(letter).message_id for letter in letters[read:]]:
            self.limit += sum(map(len, unread)) * 8 + 1024
            self.add_status(Status(WORKING, now(), metadata=to_metadata({UNREAD: unread})))

    def reserve(self, size: int) -> None:
        """Counts the saved state against the limit, in place of its last copy."""
        if size > self._reserved and self.size + size - self._reserved > self.limit:
            raise self._too_large()
        self.limit, self._reserved = self.limit + self._reserved - size, size

    def _too_large(self) -> TooLarge:
        return TooLarge(f"the task would pass {task_limit(self.limit + self._reserved)}")

    def _charge(self, size: int) -> None:
        if self.size + size > self.limit:
            raise self._too_large()
        self.size += size
        self.weight += size + EVENT_BYTES

    def put(self, item: object) -> None:
        if isinstance(item, str):
            if item:
                self._put_text(item)
        elif isinstance(item, Progress):
            self.put_status(self.state, item.content, item.metadata, is_progress=self.state != WORKING)
        elif isinstance(item, Artifact):
            self._put_artifact(item)
        elif isinstance(item, pb.TaskArtifactUpdateEvent):
            self._put_update(pb.TaskArtifactUpdateEvent.FromString(item.SerializeToString()))
        elif isinstance(item, pb.Artifact):
            self._put_update(pb.TaskArtifactUpdateEvent(artifact=item, last_chunk=True))
        elif isinstance(item, pb.Message):
            self.put(Progress(item))
        elif isinstance(item, Outcome):
            raise TypeError(f"raise {type(item).__name__} to end the run; it cannot be yielded or emitted")
        elif item is not None:
            self._put_artifact(Artifact(item))

    def put_status(
        self,
        state: pb.TaskState,
        content: tuple[object, ...],
        metadata: Mapping[str, Any] | None = None,
        *,
        ends_run: bool = False,
        is_progress: bool = False,
    ) -> None:
        if content or metadata:
            message = to_message(content or ("",), self._task_id, self._context_id, metadata)
            self.add_status(Status(state, now(), message, ends_run, None, is_progress))
        else:
            self.add(Status(state, now(), None, ends_run, None, is_progress))
            self.state = state

    def checked_closing(self, content: tuple[object, ...]) -> tuple[object, ...]:
        """A closing message is the result of a task that has no artifact."""
        if self.models:
            content = tuple(narrow(self.models, each) for each in content)
        if self.check and not (self.made or self._has_artifacts):
            self.check(to_message(content, self._task_id, self._context_id).parts)
        return content

    def add_status(self, status: Status) -> None:
        size = status.message.ByteSize() if status.message else 0
        if status.message and (size > UNCOUNTED_BYTES or status.state in WAITING):  # only questions add up
            size += surcharge(status.message.SerializeToString(), pb.Message)
        self.add(status, size if status.metadata is None else size + status.metadata.ByteSize())
        self.state = status.state

    def _put_text(self, text: str) -> None:
        try:
            size = len(text if text.isascii() else text.encode()) + 2
        except UnicodeEncodeError:
            raise InvalidParams(NOT_UNICODE, field="text") from None
        if self._chunks is not None:
            self._charge(size)
            self._chunks.append(text)
        elif self.replay:
            self._put_artifact(Artifact(text, last=False))
        else:
            opens = "" not in self.named
            record = Text(self.named.get("") or self._next_id(), [text], opens)
            self.add(record, size)
            self._chunks = record.chunks
            if opens:
                self.named[""], self.open[record.artifact_id] = record.artifact_id, None
                if self.on_first_chunk:
                    self._report_first_chunk()

    def _report_first_chunk(self) -> None:
        observe, self.on_first_chunk = self.on_first_chunk, None
        assert observe
        observe()

    def go_on_from(self, fold: Fold) -> None:
        """Numbers do not follow from the count of artifacts: output that was refused has used one up too."""
        self._has_artifacts = True
        own = [each for each in fold.artifacts if each.startswith(self._task_id)]
        numbers = (each.removeprefix(f"{self._task_id}.") for each in own)
        self.made = max((int(number) for number in numbers if number.isdecimal()), default=0)
        for each in own:
            if each in fold.open_artifacts and (draft := fold.artifact(each)) and PARTIAL in draft.metadata:
                self.named[_DRAFT + draft.name], self._drafts[each] = each, (draft, True)

    def _next_id(self) -> str:
        self.made += 1
        return f"{self._task_id}.{self.made}"

    def _put_artifact(self, item: Artifact) -> None:
        name, content = item.name or "", item.content
        # A whole, nameless result stands alone, and leaves the stream of yielded strings open.
        open_id = self.named.get(name) if name or not item.last else None
        header = pb.Artifact(name="" if open_id else name, description=item.description, extensions=item.extensions)
        update = pb.TaskArtifactUpdateEvent(artifact=header, append=bool(open_id), last_chunk=item.last)
        artifact = update.artifact
        for each in content or ([""] if open_id else ()):
            artifact.parts.add().CopyFrom(to_part(each))
        if metadata := to_metadata(item.metadata):
            artifact.metadata.CopyFrom(metadata)
            if PARTIAL in metadata:
                self._put_draft(name, artifact)
                return
        if open_id and content and _is_file_chunk(content[0]):
            artifact.parts[0].metadata[CONTINUES] = True
        draft_id = None
        if self.named and not open_id:
            is_result = item.last and any(part.HasField("data") for part in artifact.parts)
            draft_id = self.named.get(_DRAFT + name) if name or is_result else None
            if is_result and not draft_id:
                self._passed |= {each: True for each in self._passed if not (each and name)}
        artifact.artifact_id = open_id or draft_id or self._next_id()
        # What `to_part` makes is valid already, and a walk through a large value costs over half of making it.
        valid = bool(content) and not any(isinstance(each, pb.Part) for each in content)
        self._put_update(update, valid=valid, known_news=bool(draft_id))
        if draft_id:
            del self.named[_DRAFT + name]
            self._drafts.pop(draft_id, None)
            self._passed.pop(name, None)
        if not item.last:
            self.named[name] = artifact.artifact_id
        elif open_id:
            del self.named[name]

    def _put_draft(self, name: str, draft: pb.Artifact) -> None:
        """Every draft counts against the task's limit, so past half of it they are held back."""
        draft.name, draft.artifact_id = name, self.named.get(_DRAFT + name) or self._next_id()
        check_artifact(draft)
        self.named[_DRAFT + name], self._drafts[draft.artifact_id] = draft.artifact_id, (draft, False)
        self._passed[name] = False
        if self.size < self.limit // 2:
            self._show_draft(draft)

    def _show_draft(self, draft: pb.Artifact) -> None:
        self._add_update(pb.TaskArtifactUpdateEvent(artifact=draft))
        self._drafts[draft.artifact_id] = draft, True

    def show_drafts(self) -> None:
        """Gives out those that were held back, because a later run goes on from what is stored."""
        for draft, is_shown in self._drafts.values():
            if not is_shown:
                self._show_draft(draft)

    def relay(self, update: pb.TaskArtifactUpdateEvent) -> None:
        """For output that is known to be news, whatever an earlier attempt stored."""
        self._put_update(update, known_news=True)

    def _put_update(self, update: pb.TaskArtifactUpdateEvent, *, valid: bool = False, known_news: bool = False) -> None:
        artifact = update.artifact
        artifact_id = artifact.artifact_id = artifact.artifact_id or self._next_id()
        update.ClearField("task_id")
        update.ClearField("context_id")
        if not valid:
            check_artifact(artifact)
            check_metadata(update.metadata)
        if self.check and PARTIAL not in artifact.metadata:  # which a delegate's may be
            self.check(artifact.parts)
        self._has_artifacts = True
        if news := self.replay.filter(update) if self.replay and not known_news else update:
            self._add_update(news)
        if update.last_chunk:
            self.open.pop(artifact_id, None)
        else:
            self.open[artifact_id] = None

    def _add_update(self, update: pb.TaskArtifactUpdateEvent) -> None:
        artifact, parts = update.artifact, update.artifact.parts
        bare = len(artifact.ListFields()) == 2 and not update.HasField("metadata")
        if bare and update.append and artifact.artifact_id in self.open and len(parts) == 1 and is_plain_text(parts[0]):
            record = Text(artifact.artifact_id, [parts[0].text], closes=update.last_chunk)
            self.add(record, parts[0].ByteSize())
        else:
            serialized = artifact.SerializeToString(deterministic=True)
            size = len(serialized) + update.metadata.ByteSize()
            if self.size + size > UNCOUNTED_BYTES:
                size += surcharge(serialized, pb.Artifact)
            self.add(Output(update, serialized), size)
            if self.on_first_chunk:
                self._report_first_chunk()

    def close_artifacts(self, *, completes: bool) -> None:
        """No chunk waits to learn that it is the last, so one that has gone out is followed by an empty one."""
        for artifact_id, (draft, _) in self._drafts.items():
            if self.named.get(_DRAFT + draft.name) == artifact_id:  # or else only a lost attempt made it
                self.open.pop(artifact_id, None)
                if completes and self._passed.get(draft.name):
                    raise InvalidParams("a result came after a Partial but did not replace it; give both the same name")
                if completes:
                    draft.ClearField("metadata")
                    self._put_update(pb.TaskArtifactUpdateEvent(artifact=draft, last_chunk=True), known_news=True)
        last = self.records[-1] if self.records else None
        for artifact_id in list(self.open):
            if self.replay and artifact_id in self.replay.positions:
                closer = pb.Artifact(artifact_id=artifact_id, parts=[pb.Part(text="")])
                self._put_update(pb.TaskArtifactUpdateEvent(artifact=closer, append=True, last_chunk=True))
            elif isinstance(last, Text) and last.artifact_id == artifact_id:
                last.closes = True
            else:
                self.add(Text(artifact_id, [""], closes=True))
        while self.replay and self.replay.awaits(f"{self._task_id}.{self.made + 1}"):  # only a lost attempt made it
            self.put(pb.Artifact(parts=[pb.Part(text="")]))


def _is_file_chunk(content: object) -> bool:
    """Files without names may be whole ones, such as the frames of a film."""
    return bool(content.name) if isinstance(content, File) else isinstance(content, (bytes, bytearray, memoryview))

"""Keeps a retried run from repeating the output that an earlier attempt stored after its last checkpoint.

Output that matches what is stored is dropped, however it is cut into chunks. Where it differs, as a
model's will, one event replaces the artifact, so the task never holds a mixture of two attempts.
"""

from collections.abc import Collection, Iterable

from a2a_grpc import types as pb
from a2a_grpc.protocol.parts import comparable, cut
from a2a_grpc.protocol.records import is_plain_text


class Replay:
    def __init__(self, stored: Iterable[pb.Artifact], still_open: Collection[str], positions: dict[str, int]) -> None:
        self.positions = positions  # how far this attempt has come in each open artifact, in `comparable`'s characters
        self._ahead = {artifact.artifact_id: (artifact, comparable(artifact.parts)) for artifact in stored}
        self._still_open = set(still_open)

    def awaits(self, artifact_id: str) -> bool:
        """Whether an artifact is stored that this attempt has not caught up with."""
        return artifact_id in self._ahead

    def filter(self, update: pb.TaskArtifactUpdateEvent) -> pb.TaskArtifactUpdateEvent | None:
        """The part of `update` that is news, if any."""
        artifact_id, content = update.artifact.artifact_id, comparable(update.artifact.parts)
        start = self.positions.pop(artifact_id, 0) if update.append else 0
        end = start + len(content)
        if not update.last_chunk:
            self.positions[artifact_id] = end
        if artifact_id not in self._ahead:
            return update

        stored, stored_content = self._ahead[artifact_id]
        known = len(stored_content)
        if not update.last_chunk and stored_content.startswith(content, start):
            return None
        del self._ahead[artifact_id]
        news = pb.TaskArtifactUpdateEvent()
        news.CopyFrom(update)
        continues = end >= known and content.startswith(stored_content[start:])
        if continues and artifact_id in self._still_open:
            news.append = True
            del news.artifact.parts[:]
            news.artifact.parts.extend(list(cut(update.artifact.parts, known - start, end)) or [pb.Part(text="")])
        elif continues and end == known:
            return None
        elif update.append:
            news.append = False
            news.artifact.CopyFrom(stored)
            del news.artifact.parts[:]
            news.artifact.parts.extend(_joined(list(cut(stored.parts, 0, start)), list(update.artifact.parts)))
        return news


def _joined(earlier: list[pb.Part], later: list[pb.Part]) -> list[pb.Part]:
    """As an append would have left them."""
    if earlier and is_plain_text(later[0]):
        if is_plain_text(earlier[-1]):
            return [*earlier[:-1], pb.Part(text=earlier[-1].text + later[0].text), *later[1:]]
        if not later[0].text:
            return earlier + later[1:]
    return earlier + later

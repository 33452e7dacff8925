"""The records of one commit as events, encoded once for each format however many streams want them."""

from functools import lru_cache

from a2a_grpc.protocol.records import Output, Record, Status, Text, count, text_event
from a2a_grpc.protocol.wire.formats import PLACEHOLDER, ChunkEncoder, Format


class Batch:
    __slots__ = ("_encoded", "context_id", "first", "last", "records", "task_id", "weight")

    def __init__(self, task_id: str, context_id: str, last: int, records: list[Record], weight: int) -> None:
        self.task_id, self.context_id, self.records, self.weight = task_id, context_id, records, weight
        self.first, self.last = last - count(records) + 1, last
        self._encoded: dict[Format, list[bytes]] = {}

    @property
    def closing_status(self) -> Status | None:
        """A status that pauses or ends a run is always the last record of its commit."""
        last = self.records[-1]
        return last if isinstance(last, Status) else None

    def encode(self, form: Format) -> list[bytes]:
        events = self._encoded.get(form)
        if events is None:
            events = self._encoded[form] = []
            for record in self.records:
                if isinstance(record, Text):
                    events += self._encode_text(record, form)
                elif isinstance(record, (Status, Output)):
                    events.append(form.encode(record.event(self.task_id, self.context_id)))
        return events

    def _encode_text(self, text: Text, form: Format) -> list[bytes]:
        ids, chunks = (self.task_id, self.context_id, text.artifact_id), text.chunks
        if len(chunks) == 1 and (text.opens or text.closes):
            return [form.encode(text_event(*ids, chunks[0], text.opens, text.closes))]
        events = _chunk_encoder(form, *ids)(chunks[text.opens : len(chunks) - text.closes])
        if text.opens:
            events.insert(0, form.encode(text_event(*ids, chunks[0], True, False)))
        if text.closes:
            events.append(form.encode(text_event(*ids, chunks[-1], False, True)))
        return events


@lru_cache(maxsize=4096)
def _chunk_encoder(form: Format, task_id: str, context_id: str, artifact_id: str) -> ChunkEncoder:
    return form.chunk_encoder(text_event(task_id, context_id, artifact_id, PLACEHOLDER, False, False))

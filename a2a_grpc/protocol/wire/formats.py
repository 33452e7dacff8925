"""The forms that a stream's events take on the wire. Streams cache their events by format."""

from collections.abc import Callable, Hashable
from typing import Any, Protocol, TypeAlias

import orjson

from a2a_grpc import types as pb
from a2a_grpc.protocol.wire.protojson import dump_json, to_dumpable

ChunkEncoder: TypeAlias = Callable[[list[str]], list[bytes]]

# Ids cannot hold a control character, so this marks the one place where the text goes.
PLACEHOLDER = "\0"
_HELD_CHARACTERS = 512


class Format(Hashable, Protocol):
    def encode(self, event: pb.StreamResponse) -> bytes: ...

    def chunk_encoder(self, template: pb.StreamResponse) -> ChunkEncoder:
        """A fast `encode` for events that differ from `template` only in their text, which is PLACEHOLDER there."""


class JsonFormat:
    def __init__(self, convert: Callable[[pb.StreamResponse], Any]) -> None:
        self._convert = convert

    def encode(self, event: pb.StreamResponse) -> bytes:
        return dump_json(self._convert(event))

    def chunk_encoder(self, template: pb.StreamResponse) -> ChunkEncoder:
        before, after = self.encode(template).split(orjson.dumps(PLACEHOLDER))
        return lambda chunks: [before + quoted + after for quoted in map(orjson.dumps, chunks)]


class ProtobufFormat:
    """`convert` gives any message that keeps a chunk's text where StreamResponse does."""

    def __init__(self, convert: Callable[[pb.StreamResponse], Any]) -> None:
        self._convert = convert

    def encode(self, event: pb.StreamResponse) -> bytes:
        return self._convert(event).SerializeToString()  # type: ignore[no-any-return]

    def chunk_encoder(self, template: pb.StreamResponse) -> ChunkEncoder:
        return _ProtobufChunks(self._convert(template)).encode


class _ProtobufChunks:
    """Sets the text of one message. That keeps every text that it has held, so it is soon replaced."""

    __slots__ = ("_held", "_parse", "_part", "_serialize", "_template")

    def __init__(self, template: Any) -> None:
        self._parse, self._template = type(template).FromString, template.SerializeToString()
        self._renew()

    def _renew(self) -> None:
        event = self._parse(self._template)
        self._part, self._serialize, self._held = event.artifact_update.artifact.parts[0], event.SerializeToString, 0

    def encode(self, chunks: list[str]) -> list[bytes]:
        part, serialize, encoded = self._part, self._serialize, []
        for chunk in chunks:
            part.text = chunk
            encoded.append(serialize())
            self._held += len(chunk)
        if self._held >= _HELD_CHARACTERS:
            self._renew()
        return encoded


JSON = JsonFormat(to_dumpable)
PROTOBUF = ProtobufFormat(lambda event: event)

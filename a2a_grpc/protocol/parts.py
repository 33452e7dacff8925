"""Compares and cuts an artifact's content, however it is divided into parts."""

from collections.abc import Iterable, Iterator
from hashlib import sha256

from a2a_grpc import types as pb
from a2a_grpc.protocol.records import is_plain_text


def comparable(parts: Iterable[pb.Part]) -> str:
    """Parts as one string that can be compared piecewise. No text holds the surrogate that marks a digest."""
    return "".join(
        part.text if is_plain_text(part) else "\ud800" + sha256(part.SerializeToString(deterministic=True)).hexdigest()
        for part in parts
    )


def cut(parts: Iterable[pb.Part], start: int, end: int) -> Iterator[pb.Part]:
    position = 0
    for part in parts:
        length = len(comparable([part]))
        if start < position + length and position < end:
            yield pb.Part(text=part.text[max(start - position, 0) : end - position]) if is_plain_text(part) else part
        position += length

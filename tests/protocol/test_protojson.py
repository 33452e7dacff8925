"""Our ProtoJSON against protobuf's own, for every message of the protocol."""

import base64
from contextlib import suppress

import pytest
from google.protobuf import json_format

from a2a_grpc import types as pb
from a2a_grpc.errors import A2AError, InvalidParams, RemoteError
from a2a_grpc.limits import MIB
from a2a_grpc.protocol.wire.protojson import dumps, from_json, loads, to_json
from tests.support.samples import WORDS, every_kind, fill, seeded, tampered

each_kind = pytest.mark.parametrize("kind", every_kind(), ids=lambda kind: kind.__name__)


@each_kind
def test_it_writes_what_protobuf_writes(kind):
    for rng in seeded(20):
        message = fill(rng, kind(), WORDS[1:])
        if kind is not pb.ListTasksResponse or message.page_size:
            assert loads(dumps(message)) == json_format.MessageToDict(message)


@each_kind
def test_each_reads_the_other(kind):
    for rng in seeded(20):
        message = fill(rng, kind())
        assert json_format.Parse(dumps(message), kind()) == message
        for style in ({}, {"preserving_proto_field_name": True, "use_integers_for_enums": True}):
            assert from_json(loads(json_format.MessageToJson(message, **style).encode()), kind) == message


def test_bytes_of_any_length_are_base64_in_every_spelling_and_nothing_else():
    """Long enough for the SIMD paths, which short samples never reach."""
    for length, rng in enumerate(seeded(300)):
        part = pb.Part(raw=rng.randbytes(length))
        text = base64.b64encode(part.raw).decode()
        assert to_json(part) == {"raw": text}
        url_safe, lines = base64.urlsafe_b64encode(part.raw).decode(), base64.encodebytes(part.raw).decode()
        for spelling in (text, text.rstrip("="), url_safe, url_safe.rstrip("="), lines, lines.replace("\n", "\r\n")):
            assert from_json({"raw": spelling}, pb.Part) == part
        place = rng.randint(0, len(text))
        with pytest.raises(InvalidParams, match="must be base64"):
            from_json({"raw": text[:place] + rng.choice("* \0é\u0141") + text[place + 1 :]}, pb.Part)


@pytest.mark.parametrize(
    "value",
    [
        *(
            b"1",
            b"-0",
            b"-0.0",
            b"0.1",
            b"1e400",
            b"1E-400",
            b"9007199254740993",
            b"1" * 30,
            b"NaN",
            b"01",
            b"1.",
            b"+1",
        ),
        *(rb'"\ud83d\ude00 \u0000"', rb'"\ud83d"', b'"\xff"', b'"\xed\xa0\x80"', b'"a\nb"', b'{"a":1,"a":2}', b"[1,]"),
        *(b"[" * depth + b"]" * depth for depth in (20, 500, 5000)),
    ],
    ids=lambda value: ascii(value[:20]),
)
def test_a_large_document_is_read_as_a_small_one_is(value):
    def outcome(padding):
        try:
            return dumps(from_json(loads(b'{"data":%b}%b' % (value, padding)), pb.Part))
        except A2AError as error:
            return type(error), error.field

    assert outcome(b"") == outcome(b" " * MIB)


def test_required_fields_are_written_even_when_empty():
    assert to_json(pb.ListTasksResponse()) == {"tasks": [], "nextPageToken": "", "pageSize": 0, "totalSize": 0}


@each_kind
def test_junk_is_refused_or_can_be_written_back(kind):
    for rng in seeded(40):
        with suppress(InvalidParams):
            dumps(from_json(tampered(rng, to_json(fill(rng, kind()))), kind))


def test_any_timestamp_is_refused_or_reads_back():
    refused = 0
    for rng in seeded(300):
        seconds, nanos = (rng.choice([-1, 1]) * rng.getrandbits(rng.randint(1, bits)) for bits in (63, 31))
        status = pb.TaskStatus(timestamp={"seconds": seconds, "nanos": nanos})
        try:
            assert from_json(to_json(status), pb.TaskStatus) == status
        except RemoteError as error:
            assert error.reason == "INVALID_AGENT_RESPONSE"
            refused += 1
    assert 0 < refused < 300

"""Messages as JSON values."""

from collections.abc import Callable, Iterator
from dataclasses import asdict, is_dataclass
from datetime import UTC, datetime, timedelta
from functools import cache, lru_cache
from typing import Any, TypeAlias

import orjson
import pybase64
from google.api import field_behavior_pb2
from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.message import Message
from google.protobuf.timestamp_pb2 import Timestamp

from a2a_grpc.errors import RemoteError
from a2a_grpc.protocol.values import is_time, read_struct, read_value

Json: TypeAlias = dict[str, Any]
Encoder: TypeAlias = Callable[[Any], Any]

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def dumps(message: Message) -> bytes:
    return dump_json(to_dumpable(message))


def dump_json(value: object) -> bytes:
    """For any JSON that may hold data or metadata, whose integers can be longer than orjson's 64 bits."""
    try:
        return orjson.dumps(value)
    except orjson.JSONEncodeError:
        return orjson.dumps(_with_integers_written(value))


def _with_integers_written(value: object) -> object:
    if is_dataclass(value) and not isinstance(value, type):
        value = asdict(value)
    if isinstance(value, dict):
        return {key: _with_integers_written(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [_with_integers_written(item) for item in value]
    return orjson.Fragment(str(value)) if type(value) is int else value


def to_json(message: Message) -> Json:
    return _encoder(message.DESCRIPTOR, pybase64.b64encode_as_string)(message)  # type: ignore[no-any-return]


def to_dumpable(message: Message) -> Json:
    """Only for `dump_json`. Files are written already, as orjson reserves eight times the size of a string."""
    return _encoder(message.DESCRIPTOR, _written_base64)(message)  # type: ignore[no-any-return]


def _written_base64(data: bytes) -> orjson.Fragment:
    return orjson.Fragment(b"".join((b'"', pybase64.b64encode(data), b'"')))


@cache
def _encoder(descriptor: Descriptor, encode_bytes: Encoder) -> Encoder:
    """Compiled from the schema, as dataclasses compile their methods. A loop over the fields takes a third longer."""
    if known := _KNOWN_ENCODERS.get(descriptor.full_name):
        return known
    fields = descriptor.fields
    namespace: dict[str, Any] = {f"encode_{field.name}": _value_encoder(field, encode_bytes) for field in fields}
    body = ["result = {}", *(line for field in fields for line in _statements(field, namespace)), "return result"]
    source = "\n    ".join(["def encode(message):", *body])
    exec(compile(source, f"<JSON of {descriptor.full_name}>", "exec"), namespace)
    return namespace["encode"]  # type: ignore[no-any-return]


def _statements(field: FieldDescriptor, encoders: dict[str, Any]) -> Iterator[str]:
    name, target, oneof = field.name, f"result[{field.json_name!r}]", field.containing_oneof
    encode, value = f"encode_{name}" if encoders[f"encode_{name}"] else "", f"message.{name}"
    if _is_required(field):
        yield "if True:"
    elif oneof and len(oneof.fields) > 1:
        if field == oneof.fields[0]:
            yield f"chosen_{oneof.name} = message.WhichOneof({oneof.name!r})"
        yield f"if chosen_{oneof.name} == {name!r}:"
    elif field.has_presence:
        yield f"if message.HasField({name!r}):"
    else:
        yield f"if value := {value}:"
        value = "value"
    if map_values(field):
        yield f"    {target} = {{key: {encode}(item) for key, item in sorted({value}.items())}}"
    elif field.is_repeated:
        # A slice makes the list in one call; iterating a protobuf container ends in a slow IndexError.
        yield f"    {target} = items = []"
        yield f"    for item in {value}[:]: items.append({encode}(item))"
    else:
        yield f"    {target} = {encode}({value})"


def _value_encoder(field: FieldDescriptor, encode_bytes: Encoder) -> Encoder | None:
    """For one value of the field. None if that is JSON as it is."""
    field = map_values(field) or field
    if field.message_type:
        return _encoder(field.message_type, encode_bytes)
    if field.enum_type:
        names = {value.number: value.name for value in field.enum_type.values}
        return lambda number: names.get(number, number)
    return encode_bytes if field.type == field.TYPE_BYTES else None


@lru_cache(maxsize=256)
def _second(seconds: int) -> str:
    return (_EPOCH + timedelta(seconds=seconds)).isoformat()[:19]


def _encode_time(time: Timestamp) -> str:
    seconds, nanos = time.seconds, time.nanos
    if not is_time(seconds, nanos):  # a request's times are checked as it arrives, so a peer sent this
        raise RemoteError("the agent's reply has a timestamp that is not a valid time", "INVALID_AGENT_RESPONSE")
    digits = 9 if nanos % 1000 else 6 if nanos % 1_000_000 else 3
    return f"{_second(seconds)}.{str(nanos).zfill(9)[:digits]}Z" if nanos else f"{_second(seconds)}Z"


_KNOWN_ENCODERS: dict[str, Encoder] = {
    "google.protobuf.Struct": read_struct,
    "google.protobuf.Value": read_value,
    "google.protobuf.Timestamp": _encode_time,
}


def _is_required(field: FieldDescriptor) -> bool:
    return field_behavior_pb2.REQUIRED in field.GetOptions().Extensions[field_behavior_pb2.field_behavior]


def map_values(field: FieldDescriptor) -> FieldDescriptor | None:
    entry = field.message_type
    return entry.fields_by_name["value"] if entry and entry.GetOptions().map_entry else None

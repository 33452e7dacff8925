"""JSON as messages."""

import json
import re
from collections.abc import Callable
from functools import cache
from typing import Any, TypeAlias, TypeVar

import orjson
import pybase64
from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.message import Message
from google.protobuf.struct_pb2 import Struct
from google.protobuf.timestamp_pb2 import Timestamp

from a2a_grpc import types as pb
from a2a_grpc.errors import InvalidParams, ParseError
from a2a_grpc.limits import MAX_NESTING, MAX_VALUES, MIB
from a2a_grpc.protocol.bulk import json_exceeds, too_many_values
from a2a_grpc.protocol.values import NOT_UNICODE, write_struct, write_value
from a2a_grpc.protocol.wire.protojson.lenient import mend
from a2a_grpc.protocol.wire.protojson.writing import map_values

M = TypeVar("M", bound=Message)
Converter: TypeAlias = Callable[[Any], Any]
Filler: TypeAlias = Callable[[Any, Any], None]  # (message, JSON value)

_DIGITS_AS_ZEROS = bytes(ord("0") if chr(byte) in "0123456789" else ord(" ") for byte in range(256))
_LONG_NUMBER = b"0" * 19
_STANDARD_ALPHABET = bytes.maketrans(b"-_", b"+/")
_INTEGER = re.compile(r"-?[0-9]{1,20}")
# A caller can correct a request that we refuse. Nobody can correct what another agent sends, so these are mended.
_FROM_AGENTS = frozenset({pb.AgentCard, pb.ListTasksResponse, pb.SendMessageResponse, pb.StreamResponse, pb.Task})


def loads(document: bytes) -> Any:
    """Parses JSON. What no message can hold (NaN, huge integers) survives, so that `from_json` can name its field."""
    # orjson would round a long number without a word. A large document is mostly a file, which is read for less below.
    if len(document) < MIB and _LONG_NUMBER not in document.translate(_DIGITS_AS_ZEROS):
        try:
            return orjson.loads(document)
        except orjson.JSONDecodeError:
            pass
    try:
        # Long integers are slow to read, and a function of our own lets other threads run between them.
        return json.loads(document.decode("utf-8-sig"), parse_int=lambda digits: int(digits))
    except RecursionError:
        raise InvalidParams(f"the JSON is nested more than {MAX_NESTING} levels deep") from None
    except ValueError as error:
        raise ParseError(f"not valid JSON: {error}") from None


def loads_request(document: bytes) -> Any:
    if len(document) > MAX_VALUES and json_exceeds(document, MAX_VALUES):
        raise too_many_values()
    return loads(document)


def from_json(value: object, kind: type[M]) -> M:
    message = kind()
    fill = _filler(message.DESCRIPTOR)
    try:
        fill(message, value)
    except InvalidParams:
        if kind not in _FROM_AGENTS:
            raise
        message = kind()
        fill(message, mend(value, message.DESCRIPTOR))
    return message


@cache
def _filler(descriptor: Descriptor) -> Filler:
    if known := _KNOWN_FILLERS.get(descriptor.full_name):
        return known
    table = {}
    for field in descriptor.fields:
        takes_null = field.message_type is not None and field.message_type.full_name == "google.protobuf.Value"
        table[field.name] = table[field.json_name] = (field.json_name, _field_filler(field), takes_null)

    def fill(message: Message, source: object) -> None:
        for key, value in _object(source).items():
            if entry := table.get(key):
                name, fill_field, takes_null = entry
                try:
                    # Clients that write null for every unset field do not mean a data part holding null.
                    if value is not None or (takes_null and not _has_sibling(descriptor, key, source)):
                        fill_field(message, value)
                except InvalidParams as error:
                    raise error.inside(name) from None

    return fill


def _has_sibling(descriptor: Descriptor, key: str, source: Any) -> bool:
    oneof = descriptor.fields_by_name[key].containing_oneof
    return oneof is not None and any(source.get(field.json_name) is not None for field in oneof.fields)


def _field_filler(field: FieldDescriptor) -> Filler:
    if values := map_values(field):
        return _map_filler(field.name, values)
    if field.is_repeated:
        return _list_filler(field)
    fill = _single_filler(field)
    oneof = field.containing_oneof
    if oneof is None or len(oneof.fields) == 1:
        return fill
    group = oneof.name

    def fill_choice(message: Message, value: object) -> None:
        if other := message.WhichOneof(group):
            raise InvalidParams(f"cannot be given together with {other}")
        fill(message, value)

    return fill_choice


def _single_filler(field: FieldDescriptor) -> Filler:
    name = field.name
    if field.message_type:
        fill = _filler(field.message_type)

        def fill_message(message: Message, value: object) -> None:
            child = getattr(message, name)
            child.SetInParent()
            fill(child, value)

        return fill_message
    convert = _scalar_reader(field)
    return lambda message, value: setattr(message, name, convert(value))


def _list_filler(field: FieldDescriptor) -> Filler:
    name = field.name
    fill = _filler(field.message_type) if field.message_type else None
    convert = _scalar_reader(field)

    def fill_list(message: Message, values: object) -> None:
        if not isinstance(values, list):
            raise InvalidParams("must be an array")
        target = getattr(message, name)
        for index, value in enumerate(values):
            try:
                if fill:
                    fill(target.add(), value)
                else:
                    target.append(convert(value))
            except InvalidParams as error:
                raise error.inside(f"[{index}]") from None

    return fill_list


def _map_filler(name: str, values: FieldDescriptor) -> Filler:
    fill = _filler(values.message_type) if values.message_type else None

    def fill_map(message: Message, entries: object) -> None:
        target = getattr(message, name)
        for key, value in _object(entries).items():
            if fill:
                fill(target[_string(key)], value)
            else:
                target[_string(key)] = _string(value)

    return fill_map


def _scalar_reader(field: FieldDescriptor) -> Converter:
    if field.enum_type is None:
        readers: dict[int, Converter] = {
            field.TYPE_BYTES: _decode_base64,
            field.TYPE_BOOL: _boolean,
            field.TYPE_INT32: _int32,
        }
        return readers.get(field.type, _string)
    numbers = {value.name: value.number for value in field.enum_type.values}

    def read_enum(value: object) -> int:
        if isinstance(value, str) and value in numbers:
            return numbers[value]
        if type(value) is int:
            return _int32(value)
        raise InvalidParams(f"must be one of {', '.join(list(numbers)[1:])}")

    return read_enum


def _object(value: object) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise InvalidParams("must be an object")
    return value


def _string(value: object) -> str:
    if not isinstance(value, str):
        raise InvalidParams("must be a string")
    if not value.isascii():
        try:
            value.encode()
        except UnicodeEncodeError:
            raise InvalidParams(NOT_UNICODE) from None
    return value


def _boolean(value: object) -> bool:
    if not isinstance(value, bool):
        raise InvalidParams("must be true or false")
    return value


def _int32(value: object) -> int:
    if (isinstance(value, str) and _INTEGER.fullmatch(value)) or (isinstance(value, float) and value.is_integer()):
        value = int(value)
    if type(value) is not int or not -(2**31) <= value < 2**31:
        raise InvalidParams("must be a whole number that fits in 32 bits")
    return value


def _decode_base64(value: object) -> bytes:
    """Takes either alphabet, padded or not, and the line breaks that the `base64` command adds."""
    text = _string(value)
    if "-" in text or "_" in text or "\n" in text:
        text = text.encode().translate(_STANDARD_ALPHABET, b"\r\n").decode()
    try:
        return pybase64.b64decode(text + "=" * (-len(text) % 4), validate=True)
    except ValueError:
        raise InvalidParams("must be base64") from None


def _fill_time(time: Timestamp, value: object) -> None:
    try:
        time.FromJsonString(_string(value))
    except (ValueError, OverflowError):
        raise InvalidParams("must be a time such as 2030-01-31T09:30:00Z") from None


def _fill_struct(struct: Struct, value: object) -> None:
    write_struct(struct, _object(value))


_KNOWN_FILLERS: dict[str, Filler] = {
    "google.protobuf.Struct": _fill_struct,
    "google.protobuf.Value": write_value,
    "google.protobuf.Timestamp": _fill_time,
}

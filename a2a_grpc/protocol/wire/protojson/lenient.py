"""Rewrites what agents really send as ProtoJSON, where its meaning is plain. All else is left, to be refused."""

from contextlib import suppress
from datetime import UTC, datetime
from math import isfinite
from typing import Any

from google.protobuf.descriptor import EnumDescriptor, FieldDescriptor

from a2a_grpc.limits import MAX_NESTING
from a2a_grpc.protocol.values import keeps_digits
from a2a_grpc.protocol.wire.protojson.writing import map_values


def mend(value: Any, descriptor: Any) -> Any:
    """A copy of the JSON of a message of this type."""
    if descriptor.full_name == "google.protobuf.Timestamp":
        return _mend_time(value)
    if descriptor.full_name in ("google.protobuf.Struct", "google.protobuf.Value"):
        return _mend_numbers(value)
    if descriptor.name == "StringList" and isinstance(value, list):  # a card's scopes, as Go writes them
        return {"list": value}
    if not isinstance(value, dict):
        return value
    fields = {name: field for field in descriptor.fields for name in (field.name, field.json_name)}
    return {key: _mend_field(item, fields[key]) for key, item in value.items() if key in fields}


def _mend_field(value: Any, field: FieldDescriptor) -> Any:
    if values := map_values(field):
        if field.name == "scopes" and isinstance(value, list) and all(isinstance(name, str) for name in value):
            return dict.fromkeys(value, "")  # those of an OAuth flow, without their descriptions
        if not isinstance(value, dict):
            return value
        empty: object = {} if values.message_type else ""
        return {key: empty if item is None else _mend_single(item, values) for key, item in value.items()}
    if not field.is_repeated:
        return _mend_single(value, field)
    if isinstance(value, str) and field.type == field.TYPE_STRING:
        return [value]
    return [_mend_single(item, field) for item in value] if isinstance(value, list) else value


def _mend_single(value: Any, field: FieldDescriptor) -> Any:
    if field.message_type:
        return mend(value, field.message_type)
    if field.enum_type and isinstance(value, str):
        return _mend_enum(value, field.enum_type)
    return str(value) if field.type == field.TYPE_STRING and type(value) in (int, float) else value


def _mend_enum(name: str, enum: EnumDescriptor) -> str:
    """Some agents keep the names of 0.3, such as input-required, in the shapes of 1.0."""
    prefix = enum.values[0].name.removesuffix("UNSPECIFIED")
    return prefix + name.upper().replace("-", "_").replace("CANCELLED", "CANCELED").removeprefix(prefix)


def _mend_time(value: Any) -> Any:
    with suppress(TypeError, ValueError):
        time = datetime.fromisoformat(value)
        return time.replace(tzinfo=time.tzinfo or UTC).isoformat()
    return None if value == "" else value


def _mend_numbers(value: Any, depth: int = 0) -> Any:
    """A number that a double cannot carry becomes its own text, as in ProtoJSON, so that no digit is changed."""
    if type(value) is int:
        return value if keeps_digits(value) else str(value)
    if type(value) is float and not isfinite(value):
        return "Infinity" if value > 0 else "-Infinity" if value < 0 else "NaN"
    if isinstance(value, dict) and depth < MAX_NESTING:
        return {key: _mend_numbers(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list) and depth < MAX_NESTING:
        return [_mend_numbers(item, depth + 1) for item in value]
    return value

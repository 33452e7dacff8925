"""JSON values as protobuf holds them. Whatever gets in here can be read back on every binding."""

from collections.abc import Iterable, Mapping
from decimal import Decimal
from math import isfinite, nextafter
from typing import Any

from google.protobuf.struct_pb2 import NULL_VALUE, Struct, Value

from a2a_grpc.errors import InvalidParams
from a2a_grpc.limits import MAX_NESTING
from a2a_grpc.protocol.models import dump_model, holds_model

# Up to this, a double holds every integer.
_EXACT = 2.0**53
# From this on, JavaScript and Go write a double with an exponent, and so do we.
_EXPONENT_FROM = 1e21
_TOO_DEEP = f"is nested more than {MAX_NESTING} levels deep"
_NOT_FINITE = "is NaN or infinite, which JSON cannot carry"
NOT_UNICODE = "is not valid Unicode text (a lone surrogate, or bad UTF-8)"


def read_value(value: Value) -> Any:
    kind = value.WhichOneof("kind")
    if kind == "string_value":
        return value.string_value
    if kind == "number_value":
        number = value.number_value
        if not number.is_integer():
            return number
        return int(number) if -_EXACT <= number <= _EXACT else _read_large(number)
    if kind == "struct_value":
        return read_struct(value.struct_value)
    if kind == "list_value":
        return [read_value(item) for item in value.list_value.values]
    return value.bool_value if kind == "bool_value" else None


def _read_large(number: float) -> int | float:
    """Many integers share such a double. This is the one that JavaScript and Go write: fewest digits, then zeros."""
    return int(Decimal(repr(number))) if abs(number) < _EXPONENT_FROM else number


def keeps_digits(integer: int) -> bool:
    """Whether it reads back the same from a double."""
    return abs(integer) < _EXPONENT_FROM and _read_large(float(integer)) == integer


def round_to_carried(integer: int, toward: float) -> int | float:
    """The nearest number that a message can carry, looking from `integer` toward one of the infinities."""
    nearest = _read_large(double := float(integer))
    wrong_side = nearest < integer if toward > 0 else nearest > integer
    return _read_large(nextafter(double, toward)) if wrong_side else nearest


def read_struct(struct: Struct) -> dict[str, Any]:
    """Protobuf maps have no order, so keys are sorted to make every read agree."""
    fields = struct.fields
    return {key: read_value(fields[key]) for key in sorted(fields)}


def write_value(target: Value, value: object, depth: int = 0) -> None:
    if isinstance(value, str):
        try:
            target.string_value = value
        except ValueError:
            raise InvalidParams(NOT_UNICODE) from None
    elif isinstance(value, bool):
        target.bool_value = value
    elif isinstance(value, int):
        if not (-_EXACT <= value <= _EXACT or keeps_digits(value)):
            raise InvalidParams("is an integer too large to keep its digits; only a string can hold it")
        target.number_value = value
    elif isinstance(value, float):
        if not isfinite(value):
            raise InvalidParams(_NOT_FINITE)
        target.number_value = value
    elif value is None:
        target.null_value = NULL_VALUE
    elif isinstance(value, (list, tuple)):
        if depth >= MAX_NESTING:
            raise InvalidParams(_TOO_DEEP)
        target.list_value.SetInParent()
        add = target.list_value.values.add
        for index, item in enumerate(value):
            try:
                write_value(add(), item, depth + 1)
            except InvalidParams as error:
                raise error.inside(f"[{index}]") from None
    elif isinstance(value, (dict, Mapping)):
        write_struct(target.struct_value, value, depth)
    elif holds_model(type(value)):
        write_value(target, dump_model(value), depth)
    else:
        raise InvalidParams(f"is a {type(value).__name__}, which is not a JSON value")


def write_struct(target: Struct, mapping: Mapping[Any, Any], depth: int = 0) -> None:
    if depth >= MAX_NESTING:
        raise InvalidParams(_TOO_DEEP)
    target.SetInParent()
    fields = target.fields
    for key, item in mapping.items():
        if not isinstance(key, str):
            raise InvalidParams(f"has a key that is a {type(key).__name__}, not a string")
        try:
            write_value(fields[key], item, depth + 1)
        except InvalidParams as error:
            raise error.inside(shown_key(key)) from None
        except ValueError:
            raise InvalidParams(f"has a key that {NOT_UNICODE}") from None


def check_value(value: Value, depth: int = 0) -> None:
    """Holds a value that arrived as protobuf to the rules of `write_value`."""
    kind = value.WhichOneof("kind")
    if kind == "number_value":
        if not isfinite(value.number_value):
            raise InvalidParams(_NOT_FINITE)
    elif kind == "struct_value":
        check_struct(value.struct_value, depth)
    elif kind == "list_value":
        if depth >= MAX_NESTING:
            raise InvalidParams(_TOO_DEEP)
        for index, item in enumerate(value.list_value.values):
            try:
                check_value(item, depth + 1)
            except InvalidParams as error:
                raise error.inside(f"[{index}]") from None
    elif kind is None:
        value.null_value = NULL_VALUE  # other languages' JSON printers fail on a Value of no kind


def check_struct(struct: Struct, depth: int = 0) -> None:
    if depth >= MAX_NESTING:
        raise InvalidParams(_TOO_DEEP)
    fields = struct.fields
    for key in fields:
        try:
            check_value(fields[key], depth + 1)
        except InvalidParams as error:
            raise error.inside(shown_key(key)) from None


def is_time(seconds: int, nanos: int) -> bool:
    """A protobuf Timestamp holds any numbers, but means only the years 1 to 9999."""
    return -62_135_596_800 <= seconds <= 253_402_300_799 and 0 <= nanos < 1_000_000_000


def shown_key(key: str) -> str:
    """A path travels in gRPC trailers, which are small, and ends up in logs."""
    return key if len(key) <= 32 and key.isprintable() else f"[{key[:32]!a}]"


def as_list(given: str | Iterable[str]) -> list[str]:
    """A lone string is one item, not a list of its characters."""
    return [given] if isinstance(given, str) else list(given)

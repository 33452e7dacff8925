"""Tools for turning one JSON shape into another. Errors name the field, as those of `from_json` do."""

from collections.abc import Callable
from typing import Any, TypeAlias

from a2a_grpc.errors import InvalidParams
from a2a_grpc.protocol.wire.protojson import Json

Reshape: TypeAlias = Callable[[Any], Any]


def as_object(value: object) -> Json:
    """A copy, which the caller may change."""
    if not isinstance(value, dict):
        raise InvalidParams("must be an object")
    return value.copy()


def as_array(value: object) -> list[Any]:
    if not isinstance(value, list):
        raise InvalidParams("must be an array")
    return value


def change(holder: Json, key: str, reshape: Reshape) -> None:
    if (value := holder.get(key)) is not None:
        try:
            holder[key] = reshape(value)
        except InvalidParams as error:
            raise error.inside(key) from None


def each(reshape: Reshape) -> Reshape:
    def reshape_all(items: object) -> list[Any]:
        done = []
        for item in as_array(items):
            try:
                done.append(reshape(item))
            except InvalidParams as error:
                raise error.inside(f"[{len(done)}]") from None
        return done

    return reshape_all


def rename(holder: Json, new: str, *old: str) -> None:
    for key in old:
        if (value := holder.pop(key, None)) is not None:
            holder[new] = value

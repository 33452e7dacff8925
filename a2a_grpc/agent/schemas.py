"""JSON Schema checks on what callers send."""

import json
from collections.abc import Mapping
from functools import lru_cache
from math import inf
from typing import TYPE_CHECKING, Any

from google.protobuf.struct_pb2 import Value

from a2a_grpc import types as pb
from a2a_grpc.agent.content import data_of, text_of
from a2a_grpc.errors import InvalidParams, ParseError
from a2a_grpc.protocol.values import read_value, round_to_carried, shown_key, write_value
from a2a_grpc.protocol.wire.protojson import loads

if TYPE_CHECKING:
    from jsonschema.protocols import Validator

# The key, in a question's metadata, of the schema for its answer.
ANSWER_SCHEMA = "answerSchema"
# Which way a bound can move without changing the verdict on any number that a message can carry.
_ROUNDING = {
    **dict.fromkeys(("minimum", "exclusiveMaximum"), inf),
    **dict.fromkeys(("maximum", "exclusiveMinimum", "maxLength", "maxItems", "maxProperties"), -inf),
}


def compile_schema(schema: Mapping[str, Any]) -> "Validator":
    """The validator's `schema` is the one to publish, because a message can carry its bounds."""
    return _compile(json.dumps(schema, default=dict))  # orjson has no integers past 64 bits


@lru_cache(maxsize=256)
def _compile(document: str) -> "Validator":
    # Imported late: it is slow to load, and most agents have no schema.
    from jsonschema.validators import Draft202012Validator, validator_for
    from referencing import Registry, Resource
    from referencing.jsonschema import DRAFT202012

    schema = json.loads(document, object_hook=_round_bounds)
    kind = validator_for(schema, Draft202012Validator)
    kind.check_schema(schema)
    resource = Resource.from_contents(schema, default_specification=DRAFT202012)
    _check_references(resource, Registry().resolver_with_root(resource))
    return kind(schema, registry=Registry())  # an empty registry fetches no $ref


def _round_bounds(schema: dict[str, Any]) -> dict[str, Any]:
    """A schema travels as doubles, which cannot hold a bound such as 2**63 - 1."""
    for keyword, toward in _ROUNDING.items():
        if type(bound := schema.get(keyword)) is int:
            schema[keyword] = round_to_carried(bound, toward)
    return schema


def _check_references(resource: Any, resolver: Any) -> None:
    """A validator follows a $ref only once a value gets there, and every such value would then be an error."""
    from referencing.exceptions import Unresolvable

    if not isinstance(resource.contents, dict):
        return
    resolver, reference = resolver.in_subresource(resource), resource.contents.get("$ref")
    if isinstance(reference, str) and "://json-schema.org/" not in reference:  # validators have those built in
        try:
            resolver.lookup(reference)
        except Unresolvable:
            raise ValueError(f"$ref {reference!r} leads to nothing in the schema, and is never fetched") from None
    for inner in resource.subresources():
        _check_references(inner, resolver)


def check_against(validator: "Validator", value: Any) -> None:
    for error in validator.iter_errors(value):
        complaint = error.message if len(error.message) <= 200 else f"...{error.message[-200:]}"
        failure = InvalidParams(f"breaks the schema: {complaint}")
        for step in reversed(error.absolute_path):
            failure.inside(f"[{step}]" if isinstance(step, int) else shown_key(step))
        raise failure


def read_answer(question: pb.Message | None, answer: pb.Message) -> Any:
    """The answer's data part, or else its text. Under a schema, text is tried as JSON first and then as it is."""
    parts = answer.parts[:]
    readings = data_of(parts)[:1]
    kind = "data" if readings else "text"
    metadata = question.metadata.fields if question else {}
    schema = read_value(metadata[ANSWER_SCHEMA]) if ANSWER_SCHEMA in metadata else None
    if not isinstance(schema, dict):
        return readings[0] if readings else text_of(parts)
    failures = []
    if not readings:
        text = text_of(parts)
        try:
            write_value(parsed := Value(), loads(text.encode()))
            readings.append(read_value(parsed))
        except ParseError:
            pass
        except InvalidParams as failure:  # it is JSON that no data part could hold, and the caller should hear why
            failures.append(failure)
        readings.append(text)
    for reading in readings:
        try:
            check_against(compile_schema(schema), reading)
        except InvalidParams as failure:
            failures.append(failure)
        else:
            return reading
    index = next((index for index, part in enumerate(parts) if part.WhichOneof("content") == kind), 0)
    raise failures[0].inside(f"message.parts[{index}].{kind}")

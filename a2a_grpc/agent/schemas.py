"""JSON Schema checks on what callers send."""

import json
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar
from decimal import Decimal
from functools import cached_property, lru_cache, partial
from math import inf
from operator import attrgetter
from time import thread_time
from types import UnionType
from typing import Any, Literal, TypeAlias

import jsonschema_rs
from google.protobuf.struct_pb2 import Value

from a2a_grpc import types as pb
from a2a_grpc.agent.content import data_of, text_of
from a2a_grpc.agent.slow_keywords import KEYWORDS, KeyPatterns, seconds_left
from a2a_grpc.errors import A2AError, InvalidParams, ParseError, UnsupportedOperation
from a2a_grpc.limits import PATTERN_SECONDS, SCHEMA_SEARCH_SECONDS
from a2a_grpc.protocol.models import holds_model, read_model, schema_of
from a2a_grpc.protocol.values import read_value, round_to_carried, shown_key, write_value
from a2a_grpc.protocol.wire.protojson import loads_request

# The key, in a question's metadata, of the schema for its answer.
ANSWER_SCHEMA = "answerSchema"
# The note that names the class which the latest typed question was made from. This is a storage format.
ANSWER_CLASS = "answer class"
# A JSON Schema, or a type to make one from.
SchemaOrType: TypeAlias = Mapping[str, Any] | type[Any] | UnionType
# Which way a bound can move without changing the verdict on any number that a message can carry.
_ROUNDING = {
    **dict.fromkeys(("minimum", "exclusiveMaximum"), inf),
    **dict.fromkeys(("maximum", "exclusiveMinimum", "maxLength", "maxItems", "maxProperties"), -inf),
}
# No $ref is fetched, a format is only a note, and no pattern backtracks.
_OPTIONS: dict[str, Any] = {"offline": True, "validate_formats": False, "pattern_options": jsonschema_rs.RegexOptions()}
# A keyword of our own, which holds the JSON pointer of the subschema that it is in.
_PLACE = "x-a2a-grpc-place"
# Keywords that apply a further subschema to the same value.
_FORKS = {"$ref", "$dynamicRef", "$recursiveRef", "allOf", "anyOf", "oneOf", "if", "dependencies", "patternProperties"}
_search_ends: ContextVar[float] = ContextVar("search_ends")


class Schema:
    def __init__(self, schema: dict[str, Any]) -> None:
        self.schema = schema  # the one to publish, because a message can carry its bounds
        try:
            jsonschema_rs.validator_for(schema, **_OPTIONS)  # which words its complaints better without our keywords
            self.is_valid = jsonschema_rs.validator_for(schema, keywords=KEYWORDS, **_OPTIONS).is_valid
            self.key_patterns = KeyPatterns(schema)
        except jsonschema_rs.ValidationError as error:
            hint = {
                "$ref": "; it leads to nothing in the schema, and is never fetched",
                "format": "; patterns are those of JavaScript, with no lookaround or backreference",
            }.get(error.kind.name, "")
            raise ValueError(error.message + hint) from None

    @cached_property
    def finder(self) -> jsonschema_rs.Validator:
        """Finds where a value fails. The library's own search is not linear, as its verdict is.

        It gathers every fault in every branch of a choice, each with a copy of the value, and it may follow a
        reference to the same value again and again. So here a choice only asks for verdicts, and forks are timed.
        """
        subschemas = jsonschema_rs.validator_map_for(self.schema, keywords=KEYWORDS, **_OPTIONS)
        keywords: Any = {_PLACE: _Timer} | {name: partial(_Choice, subschemas, name) for name in ("anyOf", "oneOf")}
        return jsonschema_rs.validator_for(_with_places(self.schema, "#"), keywords=KEYWORDS | keywords, **_OPTIONS)


class _Choice:
    def __init__(self, subschemas: Any, name: str, parent: dict[str, Any], branches: list[Any], _: object) -> None:
        self._only_one = name == "oneOf"
        place = parent.get(_PLACE, {}).get("title")  # the built-in metaschemas have none
        self._branches = [subschemas[f"{place}/{name}/{index}"] for index in range(len(branches))] if place else []

    def validate(self, value: Any) -> None:
        fitting = sum(branch.is_valid(value) for branch in self._branches)
        if self._branches and (not fitting or (self._only_one and fitting > 1)):
            amount = "more than one" if fitting else "any"
            raise ValueError(f"{json.dumps(value)} is {'' if fitting else 'not '}valid under {amount} of the schemas")


class _Timer:
    def __init__(self, *_: object) -> None: ...

    def validate(self, _: object) -> None:
        if thread_time() > _search_ends.get():
            _search_ends.set(0)  # whatever the search reports from now on may be due to this
            raise TimeoutError


def _with_places(node: Any, place: str) -> Any:
    if isinstance(node, list):
        return [_with_places(item, f"{place}/{index}") for index, item in enumerate(node)]
    if not isinstance(node, dict):
        return node
    copy = {key: _with_places(node[key], f"{place}/{key.replace('~', '~0').replace('/', '~1')}") for key in node}
    # The place has the form of a schema, because this may be a map of properties that only looks like one.
    return copy if _FORKS.isdisjoint(node) else copy | {_PLACE: {"title": place}}


def compile_schema(schema: SchemaOrType, mode: Literal["validation", "serialization"] = "validation") -> Schema:
    if holds_model(type(schema)):
        raise TypeError(f"a schema is the class {type(schema).__name__}, not an instance of it")
    document = schema if isinstance(schema, Mapping) else schema_of(schema, mode)
    return _compile(json.dumps(document, default=dict))  # orjson has no integers past 64 bits


@lru_cache(maxsize=256)
def _compile(document: str) -> Schema:
    return Schema(json.loads(document, object_hook=_round_bounds))


def _round_bounds(schema: dict[str, Any]) -> dict[str, Any]:
    """A schema travels as doubles, which cannot hold a bound such as 2**63 - 1."""
    for keyword, toward in _ROUNDING.items():
        if type(bound := schema.get(keyword)) is int:
            schema[keyword] = round_to_carried(bound, toward)
    return schema


def check_against(schema: Schema, value: Any) -> None:
    seconds_left.set(PATTERN_SECONDS)
    schema.key_patterns.try_on(value)
    is_valid = seconds_left.get() >= 0 and schema.is_valid(value)
    if seconds_left.get() < 0:
        raise InvalidParams("has more text than can be checked against the schema's patterns")
    if is_valid:
        return
    finder = schema.finder
    seconds_left.set(PATTERN_SECONDS)
    _search_ends.set(thread_time() + SCHEMA_SEARCH_SECONDS)
    try:
        finder.validate(value)
    except jsonschema_rs.ValidationError as error:
        if _search_ends.get() and seconds_left.get() >= 0:
            raise _refusal(error.message, error.instance_path) from None
    raise InvalidParams("breaks the schema")


def read_as(kind: Any, value: Any) -> Any:
    """The value as an instance of the type. It raises InvalidParams with the path of the first fault."""
    try:
        return read_model(kind, value)
    except ValueError as error:  # pydantic's ValidationError
        fault, path = error.errors(include_url=False)[0], []  # type: ignore[attr-defined]
    for step in fault["loc"]:  # among which are the names of a union's members
        if step in (value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()):
            path.append(step)
            value = value[step]
    raise _refusal(fault["msg"], [*path, *fault["loc"][-1:]] if fault["type"] == "missing" else path)


def _refusal(complaint: str, path: Sequence[str | int]) -> InvalidParams:
    failure = InvalidParams(f"breaks the schema: {complaint if len(complaint) <= 200 else '...' + complaint[-200:]}")
    for step in reversed(path):
        failure.inside(f"[{step}]" if isinstance(step, int) else shown_key(step))
    return failure


def _class_of(name: bytes, schema: dict[str, Any]) -> type | None:
    """None if it was defined in a function, or has changed since, or belongs to an earlier question."""
    module, _, path = name.decode().partition(":")
    with suppress(KeyError, AttributeError):
        kind = attrgetter(path)(sys.modules[module])
        if isinstance(kind, type) and compile_schema(kind).schema == schema:
            return kind
    return None


def answer_schema(question: pb.Message) -> dict[str, Any] | None:
    schema = read_value(question.metadata.fields[ANSWER_SCHEMA]) if ANSWER_SCHEMA in question.metadata else None
    return schema if isinstance(schema, dict) else None


def read_answer(question: pb.Message | None, answer: pb.Message, class_name: bytes = b"") -> Any:
    """The answer's data part, or else its text. Under a schema, text is tried as JSON first and then as it is."""
    parts = answer.parts[:]
    readings = data_of(parts)[:1]
    kind = "data" if readings else "text"
    if question is None or (schema := answer_schema(question)) is None:
        return readings[0] if readings else text_of(parts)
    try:
        compiled = compile_schema(schema)
    except ValueError as error:  # only InputRequired(schema=...) has been checked, and perhaps by an earlier version
        raise UnsupportedOperation(f"no answer can be checked against the question's schema: {error}") from None
    failures: list[A2AError] = []
    model = _class_of(class_name, schema) if class_name else None
    if not readings:
        text = text_of(parts)
        try:
            write_value(parsed := Value(), loads_request(text.encode()))
            readings.append(read_value(parsed))
        except ParseError:
            pass
        except A2AError as failure:  # it is JSON that no data part could hold, and the caller should hear why
            failures.append(failure)
        readings.append(text)
    # A number that a double would round goes as text, if the schema takes that too, as Decimal's does.
    for reading in reversed(readings) if _is_rounded(readings) else readings:
        try:
            if model:
                read_as(model, reading)
            check_against(compiled, reading)  # a model takes "no" for a bool, and in ctx.answer that would be true
        except InvalidParams as failure:
            failures.append(failure)
        else:
            return reading
    index = next((index for index, part in enumerate(parts) if part.WhichOneof("content") == kind), 0)
    raise failures[-1 if _is_rounded(readings) else 0].inside(f"message.parts[{index}].{kind}")


def _is_rounded(readings: list[Any]) -> bool:
    match readings:
        case [int() | float() as number, str(text)]:
            with suppress(ArithmeticError):  # `true` is an int too
                return Decimal(text) != Decimal(repr(number))
    return False

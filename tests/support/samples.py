"""Seeded random messages of any type, and JSON that has been tampered with."""

import copy
import random

from google.protobuf import json_format

from a2a_grpc import types as pb

WORDS = ["", "a", "é😀", 'say "hi"\n', "\0", "value", "data", "kind", "0", "x" * 40]
SCALARS = [None, True, False, 0, 7, -0.5, 2**53, 1e300, *WORDS]
JUNK = [*SCALARS, float("nan"), 10**30, "\ud800", "tasks/a/b", [], [None], [[]], {}, {"\ud800": {}}, {"a": None}]


def seeded(count):
    return map(random.Random, range(count))


def json_value(rng, depth=2):
    kind = rng.randrange(4) if depth else 0
    if kind == 2:
        return [json_value(rng, depth - 1) for _ in range(rng.randrange(3))]
    return json_object(rng, depth) if kind == 3 else rng.choice(SCALARS)


def json_object(rng, depth=2):
    return {rng.choice(WORDS): json_value(rng, depth - 1) for _ in range(rng.randrange(3))}


def scalar(rng, field, words):
    if field.enum_type:
        return rng.choice(field.enum_type.values[1:]).number
    choices = {
        field.TYPE_BYTES: [b"", b"\xff\xfe\xfd", b"a"],
        field.TYPE_BOOL: [False, True],
        field.TYPE_INT32: [1, -1, 2**31 - 1],
    }
    return rng.choice(choices.get(field.type, words))


def fill(rng, message, words=WORDS, skip=()):
    """Sets every required field, one of each oneof, and some of the rest. `skip` names fields as Type.field."""
    descriptor = message.DESCRIPTOR
    message.SetInParent()
    if descriptor.name in ("Struct", "Value"):
        return json_format.ParseDict((json_object if descriptor.name == "Struct" else json_value)(rng), message)
    if descriptor.name == "Timestamp":
        message.seconds = rng.choice([0, -62_135_596_800, 253_402_300_799, rng.randrange(2**32)])
        message.nanos = rng.choice([0, 1, 120_000, 5_000_000, 999_999_999])
        return message
    chosen = {rng.choice(oneof.fields) for oneof in descriptor.oneofs if len(oneof.fields) > 1}
    for field in descriptor.fields:
        if field.containing_oneof and len(field.containing_oneof.fields) > 1:
            wanted = field in chosen
        else:
            wanted = "REQUIRED" in str(field.GetOptions()) or rng.random() < 0.6
        if wanted and f"{descriptor.name}.{field.name}" not in skip:
            _fill_field(rng, message, field, words, skip)
    return message


def _fill_field(rng, message, field, words, skip):
    target, kind = getattr(message, field.name), field.message_type
    for _ in range(rng.randint(1, 2) if field.is_repeated else 1):
        if kind and kind.GetOptions().map_entry:
            if kind.fields_by_name["value"].message_type:
                fill(rng, target[rng.choice(words) + str(len(target))], words, skip)
            else:
                target[rng.choice(words)] = rng.choice(words)
        elif kind:
            fill(rng, target.add() if field.is_repeated else target, words, skip)
        elif field.is_repeated:
            target.append(scalar(rng, field, words))
        else:
            setattr(message, field.name, scalar(rng, field, words))


def every_kind():
    return [getattr(pb, name) for name in pb.Task.DESCRIPTOR.file.message_types_by_name]


def tampered(rng, value):
    """A copy with one place replaced by junk, or removed."""
    root = [copy.deepcopy(value)]
    places, holders = [], [root]
    for holder in holders:
        for key in holder if isinstance(holder, dict) else range(len(holder)):
            places.append((holder, key))
            if isinstance(holder[key], dict | list):
                holders.append(holder[key])
    holder, key = places[int(rng.random() ** 2 * len(places))]  # more often near the top
    if holder is not root and rng.random() < 0.15:
        del holder[key]
    else:
        holder[key] = copy.deepcopy(rng.choice(JUNK))
    return root[0]

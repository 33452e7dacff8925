"""What each call sends, and what its reply must hold."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from a2a_grpc import types as pb
from a2a_grpc.errors import A2AError, ConfigurationError, InvalidParams, file_errors
from a2a_grpc.load.limits import MAX_LOAD_FILE_BYTES
from a2a_grpc.protocol.validate import check_message
from a2a_grpc.protocol.wire.protojson import from_json, loads

_KEYS = ("text", "parts", "metadata", "answers", "expect")


@dataclass(frozen=True, slots=True)
class Payload:
    turns: tuple[bytes, ...]  # serialized Messages: the first, then the answers
    expect: str = ""


def make_payload(entry: Any, answers: Sequence[str] = (), expect: str = "") -> Payload:
    """`answers` and `expect` are for an entry that has none of its own."""
    entry = _as_object(entry, _KEYS)
    answers, expect = entry.get("answers", list(answers)), entry.get("expect", expect)
    if not isinstance(expect, str):
        raise InvalidParams("must be a string", field="expect")
    if not isinstance(answers, list):
        raise InvalidParams("must be a list", field="answers")
    turns = [_message(entry)]
    for index, answer in enumerate(answers):
        try:
            turns.append(_message(_as_object(answer, _KEYS[:3])))
        except A2AError as error:
            raise error.inside(f"answers[{index}]") from None
    return Payload(tuple(turns), expect)


def read_file(path: Path) -> bytes:
    with file_errors("read", path), path.open("rb") as file:
        content = file.read(MAX_LOAD_FILE_BYTES + 1)
    if len(content) > MAX_LOAD_FILE_BYTES:
        raise ConfigurationError(f"{path} is larger than the limit of {MAX_LOAD_FILE_BYTES} bytes")
    try:
        return content.decode("utf-8-sig").encode()
    except UnicodeDecodeError:
        raise ConfigurationError(f"{path} is not UTF-8 text; save it as UTF-8") from None


def read_payloads(path: Path, answers: Sequence[str] = (), expect: str = "") -> list[Payload]:
    payloads = []
    for number, line in enumerate(read_file(path).splitlines(), 1):
        try:
            if line.strip():
                payloads.append(make_payload(loads(line), answers, expect))
        except A2AError as error:
            raise ConfigurationError(
                f'{path}, line {number}: {error} (each line is one JSON value, such as {{"text": "Hello"}})'
            ) from None
    if not payloads:
        raise ConfigurationError(f"{path} holds no payloads")
    return payloads


def _as_object(entry: Any, keys: Sequence[str]) -> dict[str, Any]:
    if isinstance(entry, str):
        return {"text": entry}
    if not isinstance(entry, dict):
        raise InvalidParams("must be a string or an object")
    for key in entry:
        if key not in keys:  # a misspelt "expect" would otherwise turn a check off
            raise InvalidParams(f"{key[:40]!a} is not one of {', '.join(keys)}")
    return {key: value for key, value in entry.items() if value is not None}


def _message(entry: dict[str, Any]) -> bytes:
    if ("text" in entry) == ("parts" in entry):
        raise InvalidParams("needs either text or parts")
    parts = entry["parts"] if "parts" in entry else [{"text": entry["text"]}]
    message = from_json({"parts": parts, "metadata": entry.get("metadata")}, pb.Message)
    message.role, message.message_id = pb.ROLE_USER, "replaced in each call"
    check_message(message)
    return message.SerializeToString()

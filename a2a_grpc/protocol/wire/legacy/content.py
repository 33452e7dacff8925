"""Messages, tasks and events in the two JSON forms of 0.3, to and from their 1.0 ProtoJSON.

JSON-RPC has shapes of its own, tagged with `kind`. REST has the ProtoJSON of the 0.3 schema.
The `write_` methods change their argument. The `read_` methods do not, and take any JSON at all.
Only messages are read here, as a server gets them. Tasks and events are read in replies.py.
The helpers for reshaping JSON name the field in their errors, as `from_json` does.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

from a2a_grpc import types as pb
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


# A 0.3 data part holds only an object. The official SDKs put any other value under "value", with this in the metadata.
WRAPPED = "data_part_compat"

_KINDS = {"task": "task", "message": "message", "statusUpdate": "status-update", "artifactUpdate": "artifact-update"}
PAYLOADS = {kind: key for key, kind in _KINDS.items()}
ROLES = {"ROLE_USER": "user", "ROLE_AGENT": "agent"}
STATES = {name: name.removeprefix("TASK_STATE_").lower().replace("_", "-") for name in pb.TaskState.keys()}  # noqa: SIM118
STATES["TASK_STATE_UNSPECIFIED"] = "unknown"
REST_STATES = {"TASK_STATE_CANCELED": "TASK_STATE_CANCELLED"}


def enum_reader(*tables: dict[str, str], closed: bool) -> Reshape:
    by_old = {old: new for names in tables for new, old in names.items()}

    def read(value: object) -> object:
        if isinstance(value, str) and value in by_old:
            return by_old[value]
        if closed:
            raise InvalidParams(f"must be one of {', '.join(by_old)}")
        return value

    return read


class Content:
    def __init__(self, *, tagged: bool) -> None:
        self._tagged = tagged
        self._roles = ROLES if tagged else {}
        self._states = STATES if tagged else REST_STATES
        self._bytes, self._uri = ("bytes", "uri") if tagged else ("fileWithBytes", "fileWithUri")
        self._read_role = enum_reader(self._roles, closed=tagged)
        self._read_parts = each(self._read_part)

    # Writing

    def _write_part(self, part: Json) -> Json:
        old: Json
        metadata = part.get("metadata")
        if "text" in part:
            kind, old = "text", {"text": part["text"]}
        elif "data" in part:
            data = part["data"]
            if not isinstance(data, dict):
                data, metadata = {"value": data}, {**(metadata or {}), WRAPPED: True}
            kind, old = "data", {"data": data if self._tagged else {"data": data}}
        else:
            keys = {"raw": self._bytes, "url": self._uri, "mediaType": "mimeType", "filename": "name"}
            kind, old = "file", {"file": {key: part[new] for new, key in keys.items() if new in part}}
        if metadata is not None:
            old["metadata"] = metadata
        if self._tagged:
            old["kind"] = kind
        return old

    def write_message(self, message: Json) -> Json:
        parts = [self._write_part(part) for part in message.pop("parts")]
        if self._tagged:
            message["kind"], message["parts"] = "message", parts
            message["role"] = ROLES.get(message["role"], message["role"])
        else:
            message["content"] = parts
            message.pop("referenceTaskIds", None)
        return message

    def _write_artifact(self, artifact: Json) -> None:
        artifact["parts"] = [self._write_part(part) for part in artifact["parts"]]

    def _write_status(self, status: Json) -> None:
        status["state"] = self._states.get(status["state"], status["state"])
        if "message" in status:
            self.write_message(status["message"])

    def write_task(self, task: Json) -> Json:
        self._write_status(task["status"])
        for artifact in task.get("artifacts", ()):
            self._write_artifact(artifact)
        for message in task.get("history", ()):
            self.write_message(message)
        if self._tagged:
            task["kind"] = "task"
        return task

    def write_event(self, event: Json, final: bool = False) -> Any:
        """Of a StreamResponse or a SendMessageResponse."""
        ((key, payload),) = event.items()
        if key == "artifactUpdate":
            self._write_artifact(payload["artifact"])
        elif key == "statusUpdate":
            self._write_status(payload["status"])
            payload["final"] = final
        elif key == "task":
            self.write_task(payload)
        else:
            self.write_message(payload)
        if not self._tagged:
            return event
        payload["kind"] = _KINDS[key]
        return payload

    # Reading

    def _read_part(self, source: object) -> Json:
        old = as_object(source)
        part = {"text": old.get("text"), "metadata": old.get("metadata")}
        if old.get("file") is not None:
            change(old, "file", self._read_file)
            part |= old["file"]
        if old.get("data") is not None:
            if not self._tagged:
                change(old, "data", lambda holder: as_object(holder).get("data") or {})
            data, metadata = old["data"], part["metadata"]
            marked = isinstance(metadata, dict) and metadata.get(WRAPPED) is True
            if marked and isinstance(data, dict) and list(data) == ["value"]:
                data = data["value"]
                part["metadata"] = {k: v for k, v in as_object(metadata).items() if k != WRAPPED} or None
            part["data"] = data
        return part

    def _read_file(self, source: object) -> Json:
        file = as_object(source)
        rename(file, "raw", self._bytes, "file_with_bytes")
        rename(file, "url", self._uri, "file_with_uri")
        rename(file, "mediaType", "mimeType", "mime_type")
        rename(file, "filename", "name")
        if file.get("raw") is None and file.get("url") is None:
            raise InvalidParams(f"needs {self._bytes} or {self._uri}")
        return {key: file.get(key) for key in ("raw", "url", "mediaType", "filename")}

    def read_message(self, source: object) -> Json:
        message = as_object(source)
        if self._tagged:
            change(message, "role", self._read_role)
        else:
            message["parts"] = message.pop("content", None)
        change(message, "parts", self._read_parts)
        return message


JSONRPC_CONTENT = Content(tagged=True)
REST_CONTENT = Content(tagged=False)

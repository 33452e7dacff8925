"""Reads the JSON replies of agents that mix the shapes of 1.0 and 0.3, as LangGraph's server does.

ProtoJSON passes over what it does not know, which here would drop part of an answer in silence. So each shape whose
meaning is plain is taken in any dialect, and content in a shape that is not known is refused.
"""

from google.protobuf.message import Message

from a2a_grpc import types as pb
from a2a_grpc.errors import InvalidParams
from a2a_grpc.protocol.wire.legacy.content import (
    PAYLOADS,
    REST_STATES,
    ROLES,
    STATES,
    Content,
    as_object,
    change,
    each,
    enum_reader,
    rename,
)
from a2a_grpc.protocol.wire.protojson import Json

_WRAPPERS = {
    **{name: name for name in PAYLOADS.values()},
    "msg": "message",
    "status_update": "statusUpdate",
    "artifact_update": "artifactUpdate",
}
_PART_CONTENT = frozenset({"text", "raw", "url", "data"})
_TAGS = frozenset({"kind", "type", "index", "append", "lastChunk", "final"})  # of earlier versions


def wrapped(event: object) -> Json | None:
    """An event under the name that StreamResponse has for it, or None if it is no event."""
    if not isinstance(event, dict):
        return None
    if isinstance(kind := event.get("kind"), str) and kind in PAYLOADS and PAYLOADS[kind] not in event:
        return {PAYLOADS[kind]: event}
    if isinstance(event.get("artifact"), dict):
        return {"artifactUpdate": event}
    if isinstance(event.get("status"), dict):
        return {"statusUpdate" if "taskId" in event or "task_id" in event else "task": event}
    if isinstance(event.get("parts"), list):
        return {"message": event}
    return {
        _WRAPPERS[key]: value for key, value in event.items() if key in _WRAPPERS and isinstance(value, dict)
    } or None


class Replies(Content):
    def __init__(self, *, tagged: bool, legacy: bool = True) -> None:
        super().__init__(tagged=tagged)
        self._legacy = legacy
        self._read_role = enum_reader(ROLES, closed=False)
        self._read_state = enum_reader(STATES, REST_STATES, closed=False)

    def _read_part(self, source: object) -> Json:
        part = as_object(source)
        # Only the dialect can tell whether a data part is wrapped.
        if part.get("file") is not None or (self._legacy and part.get("data") is not None):
            return super()._read_part(source)
        if _PART_CONTENT.isdisjoint(part):
            _refuse_unknown(part, pb.Part)
        return part

    def _with_parts(self, source: object, kind: type[Message]) -> Json:
        holder = as_object(source)
        if not holder.get("parts"):
            rename(holder, "parts", "content")
        if not holder.get("parts"):
            _refuse_unknown(holder, kind)
        change(holder, "parts", self._read_parts)
        return holder

    def read_message(self, source: object) -> Json:
        message = self._with_parts(source, pb.Message)
        change(message, "role", self._read_role)
        return message

    def _read_artifact(self, source: object) -> Json:
        return self._with_parts(source, pb.Artifact)

    def _read_status(self, source: object) -> Json:
        status = as_object(source)
        rename(status, "message", "update")
        change(status, "state", self._read_state)
        change(status, "message", self.read_message)
        return status

    def read_task(self, source: object) -> Json:
        task = as_object(source)
        if task.get("artifact"):
            raise InvalidParams("has output under 'artifact', where a task has 'artifacts'")
        change(task, "status", self._read_status)
        change(task, "artifacts", each(self._read_artifact))
        change(task, "history", each(self.read_message))
        return task

    def _read_update(self, source: object) -> Json:
        update = as_object(source)
        if not (update.get("status") or update.get("artifact")):
            raise InvalidParams("holds neither a status nor an artifact")
        if update.get("artifacts") or (update.get("status") and update.get("artifact")):
            raise InvalidParams("has output in a place where an update has none")
        if isinstance(artifact := update.get("artifact"), dict):  # earlier versions had these inside it
            update |= {flag: artifact[flag] for flag in ("append", "lastChunk") if flag in artifact.keys() - update}
        change(update, "status", self._read_status)
        change(update, "artifact", self._read_artifact)
        return update

    def read_event(self, source: object) -> Json:
        if (event := wrapped(source)) is None:
            raise InvalidParams("it holds no task, message or update")
        change(event, "task", self.read_task)
        change(event, "message", self.read_message)
        change(event, "statusUpdate", self._read_update)
        change(event, "artifactUpdate", self._read_update)
        return event

    def read_page(self, source: object) -> Json:
        page = as_object(source)
        change(page, "tasks", each(self.read_task))
        return page


def _refuse_unknown(empty: Json, kind: type[Message]) -> None:
    """For an object without content, which may have some under a name that is not the protocol's."""
    known = _TAGS.union(*((field.name, field.json_name) for field in kind.DESCRIPTOR.fields))
    if unknown := [key for key, value in empty.items() if value and key not in known]:
        raise InvalidParams(f"has no content but {unknown[0][:40]!a}, which is not in the protocol")


JSONRPC_REPLIES = Replies(tagged=True)
REST_REPLIES = Replies(tagged=False)
CURRENT_REPLIES = Replies(tagged=True, legacy=False)

"""The rules that protocol messages must meet, whichever binding or agent they came from."""

from collections.abc import Iterable

from google.protobuf.struct_pb2 import Struct

from a2a_grpc import types as pb
from a2a_grpc.errors import InvalidParams
from a2a_grpc.limits import MAX_ID_LENGTH, MAX_PAGE_SIZE
from a2a_grpc.protocol.values import check_struct, check_value, is_time


def check_id(value: str, field: str, *, required: bool = True) -> None:
    if not value:
        if required:
            raise InvalidParams("is required", field=field)
    elif len(value) > MAX_ID_LENGTH:
        raise InvalidParams(f"is longer than {MAX_ID_LENGTH} characters", field=field)
    elif not value.isprintable():
        raise InvalidParams("has a control or other unprintable character", field=field)


def check_metadata(metadata: Struct) -> None:
    try:
        check_struct(metadata)
    except InvalidParams as error:
        raise error.inside("metadata") from None


def check_parts(parts: Iterable[pb.Part]) -> None:
    index = -1
    for index, part in enumerate(parts):
        try:
            kind = part.WhichOneof("content")
            if kind != "text":
                _check_content(part, kind)
            if part.HasField("metadata"):
                check_metadata(part.metadata)
        except InvalidParams as error:
            raise error.inside(f"parts[{index}]") from None
    if index < 0:
        raise InvalidParams("needs at least one part", field="parts")


def _check_content(part: pb.Part, kind: str | None) -> None:
    if kind is None:
        raise InvalidParams("needs one of text, raw, url and data")
    if kind == "url" and not part.url:
        raise InvalidParams("is empty", field="url")
    if kind == "data":
        try:
            check_value(part.data)
        except InvalidParams as error:
            raise error.inside("data") from None


def check_message(message: pb.Message) -> None:
    check_id(message.message_id, "messageId")
    if message.context_id:
        check_id(message.context_id, "contextId")
    if message.task_id:
        check_id(message.task_id, "taskId")
    if message.role not in (pb.ROLE_USER, pb.ROLE_AGENT):
        raise InvalidParams("must be ROLE_USER or ROLE_AGENT", field="role")
    check_parts(message.parts[:])
    if message.HasField("metadata"):
        check_metadata(message.metadata)
    if references := message.reference_task_ids:
        for index, task_id in enumerate(references):
            check_id(task_id, f"referenceTaskIds[{index}]")


def check_artifact(artifact: pb.Artifact) -> None:
    check_id(artifact.artifact_id, "artifactId")
    check_parts(artifact.parts)
    check_metadata(artifact.metadata)


def check_send(request: pb.SendMessageRequest) -> None:
    if not request.HasField("message"):
        raise InvalidParams("is required", field="message")
    try:
        check_message(request.message)
    except InvalidParams as error:
        raise error.inside("message") from None
    if request.HasField("metadata"):
        check_metadata(request.metadata)


def history_length(
    holder: pb.SendMessageConfiguration | pb.GetTaskRequest | pb.ListTasksRequest, field: str = "historyLength"
) -> int | None:
    if holder.history_length < 0:
        raise InvalidParams("must not be negative", field=field)
    return holder.history_length if holder.HasField("history_length") else None


def check_list(request: pb.ListTasksRequest) -> None:
    check_id(request.context_id, "contextId", required=False)
    if request.status not in pb.TaskState.values():
        raise InvalidParams("is not a task state", field="status")
    if request.HasField("page_size") and not 1 <= request.page_size <= MAX_PAGE_SIZE:
        raise InvalidParams(f"must be from 1 to {MAX_PAGE_SIZE}", field="pageSize")
    after = request.status_timestamp_after
    if not is_time(after.seconds, after.nanos):
        raise InvalidParams("is not a valid time", field="statusTimestampAfter")

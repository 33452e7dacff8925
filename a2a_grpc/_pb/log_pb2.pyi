from google.protobuf import struct_pb2 as _struct_pb2
from a2a_grpc._pb import v1_pb2 as _v1_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Entry(_message.Message):
    __slots__ = ("records",)
    RECORDS_FIELD_NUMBER: _ClassVar[int]
    records: _containers.RepeatedCompositeFieldContainer[Record]
    def __init__(self, records: _Optional[_Iterable[_Union[Record, _Mapping]]] = ...) -> None: ...

class Record(_message.Message):
    __slots__ = ("said", "status", "output", "text", "checkpoint")
    SAID_FIELD_NUMBER: _ClassVar[int]
    STATUS_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    CHECKPOINT_FIELD_NUMBER: _ClassVar[int]
    said: bytes
    status: Status
    output: _v1_pb2.TaskArtifactUpdateEvent
    text: Text
    checkpoint: bytes
    def __init__(self, said: _Optional[bytes] = ..., status: _Optional[_Union[Status, _Mapping]] = ..., output: _Optional[_Union[_v1_pb2.TaskArtifactUpdateEvent, _Mapping]] = ..., text: _Optional[_Union[Text, _Mapping]] = ..., checkpoint: _Optional[bytes] = ...) -> None: ...

class Status(_message.Message):
    __slots__ = ("state", "time", "message", "ends_run", "metadata", "is_progress")
    STATE_FIELD_NUMBER: _ClassVar[int]
    TIME_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    ENDS_RUN_FIELD_NUMBER: _ClassVar[int]
    METADATA_FIELD_NUMBER: _ClassVar[int]
    IS_PROGRESS_FIELD_NUMBER: _ClassVar[int]
    state: _v1_pb2.TaskState
    time: int
    message: _v1_pb2.Message
    ends_run: bool
    metadata: _struct_pb2.Struct
    is_progress: bool
    def __init__(self, state: _Optional[_Union[_v1_pb2.TaskState, str]] = ..., time: _Optional[int] = ..., message: _Optional[_Union[_v1_pb2.Message, _Mapping]] = ..., ends_run: _Optional[bool] = ..., metadata: _Optional[_Union[_struct_pb2.Struct, _Mapping]] = ..., is_progress: _Optional[bool] = ...) -> None: ...

class Text(_message.Message):
    __slots__ = ("artifact_id", "chunks", "opens", "closes")
    ARTIFACT_ID_FIELD_NUMBER: _ClassVar[int]
    CHUNKS_FIELD_NUMBER: _ClassVar[int]
    OPENS_FIELD_NUMBER: _ClassVar[int]
    CLOSES_FIELD_NUMBER: _ClassVar[int]
    artifact_id: str
    chunks: _containers.RepeatedScalarFieldContainer[str]
    opens: bool
    closes: bool
    def __init__(self, artifact_id: _Optional[str] = ..., chunks: _Optional[_Iterable[str]] = ..., opens: _Optional[bool] = ..., closes: _Optional[bool] = ...) -> None: ...

class Private(_message.Message):
    __slots__ = ("checkpoint", "open_artifacts", "is_progress")
    CHECKPOINT_FIELD_NUMBER: _ClassVar[int]
    OPEN_ARTIFACTS_FIELD_NUMBER: _ClassVar[int]
    IS_PROGRESS_FIELD_NUMBER: _ClassVar[int]
    checkpoint: bytes
    open_artifacts: _containers.RepeatedScalarFieldContainer[str]
    is_progress: bool
    def __init__(self, checkpoint: _Optional[bytes] = ..., open_artifacts: _Optional[_Iterable[str]] = ..., is_progress: _Optional[bool] = ...) -> None: ...

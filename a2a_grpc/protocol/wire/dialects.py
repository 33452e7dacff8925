"""The six pairs of binding and version. Each says what an operation is called, and how its 1.0 messages travel.

A server reads requests and writes responses, and a client does the opposite. On the wire side of a codec there are
bytes for gRPC, and a parsed JSON value for the HTTP bindings.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import Message

from a2a_grpc import types as pb
from a2a_grpc._pb import v03_pb2 as old
from a2a_grpc.protocol.machine import INPUT_REQUIRED, TERMINAL
from a2a_grpc.protocol.wire.cards import as_legacy_protojson
from a2a_grpc.protocol.wire.formats import JSON, PROTOBUF, Format, JsonFormat, ProtobufFormat
from a2a_grpc.protocol.wire.legacy.calls import JSONRPC_SHAPES, REST_SHAPES, Shape
from a2a_grpc.protocol.wire.legacy.content import JSONRPC_CONTENT, REST_CONTENT, Content
from a2a_grpc.protocol.wire.legacy.messages import READ, WRITE, read_send_request, write_send_request
from a2a_grpc.protocol.wire.legacy.replies import CURRENT_REPLIES
from a2a_grpc.protocol.wire.operations import CURRENT, LEGACY, OPERATIONS, SERVICE_NAME, Operation
from a2a_grpc.protocol.wire.protobuf import parse, parse_request
from a2a_grpc.protocol.wire.protojson import from_json, to_dumpable, to_json

GRPC, JSONRPC, REST = "GRPC", "JSONRPC", "HTTP+JSON"  # as cards name them


@dataclass(frozen=True, slots=True)
class Codec:
    read: Callable[[Any], Any]  # raises A2AError
    write: Callable[[Any], Any]


@dataclass(frozen=True, slots=True)
class Method:
    operation: Operation
    version: str
    name: str  # in gRPC or JSON-RPC. REST has wire/routes.py
    request: Codec
    response: Codec  # for a stream, of one event
    events: Format | None  # what a server writes a stream with


@dataclass(frozen=True, slots=True, eq=False)
class Dialect:
    binding: str
    version: str
    methods: dict[str, Method]  # by the operation's 1.0 name. 0.3 has no ListTasks
    service: str = ""  # in gRPC

    @property
    def extensions_header(self) -> str:
        return "x-a2a-extensions" if self.version == LEGACY else "a2a-extensions"


# The 0.3 names of each operation, in JSON-RPC and in gRPC.
_LEGACY_NAMES = {
    "SendMessage": ("message/send", "SendMessage"),
    "SendStreamingMessage": ("message/stream", "SendStreamingMessage"),
    "GetTask": ("tasks/get", "GetTask"),
    "CancelTask": ("tasks/cancel", "CancelTask"),
    "SubscribeToTask": ("tasks/resubscribe", "TaskSubscription"),
    "CreateTaskPushNotificationConfig": ("tasks/pushNotificationConfig/set", "CreateTaskPushNotificationConfig"),
    "GetTaskPushNotificationConfig": ("tasks/pushNotificationConfig/get", "GetTaskPushNotificationConfig"),
    "ListTaskPushNotificationConfigs": ("tasks/pushNotificationConfig/list", "ListTaskPushNotificationConfig"),
    "DeleteTaskPushNotificationConfig": ("tasks/pushNotificationConfig/delete", "DeleteTaskPushNotificationConfig"),
    "GetExtendedAgentCard": ("agent/getAuthenticatedExtendedCard", "GetAgentCard"),
}

# The states that 0.3 marks `final`, because the stream is sure to close after them.
_FINAL = {"SubscribeToTask": TERMINAL, "SendStreamingMessage": TERMINAL | {INPUT_REQUIRED}}


def _read_json_event(value: Any) -> pb.StreamResponse:
    try:  # a chunk of text, the usual event, needs no reshaping
        (part,) = (artifact := value["artifactUpdate"]["artifact"])["parts"]
        plain = part["text"] is not None and "append" not in artifact
    except (KeyError, TypeError, ValueError):
        plain = False
    return from_json(value if plain else CURRENT_REPLIES.read_event(value), pb.StreamResponse)


_JSON_REPLY_READERS: dict[type[Message], Callable[[Any], Message]] = {
    Empty: lambda _: Empty(),
    pb.StreamResponse: _read_json_event,
    pb.SendMessageResponse: lambda value: from_json(CURRENT_REPLIES.read_event(value), pb.SendMessageResponse),
    pb.Task: lambda value: from_json(CURRENT_REPLIES.read_task(value), pb.Task),
    pb.ListTasksResponse: lambda value: from_json(CURRENT_REPLIES.read_page(value), pb.ListTasksResponse),
}


def _json(kind: type[Message]) -> Codec:
    return Codec(_JSON_REPLY_READERS.get(kind, lambda value: from_json(value, kind)), to_dumpable)


def _parser(kind: type[Message]) -> Callable[[bytes, Any], Any]:
    """Replies have no limit on their values. A push config, which is both, has few."""
    return parse_request if any(kind is each.request for each in OPERATIONS.values()) else parse


def _protobuf(kind: type[Message]) -> Codec:
    parser = _parser(kind)
    return Codec(
        _read_listing if kind is pb.ListTasksRequest else lambda data: parser(data, kind), kind.SerializeToString
    )


def _read_listing(data: bytes) -> pb.ListTasksRequest:
    if not (request := parse_request(data, pb.ListTasksRequest)).page_size:  # Go's client sends 0 when it has no wish
        request.ClearField("page_size")
    return request


def _current(binding: str, codec: Callable[[type[Message]], Codec], events: Format, service: str = "") -> Dialect:
    methods = {
        name: Method(each, CURRENT, name, codec(each.request), codec(each.response), events if each.streams else None)
        for name, each in OPERATIONS.items()
    }
    return Dialect(binding, CURRENT, methods, service)


def _reshaped(kind: type[Message], shape: Shape) -> Codec:
    read, write_shape = shape

    def write(message: Message) -> Any:
        value = to_json(message)
        value.pop("tenant", None)  # 0.3 has no such field
        return write_shape(value)

    return Codec(lambda value: from_json(read(value), kind), write)


def _json_events(content: Content, final: Collection[int]) -> Format:
    return JsonFormat(lambda event: content.write_event(to_json(event), event.status_update.status.state in final))


def _legacy_json(binding: str, content: Content, shapes: dict[str, tuple[Shape, Shape]]) -> Dialect:
    methods = {}
    for name, (request, response) in shapes.items():
        operation = OPERATIONS[name]
        methods[name] = Method(
            operation,
            LEGACY,
            _LEGACY_NAMES[name][0],
            _reshaped(operation.request, request),
            _reshaped(operation.response, response),
            _json_events(content, _FINAL[name]) if operation.streams else None,
        )
    return Dialect(binding, LEGACY, methods)


def _copied(kind: type[Message], old_kind: type[Message], read_into: Any, write_into: Any) -> Codec:
    parser = _parser(kind)

    def read(data: bytes) -> Message:
        read_into(message := kind(), parser(data, old_kind))
        return message

    def write(message: Message) -> bytes:
        write_into(translated := old_kind(), message)
        return translated.SerializeToString()

    return Codec(read, write)


def _by_way_of_json(rest: Codec, old_kind: type[Message], parser: Callable[[bytes, Any], Any]) -> Codec:
    def write(message: Message) -> bytes:
        value = rest.write(message)
        return from_json(
            as_legacy_protojson(value) if old_kind is old.AgentCard else value, old_kind
        ).SerializeToString()

    return Codec(lambda data: rest.read(to_json(parser(data, old_kind))), write)


def _protobuf_events(final: Collection[int]) -> Format:
    def convert(event: pb.StreamResponse) -> old.StreamResponse:
        WRITE.event(translated := old.StreamResponse(), event)
        if event.status_update.status.state in final:
            translated.status_update.final = True
        return translated

    return ProtobufFormat(convert)


def _legacy_grpc(rest: Dialect) -> Dialect:
    direct: dict[type[Message], Codec] = {
        pb.SendMessageRequest: _copied(
            pb.SendMessageRequest, old.SendMessageRequest, read_send_request, write_send_request
        ),
        pb.SendMessageResponse: _copied(pb.SendMessageResponse, old.SendMessageResponse, READ.event, WRITE.event),
        pb.StreamResponse: _copied(pb.StreamResponse, old.StreamResponse, READ.event, WRITE.event),
        pb.Task: _copied(pb.Task, old.Task, READ.task, WRITE.task),
        Empty: _protobuf(Empty),
    }
    methods = {}
    for name, method in rest.methods.items():
        operation, old_name = method.operation, _LEGACY_NAMES[name][1]
        old_request = getattr(old, f"{old_name}Request", Empty)
        old_response = getattr(old, operation.response.__name__.replace("Configs", "Config"), Empty)
        methods[name] = Method(
            operation,
            LEGACY,
            old_name,
            direct.get(operation.request) or _by_way_of_json(method.request, old_request, parse_request),
            direct.get(operation.response) or _by_way_of_json(method.response, old_response, parse),
            _protobuf_events(_FINAL[name]) if operation.streams else None,
        )
    return Dialect(GRPC, LEGACY, methods, "a2a.v1.A2AService")


_LEGACY_REST = _legacy_json(REST, REST_CONTENT, REST_SHAPES)

# By binding and version, best first.
DIALECTS = {
    (dialect.binding, dialect.version): dialect
    for dialect in (
        _current(GRPC, _protobuf, PROTOBUF, SERVICE_NAME),
        _current(JSONRPC, _json, JSON),
        _current(REST, _json, JSON),
        _legacy_grpc(_LEGACY_REST),
        _legacy_json(JSONRPC, JSONRPC_CONTENT, JSONRPC_SHAPES),
        _LEGACY_REST,
    )
}

# A task as 0.3 webhooks get it.
LEGACY_TASK = DIALECTS[JSONRPC, LEGACY].methods["GetTask"].response

"""The 0.3 translations lose only what 0.3 cannot say, the official SDK reads them, and junk is safe."""

import copy
from contextlib import suppress

import pytest
from a2a.compat.v0_3 import a2a_v0_3_pb2, types
from google.protobuf import json_format, message_factory

from a2a_grpc import types as pb
from a2a_grpc.errors import A2AError, InvalidParams
from a2a_grpc.protocol.wire.cards import read_card, write_card
from a2a_grpc.protocol.wire.dialects import DIALECTS, GRPC, JSONRPC, REST
from a2a_grpc.protocol.wire.protojson import from_json, loads
from a2a_grpc.protocol.wire.routes import write_request
from tests.support.samples import fill, seeded, tampered

WORDS = ["a", "é😀", 'say "hi"\n', "value"]
NOT_IN_LEGACY = {
    *(f"{name}.tenant" for name in pb.Task.DESCRIPTOR.file.message_types_by_name),
    "Part.filename",  # on text and data; files have tests of their own
    "Part.media_type",
    "OAuthFlows.device_code",
    "AuthorizationCodeOAuthFlow.pkce_required",
}
NOT_IN_PROTOBUF = {"Message.reference_task_ids", "CancelTaskRequest.metadata"}
NOT_IN_JSONRPC = {
    "ListTaskPushNotificationConfigsRequest.page_size",
    "ListTaskPushNotificationConfigsRequest.page_token",
    "ListTaskPushNotificationConfigsResponse.next_page_token",
}
SIDES = [
    pytest.param(binding, name, side, id=f"{binding}-{name}-{side}")
    for binding in (GRPC, JSONRPC, REST)
    for name in DIALECTS[binding, "0.3"].methods
    for side in ("request", "response")
]
each_side = pytest.mark.parametrize(("binding", "name", "side"), SIDES)


def sample(rng, binding, name, side):
    method = DIALECTS[binding, "0.3"].methods[name]
    skip = NOT_IN_LEGACY | (NOT_IN_JSONRPC if binding == JSONRPC else NOT_IN_PROTOBUF)
    message = fill(rng, getattr(method.operation, side)(), WORDS, skip)
    if isinstance(message, pb.SendMessageRequest):
        message.configuration.SetInParent()  # `blocking` is always sent
        if message.configuration.HasField("task_push_notification_config"):
            message.configuration.task_push_notification_config.ClearField("task_id")
    return getattr(method, side), message


def official_kind(name, side):
    methods = a2a_v0_3_pb2.DESCRIPTOR.services_by_name["A2AService"].methods_by_name
    schema = methods[DIALECTS[GRPC, "0.3"].methods[name].name]
    return message_factory.GetMessageClass(schema.input_type if side == "request" else schema.output_type)


def without_empty_metadata(message):
    """Marking a wrapped value and unmarking it leaves no metadata where there was an empty one."""
    for field, value in message.ListFields():
        if field.name == "metadata" and not value.fields:
            message.ClearField("metadata")
        elif field.message_type and field.message_type.file is message.DESCRIPTOR.file:
            for item in value if field.is_repeated else [value]:
                without_empty_metadata(item)
    return message


@each_side
def test_what_is_written_reads_back(binding, name, side):
    for rng in seeded(20):
        codec, message = sample(rng, binding, name, side)
        written = codec.write(message)
        untouched = copy.deepcopy(written)
        read = codec.read(written)
        assert written == untouched
        if isinstance(message, pb.AgentCard):
            assert (read.skills, read.security_requirements) == (message.skills, message.security_requirements)
            assert read.security_schemes == message.security_schemes
        else:
            assert without_empty_metadata(read) == without_empty_metadata(message)


@pytest.mark.parametrize(("binding", "name", "side"), [each for each in SIDES if each.values[0] == REST])
def test_rest_is_the_json_of_what_grpc_sends(binding, name, side):
    kind = official_kind(name, side)
    for rng in seeded(20):
        codec, message = sample(rng, binding, name, side)
        sent = kind.FromString(getattr(DIALECTS[GRPC, "0.3"].methods[name], side).write(message))
        if not isinstance(message, pb.AgentCard):  # which REST serves in both shapes at once
            assert json_format.ParseDict(codec.write(message), kind()) == sent
        if side == "request":  # ProtoJSON lets a sender use the schema's own names
            snake_case = json_format.MessageToDict(sent, preserving_proto_field_name=True)
            assert codec.read(snake_case) == codec.read(json_format.MessageToDict(sent))


def test_the_official_models_take_our_jsonrpc():
    for rng in seeded(10):
        for name, method in DIALECTS[JSONRPC, "0.3"].methods.items():
            if "Push" in name or name == "GetExtendedAgentCard" or name.startswith("Send"):
                codec, request = sample(rng, JSONRPC, name, "request")
                call = {"jsonrpc": "2.0", "id": 1, "method": method.name, "params": codec.write(request)}
                assert types.A2ARequest.model_validate(call).root.method == method.name
        task = fill(rng, pb.Task(context_id="c"), WORDS)
        types.Task.model_validate(DIALECTS[JSONRPC, "0.3"].methods["GetTask"].response.write(task))
        event = fill(rng, pb.StreamResponse(), WORDS, {"StreamResponse.task"})
        if event.WhichOneof("payload"):
            result = loads(DIALECTS[JSONRPC, "0.3"].methods["SubscribeToTask"].events.encode(event))
            types.SendStreamingMessageSuccessResponse.model_validate({"id": 1, "result": result})


@each_side
def test_junk_gives_only_protocol_errors(binding, name, side):
    for rng in seeded(10):
        codec, message = sample(rng, binding, name, side)
        written = codec.write(message)
        for _ in range(15):
            if binding == GRPC:
                cut = rng.randrange(len(written) + 1)
                junk = written[:cut] + rng.randbytes(1) + written[cut + 1 :]
            else:
                junk = tampered(rng, written)
            with suppress(A2AError):
                codec.read(junk)


SCHEMES = {
    "key": {"type": "apiKey", "in": "header", "name": "X-Key"},
    "bearer": {"type": "http", "scheme": "bearer", "bearerFormat": "JWT"},
    "oauth": {"type": "oauth2", "flows": {"clientCredentials": {"tokenUrl": "https://a/t", "scopes": {"r": "Read"}}}},
    "oidc": {"type": "openIdConnect", "openIdConnectUrl": "https://a/o"},
    "mtls": {"type": "mutualTLS"},
}
LEGACY_CARD = {
    "name": "Old",
    "description": "",
    "version": "1",
    "protocolVersion": "0.3.0",
    "url": "https://a/rpc",
    "preferredTransport": "JSONRPC",
    "additionalInterfaces": [{"url": "https://a/rpc", "transport": "JSONRPC"}, {"url": "a:443", "transport": "GRPC"}],
    "capabilities": {"streaming": True},
    "supportsAuthenticatedExtendedCard": True,
    "securitySchemes": SCHEMES,
    "security": [{"oauth": ["r"], "mtls": []}, {"key": []}],
    "defaultInputModes": [],
    "defaultOutputModes": [],
    "skills": [{"id": "s", "name": "S", "description": "", "tags": [], "security": [{"bearer": []}]}],
}


def test_a_legacy_card_becomes_one_that_both_versions_read():
    card = read_card(LEGACY_CARD)
    assert [(each.protocol_binding, each.protocol_version) for each in card.supported_interfaces] == [
        ("JSONRPC", "0.3"),
        ("GRPC", "0.3"),
    ]
    assert card.capabilities.extended_agent_card
    assert card.security_schemes["key"].api_key_security_scheme.location == "header"
    dual = write_card(card)
    assert types.AgentCard.model_validate(dual) == types.AgentCard.model_validate(LEGACY_CARD)
    assert read_card(dual) == card


def test_the_legacy_fields_of_a_dual_card_are_not_believed():
    card = read_card(LEGACY_CARD)
    assert read_card(write_card(card) | {"url": "https://other/", "additionalInterfaces": [], "security": []}) == card


def test_a_junk_card_gives_only_protocol_errors():
    for rng in seeded(600):
        with suppress(InvalidParams):
            read_card(tampered(rng, LEGACY_CARD))


@pytest.mark.parametrize(
    ("version", "operation", "fields", "expected"),
    [
        ("1.0", "GetTask", {"id": "a/b?", "tenant": "t 1"}, ("GET", "/t%201/tasks/a%2Fb%3F", {})),
        ("1.0", "ListTasks", {"includeArtifacts": True}, ("GET", "/tasks", {"includeArtifacts": "true"})),
        ("0.3", "GetTask", {"id": "a", "historyLength": 2}, ("GET", "/v1/tasks/a", {"historyLength": "2"})),
        ("0.3", "SubscribeToTask", {"id": "a"}, ("GET", "/v1/tasks/a:subscribe", {})),
    ],
)
def test_a_request_is_spread_over_path_and_query(version, operation, fields, expected):
    dialect = DIALECTS[REST, version]
    request = from_json(fields, dialect.methods[operation].operation.request)
    assert write_request(dialect, operation, request)[:3] == expected


@pytest.mark.parametrize("task_id", ["", ".."])
def test_an_id_cannot_lead_to_another_route(task_id):
    with pytest.raises(InvalidParams, match=r"^id: "):
        write_request(DIALECTS[REST, "1.0"], "GetTask", pb.GetTaskRequest(id=task_id))

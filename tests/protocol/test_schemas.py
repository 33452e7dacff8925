"""proto/ says what the official SDK's schemas say, and a2a_grpc/_pb is what proto/ generates."""

import subprocess
import sys
from pathlib import Path

import pytest
from a2a.compat.v0_3 import a2a_v0_3_pb2
from a2a.types import a2a_pb2
from google.api import annotations_pb2, field_behavior_pb2
from google.protobuf.descriptor_pb2 import FileDescriptorProto

from a2a_grpc.protocol.wire.dialects import DIALECTS, GRPC, REST
from a2a_grpc.protocol.wire.protobuf import true_schemas
from a2a_grpc.protocol.wire.routes import routes

ROOT = Path(__file__).parents[2]


def message_facts(message, scope):
    name = f"{scope}.{message.name}"
    yield name, message.options.map_entry
    for field in message.field:
        yield (
            f"{name}.{field.name}",
            (
                field.number,
                field.type,
                field.type_name,
                field.label,
                field.json_name,
                field.proto3_optional,
                message.oneof_decl[field.oneof_index].name if field.HasField("oneof_index") else None,
                field.options.deprecated,
                field_behavior_pb2.REQUIRED in field.options.Extensions[field_behavior_pb2.field_behavior],
            ),
        )
    for nested in message.nested_type:
        yield from message_facts(nested, name)


def facts(file):
    found = {"package": file.package}
    for message in file.message_type:
        found.update(message_facts(message, ""))
    for enum in file.enum_type:
        found[enum.name] = {value.name: value.number for value in enum.value}
    for service in file.service:
        for method in service.method:
            rule = method.options.Extensions[annotations_pb2.http]
            signature = method.input_type, method.output_type, method.client_streaming, method.server_streaming
            found[f"{service.name}/{method.name}"] = (*signature, str(rule))
    return found


def ours(package):
    return next(file for file in true_schemas() if file.package == package)


@pytest.mark.parametrize("module", [a2a_pb2, a2a_v0_3_pb2], ids=["1.0", "0.3"])
def test_each_field_and_method_matches_the_official_schema(module):
    theirs = FileDescriptorProto()
    module.DESCRIPTOR.CopyToProto(theirs)
    for message in theirs.message_type:  # Python's descriptors leave a usual JSON name out
        described = module.DESCRIPTOR.message_types_by_name[message.name]
        for holder, descriptor in [
            (message, described),
            *zip(message.nested_type, described.nested_types, strict=True),
        ]:
            for field in holder.field:
                field.json_name = descriptor.fields_by_name[field.name].json_name
    assert len(facts(theirs)) > 150
    assert facts(ours(theirs.package)) == facts(theirs)


@pytest.mark.parametrize("version", ["1.0", "0.3"])
def test_each_method_of_the_schema_is_served(version):
    dialect = DIALECTS[GRPC, version]
    (service,) = ours(dialect.service.rpartition(".")[0]).service
    assert {method.name for method in service.method} == {method.name for method in dialect.methods.values()}


def test_the_rest_routes_are_those_of_the_schema():
    table = routes(DIALECTS[REST, "1.0"])
    for method in ours("lf.a2a.v1").service[0].method:
        rule = method.options.Extensions[annotations_pb2.http]
        verb = rule.WhichOneof("pattern")
        assert verb.upper() in table[method.name].verbs
        assert getattr(rule, verb).replace("=*", "") == table[method.name].path


def test_the_generated_code_is_up_to_date(tmp_path):
    subprocess.run([sys.executable, ROOT / "proto/generate.py", tmp_path], check=True)

    def contents(folder):
        return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}

    fresh, committed = contents(tmp_path), contents(ROOT / "a2a_grpc/_pb")
    assert [name for name in fresh | committed if fresh.get(name) != committed.get(name)] == [], "run `make proto`"

"""The fold keeps part of a task as bytes. However often it is saved and restored, it gives the same Task."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from a2a_grpc import types as pb
from a2a_grpc.agent.content import to_metadata, to_part
from a2a_grpc.engine.reading import fill
from a2a_grpc.protocol.fold import Fold, field_header
from a2a_grpc.protocol.machine import AUTH_REQUIRED, WORKING
from a2a_grpc.protocol.records import Output, Received, Status, Text, encode


@pytest.mark.parametrize("size", [0, 1, 127, 128, 16_383, 16_384, 2**21 - 1, 2**21])
def test_a_frame_is_what_protobuf_writes(size):
    assert field_header(pb.Part.RAW_FIELD_NUMBER, size) + bytes(size) == pb.Part(raw=bytes(size)).SerializeToString()


def output(artifact_id, name, content, append):
    artifact = pb.Artifact(artifact_id=artifact_id, name=name, parts=map(to_part, content))
    return Output(pb.TaskArtifactUpdateEvent(artifact=artifact, append=append))


ids, texts = st.sampled_from("ab"), st.text("xé", max_size=3)
messages = st.builds(pb.Message, message_id=texts)
metadata = st.dictionaries(ids, st.integers(0, 3)).map(to_metadata)
contents = st.lists(texts | st.binary(max_size=200) | st.integers(0, 3), min_size=1, max_size=3)
records = st.lists(
    st.builds(Text, ids, st.lists(texts, min_size=1, max_size=3), st.booleans(), st.booleans())
    | st.builds(output, ids, texts, contents, st.booleans())
    | st.builds(Received, messages.map(pb.Message.SerializeToString))
    | st.builds(Status, st.sampled_from([WORKING, AUTH_REQUIRED]), st.just(5), st.none() | messages, metadata=metadata)
)


def new_fold():
    fold = Fold("task", "context", Status(WORKING, 1))
    fold.add_to_history(pb.Message(message_id="first").SerializeToString())
    return fold


@given(records)
def test_restoring_after_each_record_changes_nothing(records):
    straight, restored = new_fold(), new_fold()
    assert len(straight.history) == 1
    straight.apply(records)
    for record in records:
        restored = Fold.restore(restored.snapshot(0), [encode([record])])
    task = fill(pb.Task(), straight.snapshot(0))
    assert fill(pb.Task(), restored.snapshot(0)) == task
    assert (task.id, task.context_id, task.history[0].message_id) == ("task", "context", "first")
    assert (straight.history, restored.open_artifacts) == (task.history[:], straight.open_artifacts)


def test_an_append_adds_to_an_artifact_that_was_whole():
    fold = new_fold()
    fold.apply([output("a", "notes", [b"file", "one"], append=False), Text("a", [" two"])])
    [artifact] = fill(pb.Task(), fold.snapshot(0)).artifacts
    assert (artifact.name, artifact.parts[:]) == ("notes", [to_part(b"file"), to_part("one two")])

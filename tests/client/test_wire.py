from itertools import pairwise

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from a2a_grpc import connect
from a2a_grpc import types as pb
from a2a_grpc.client.assembly import Assembly
from a2a_grpc.client.runs import TextDeltas
from a2a_grpc.protocol.parts import comparable
from a2a_grpc.protocol.wire.failures import read_grpc_error, read_json_error
from a2a_grpc.protocol.wire.sse import EventParser
from tests.support.callers import message
from tests.support.tasks import output

STREAM = "\ufeffdata: a\n\n: ping\nid: 1\ndata:b\ndata:  c\n\n\n:\n\ndata:\n\ndata: 海\u2028\x0c\n\ndata: cut"


@given(st.sampled_from(["\n", "\r\n", "\r"]), st.sets(st.integers(0, 120)))
def test_events_survive_any_cutting(line_end, cuts):
    raw, parser = STREAM.replace("\n", line_end).encode(), EventParser()
    edges = [0, *sorted(cuts), None]
    events = [event for start, end in pairwise(edges) for event in parser.feed(raw[start:end])]
    assert events == [b"a", b"b\n c", "海\u2028\x0c".encode()]


def test_keep_alives_do_not_count_towards_an_events_size():
    parser = EventParser()
    for _ in range(100):
        parser.feed(b": ping\n")
    assert parser.held == 0
    for _ in range(100):
        parser.feed(b"data: 123\n")
    assert parser.held == 1000


@pytest.mark.parametrize(
    ("document", "status", "reason"),
    [
        ({"error": {"code": -32001, "message": "gone"}}, 200, "TASK_NOT_FOUND"),
        ({"error": {"code": -32000, "message": "x", "data": [{"reason": "UNAVAILABLE"}]}}, 200, "UNAVAILABLE"),
        ({"error": {"code": 503, "message": "x"}}, 200, "UNAVAILABLE"),
        ({"code": -32002, "message": "x"}, 400, "TASK_NOT_CANCELABLE"),
        ({"detail": "Not Found"}, 404, "NOT_FOUND"),
        ({"error": "invalid_token"}, 401, "UNAUTHENTICATED"),
        ({"error": {"code": [], "message": {}, "data": [1, {"reason": []}]}}, 200, "INTERNAL_ERROR"),
        (None, 502, "UNAVAILABLE"),
        ([], 418, "INTERNAL_ERROR"),
    ],
)
def test_json_errors(document, status, reason):
    assert read_json_error(document, status).reason == reason


def test_a_reply_too_large_for_grpc_is_not_taken_for_a_busy_server():
    error = read_grpc_error("RESOURCE_EXHAUSTED", "Received message larger than max (9 vs. 4)", b"\xff")
    assert (error.reason, error.transient) == ("TOO_LARGE", False)


def update(parts, append):
    return pb.TaskArtifactUpdateEvent(task_id="t", artifact=pb.Artifact(artifact_id="a", parts=parts), append=append)


PARTS = st.text("ab🙂", max_size=3).map(lambda text: pb.Part(text=text)) | st.just(pb.Part(raw=b"x"))


@given(st.lists(st.tuples(st.lists(PARTS, min_size=1, max_size=2), st.booleans()), min_size=1, max_size=8), st.data())
def test_catching_up_leads_to_the_snapshot_without_repeats(changes, data):
    server, reader, replayer = Assembly(), Assembly(), Assembly()
    seen = data.draw(st.integers(0, len(changes)))
    for index, change in enumerate(changes):
        for assembly in (server, reader, replayer) if index < seen else (server,):
            assembly.add_output(update(*change))
    for event in reader.catch_up(server.task()):
        assert event.artifact_update.append or not seen or not all(append for _, append in changes[seen:])
        replayer.add_output(event.artifact_update)
    assert comparable(replayer.task().artifacts[0].parts) == comparable(server.task().artifacts[0].parts)
    assert reader.catch_up(server.task()) == []


def test_a_replaced_artifact_is_told_from_where_it_differs_or_afresh():
    deltas = TextDeltas()
    changes = [("ab", False), ("c", True), ("abcd", False), ("abcd", False), ("xy", False)]
    events = [pb.StreamResponse(artifact_update=update([pb.Part(text=text)], append)) for text, append in changes]
    assert [deltas.of_event(event) for event in events] == ["ab", "c", "d", "", "\nxy"]


@pytest.mark.parametrize("binding", ["grpc", "jsonrpc", "rest"])
async def test_headers_that_belong_to_another_connection_are_dropped(serve, binding):
    server = await serve(lambda ctx: ctx.headers["x-note"])
    copied = {"Connection": "keep-alive", "TE": "gzip", "Content-Length": "3", "Upgrade": "h2c", "X-Note": "kept"}
    copied["Content-Type"] = "application/json"
    async with connect(server.http_url, binding=binding, retries=0) as client:
        assert (await client.send("hello", headers=copied)).text == "kept"


async def test_a_handler_sees_header_names_in_lower_case(serve, binding):
    server = await serve(lambda ctx: [[*ctx.headers], [*dict(ctx.headers)], [*dict(ctx.headers.items())]])
    async with connect(server.http_url, binding=binding) as client:
        for names in (await client.send("hello")).data:
            assert "user-agent" in names or binding == "grpc"
            assert "a2a-version" in names and all(name.islower() for name in names)


async def test_a_handler_sees_every_value_of_a_repeated_http_header(serve):
    server = await serve(lambda ctx: f"{ctx.headers['X-Note']} {ctx.headers['cookie']}")
    headers = [("X-Note", "1"), ("X-Note", "2"), ("Cookie", "a=1"), ("Cookie", "b=2")]
    async with httpx.AsyncClient(trust_env=False) as http:
        reply = await http.post(f"{server.http_url}/message:send", json={"message": message("hi")}, headers=headers)
    assert output(reply.json()["task"]) == "1,2 a=1; b=2"

"""Our client takes what real agents send, where its meaning is plain."""

from datetime import UTC, datetime

import pytest
from aiohttp import web

import a2a_grpc
from a2a_grpc import RemoteError
from a2a_grpc import types as pb
from a2a_grpc.errors import InvalidParams
from a2a_grpc.protocol.wire.protojson import from_json, to_json

each_version = pytest.mark.parametrize("version", ["1.0", "0.3"])


@pytest.fixture
def mock(stack):
    """A client of an agent that has these fields on its card, and answers with this task."""

    async def mock(version="1.0", card=None, status=None, data=None):
        async def show(request):
            url = f"http://{request.host}/"
            interface = {"url": url, "protocolBinding": "JSONRPC", "protocolVersion": version}
            place = {"supportedInterfaces": [interface]} if version == "1.0" else {"url": url}
            return web.json_response({"name": "Mock", **place, **(card or {})})

        async def answer(request):
            parts = [{"kind": "text", "text": "done"}, {"kind": "data", "data": data or {}}]
            task = {"kind": "task", "id": "t", "contextId": "c", "artifacts": [{"artifactId": "a", "parts": parts}]}
            task["status"] = {"state": "TASK_STATE_COMPLETED" if version == "1.0" else "completed", **(status or {})}
            result = {"task": task} if version == "1.0" else task
            return web.json_response({"jsonrpc": "2.0", "id": (await request.json())["id"], "result": result})

        app = web.Application()
        app.add_routes([web.get("/.well-known/agent-card.json", show), web.post("/", answer)])
        await (runner := web.AppRunner(app)).setup()
        stack.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        return await stack.enter_async_context(a2a_grpc.connect(f"http://127.0.0.1:{runner.addresses[0][1]}"))

    return mock


@each_version
@pytest.mark.parametrize(
    "written", ["2030-01-31T09:30:00.123456", "2030-01-31 09:30:00.123456+00:00", "2030-01-31T15:00:00.123456+0530"]
)
async def test_a_time_with_no_zone_is_utc_and_other_spellings_are_read(mock, version, written):
    run = await (await mock(version, status={"timestamp": written})).send("go")
    assert run.text == "done"
    assert run.task.status.timestamp.ToDatetime(UTC) == datetime(2030, 1, 31, 9, 30, 0, 123456, UTC)


async def test_an_empty_time_is_none_and_a_state_may_have_its_old_name(mock):
    run = await (await mock(status={"timestamp": "", "state": "input-required"})).send("go")
    assert run.task.status == pb.TaskStatus(state=pb.TASK_STATE_INPUT_REQUIRED)


@pytest.mark.parametrize("status", [{"timestamp": "31/01/2030"}, {"timestamp": 1896082200}, {"state": "done"}])
async def test_what_is_not_plain_is_still_refused(mock, status):
    with pytest.raises(RemoteError, match=f"status.{next(iter(status))}"):
        await (await mock(status=status)).send("go")


@each_version
async def test_no_number_loses_the_reply_or_its_own_digits(mock, version):
    kept = [3, 0.5, 1799064203123000000, 25000000000000000000, 1e30]
    as_text = [2**53 + 1, 2**60, -(10**400), float("nan"), float("-inf")]
    run = await (await mock(version, data={"kept": kept, "text": as_text})).send("go")
    assert repr(run.data) == repr({"kept": kept, "text": [*map(str, as_text[:3]), "NaN", "-Infinity"]})


@pytest.mark.parametrize(
    "requirement",
    [
        {"schemes": {"oauth": {"list": ["read"]}, "key": {}}},
        {"schemes": {"oauth": ["read"], "key": []}},
        {"schemes": {"oauth": ["read"], "key": None}},
        {"oauth": ["read"], "key": []},
    ],
)
async def test_a_cards_scopes_may_be_an_array(mock, requirement):
    fields = {"securityRequirements": [requirement]}
    client = await mock(card={**fields, "skills": [{"id": "s", **fields}]})
    expected = pb.SecurityRequirement(schemes={"oauth": {"list": ["read"]}, "key": {}})
    assert client.card.security_requirements[:] == client.card.skills[0].security_requirements[:] == [expected]


@each_version
async def test_other_loose_shapes_of_a_card(mock, version):
    oauth = {"type": "oauth2", "flows": {"clientCredentials": {"tokenUrl": "t", "scopes": ["read"]}}}
    fields = {"version": 2, "defaultInputModes": "text", "securitySchemes": {"oauth": oauth}}
    card = to_json((await mock(version, card=fields)).card)
    assert (card["version"], card["defaultInputModes"]) == ("2", ["text"])
    flows = {"clientCredentials": {"tokenUrl": "t", "scopes": {"read": ""}}}
    assert card["securitySchemes"] == {"oauth": {"oauth2SecurityScheme": {"flows": flows}}}


def test_a_request_is_not_mended():
    with pytest.raises(InvalidParams, match="statusTimestampAfter"):
        from_json({"statusTimestampAfter": "2030-01-31T09:30:00"}, pb.ListTasksRequest)

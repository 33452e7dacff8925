"""How the six pairs of binding and version meet, and what is particular to each."""

import json
import re

import aiohttp
import pytest
from a2a.compat.v0_3 import types

from a2a_grpc import Agent, Artifact, AuthRequired, Extension, InputRequired, Push
from a2a_grpc.errors import BY_REASON
from a2a_grpc.limits import MAX_NESTING
from tests.support.callers import CALLERS, GrpcCaller, message, sse_events
from tests.support.process import ROOT
from tests.support.tasks import collect, output, reaches, refused, state, status_text

OLD_MESSAGE = {"kind": "message", "messageId": "m", "role": "user", "parts": [{"kind": "text", "text": "go"}]}


async def mirror(ctx):
    yield Artifact(*ctx.message.parts)
    if ctx.text != "done":
        raise InputRequired(ctx.message)


@pytest.fixture
async def server(serve):
    return await serve(mirror, push=Push(allow=["127.0.0.1"]))


@pytest.fixture
async def everyone(server, stack):
    return [stack.push_async_exit(kind(server)) for kind in CALLERS]


@pytest.fixture
async def http(server):
    async with aiohttp.ClientSession(server.http_url) as session:
        yield session


async def rpc(http, method, params, path="/", **headers):
    async with http.post(
        path, json={"jsonrpc": "2.0", "id": 1, "method": method, "params": params}, headers=headers
    ) as reply:
        return [event async for event in sse_events(reply)] if "stream" in reply.content_type else await reply.json()


async def rest(http, verb, path, **options):
    async with http.request(verb, path, **options) as reply:
        return reply.status, await reply.json()


def nested(depth, wrap):
    return wrap(nested(depth - 1, wrap)) if depth else 1


async def test_a_task_is_continued_watched_and_cancelled_from_anywhere(server, connect, everyone):
    starter = connect(server)
    for other in everyone:
        task = await starter.send("one")
        async with other.subscribe(task["id"]) as far, starter.subscribe(task["id"]) as near:
            assert await anext(far) == await anext(near) == {"task": task}
            assert output(await other.send("two", taskId=task["id"])) == "onetwo"
            assert state(await other.cancel(task["id"])) == "CANCELED"
            events = [event async for event in far]
            assert events == [event async for event in near] and state(events[-1]) == "CANCELED"
        assert await other.get(task["id"]) == await starter.get(task["id"])


async def test_any_value_reads_back_in_either_version(server, connect, everyone):
    deepest = nested(MAX_NESTING - 1, lambda inner: {"a": inner})
    values = [None, 0, "", False, [], {}, {"value": 1}, [deepest], {"a": deepest}]
    parts = [{"data": value} for value in values] + [{"data": [1], "metadata": {"b": 2}}, {"raw": ""}, {"text": ""}]
    events = await collect(connect(server).send_stream(*parts))
    assert events[-1]["statusUpdate"]["status"]["message"]["parts"] == parts
    for other in everyone:
        task = await other.get(events[0]["task"]["id"])
        assert task["history"][0]["parts"] == task["artifacts"][0]["parts"] == parts
        async with other.subscribe(task["id"]) as stream:
            assert await anext(stream) == {"task": task}


@pytest.mark.parametrize(
    ("params", "field"),
    [
        ({}, "message"),
        ({"message": message("a", messageId="")}, "message.messageId"),
        ({"message": message("a", taskId="a\nb")}, "message.taskId"),
        ({"message": message()}, "message.parts"),
        ({"message": message("a", {})}, "message.parts[1]"),
        ({"message": message({"url": ""})}, "message.parts[0].url"),
        ({"message": message({"data": [float("nan")]})}, "message.parts[0].data[0]"),
        ({"message": message("a"), "metadata": {"x": float("inf")}}, "metadata.x"),
        ({"message": message({"data": nested(31, lambda inner: {"a": inner})})}, "message.parts[0].data" + ".a" * 30),
        ({"message": message("a"), "configuration": {"historyLength": -1}}, "configuration.historyLength"),
        (
            {"message": message("a"), "configuration": {"taskPushNotificationConfig": {"url": "ftp://127.0.0.1"}}},
            "configuration.taskPushNotificationConfig.url",
        ),
    ],
    ids=lambda value: value[:40] if isinstance(value, str) else "",
)
async def test_bad_input_gets_one_error_everywhere(everyone, params, field):
    texts = set()
    for caller in everyone:
        with refused("INVALID_PARAMS", field) as unary:
            await caller.call("SendMessage", params)
        with refused("INVALID_PARAMS", field) as streaming:
            await anext(caller.stream("SendStreamingMessage", params))
        texts |= {unary.value.text, streaming.value.text}
    assert len(texts) == 1


async def test_a_push_config_is_the_same_everywhere(server, connect, everyone):
    caller = connect(server)
    task_id = (await caller.send("done"))["id"]  # finished, so nothing is sent
    ids, secret = {"taskId": task_id, "id": "a/b {c}"}, {"scheme": "Bearer", "credentials": "s"}
    config = {**ids, "url": "http://127.0.0.1:9/hook", "token": "t", "authentication": secret}
    assert await caller.call("CreateTaskPushNotificationConfig", config) == config
    for other in everyone:
        assert await other.call("GetTaskPushNotificationConfig", ids) == config
        assert await other.call("ListTaskPushNotificationConfigs", {"taskId": task_id}) == {"configs": [config]}
    assert await caller.call("DeleteTaskPushNotificationConfig", ids) == {}
    with refused("TASK_NOT_FOUND"):
        await caller.call("GetTaskPushNotificationConfig", ids)


async def test_legacy_push_configs_come_in_several_forms(server, http, stack):
    task_id = (await stack.push_async_exit(GrpcCaller(server)).send("done"))["id"]
    path, webhook = f"/v1/tasks/{task_id}/pushNotificationConfigs", {"url": "http://127.0.0.1:9/hook"}
    for body in (
        {"name": f"tasks/{task_id}/pushNotificationConfigs/x", "pushNotificationConfig": webhook},
        {"parent": f"tasks/{task_id}", "configId": "x", "config": {"pushNotificationConfig": webhook}},
    ):
        assert (await rest(http, "POST", path, json=body))[1]["pushNotificationConfig"] == {"id": "x", **webhook}
    assert (await rest(http, "GET", f"{path}/None"))[1]["pushNotificationConfig"]["id"] == "x"
    reply = await rpc(http, "tasks/pushNotificationConfig/get", {"id": task_id})
    assert reply["result"]["pushNotificationConfig"]["id"] == "x"


@pytest.mark.parametrize(
    ("method", "version", "expected"),
    [
        ("tasks/get", None, "input-required"),
        ("tasks/get", "", "input-required"),
        ("tasks/get", "0.3.0", "input-required"),
        ("tasks/get", "1.0", "TASK_STATE_INPUT_REQUIRED"),
        ("GetTask", None, "TASK_STATE_INPUT_REQUIRED"),
        ("GetTask", "1.0.1", "TASK_STATE_INPUT_REQUIRED"),
        ("GetTask", "0.3", -32601),
        ("GetTask", "1.1", -32009),
    ],
)
async def test_the_version_picks_the_shape_of_jsonrpc(http, method, version, expected):
    params = {"id": (await rpc(http, "message/send", {"message": OLD_MESSAGE}))["result"]["id"]}
    by_header = await rpc(http, method, params, **({} if version is None else {"A2A-Version": version}))
    assert by_header == await rpc(http, method, params, f"/?A2A-Version={version or ''}")
    assert (by_header["error"]["code"] if "error" in by_header else by_header["result"]["status"]["state"]) == expected


async def test_a_server_can_leave_the_old_version_out(serve, connect):
    caller = connect(await serve(mirror, legacy=False))
    if caller.version == "0.3":
        with refused("VERSION_NOT_SUPPORTED"):
            await caller.send("done")
    else:
        assert output(await caller.send("done")) == "done"


async def test_final_marks_the_last_event_of_a_stream(http, stack, server):
    events = await rpc(http, "message/stream", {"message": OLD_MESSAGE})
    for event in events:
        types.SendStreamingMessageSuccessResponse.model_validate(event)
    assert [event["result"].get("final") for event in events] == [None, False, None, True]

    caller, task_id = stack.push_async_exit(GrpcCaller(server)), events[0]["result"]["id"]
    async with http.get(f"/v1/tasks/{task_id}:subscribe") as reply:
        await caller.send("more", taskId=task_id)
        await caller.send("done", taskId=task_id)
        finals = [event["statusUpdate"]["final"] async for event in sse_events(reply) if "statusUpdate" in event]
    assert finals == [False, False, False, True]


async def test_a_stream_is_refused_in_the_way_that_its_version_expects(http):
    assert (await rpc(http, "SubscribeToTask", {"id": "x"}))["error"]["code"] == -32001
    assert [event["error"]["code"] for event in await rpc(http, "tasks/resubscribe", {"id": "x"})] == [-32001]
    for verb in ("GET", "POST"):
        status, body = await rest(http, verb, "/tasks/x:subscribe")
        assert (status, body["error"]["code"], body["error"]["status"]) == (404, 404, "NOT_FOUND")
        status, body = await rest(http, verb, "/v1/tasks/x:subscribe")
        assert (status, body["code"]) == (404, -32001)


@pytest.mark.parametrize(
    ("configuration", "over_jsonrpc", "over_rest"),
    [(None, True, True), ({}, True, False), ({"blocking": True}, True, True), ({"blocking": False}, False, False)],
)
async def test_blocking_has_the_default_of_its_binding(serve, configuration, over_jsonrpc, over_rest):
    async def handler(ctx):
        raise AuthRequired(str(not ctx.request.configuration.return_immediately))

    server = await serve(handler)
    async with aiohttp.ClientSession(server.http_url) as http, GrpcCaller(server) as caller:
        first = (await rpc(http, "message/send", {"message": OLD_MESSAGE, "configuration": configuration}))["result"]
        body = {"message": {"messageId": "m", "role": "ROLE_USER", "content": [{"text": "a"}]}}
        second = (await rest(http, "POST", "/v1/message:send", json={**body, "configuration": configuration}))[1][
            "task"
        ]
        waited = [status_text(await reaches(caller, task["id"], "AUTH_REQUIRED")) for task in (first, second)]
    assert waited == [str(over_jsonrpc), str(over_rest)]


@pytest.mark.parametrize(
    ("fields", "error"),
    [
        ({"role": "king"}, "message.role: must be one of user, agent"),
        ({"parts": {}}, "message.parts: must be an array"),
        ({"parts": [{"kind": "file", "file": {"name": "a"}}]}, "message.parts[0].file: needs bytes or uri"),
    ],
)
async def test_a_wrong_legacy_shape_is_named(http, fields, error):
    assert (await rpc(http, "message/send", {"message": OLD_MESSAGE | fields}))["error"]["message"] == error


async def test_rest_reads_its_query_and_trusts_its_path(http, stack, server):
    caller = stack.push_async_exit(GrpcCaller(server))
    first, second = await caller.send("a"), await caller.send("b")
    query = {"contextId": first["contextId"], "includeArtifacts": "true", "status": "6", "historyLength": "0"}
    (listed,) = (await rest(http, "GET", "/tasks", params=query))[1]["tasks"]
    assert output(listed) == "a" and "history" not in listed
    status, body = await rest(http, "GET", "/tasks?pageSize=many")
    assert status == 400 and body["error"]["message"].startswith("pageSize: ")
    assert (await rest(http, "POST", f"/tasks/{first['id']}:cancel", json={"id": second["id"]}))[1]["id"] == first["id"]
    assert (await rest(http, "POST", f"/tasks/{first['id']}:cancel"))[0] == 400


@pytest.mark.parametrize("path", ["/message:send", "/v1/message:send"])
async def test_rest_refuses_what_is_not_a_json_object(http, path):
    body = json.dumps({"message": message("a")})
    assert (await rest(http, "POST", path, data=body, headers={"Content-Type": "text/plain"}))[0] == 415
    for junk in ("{", "[]", "null", ""):
        assert (await rest(http, "POST", path, data=junk, headers={"Content-Type": "application/json"}))[0] == 400


async def test_each_version_has_its_own_extensions_header(serve):
    agent = Agent("Ext", "Extended", extensions=[Extension("urn:a")])
    agent.handler(mirror)
    body = {"message": message("a", content=[{"text": "a"}])}
    async with aiohttp.ClientSession((await serve(agent)).http_url) as http:
        for path, header in (("/message:send", "A2A-Extensions"), ("/v1/message:send", "X-A2A-Extensions")):
            async with http.post(path, json=body, headers=[(header, "urn:b"), (header, "urn:a")]) as reply:
                assert reply.headers[header] == "urn:a"


async def test_a_stream_that_is_cut_short_says_so(server, everyone, stack):
    task = await everyone[0].send("wait")
    streams = [await stack.enter_async_context(caller.subscribe(task["id"])) for caller in everyone]
    for stream in streams:
        await anext(stream)
    await server.stop(0)
    for stream in streams:
        with refused("UNAVAILABLE") as caught:
            await anext(stream)
        assert "shutting down" in caught.value.text


def test_the_manual_has_the_right_error_codes():
    rows = re.findall(r"^\| (\w+) \| (-\d+) \| (\w+) \| (\d+) \|$", (ROOT / "docs/protocol.md").read_text(), re.M)
    assert len(rows) > 15
    for reason, *codes in rows:
        error = BY_REASON[reason]
        assert codes == [str(error.jsonrpc_code), error.grpc_status, str(error.http_status)]

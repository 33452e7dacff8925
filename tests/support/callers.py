"""Bare callers, one for each binding and version. They take and give 1.0 JSON, and use none of our codecs."""

import json
import uuid
from contextlib import aclosing
from urllib.parse import quote

import aiohttp
import grpc
import yarl
from a2a.compat.v0_3 import a2a_v0_3_pb2
from google.protobuf import json_format, message_factory
from google.rpc import error_details_pb2, status_pb2

from a2a_grpc.protocol.wire.operations import OPERATIONS
from tests.support import legacy

# A stream stays open however far a test moves its clock.
NO_TIMEOUT = aiohttp.ClientTimeout()


class Refused(Exception):
    def __init__(self, reason, text, field="", code=None):
        super().__init__(f"{reason}: {text}")
        self.reason, self.text, self.field, self.code = reason, text, field, code


def message(*parts, **fields):
    parts = [{"text": part} if isinstance(part, str) else part for part in parts]
    return {"messageId": str(uuid.uuid4()), "role": "ROLE_USER", "parts": parts, **fields}


class Caller:
    """A binding adds `call`, `stream` and `close`."""

    version = "1.0"
    lacks = frozenset()  # the operations that its version does not have

    async def send(self, *parts, configuration=None, headers=None, **fields):
        params = {"message": message(*parts, **fields), "configuration": configuration or {}}
        reply = await self.call("SendMessage", params, headers)
        return reply.get("task") or reply["message"]

    async def start(self, *parts, **fields):
        return await self.send(*parts, configuration={"returnImmediately": True}, **fields)

    def send_stream(self, *parts, headers=None, **fields):
        return aclosing(self.stream("SendStreamingMessage", {"message": message(*parts, **fields)}, headers))

    def subscribe(self, task_id, headers=None):
        return aclosing(self.stream("SubscribeToTask", {"id": task_id}, headers))

    async def get(self, task_id, headers=None, **params):
        return await self.call("GetTask", {"id": task_id, **params}, headers)

    async def list(self, headers=None, **params):
        return await self.call("ListTasks", params, headers)

    async def cancel(self, task_id, headers=None):
        return await self.call("CancelTask", {"id": task_id}, headers)

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        await self.close()


class GrpcCaller(Caller):
    name = "grpc"

    def __init__(self, server, options=()):
        options = [("grpc.max_receive_message_length", -1), ("grpc.use_local_subchannel_pool", 1), *options]
        self.channel = grpc.aio.insecure_channel(server.grpc_address, options)

    async def close(self):
        await self.channel.close()

    def _open(self, opener, method, params, headers):
        operation = OPERATIONS[method]
        if not isinstance(params, bytes):
            params = json_format.ParseDict(params, operation.request()).SerializeToString()
        stub = opener(f"/lf.a2a.v1.A2AService/{method}", response_deserializer=operation.response.FromString)
        return stub(params, metadata=[(name.lower(), value) for name, value in (headers or {}).items()])

    async def call(self, method, params, headers=None):
        try:
            return json_format.MessageToDict(await self._open(self.channel.unary_unary, method, params, headers))
        except grpc.aio.AioRpcError as error:
            raise grpc_refusal(error) from None

    async def stream(self, method, params, headers=None):
        call = self._open(self.channel.unary_stream, method, params, headers)
        try:
            async for event in call:
                yield json_format.MessageToDict(event)
        except grpc.aio.AioRpcError as error:
            raise grpc_refusal(error) from None
        finally:
            call.cancel()


def grpc_refusal(error):
    status = status_pb2.Status.FromString(dict(tuple(error.trailing_metadata())).get("grpc-status-details-bin", b""))
    info, bad = error_details_pb2.ErrorInfo(reason=error.code().name), error_details_pb2.BadRequest()
    for detail in status.details:
        detail.Unpack(info) or detail.Unpack(bad)
    return Refused(info.reason, error.details(), "".join(each.field for each in bad.field_violations), error.code())


class JsonRpcCaller(Caller):
    name = "jsonrpc"

    def __init__(self, server):
        self.url = server.http_url
        self.session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), timeout=NO_TIMEOUT)

    async def close(self):
        await self.session.close()

    def _post(self, method, params, headers):
        body = {"jsonrpc": "2.0", "id": 7, "method": method, "params": params}
        return self.session.post(self.url, json=body, headers={"A2A-Version": "1.0", **(headers or {})})

    def _result(self, reply):
        if "error" in reply:
            raise json_refusal(reply["error"], reply["error"]["data"])
        assert (reply["jsonrpc"], reply["id"]) == ("2.0", 7)
        return reply["result"]

    async def call(self, method, params, headers=None):
        async with self._post(method, params, headers) as response:
            return self._result(await response.json())

    async def stream(self, method, params, headers=None):
        async with self._post(method, params, headers) as response:
            if response.content_type != "text/event-stream":
                self._result(await response.json())
                raise AssertionError("a stream was answered with plain JSON")
            async for event in sse_events(response):
                yield self._result(event)


def json_refusal(error, details):
    field = "".join(violation["field"] for detail in details for violation in detail.get("fieldViolations", ()))
    return Refused(details[0]["reason"], error["message"], field, error["code"])


async def sse_events(response):
    pending = []
    async for chunk in response.content.iter_any():
        pending.append(chunk)
        if b"\n" in chunk:
            *lines, rest = b"".join(pending).split(b"\n")
            pending = [rest]
            for line in lines:
                if line.startswith(b"data: "):
                    yield json.loads(line[6:])


class RestCaller(JsonRpcCaller):
    name = "rest"

    def _request(self, method, params, headers, prefix="", body=None):
        verb, path = ROUTES[method]
        in_path = [key for key in ("id", "taskId") if f"{{{key}}}" in path]
        path = prefix + path.format_map({key: quote(params[key], safe="") for key in in_path})
        if params.get("tenant"):
            path = f"/{quote(params['tenant'], safe='')}{path}"
        url, rest = yarl.URL(self.url + path, encoded=True), legacy.without(params, "tenant", *in_path)
        if verb == "POST":
            return self.session.post(url, json=(rest if body is None else body) or None, headers=headers)
        query = {key: value if isinstance(value, str) else json.dumps(value) for key, value in rest.items()}
        return self.session.request(verb, url, params=query, headers=headers)

    _post = _request

    def _result(self, reply):
        if "error" in reply:
            raise json_refusal(reply["error"], reply["error"]["details"])
        return reply


class Legacy:
    """Speaks 0.3, with no version header. What 0.3 `lacks` goes to the same binding in 1.0, so that a test goes on."""

    version = "0.3"
    lacks = frozenset({"ListTasks"})
    proto = True  # whether its JSON is that of the protobuf schema

    def _translate(self, method, params, headers):
        tenant = {"A2A-Tenant": params["tenant"]} if params.get("tenant") else {}
        return legacy.old_request(method, legacy.without(params, "tenant"), self.proto), {**tenant, **(headers or {})}

    async def call(self, method, params, headers=None):
        reply = await super().call(method, params, headers)
        return reply if method in self.lacks else legacy.new_reply(method, reply, self.proto)

    async def stream(self, method, params, headers=None):
        async with aclosing(super().stream(method, params, headers)) as events:
            async for event in events:
                yield legacy.new_reply(method, event, self.proto)


class LegacyGrpcCaller(Legacy, GrpcCaller):
    name = "grpc-0.3"

    def _open(self, opener, method, params, headers):
        if method in self.lacks:
            return super()._open(opener, method, params, headers)
        params, headers = self._translate(method, params, headers)
        name = legacy.GRPC_NAMES.get(method, method)
        schema = a2a_v0_3_pb2.DESCRIPTOR.services_by_name["A2AService"].methods_by_name[name]
        request, response = map(message_factory.GetMessageClass, (schema.input_type, schema.output_type))
        stub = opener(f"/a2a.v1.A2AService/{name}", request.SerializeToString, response.FromString)
        metadata = [(name.lower(), value) for name, value in headers.items()]
        return stub(json_format.ParseDict(params, request(), max_recursion_depth=200), metadata=metadata)


class LegacyJsonRpcCaller(Legacy, JsonRpcCaller):
    name = "jsonrpc-0.3"
    proto = False

    def _post(self, method, params, headers):
        if method in self.lacks:
            return super()._post(method, params, headers)
        params, headers = self._translate(method, params, headers)
        body = {"jsonrpc": "2.0", "id": 7, "method": legacy.JSONRPC_NAMES[method], "params": params}
        return self.session.post(self.url, json=body, headers=headers)

    def _result(self, reply):
        if isinstance(data := reply.get("error", {}).get("data"), dict):
            raise json_refusal(reply["error"], data["details"])
        return super()._result(reply)


class LegacyRestCaller(Legacy, RestCaller):
    name = "rest-0.3"

    def _post(self, method, params, headers):
        if method in self.lacks:
            return self._request(method, params, headers)
        body, headers = self._translate(method, params, headers)
        if method == "GetExtendedAgentCard":
            return self.session.get(f"{self.url}/v1/card", headers=headers)
        return self._request(method, legacy.without(params, "tenant"), headers, "/v1", body)

    def _result(self, reply):
        if "code" in reply:
            raise json_refusal(reply, reply["data"]["details"])
        return super()._result(reply)


ROUTES = {
    "SendMessage": ("POST", "/message:send"),
    "SendStreamingMessage": ("POST", "/message:stream"),
    "GetTask": ("GET", "/tasks/{id}"),
    "ListTasks": ("GET", "/tasks"),
    "CancelTask": ("POST", "/tasks/{id}:cancel"),
    "SubscribeToTask": ("POST", "/tasks/{id}:subscribe"),
    "CreateTaskPushNotificationConfig": ("POST", "/tasks/{taskId}/pushNotificationConfigs"),
    "GetTaskPushNotificationConfig": ("GET", "/tasks/{taskId}/pushNotificationConfigs/{id}"),
    "ListTaskPushNotificationConfigs": ("GET", "/tasks/{taskId}/pushNotificationConfigs"),
    "DeleteTaskPushNotificationConfig": ("DELETE", "/tasks/{taskId}/pushNotificationConfigs/{id}"),
    "GetExtendedAgentCard": ("GET", "/extendedAgentCard"),
}
CALLERS = [GrpcCaller, JsonRpcCaller, RestCaller, LegacyGrpcCaller, LegacyJsonRpcCaller, LegacyRestCaller]


async def post(server, body, **headers):
    headers = {"Content-Type": "application/json", **{name.replace("_", "-"): value for name, value in headers.items()}}
    async with (
        aiohttp.ClientSession() as session,
        session.post(server.http_url, data=body, headers=headers) as response,
    ):
        return response.status, await response.json()

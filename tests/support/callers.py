"""Bare callers, one for each binding. They take and give 1.0 JSON, and use none of the product's codecs."""

import json
import uuid
from contextlib import aclosing

import aiohttp
import grpc
from google.protobuf import json_format
from google.rpc import error_details_pb2, status_pb2

from a2a_grpc.wire.operations import OPERATIONS


class Refused(Exception):
    def __init__(self, reason, text, field="", code=None):
        super().__init__(f"{reason}: {text}")
        self.reason, self.text, self.field, self.code = reason, text, field, code


def message(*parts, **fields):
    parts = [{"text": part} if isinstance(part, str) else part for part in parts]
    return {"messageId": str(uuid.uuid4()), "role": "ROLE_USER", "parts": parts, **fields}


class Caller:
    """A binding adds `call`, `stream` and `close`."""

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
        self.session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))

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


CALLERS = [GrpcCaller, JsonRpcCaller]

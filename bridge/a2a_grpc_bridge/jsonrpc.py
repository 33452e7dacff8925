"""The JSON-RPC binding."""

from functools import partial
from typing import Any

import orjson
from aiohttp import web

from a2a_grpc.errors import A2AError, InvalidRequest, MethodNotFound
from a2a_grpc.service.service import Service, public_error
from a2a_grpc.wire.formats import JSON
from a2a_grpc.wire.operations import OPERATIONS, Operation
from a2a_grpc.wire.protojson import dumps, from_json
from a2a_grpc.wire.status import details_json
from a2a_grpc_bridge.requests import read_call, read_json
from a2a_grpc_bridge.responses import EventSender, error_response, json_response

# Proxies and HTTP clients act on these. Every other error is a JSON-RPC matter, sent with status 200.
_HTTP_LEVEL = frozenset({401, 403, 413, 415, 429, 503})


class JsonRpc:
    def __init__(self, service: Service, events: EventSender) -> None:
        self._service = service
        self._events = events

    async def handle(self, request: web.Request) -> web.StreamResponse:
        request_id = b"null"
        try:
            document = await read_json(request, self._service.limits.request_bytes)
            request_id = _read_id(document)
            call = read_call(request)
            operation = _read_operation(document)
            params = document.get("params")
            try:
                message = from_json({} if params is None else params, operation.request)
            except A2AError as error:
                raise error if error.field else error.inside("params") from None
            result = await getattr(self._service, operation.method)(message, call)
        except Exception as exception:
            failure = public_error(exception)
            status = failure.http_status if failure.http_status in _HTTP_LEVEL else 200
            return error_response(request, _encode_error(request_id, failure), failure, status)
        before = b'{"jsonrpc":"2.0","id":' + request_id + b',"result":'
        if operation.streams:
            return await self._events.send(
                request, call, result, JSON, (before, b"}"), partial(_encode_error, request_id)
            )
        return json_response(request, before + dumps(result) + b"}", call)


def _read_id(document: Any) -> bytes:
    if not isinstance(document, dict):
        raise InvalidRequest("a request must be one JSON object; batches are not supported")
    request_id = document.get("id")
    if request_id is None or type(request_id) in (str, int, float):
        try:
            if len(encoded := orjson.dumps(request_id)) <= 1024:  # every event of a stream repeats it
                return encoded
        except TypeError:
            pass
    raise InvalidRequest("must be a short string or a 64-bit number", field="id")


def _read_operation(document: dict[str, Any]) -> Operation:
    if document.get("jsonrpc") != "2.0":
        raise InvalidRequest('must be "2.0"', field="jsonrpc")
    method = document.get("method")
    if not isinstance(method, str):
        raise InvalidRequest("must be a string", field="method")
    if operation := OPERATIONS.get(method):
        return operation
    raise MethodNotFound(f"there is no method {method[:80]!a}")


def _encode_error(request_id: bytes, error: A2AError) -> bytes:
    body = {"code": error.jsonrpc_code, "message": str(error), "data": details_json(error)}
    return orjson.dumps({"jsonrpc": "2.0", "id": orjson.Fragment(request_id), "error": body})

"""The JSON-RPC binding."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import orjson
from aiohttp import web

from a2a_grpc.errors import A2AError, InvalidRequest, MethodNotFound
from a2a_grpc.protocol.wire.dialects import DIALECTS, JSONRPC, Method
from a2a_grpc.protocol.wire.operations import CURRENT, LEGACY, check_version
from a2a_grpc.protocol.wire.protojson import dump_json
from a2a_grpc.protocol.wire.status import jsonrpc_error
from a2a_grpc.service.service import public_error
from a2a_grpc_bridge.mount import Mount
from a2a_grpc_bridge.requests import read_call, read_json, read_version
from a2a_grpc_bridge.responses import Reply, error_event_reply, error_response, json_reply

# Proxies and HTTP clients act on these. Every other error is a JSON-RPC matter, sent with status 200.
_HTTP_LEVEL = frozenset({401, 403, 413, 415, 429, 503})

_OLD, _NEW = DIALECTS[JSONRPC, LEGACY].methods, DIALECTS[JSONRPC, CURRENT].methods
_METHODS = {
    LEGACY: {method.name: method for method in _OLD.values()},
    # Some clients send the names of 0.3 with the bodies of 1.0.
    CURRENT: _NEW | {method.name: _NEW[name] for name, method in _OLD.items()} | {"tasks/list": _NEW["ListTasks"]},
}


class JsonRpc:
    def __init__(self, mount: Mount) -> None:
        self._mount = mount

    async def handle(self, request: web.Request, path: Mapping[str, str]) -> Reply | web.StreamResponse:
        mount, served = self._mount, self._mount.cards.versions
        request_id, call, method = b"null", read_call(request, path), None
        try:
            document = await read_json(request, mount.service, call)
            request_id = _read_id(document)
            call.version, method = _read_method(document, read_version(request, served), served)
            params = document.get("params")
            try:
                message = method.request.read({} if params is None else params)
            except A2AError as error:
                raise error if error.field else error.inside("params") from None
            result = await mount.invoke(method, message, call, request)
            before = b'{"jsonrpc":"2.0","id":' + request_id + b',"result":'
            if method.events:
                encode_error = partial(_encode_error, request_id, call.version)
                return await mount.events.send(request, call, result, method.events, (before, b"}"), encode_error)
            return json_reply(request, b"".join((before, dump_json(method.response.write(result)), b"}")), call)
        except Exception as exception:
            failure = public_error(exception)
            body = _encode_error(request_id, call.version, failure)
            if failure.http_status in _HTTP_LEVEL:
                return error_response(request, body, failure, failure.http_status)
            if method and method.events and call.version == LEGACY:  # its clients overlook an error in plain JSON
                return error_event_reply(body)
            return error_response(request, body, failure, 200)


def _read_id(document: Any) -> bytes:
    if not isinstance(document, dict):
        raise InvalidRequest("a request must be one JSON object; batches are not supported")
    request_id = document.get("id")
    if request_id is None or type(request_id) in (str, int, float):
        try:
            if len(encoded := dump_json(request_id)) <= 1024:  # every event of a stream repeats it
                return encoded
        except TypeError:
            pass
    raise InvalidRequest("must be a short string or number", field="id")


def _read_method(document: dict[str, Any], version: str, served: tuple[str, ...]) -> tuple[str, Method]:
    if document.get("jsonrpc") != "2.0":
        raise InvalidRequest('must be "2.0"', field="jsonrpc")
    name = document.get("method")
    if not isinstance(name, str):
        raise InvalidRequest("must be a string", field="method")
    # No version means 0.3, unless only 1.0 has the name.
    version = version or check_version(LEGACY if name in _METHODS[LEGACY] else CURRENT, served)
    if method := _METHODS[version].get(name):
        return version, method
    raise MethodNotFound(f"there is no method {name[:80]!a}" + (" in version 0.3" if version == LEGACY else ""))


def _encode_error(request_id: bytes, version: str, error: A2AError) -> bytes:
    return orjson.dumps({"jsonrpc": "2.0", "id": orjson.Fragment(request_id), "error": jsonrpc_error(error, version)})

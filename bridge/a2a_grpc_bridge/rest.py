"""The HTTP+JSON binding."""

from collections.abc import Mapping
from functools import partial

import orjson
from aiohttp import web

from a2a_grpc.errors import A2AError, InvalidParams
from a2a_grpc.protocol.wire.dialects import Method
from a2a_grpc.protocol.wire.operations import LEGACY, check_version
from a2a_grpc.protocol.wire.protojson import dump_json, from_json
from a2a_grpc.protocol.wire.routes import read_query
from a2a_grpc.protocol.wire.status import jsonrpc_error, rest_error
from a2a_grpc.service.service import public_error
from a2a_grpc_bridge.mount import Endpoint, Mount
from a2a_grpc_bridge.requests import read_call, read_json, read_version
from a2a_grpc_bridge.responses import Reply, error_response, json_reply


def rest_endpoint(mount: Mount, version: str, method: Method) -> Endpoint:
    service, served, encode_error = mount.service, mount.cards.versions, partial(_encode_error, version)

    async def handle(request: web.Request, path: Mapping[str, str]) -> Reply | web.StreamResponse:
        try:
            call = read_call(request, path)
            read_version(request, served)
            call.version = check_version(version, served)  # the path has the last word
            if request.method != "POST":
                fields = read_query(request.query)
            elif not isinstance(fields := await read_json(request, service, call, optional=True), dict):
                raise InvalidParams("the request's body must be a JSON object")
            message = method.request.read(fields)
            if path:
                message.MergeFrom(from_json(path, method.operation.request))
            result = await mount.invoke(method, message, call, request)
            if method.events:
                return await mount.events.send(request, call, result, method.events, (b"", b""), encode_error)
            return json_reply(request, dump_json(method.response.write(result)), call)
        except Exception as exception:
            failure = public_error(exception)
            return error_response(request, encode_error(failure), failure, failure.http_status)

    return handle


def _encode_error(version: str, error: A2AError) -> bytes:
    return orjson.dumps(jsonrpc_error(error, version) if version == LEGACY else rest_error(error))

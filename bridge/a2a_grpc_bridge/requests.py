"""Reads what every HTTP binding needs from a request."""

from collections.abc import Mapping
from typing import Any

from aiohttp import web
from aiohttp.http_exceptions import HttpProcessingError

from a2a_grpc.auth.call import Call
from a2a_grpc.errors import ContentTypeNotSupported, ParseError, TooLarge
from a2a_grpc.limits import UNCHECKED_BODY_BYTES
from a2a_grpc.protocol.wire.operations import check_version
from a2a_grpc.protocol.wire.protojson import loads
from a2a_grpc.service.service import Service
from a2a_grpc_bridge.call import HttpCall

_JSON_TYPES = ("application/json", "application/a2a+json")


class WrongBodyType(ContentTypeNotSupported):
    http_status = 415


async def read_json(request: web.Request, service: Service, call: Call, *, optional: bool = False) -> Any:
    """An `optional` body that is missing reads as an empty object."""
    if optional and not request.body_exists:
        return {}
    # Besides being the rule, this keeps a web page from posting a form to an agent on localhost.
    if request.headers.get("content-type") not in _JSON_TYPES and request.content_type not in _JSON_TYPES:
        raise WrongBodyType("the request's Content-Type must be application/json or application/a2a+json")
    content, size, chunks, limit = request.content, 0, [], service.limits.request_bytes
    if not content.is_eof():
        declared = request.content_length or 0
        if not 0 < declared <= UNCHECKED_BODY_BYTES or "content-encoding" in request.headers:
            await service.screen(call)  # so that a stranger cannot make us hold a large body
        if declared > limit:
            size = declared  # refused without reading it
    try:
        while size <= limit and not content.at_eof():
            chunks.append(chunk := await content.readany())  # already decompressed
            size += len(chunk)
    except (web.RequestPayloadError, HttpProcessingError):
        raise ParseError("the request body is cut short or does not match its Content-Encoding") from None
    if size > UNCHECKED_BODY_BYTES and not call.vouched_for:  # it had all arrived already
        await service.screen(call)
    if size > limit:
        raise TooLarge(f"the request is larger than the limit of {limit} bytes")
    return {} if optional and not size else loads(b"".join(chunks))


def read_call(request: web.Request, path: Mapping[str, str]) -> Call:
    headers: Any = request.headers
    for name in ("a2a-extensions", "x-a2a-extensions"):
        if name in headers:
            headers = headers.copy()
            headers[name] = ",".join(headers.getall(name))
    return HttpCall(headers, agent_id=path.get("agent", ""), source=request)


def read_version(request: web.Request, served: tuple[str, ...]) -> str:
    """Empty if the request names none."""
    version = request.headers.get("a2a-version", "")
    if not version and request.query_string:
        version = request.query.get("A2A-Version", "")
    return check_version(version, served)

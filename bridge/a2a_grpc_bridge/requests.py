"""Reads what every HTTP binding needs from a request."""

from typing import Any

from aiohttp import web
from aiohttp.http_exceptions import HttpProcessingError

from a2a_grpc.call import Call
from a2a_grpc.errors import ContentTypeNotSupported, ParseError, TooLarge
from a2a_grpc.wire.operations import check_version
from a2a_grpc.wire.protojson import loads
from a2a_grpc_bridge.call import HttpCall

_JSON_TYPES = ("application/json", "application/a2a+json")


class WrongBodyType(ContentTypeNotSupported):
    http_status = 415


async def read_json(request: web.Request, limit: int) -> Any:
    # Besides being the rule, this keeps a web page from posting a form to an agent on localhost.
    if request.headers.get("content-type") not in _JSON_TYPES and request.content_type not in _JSON_TYPES:
        raise WrongBodyType("the request's Content-Type must be application/json or application/a2a+json")
    content, size, chunks = request.content, 0, []
    if not content.is_eof() and (declared := request.content_length or 0) > limit:
        size = declared  # refused without reading it
    try:
        while size <= limit and not content.at_eof():
            chunks.append(chunk := await content.readany())  # already decompressed
            size += len(chunk)
    except (web.RequestPayloadError, HttpProcessingError):
        raise ParseError("the request body is cut short or does not match its Content-Encoding") from None
    if size > limit:
        raise TooLarge(f"the request is larger than the limit of {limit} bytes")
    return loads(b"".join(chunks))


def read_call(request: web.Request) -> Call:
    headers: Any = request.headers
    version = check_version(headers.get("a2a-version") or request.query.get("A2A-Version", ""))
    if "a2a-extensions" in headers:
        headers = headers.copy()
        headers["a2a-extensions"] = ",".join(headers.getall("a2a-extensions"))
    return HttpCall(headers, version or "1.0", source=request)

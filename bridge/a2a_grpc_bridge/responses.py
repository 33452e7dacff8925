"""Writes JSON replies and server-sent events."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from math import ceil

from aiohttp import web

from a2a_grpc.auth.call import Call
from a2a_grpc.engine.streams import Stream
from a2a_grpc.errors import A2AError
from a2a_grpc.protocol.wire.dialects import DIALECTS, REST
from a2a_grpc.protocol.wire.formats import Format
from a2a_grpc.service.service import public_error

_JSON_HEADERS, _A2A_HEADERS = {"Content-Type": "application/json"}, {"Content-Type": "application/a2a+json"}
_SSE_HEADERS = {"Content-Type": "text/event-stream", "Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
# With no blank line after it: some clients fail on a comment that is a block of its own.
_PING = b": ping\n"


@dataclass(slots=True)
class Reply:
    """A whole response with status 200."""

    body: bytes
    headers: dict[str, str]

    def to_response(self) -> web.Response:
        return web.Response(body=self.body, headers=self.headers)


def json_reply(request: web.Request, body: bytes, call: Call) -> Reply:
    return Reply(body, _with_extensions(_json_headers(request), call))


def _json_headers(request: web.Request) -> dict[str, str]:
    accept = request.headers.get("accept", "")
    only_a2a = "a2a+json" in accept and "application/json" not in accept and "*/*" not in accept
    return _A2A_HEADERS if only_a2a else _JSON_HEADERS


def error_response(request: web.Request, body: bytes, error: A2AError, status: int) -> web.Response:
    response = web.Response(body=body, status=status, headers=_json_headers(request))
    if error.retry_after is not None:
        response.headers["Retry-After"] = str(ceil(error.retry_after))
    for challenge in error.challenges:
        response.headers.add("WWW-Authenticate", challenge)
    return response


def error_event_reply(body: bytes) -> Reply:
    return Reply(_error_event(body), _SSE_HEADERS)


def _error_event(body: bytes) -> bytes:
    return b"event: error\ndata: " + body + b"\n\n"


def _with_extensions(headers: dict[str, str], call: Call) -> dict[str, str]:
    if not call.extensions:
        return headers
    return {**headers, DIALECTS[REST, call.version].extensions_header: ",".join(call.extensions)}


class EventSender:
    """Sends streams as SSE. One timer keeps them all alive, so that an idle stream costs none of its own."""

    def __init__(self, keep_alive: float) -> None:
        self._keep_alive = keep_alive
        self._open: set[Stream] = set()
        self._timer: asyncio.TimerHandle | None = None

    async def send(
        self,
        request: web.Request,
        call: Call,
        stream: Stream,
        form: Format,
        envelope: tuple[bytes, bytes],
        encode_error: Callable[[A2AError], bytes],
    ) -> Reply | web.StreamResponse:
        """`envelope` is what goes before and after each event's JSON."""
        before, after = b"data: " + envelope[0], envelope[1] + b"\n\n"
        between, headers = after + before, _with_extensions(_SSE_HEADERS, call)
        with stream:
            events = await stream.read(form)
            if stream.finished:  # the whole reply can go out in one write
                return Reply(before + between.join(events or ()) + after, headers)
            response = web.StreamResponse(headers=headers)
            self._watch(stream)
            try:
                await response.prepare(request)
                while events is not None:
                    await response.write(before + between.join(events) + after if events else _PING)
                    try:
                        events = await stream.read(form)
                    except Exception as error:
                        await response.write(_error_event(encode_error(public_error(error))))
                        break
            except ConnectionError:
                pass  # the reader has gone, and the task goes on
            finally:
                self._open.discard(stream)
            return response

    def _watch(self, stream: Stream) -> None:
        self._open.add(stream)
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(self._keep_alive, self._ping)

    def _ping(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(self._keep_alive, self._ping) if self._open else None
        for stream in self._open:
            stream.nudge()

"""The JSON-RPC and REST bindings."""

import asyncio
import re
from abc import abstractmethod
from collections.abc import AsyncGenerator, Mapping
from contextlib import suppress
from copy import deepcopy
from functools import partial
from typing import Any

import aiohttp
from yarl import URL

from a2a_grpc import types as pb
from a2a_grpc.client.http_session import HttpSession, failure, fell_silent, too_large
from a2a_grpc.client.network import Network
from a2a_grpc.client.transports import INSIDE_EVENT, Transport, unreadable
from a2a_grpc.errors import A2AError, ParseError, RemoteError
from a2a_grpc.limits import KIB, STREAM_END_SECONDS
from a2a_grpc.protocol.machine import AT_REST
from a2a_grpc.protocol.wire.dialects import Dialect, Method
from a2a_grpc.protocol.wire.failures import read_json_error
from a2a_grpc.protocol.wire.legacy.replies import wrapped
from a2a_grpc.protocol.wire.operations import Operation
from a2a_grpc.protocol.wire.protojson import dump_json, loads
from a2a_grpc.protocol.wire.routes import write_request
from a2a_grpc.protocol.wire.sse import EventParser, NamedEvent

_PROTOCOL_EVENT_NAME = re.compile(rb"error|task|(task)?[-_.]?(status|artifact)[-_.]?update.*", re.IGNORECASE)
# Bytes a second. The time that a request's body would take at this rate does not count as silence.
_SLOWEST_UPLOAD = 16 * KIB


class HttpTransport(Transport):
    def __init__(self, url: str, dialect: Dialect, network: Network) -> None:
        super().__init__(url, dialect, network)
        self._url, self._http = URL(url), HttpSession(network)
        self._fixed |= {"content-type": "application/json", "accept": "application/json"}

    @abstractmethod
    def _write(self, method: Method, request: Any) -> tuple[str, URL, bytes | None]: ...

    @abstractmethod
    def _result(self, document: Any) -> Any:
        """What a reply or an event holds. Raises if that is an error."""

    async def call(self, operation: Operation, request: Any, headers: Mapping[str, str], timeout: float | None) -> Any:
        method, headers = self._prepare(operation, request, headers)
        return await self._read(method, await self._ask(method, request, headers, timeout))

    async def _ask(
        self, method: Method, request: Any, headers: Mapping[str, str], timeout: float | None
    ) -> aiohttp.ClientResponse:
        """No pings come before a reply begins, so silence counts only where the agent has nothing to think about."""
        verb, url, body = self._write(method, request)
        silence, sends = self._network.silence, type(request) is pb.SendMessageRequest
        if silence is None or (sends and not self._network.prompt_sends):
            return await self._http.request(verb, url, headers, body, timeout)
        silence += len(body or b"") / _SLOWEST_UPLOAD
        blocks = sends and not (method.operation.streams or request.configuration.return_immediately)
        checking: asyncio.Task[None] | None = None

        def check() -> None:
            nonlocal checking
            checking = asyncio.create_task(self._check_on(method, request, headers, silence, patience))

        timer = asyncio.get_running_loop().call_later(silence, check) if blocks else None
        try:
            async with asyncio.timeout(None if blocks else silence) as patience:
                return await self._http.request(verb, url, headers, body, timeout)
        except TimeoutError:
            if patience.expired():
                raise fell_silent(url) from None
            raise
        finally:
            if timer:
                timer.cancel()
            if checking:
                checking.cancel()

    async def _check_on(
        self, method: Method, request: Any, headers: Mapping[str, str], pause: float, patience: asyncio.Timeout
    ) -> None:
        """Repeats a blocking send without waiting. A task at rest, or more silence, shows that the reply is lost."""
        repeat = deepcopy(request)
        repeat.configuration.return_immediately = True
        verb, url, body = self._write(method, repeat)
        with suppress(TimeoutError):
            while True:
                with suppress(RemoteError):  # a refusal, as of a token that has lapsed, says nothing of the first call
                    async with asyncio.timeout(pause):
                        response = await self._http.request(verb, url, headers, body)
                    if (await self._read(method, response)).task.status.state in AT_REST:
                        break
                await asyncio.sleep(pause)
        patience.reschedule(asyncio.get_running_loop().time() + STREAM_END_SECONDS)

    async def _read(self, method: Method, response: aiohttp.ClientResponse) -> Any:
        document = await self._http.json(response, self._network.max_reply_bytes)
        if response.status >= 300:
            raise read_json_error(document, response.status, response.headers)
        try:
            return method.response.read(self._result(document))
        except A2AError as error:
            raise unreadable(ParseError("it is not a JSON object") if document is None else error) from None

    async def stream(
        self, operation: Operation, request: Any, headers: Mapping[str, str], timeout: float | None
    ) -> AsyncGenerator[pb.StreamResponse, None]:
        method, headers = self._prepare(operation, request, headers)
        headers["accept"] = "text/event-stream"
        response = await self._ask(method, request, headers, timeout)
        if response.status != 200 or response.content_type != "text/event-stream":
            yield await self._read(method, response)
            return
        parser, limit, read, result = EventParser(), self._network.max_reply_bytes, method.response.read, self._result
        receive: Any = response.content.readany
        end = 0.0
        try:
            while chunk := await receive():
                for data in parser.feed(chunk):
                    if len(data) > limit:
                        raise too_large(limit)
                    try:
                        event = read(result(loads(data)))
                    except (A2AError, RemoteError):
                        if data.strip() == b"[DONE]":  # some agents leave the stream open after it
                            end = end or asyncio.get_running_loop().time() + STREAM_END_SECONDS
                            receive = partial(_read_until, response, end)
                        elif not _is_aside(data):
                            raise
                    else:
                        yield event
                if parser.held > limit:
                    raise too_large(limit)
            if parser.inside_event:
                raise RemoteError(f"the stream from {self.origin} ended in the middle of an event", "UNAVAILABLE")
        except aiohttp.ClientError as error:
            raise failure(error, response.url) from None
        except A2AError as error:
            raise unreadable(error) from None
        except asyncio.CancelledError as error:
            if parser.inside_event:
                error.add_note(INSIDE_EVENT)
            raise
        finally:
            response.release()

    async def probe(self) -> None:
        (response := await self._http.request("OPTIONS", self._url, {})).release()
        if response.status in (502, 503, 504):  # a gateway's, with nothing behind it
            raise read_json_error(None, response.status)

    async def close(self) -> None:
        await self._http.aclose()


async def _read_until(response: aiohttp.ClientResponse, end: float) -> bytes:
    with suppress(TimeoutError):
        async with asyncio.timeout_at(end):
            return await response.content.readany()
    return b""


def _is_aside(data: bytes) -> bool:
    """Whether an event that cannot be read is a ping, an end mark or the like, and so no part of the answer."""
    if not isinstance(data, NamedEvent) or _PROTOCOL_EVENT_NAME.fullmatch(data.name):
        return False
    try:
        document = loads(data)
    except A2AError:
        return True
    return not (isinstance(document, dict) and (document.get("error") or wrapped(document.get("result", document))))


class JsonRpcTransport(HttpTransport):
    def _write(self, method: Method, request: Any) -> tuple[str, URL, bytes | None]:
        # Each HTTP request carries one call, so the id has nothing to tell apart.
        call = {"jsonrpc": "2.0", "id": 1, "method": method.name, "params": method.request.write(request)}
        return "POST", self._url, dump_json(call)

    def _result(self, document: Any) -> Any:
        if not isinstance(document, dict) or not ("id" in document or "result" in document or "error" in document):
            raise RemoteError(f"the reply from {self.origin} is not JSON-RPC", "INVALID_AGENT_RESPONSE")
        if document.get("error") is not None:
            raise read_json_error(document)
        return document.get("result")  # some servers leave out a null one


class RestTransport(HttpTransport):
    def _write(self, method: Method, request: Any) -> tuple[str, URL, bytes | None]:
        try:
            verb, path, query, body = write_request(self._dialect, method.operation.name, request)
        except A2AError as error:  # an id that no path can hold, which on other bindings the agent refuses
            raise RemoteError(str(error), error.reason, sent=False) from None
        base = self._url
        url = base.with_path(base.raw_path.rstrip("/") + path, encoded=True, keep_query=True)
        return verb, url.extend_query(query) if query else url, None if body is None else dump_json(body)

    def _result(self, document: Any) -> Any:
        if isinstance(document, dict) and ("error" in document or isinstance(document.get("message"), str)):
            raise read_json_error(document)
        return document

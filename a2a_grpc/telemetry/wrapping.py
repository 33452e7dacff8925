"""Puts a function around every call and every run."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from a2a_grpc.auth.call import Call, agent_of
from a2a_grpc.engine.streams import Stream
from a2a_grpc.errors import A2AError
from a2a_grpc.protocol.wire.formats import Format
from a2a_grpc.protocol.wire.operations import OPERATIONS
from a2a_grpc.service.service import Service

Method = Callable[[Any, Call], Awaitable[Any]]


def wrap_calls(service: Service, around: Callable[[str, Method, Any, Call], Awaitable[Any]]) -> None:
    for operation in OPERATIONS.values():
        setattr(service, operation.method, partial(around, operation.name, getattr(service, operation.method)))


def called_agent(call: Call) -> str:
    """Empty if the call was refused before it reached one."""
    return call.scope and agent_of(call.scope)


async def until_ended(reply: Awaitable[Any], ended: Callable[[str], None]) -> Any:
    """Gives the reply, and calls `ended` once with how the call went. For a stream, that is when it closes."""
    try:
        result = await reply
    except BaseException as error:
        ended(_code(error))
        raise
    if isinstance(result, Stream):
        return _WatchedStream(result, ended)
    ended("OK")
    return result


def _code(error: BaseException) -> str:
    if isinstance(error, asyncio.CancelledError):
        return "CANCELLED"
    return error.reason if isinstance(error, A2AError) else A2AError.reason


class _WatchedStream(Stream):
    __slots__ = ("_ended", "_failure", "_stream")

    def __init__(self, stream: Stream, ended: Callable[[str], None]) -> None:
        self._stream, self._failure = stream, ""
        self._ended: Callable[[str], None] | None = ended

    def __getattr__(self, name: str) -> Any:  # for the base's slots, which are left empty
        return getattr(self._stream, name)

    async def read(self, form: Format) -> list[bytes] | None:
        try:
            return await self._stream.read(form)
        except Exception as error:
            self._failure = _code(error)
            raise

    def nudge(self) -> None:
        self._stream.nudge()

    def close(self) -> None:
        ended, self._ended = self._ended, None
        if ended:
            ended(self._failure or ("OK" if self._stream.finished else "CANCELLED"))
        self._stream.close()

"""Counts the calls that gRPC's core holds and Python has not seen yet. Under overload, that is where they pile up."""

import asyncio
import time
from types import SimpleNamespace
from typing import Any

import grpc
from grpc_channelz.v1.channelz import ChannelzServicer
from grpc_channelz.v1.channelz_pb2 import GetServerRequest, GetServersRequest

from a2a_grpc.engine.backlog import Backlog

# Asking the core stalls the loop for a time that grows with the open connections. So it is asked only while calls are
# handed over without a break, and after each time we wait this many times as long as it took.
_CALM_REST, _URGENT_REST = 100, 4
_UNBROKEN_ROUNDS = 20
# Where the channelz service puts its errors.
_NO_CALL = SimpleNamespace(set_code=lambda _: None, set_details=lambda _: None)


class CallQueue(grpc.GenericRpcHandler):
    """Make it straight after its server, and before adding handlers to that through this object."""

    def __init__(self, server: grpc.aio.Server) -> None:
        self._in_python: set[asyncio.Task[Any] | None] = set()
        self._handed = self._handed_by_then = self._measured = 0
        self._rested_at = 0.0
        self._request = GetServerRequest(server_id=_newest_server())
        self.add_generic_rpc_handlers = server.add_generic_rpc_handlers
        self.add_generic_rpc_handlers([self])

    def add_registered_method_handlers(self, *_: object) -> None:
        """Generated code offers each handler both ways. A registered one would pass `service` by."""

    def service(self, handler_call_details: grpc.HandlerCallDetails) -> None:
        """Serves nothing, but is asked first about every call, in that call's task."""
        self._handed += 1
        if task := asyncio.current_task():
            self._in_python.add(task)
            task.add_done_callback(self._in_python.discard)

    def size(self, backlog: Backlog) -> int:
        """While calls are being refused, those that have left since the count must not be refused for twice."""
        return max(self._measured - (self._handed - self._handed_by_then), 0) if backlog.shedding else self._measured

    async def watch(self, backlog: Backlog) -> None:
        urgent = backlog.shedding or self._measured > backlog.limit
        if not (urgent or await self._is_unbroken()):
            self._measured = 0
        elif urgent or time.monotonic() >= self._rested_at:
            started = time.thread_time()
            self._measured, self._handed_by_then = self.count(), self._handed
            cost = time.thread_time() - started
            self._rested_at = time.monotonic() + cost * _CALM_REST
            await asyncio.sleep(cost * _URGENT_REST)
        await asyncio.sleep(backlog.pause)

    async def _is_unbroken(self) -> bool:
        for _ in range(_UNBROKEN_ROUNDS):
            handed = self._handed
            for _ in range(4):  # a hand-over takes a few turns of the loop, and one of the core's thread
                await asyncio.sleep(0.001)
            if self._handed == handed:
                return False
        return True

    def count(self) -> int:
        if (reply := ChannelzServicer.GetServer(self._request, _NO_CALL)) is None:  # the server has stopped
            return 0
        counts = reply.server.data
        unfinished: int = counts.calls_started - counts.calls_succeeded - counts.calls_failed
        return max(unfinished - len(self._in_python), 0)


def _newest_server() -> int:
    newest = 0
    while page := ChannelzServicer.GetServers(GetServersRequest(start_server_id=newest + 1), None).server:
        newest = max(server.ref.server_id for server in page)
    return newest

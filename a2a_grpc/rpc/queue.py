"""Counts the calls that gRPC's core holds and Python has not seen yet. Under overload, that is where they pile up."""

import asyncio
from typing import Any

import grpc
from grpc_channelz.v1.channelz import ChannelzServicer
from grpc_channelz.v1.channelz_pb2 import GetServerRequest, GetServersRequest


class CallQueue(grpc.GenericRpcHandler):
    """Make it straight after its server, and before adding handlers to that through this object."""

    def __init__(self, server: grpc.aio.Server) -> None:
        self._in_python: set[asyncio.Task[Any] | None] = set()
        self._request = GetServerRequest(server_id=_newest_server())
        self.add_generic_rpc_handlers = server.add_generic_rpc_handlers
        self.add_generic_rpc_handlers([self])

    def add_registered_method_handlers(self, *_: object) -> None:
        """Generated code offers each handler both ways. A registered one would pass `service` by."""

    def service(self, handler_call_details: grpc.HandlerCallDetails) -> None:
        """Serves nothing, but is asked first about every call, in that call's task."""
        if task := asyncio.current_task():
            self._in_python.add(task)
            task.add_done_callback(self._in_python.discard)

    def size(self) -> int:
        counts = ChannelzServicer.GetServer(self._request, None).server.data
        unfinished: int = counts.calls_started - counts.calls_succeeded - counts.calls_failed
        return max(unfinished - len(self._in_python), 0)


def _newest_server() -> int:
    newest = 0
    while page := ChannelzServicer.GetServers(GetServersRequest(start_server_id=newest + 1), None).server:
        newest = max(server.ref.server_id for server in page)
    return newest

"""Serves plain POSTs on our own listener ahead of the application, whose router and Response are costly."""

import asyncio
import time
from collections.abc import Callable
from email.utils import formatdate
from functools import lru_cache

from aiohttp import HttpVersion11, web
from aiohttp.abc import AbstractStreamWriter
from multidict import CIMultiDict

from a2a_grpc_bridge.access import HostGuard
from a2a_grpc_bridge.mount import Endpoint, Handler, Mount
from a2a_grpc_bridge.responses import Reply


class _Sent(web.StreamResponse):
    """Tells aiohttp that the reply is out, and that the connection stays."""

    keep_alive = True

    async def prepare(self, request: web.BaseRequest) -> AbstractStreamWriter | None:
        return None

    async def write_eof(self, data: bytes = b"") -> None:
        pass


_SENT = _Sent()


class Direct:
    def __init__(self, mount: Mount, guard: HostGuard | None) -> None:
        self._agent_ids, self._gatherer, self._guard = mount.service.agents, mount.gatherer, guard
        self._routes: dict[str, tuple[Endpoint, dict[str, str]]] = {}  # with the parameters, by exact path

    def add(self, path: str, endpoint: Endpoint) -> None:
        """A path with any parameter but the agent is left out."""
        if "{" not in path:
            self._routes[path] = endpoint, {}
        elif "{" not in path.replace("{agent}", ""):
            self._routes |= {path.format(agent=each): (endpoint, {"agent": each}) for each in self._agent_ids}

    def before(self, application: Handler, is_retiring: Callable[[web.Request], bool]) -> Handler:
        """Whatever is out of the ordinary is left to `application`, and so is refusing a Host."""
        routes, guard, gatherer = self._routes, self._guard, self._gatherer

        async def handle(request: web.Request) -> web.StreamResponse:
            route, headers = routes.get(request.raw_path), request.headers
            if (
                route is None
                or request.method != "POST"
                or request.version != HttpVersion11
                or not request.keep_alive
                or "expect" in headers
                or (guard and not guard.admits(headers.get("host", "")))
                or is_retiring(request)
            ):
                return await application(request)
            endpoint, parameters = route
            reply = await endpoint(request, parameters)
            if not isinstance(reply, Reply):
                return reply
            if gatherer.busy:
                await asyncio.sleep(0)  # the group's replies are all encoded before the kernel's work cools the caches
            if is_retiring(request):  # since the call began
                (response := reply.to_response()).force_close()
                return response
            fields = CIMultiDict(reply.headers)
            fields["Content-Length"], fields["Date"] = str(len(reply.body)), _date(int(time.time()))
            try:
                await request.writer.write_headers("HTTP/1.1 200 OK", fields)
                await request.writer.write_eof(reply.body)
            except ConnectionError:
                pass  # the caller has gone
            return _SENT

        return handle


@lru_cache(maxsize=1)
def _date(seconds: int) -> str:
    return formatdate(seconds, usegmt=True)

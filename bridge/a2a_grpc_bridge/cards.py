"""Serves an agent's card."""

import time
from collections.abc import Mapping
from email.utils import formatdate
from hashlib import sha256

from aiohttp import web

from a2a_grpc.cards.site import host_of, is_local
from a2a_grpc.errors import VersionNotSupported
from a2a_grpc.limits import CARD_MAX_AGE
from a2a_grpc.protocol.wire.operations import CURRENT, VERSIONS
from a2a_grpc_bridge.mount import Endpoint, Mount
from a2a_grpc_bridge.requests import read_version


class CardPage:
    def __init__(self, mount: Mount, *, grpc: bool) -> None:
        self._mount, self._grpc = mount, grpc
        self._modified = formatdate(time.time(), usegmt=True)

    async def handle(self, request: web.Request, path: Mapping[str, str]) -> web.Response:
        service = self._mount.service
        agent = service.agents[path.get("agent") or next(iter(service.agents))]
        entrance, legacy_fields = self._mount.entrance(request), not _asks_for_current(request)
        body = self._mount.cards.document(agent, entrance, grpc=self._grpc, legacy_fields=legacy_fields)
        tag = sha256(body).hexdigest()[:32]
        headers = {**_lifetime(request), "ETag": f'"{tag}"', "Last-Modified": self._modified}
        headers["Vary"] = self._mount.access.card_varies
        if request.if_none_match is not None:
            unchanged = any(each.value in (tag, "*") for each in request.if_none_match)
        else:
            unchanged = request.headers.get("if-modified-since") == self._modified
        if unchanged:
            return web.Response(status=304, headers=headers)
        return web.Response(body=body, content_type="application/json", headers=headers)


def _asks_for_current(request: web.Request) -> bool:
    try:
        return read_version(request, VERSIONS) == CURRENT
    except VersionNotSupported:  # the card is how a caller learns which versions there are
        return False


def key_set_page(body: bytes) -> Endpoint:
    async def handle(request: web.Request, path: Mapping[str, str]) -> web.Response:
        return web.Response(body=body, content_type="application/json", headers=_lifetime(request))

    return handle


def _lifetime(request: web.Request) -> dict[str, str]:
    """A local port passes from one server to the next within seconds, and asking again costs little there."""
    return {"Cache-Control": f"max-age={0 if is_local(host_of(request.host)) else CARD_MAX_AGE}"}

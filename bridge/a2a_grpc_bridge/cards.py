"""Serves an agent's card."""

import time
from collections.abc import Callable
from email.utils import formatdate
from hashlib import sha256

from aiohttp import web

from a2a_grpc import types as pb
from a2a_grpc.limits import CARD_MAX_AGE
from a2a_grpc.wire.protojson import dumps


class CardPage:
    def __init__(self, card: Callable[[], pb.AgentCard]) -> None:
        self._card = card
        self._modified = formatdate(time.time(), usegmt=True)

    async def handle(self, request: web.Request) -> web.Response:
        body = dumps(self._card())
        tag = sha256(body).hexdigest()[:32]
        headers = {"Cache-Control": f"max-age={CARD_MAX_AGE}", "ETag": f'"{tag}"', "Last-Modified": self._modified}
        if request.if_none_match is not None:
            unchanged = any(each.value in (tag, "*") for each in request.if_none_match)
        else:
            unchanged = request.headers.get("if-modified-since") == self._modified
        if unchanged:
            return web.Response(status=304, headers=headers)
        return web.Response(body=body, content_type="application/json", headers=headers)

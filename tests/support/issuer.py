"""A token issuer on loopback."""

import time

from aiohttp import web
from joserfc import jwt

from a2a_grpc.auth.jose import Registry, public_set
from tests.support.keys import key

AUDIENCE = "the-agent"


class Issuer:
    def __init__(self, name=""):
        self.keys, self.fetches, self.override = [key("ES256", name)], 0, None

    async def __aenter__(self):
        app = web.Application()
        app.router.add_get("/keys", self._keys)
        app.router.add_get("/.well-known/openid-configuration", self._discovery)
        self._runner = web.AppRunner(app, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        self.discovery = {"issuer": self.url, "jwks_uri": f"{self.url}/keys"}
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()

    async def _keys(self, request):
        self.fetches += 1
        return await self.override() if self.override else web.json_response(public_set(self.keys))

    async def _discovery(self, request):
        return web.json_response(self.discovery)

    def claims(self, **changes):
        claims = {"iss": self.url, "sub": "alice", "aud": AUDIENCE, "exp": int(time.time()) + 3600, **changes}
        return {name: value for name, value in claims.items() if value is not None}

    def token(self, signer=None, header=None, **changes):
        signer = signer or self.keys[-1]
        header = {"alg": signer.alg, "kid": signer.kid, **(header or {})}
        return jwt.encode(header, self.claims(**changes), signer, registry=Registry())

    def headers(self, *arguments, **changes):
        return bearer(self.token(*arguments, **changes))


def bearer(token):
    return {"Authorization": f"Bearer {token}"}

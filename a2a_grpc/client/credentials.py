"""Turns the forms that credentials take into request headers."""

import asyncio
import inspect
import re
from base64 import b64encode
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from time import monotonic
from typing import TypeAlias
from urllib.parse import quote_plus

from a2a_grpc.client.network import Network, Origin
from a2a_grpc.errors import ConfigurationError, RemoteError
from a2a_grpc.limits import FETCH_SECONDS
from a2a_grpc.protocol.headers import HEADER_NAME

Headers: TypeAlias = dict[str, str]
Fixed: TypeAlias = str | tuple[str, str] | Mapping[str, str]
# A bearer token, a user name and password, headers, a function that gives one of those, or ClientCredentials.
Credentials: TypeAlias = "Fixed | ClientCredentials | Callable[[], Fixed | Awaitable[Fixed]]"


def checked_headers(headers: Mapping[str, str]) -> Headers:
    """Headers that every binding can carry. Errors never quote a value."""
    if not hasattr(headers, "items"):
        raise ConfigurationError(f"headers are a mapping of names to values, not a {type(headers).__name__}")
    result = {}
    for name, value in headers.items():
        if not HEADER_NAME.fullmatch(name.lower()):
            raise ConfigurationError("a header's name takes only letters, digits, dots, dashes and underscores")
        if name.lower().endswith("-bin"):
            raise ConfigurationError(f"the header {name} cannot be sent: gRPC keeps names that end in -bin for bytes")
        if not (isinstance(value, str) and value.isascii() and value.isprintable()):
            raise ConfigurationError(f"the header {name} must be one line of ASCII text")
        result[name.lower()] = value.strip()
    return result


async def headers_for(credentials: Credentials, network: Network) -> Headers:
    if isinstance(credentials, ClientCredentials):
        given: object = await credentials.token(network)
    else:
        given = credentials() if callable(credentials) else credentials
    if inspect.isawaitable(given):
        given = await given
    match given:
        case str(token):
            return checked_headers({"authorization": f"Bearer {token.strip()}"})
        case (str(user), str(password)):
            return {"authorization": _basic(user, password)}
        case Mapping():
            return checked_headers(given)
    raise ConfigurationError("credentials are a token, a (user, password) pair, headers, or a function that gives one")


def names_set_by(credentials: "Credentials | None") -> set[str]:
    """The headers that they stand for. A function most often gives a token."""
    if isinstance(credentials, Mapping):
        return {name.lower() for name in credentials}
    return {"authorization"} if credentials else set()


def _basic(user: str, password: str) -> str:
    return "Basic " + b64encode(f"{user}:{password}".encode()).decode()


@dataclass(eq=False)
class ClientCredentials:
    """OAuth2 client credentials. The token is shared by all calls, and renewed shortly before it expires."""

    token_url: str  # the issuer's endpoint; never take it from a card, which could send the secret anywhere
    client_id: str
    client_secret: str = field(repr=False)
    _: KW_ONLY
    scopes: Sequence[str] = ()
    params: Mapping[str, str] = field(default_factory=dict)  # further fields of the form, such as audience
    post_secret: bool = False  # sends the secret in the form, for an issuer that takes no Basic header

    _token: str = field(default="", init=False, repr=False)
    _renew_at: float = field(default=0.0, init=False, repr=False)
    _fetch: "asyncio.Task[None] | None" = field(default=None, init=False, repr=False)

    async def token(self, network: Network) -> str:
        """The current access token, which is fetched if need be."""
        if monotonic() >= self._renew_at:
            fetch = self._fetch
            if fetch is None or fetch.done() or fetch.get_loop() is not asyncio.get_running_loop():
                fetch = self._fetch = asyncio.create_task(self._renew(network))
                fetch.add_done_callback(lambda done: done.cancelled() or done.exception())
            await asyncio.shield(fetch)
        return self._token

    def refused(self, headers: Headers) -> None:
        """Drops the token that these headers carried, unless it has been replaced already."""
        if headers.get("authorization") == f"Bearer {self._token}":
            self._renew_at = 0.0

    async def _renew(self, network: Network) -> None:
        from a2a_grpc.client.http_session import fetch_json

        origin = Origin.parse(self.token_url)
        network.check_private(origin)
        scope = self.scopes if isinstance(self.scopes, str) else " ".join(self.scopes)
        form = {"grant_type": "client_credentials", **({"scope": scope} if scope else {}), **self.params}
        headers = {}
        if self.post_secret:
            form |= {"client_id": self.client_id, "client_secret": self.client_secret}
        else:
            headers["authorization"] = _basic(quote_plus(self.client_id), quote_plus(self.client_secret))
        started = monotonic()
        try:
            response, document = await fetch_json(network, "POST", self.token_url, headers, form, FETCH_SECONDS)
        except (TimeoutError, RemoteError) as error:
            cause = str(error) or "it did not answer in time"
            raise RemoteError(f"no token from {origin}: {cause}", "UNAVAILABLE", sent=False) from None
        match document:
            case {"access_token": str(token)} if response.status == 200:
                given = str(document.get("expires_in"))
                life = float(given) if re.fullmatch(r"[0-9]+(\.[0-9]+)?", given) else 300.0
                self._token, self._renew_at = token, started + life - min(life / 2, 30)
                return
            case {"error": str(code)}:
                cause = code[:80]
            case _:
                cause = f"HTTP {response.status}"
        reason = "UNAVAILABLE" if response.status >= 500 or response.status == 429 else "UNAUTHENTICATED"
        raise RemoteError(f"no token from {origin}: {cause}", reason, sent=False)

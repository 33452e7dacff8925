"""Schemes in which the caller shows a secret, and the one that leaves everything to a function."""

import re
from base64 import b64decode
from collections.abc import Callable, Mapping, Sequence
from hashlib import sha256
from typing import Any, TypeAlias

from a2a_grpc import types as pb
from a2a_grpc.auth.call import Call, Principal
from a2a_grpc.auth.schemes import Scheme, read_authorization
from a2a_grpc.errors import ConfigurationError, Unauthenticated
from a2a_grpc.limits import MIN_SECRET_LENGTH

# Each caller's secret, or several during a rotation; or a function that gives the caller's id, a Principal or None.
Secrets: TypeAlias = Mapping[str, str | Sequence[str]] | Callable[..., Any]


def _digest(secret: str) -> bytes:
    """Secrets are looked up by this, so that the time a lookup takes tells nothing about them."""
    return sha256(secret.encode(errors="surrogatepass")).digest()


class _SecretScheme(Scheme):
    def __init__(self, secrets: Secrets, name: str) -> None:
        self.name = name
        self._check = secrets if callable(secrets) else None
        self._known: dict[bytes, Principal] = {}
        if callable(secrets):
            return
        if not isinstance(secrets, Mapping) or not secrets:
            raise ConfigurationError(f"{name} takes a function, or a mapping from each caller's id to their secret")
        for who, given in secrets.items():
            if not (isinstance(who, str) and who and who.isprintable()):
                raise ConfigurationError(f"each caller's id in {name} must be printable text")
            for secret in given if isinstance(given, (list, tuple)) else [given]:
                if self._known.setdefault(_digest(self._as_presented(who, secret)), self.to_principal(who)).id != who:
                    raise ConfigurationError(f"two callers in {name} have the same secret")

    def _as_presented(self, who: str, secret: object) -> str:
        # The length also catches a mapping written the wrong way round, where a name would be the secret.
        secret = secret.strip() if isinstance(secret, str) else ""
        if len(secret) < MIN_SECRET_LENGTH or not (secret.isascii() and secret.isprintable()):
            raise ConfigurationError(
                f"{self.name} maps each caller's id to a secret of {MIN_SECRET_LENGTH} or more ASCII characters"
            )
        return secret

    async def _identify(self, secret: str) -> Principal | None:
        if not secret:
            return None
        if self._check:
            return self.to_principal(await self.run_check(self._check, secret))
        return self._known.get(_digest(secret)) or self.to_principal(None)


class ApiKey(_SecretScheme):
    """Takes a key from the `location` "header", "query" or "cookie". In gRPC, metadata stands for the query."""

    def __init__(
        self, keys: Secrets, *, parameter: str = "X-API-Key", location: str = "header", name: str = "apiKey"
    ) -> None:
        super().__init__(keys, name)
        if location not in ("header", "query", "cookie"):
            raise ConfigurationError(f"an API key's location is header, query or cookie, not {location!r}")
        if not re.fullmatch(r"[\w.-]+", parameter, re.ASCII):
            raise ConfigurationError(f"{parameter!r} cannot name a {location}; use letters, digits and dashes")
        self._location, self._parameter = location, parameter.lower() if location == "header" else parameter
        self.challenge = f'ApiKey {location}="{parameter}"'
        self.declaration = pb.SecurityScheme(api_key_security_scheme={"location": location, "name": parameter})

    async def authenticate(self, call: Call) -> Principal | None:
        if self._location == "header":
            return await self._identify(call.headers.get(self._parameter, ""))
        return await self._identify((call.query if self._location == "query" else call.cookie)(self._parameter))


class Bearer(_SecretScheme):
    """Takes an opaque bearer token. For signed ones, use Jwt."""

    challenge = "Bearer"
    declaration = pb.SecurityScheme(http_auth_security_scheme={"scheme": "bearer"})

    def __init__(self, tokens: Secrets, *, name: str = "bearer") -> None:
        super().__init__(tokens, name)

    async def authenticate(self, call: Call) -> Principal | None:
        return await self._identify(read_authorization(call, "bearer"))


class Basic(_SecretScheme):
    """Takes a user and a password. A function gets both, and may also give True to accept the user by that name."""

    challenge = 'Basic realm="a2a", charset="UTF-8"'
    declaration = pb.SecurityScheme(http_auth_security_scheme={"scheme": "basic"})

    def __init__(self, passwords: Secrets, *, name: str = "basic") -> None:
        super().__init__(passwords, name)

    def _as_presented(self, who: str, secret: object) -> str:
        if ":" in who or not (secret and isinstance(secret, str)):
            raise ConfigurationError(f"each user in {self.name} needs a password, and a name without a colon")
        return f"{who}:{secret}"

    async def authenticate(self, call: Call) -> Principal | None:
        if not (encoded := read_authorization(call, "basic")):
            return None
        try:
            user, password = (pair := b64decode(encoded, validate=True).decode()).split(":", 1)
        except ValueError:
            raise Unauthenticated("Basic credentials must be user:password, in UTF-8 and base64") from None
        if not self._check:
            return await self._identify(pair)
        who = await self.run_check(self._check, user, password)
        return self.to_principal(user if who is True else who)


class Custom(Scheme):
    """Leaves the check to a function, which gets the Call and gives the caller's id, a Principal or None."""

    def __init__(
        self,
        check: Callable[[Call], Any],
        *,
        declaration: pb.SecurityScheme | None = None,
        challenge: str = "Custom",
        name: str = "custom",
    ) -> None:
        if not (callable(check) and challenge.strip() and challenge.isascii() and challenge.isprintable()):
            raise ConfigurationError(f"{name} takes a function, and a challenge of printable ASCII for its header")
        self._check, self.declaration, self.challenge, self.name = check, declaration, challenge, name

    async def authenticate(self, call: Call) -> Principal | None:
        who = await self.run_check(self._check, call)
        return self.to_principal(who) if who else None

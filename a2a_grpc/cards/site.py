"""Works out the addresses that a card gives. One that may not lead here is left out."""

import re
import socket
from dataclasses import dataclass
from typing import NamedTuple

from a2a_grpc.auth.call import Entrance
from a2a_grpc.auth.network import is_loopback
from a2a_grpc.errors import ConfigurationError

_HOST = r"\[[0-9a-f:.]{2,45}\]|[\w.-]{1,253}"
_AUTHORITY = re.compile(rf"({_HOST})(?::([0-9]{{1,5}}))?", re.ASCII | re.IGNORECASE)
_BASE_URL = re.compile(rf"(https?)://{_AUTHORITY.pattern}((?:/[\w.~%:@+-]*){{0,16}})", re.ASCII | re.IGNORECASE)
_EVERY_ADDRESS = ("0.0.0.0", "[::]")


class Url(NamedTuple):
    scheme: str = ""
    host: str = ""
    port: str = ""


def split_url(url: str) -> Url:
    """All empty unless it is a plain HTTP URL, to which a path can be added."""
    match = _BASE_URL.fullmatch(url)
    return Url(match[1].lower(), match[2].lower(), match[3] or "") if match else Url()


def host_of(authority: str) -> str:
    match = _AUTHORITY.fullmatch(authority)
    return match[1].lower() if match else ""


def is_local(host: str) -> bool:
    """Whether the host of a URL can only mean this machine."""
    name = host.strip("[]").removesuffix(".")
    return is_loopback(name) or name.endswith(".localhost")


def check_prefix(prefix: str) -> str:
    """As a path with no closing slash."""
    path = f"/{prefix.strip('/')}".rstrip("/")
    if not split_url(f"http://host{path}").host:
        raise ConfigurationError(f"the prefix {prefix!r} is not a plain path such as /api")
    return path


class Addresses(NamedTuple):
    http: str  # a URL with no closing slash
    grpc: str


@dataclass
class Site:
    public_url: str = ""
    public_grpc: str = ""
    # Where the listeners are bound, once they are.
    http_url: str = ""
    grpc_address: str = ""
    # Pays no heed to how a request came. A signed card must not say whatever a caller put in its Host header.
    fixed: bool = False

    def __post_init__(self) -> None:
        self.public_url = self.public_url.rstrip("/")
        if self.public_url and not split_url(self.public_url).host:
            raise ConfigurationError(f"the public URL {self.public_url!r} is not like https://agents.example.com/poet")
        if self.public_grpc and not (_AUTHORITY.fullmatch(self.public_grpc) or split_url(self.public_grpc).host):
            raise ConfigurationError(f"the public gRPC address {self.public_grpc!r} is not like agents.example.com:443")

    def addresses(self, entrance: Entrance | None = None) -> Addresses:
        bound = split_url(self.http_url)
        if self.public_url:
            return Addresses(self.public_url, self.public_grpc)
        if entrance is None or self.fixed:
            name = socket.gethostname()
            url = self.http_url.replace(bound.host, name, 1) if bound.host in _EVERY_ADDRESS else self.http_url
            return Addresses(url if bound.host else "", self.public_grpc or self._grpc(split_url(url).host, name))
        seen = split_url(entrance.url)
        # Whatever stands in between, a proxy or a mapped port, is not known to pass gRPC on.
        port = seen.port or ("443" if seen.scheme == "https" else "80")
        direct = not entrance.proxied and bound.port in ("", port)
        return Addresses(entrance.url, self.public_grpc or (self._grpc(seen.host, seen.host) if direct else ""))

    def _grpc(self, http_host: str, own_name: str) -> str:
        """For a caller who reaches HTTP at `http_host`, if at all."""
        host = host_of(self.grpc_address)
        if host in _EVERY_ADDRESS:
            return self.grpc_address.replace(host, own_name, 1)
        if not host or is_local(host):  # only this machine can use it
            return self.grpc_address if not http_host or is_local(http_host) else ""
        if http_host and host == split_url(self.http_url).host:  # a certificate is more likely to have this name
            return self.grpc_address.replace(host, http_host, 1)
        return self.grpc_address

"""Where a listener binds, and whether it is safe to."""

import logging
import re
import socket
from collections.abc import Collection
from typing import NamedTuple, Self

from a2a_grpc.agent.agent import Agent
from a2a_grpc.auth.network import is_loopback
from a2a_grpc.auth.tls import Tls
from a2a_grpc.errors import ConfigurationError

log = logging.getLogger("a2a_grpc")

_HOST = re.compile(r"(?:[\w:%-]{1,63}(?:\.|\Z))+")  # the resolver raises UnicodeError for an empty or longer label


class Address(NamedTuple):
    host: str
    port: int
    path: str = ""  # of a Unix socket

    @classmethod
    def parse(cls, text: str) -> Self:
        if text.startswith("unix:") and (path := text.removeprefix("unix:").removeprefix("//")):
            return cls("localhost", 0, path)
        host, _, port = text.rpartition(":")
        host = host.strip("[]")
        if not (_HOST.fullmatch(host) and port.isdecimal() and int(port) < 65536):
            raise ConfigurationError(f"{text!r} is not an address such as 127.0.0.1:8080 or unix:/run/agent.sock")
        return cls(host, int(port))

    @property
    def authority(self) -> str:
        """For a URL."""
        return self.host if self.path else str(self)

    def check_vacant(self) -> None:
        """Both libraries replace a socket file that is in the way, even while a server listens on it."""
        if self.path:
            with socket.socket(socket.AF_UNIX) as probe:
                probe.setblocking(False)
                try:
                    probe.connect(self.path)
                except BlockingIOError:
                    pass  # its queue is full
                except OSError:
                    return
            raise ConfigurationError(f"cannot listen on {self}: another server is listening there")

    def __str__(self) -> str:
        if self.path:
            return f"unix:{self.path}"
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def check_exposure(
    agents: Collection[Agent], listeners: Collection[Address], tls: Tls | None, *, allow_anonymous: bool
) -> None:
    """Refuses set-ups that would let anyone in, or nobody."""
    exposed = next((address for address in listeners if not is_loopback(address.host)), None)
    for agent in agents:
        if exposed and not (agent.auth or allow_anonymous):
            raise ConfigurationError(
                f"agent {agent.name!r} has no authentication, so anyone who can reach {exposed} could use it and read"
                ' its tasks. Add some, such as Agent(..., auth=[ApiKey({"caller": KEY})]), or listen on 127.0.0.1,'
                " or pass --allow-anonymous (allow_anonymous=True)"
            )
        if listeners and any(scheme.needs_certificate for scheme in agent.auth) and not (tls and tls.client_ca):
            raise ConfigurationError(
                f"agent {agent.name!r} uses MutualTls, which needs --tls-cert, --tls-key and --tls-client-ca"
                " (Tls(cert, key, client_ca))"
            )
    if exposed and not tls and any(agent.auth for agent in agents):
        log.warning("%s has no TLS, so credentials cross the network in the clear unless a proxy adds it", exposed)

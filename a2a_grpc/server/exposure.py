"""Refuses set-ups that would let anyone in, or nobody."""

import logging
from collections.abc import Collection

from a2a_grpc.agent.agent import Agent
from a2a_grpc.auth.network import is_loopback
from a2a_grpc.auth.tls import Tls
from a2a_grpc.errors import ConfigurationError
from a2a_grpc.server.address import Address

log = logging.getLogger("a2a_grpc")


def check_exposure(
    agents: Collection[Agent], listeners: Collection[Address], tls: Tls | None, *, allow_anonymous: bool
) -> None:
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

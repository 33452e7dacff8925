"""On our server with several agents, a tenant may choose the agent. This has it do the same on every binding."""

import re
from urllib.parse import quote, unquote, urlsplit

from a2a_grpc import types as pb
from a2a_grpc.errors import ConfigurationError
from a2a_grpc.protocol.wire.dialects import GRPC, JSONRPC
from a2a_grpc.protocol.wire.operations import EXACT_SUBSCRIPTION_EXTENSION
from a2a_grpc.protocol.wire.routes import AGENTS_PATH


def url_of_tenant(card: pb.AgentCard, source: object, tenant: str) -> str:
    """Of the agent that the tenant names, if the source is the server's root and so gave the first agent's card."""
    if not (tenant and isinstance(source, str)) or (agent := _agent_id(card)) in ("", tenant):
        return ""
    parts = urlsplit(source)
    root = parts.path.partition("/.well-known/")[0].rstrip("/")
    if _names(source, agent) or root.endswith(".json"):
        return ""
    if not tenant.strip("."):  # it would lead back up the path
        raise ConfigurationError(f"the tenant {tenant!r} names no agent on this server")
    return parts._replace(path=f"{root}{AGENTS_PATH}/{quote(tenant, safe='')}").geturl()


def able_to_carry(
    tenant: str, interfaces: list[pb.AgentInterface], card: pb.AgentCard, source: str
) -> list[pb.AgentInterface]:
    """gRPC has no path, so there the tenant has to be the agent's id."""
    if (agent := _agent_id(card)) in ("", tenant):
        return interfaces
    over_http = [each for each in interfaces if each.protocol_binding != GRPC]
    if over_http == interfaces or (over_http and _names(source, agent)):
        return over_http
    raise ConfigurationError(
        f"the card is of agent {agent!r}, one of several on its server, so over gRPC the tenant {tenant!r} would "
        "choose another; to reach that one, use its card, and to keep this one, name the binding jsonrpc or rest"
    )


def _agent_id(card: pb.AgentCard) -> str:
    """Empty unless the agent shares a server of ours."""
    if any(each.uri == EXACT_SUBSCRIPTION_EXTENSION for each in card.capabilities.extensions):
        for each in card.supported_interfaces:
            if each.tenant:
                return each.tenant
            if each.protocol_binding == JSONRPC and (found := re.search(f"{AGENTS_PATH}/([^/]+)$", each.url)):
                return unquote(found[1])
    return ""


def _names(url: str, agent: str) -> bool:
    path = unquote(urlsplit(url).path) + "/"
    return f"{AGENTS_PATH}/{agent}/" in path or f"/.well-known/{agent}/" in path

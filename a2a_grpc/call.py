"""What a binding knows about one request, apart from its body."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import orjson


@dataclass(frozen=True, slots=True)
class Principal:
    """An authenticated caller."""

    id: str
    scheme: str = ""
    scopes: frozenset[str] = frozenset()
    claims: Mapping[str, Any] = field(default_factory=dict)


@dataclass(slots=True)
class Call:
    headers: Mapping[str, str] = field(repr=False)  # looked up by lower-case name
    version: str = "1.0"
    agent_id: str = ""  # when the URL names one

    # The service fills these in.
    tenant: str = ""
    principal: Principal | None = None
    scope: str = ""  # whose tasks the call may see
    extensions: tuple[str, ...] = ()  # asked for by the caller and known to the agent


def make_scope(agent_id: str, tenant: str, owner: str) -> str:
    """Tasks are stored under this. It is a storage format."""
    return orjson.dumps((agent_id, tenant, owner)).decode()


def agent_of(scope: str) -> str:
    return str(orjson.loads(scope)[0])

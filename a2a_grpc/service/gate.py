"""Decides which agent a call is for, who is calling, and whose tasks it may see."""

from collections.abc import Mapping
from functools import lru_cache

from a2a_grpc.agent.agent import Agent
from a2a_grpc.call import Call, make_scope
from a2a_grpc.errors import ExtensionRequired, InvalidParams
from a2a_grpc.validate import check_id

_scope = lru_cache(maxsize=1024)(make_scope)


class Gate:
    def __init__(self, agents: Mapping[str, Agent]) -> None:
        self._agents = agents
        self._first = next(iter(agents.values()))

    async def enter(self, call: Call, tenant: str) -> Agent:
        """Fills in the call, or refuses it."""
        agent = self._choose(call, tenant) if tenant or call.agent_id else self._first
        call.tenant = "" if tenant == agent.id else tenant
        call.scope = _scope(agent.id, call.tenant, "")
        if agent.extensions:
            _activate_extensions(agent, call)
        return agent

    def _choose(self, call: Call, tenant: str) -> Agent:
        check_id(tenant, "tenant", required=False)
        if agent := self._agents.get(call.agent_id or tenant):
            return agent
        if len(self._agents) == 1 and not call.agent_id:
            return self._first  # the tenant then only keeps one group's tasks from another's
        raise InvalidParams("names no agent on this server", field="tenant")


def _activate_extensions(agent: Agent, call: Call) -> None:
    listed = f"{call.headers.get('a2a-extensions', '')},{call.headers.get('x-a2a-extensions', '')}"
    asked = {uri.strip() for uri in listed.split(",")}
    call.extensions = tuple(extension.uri for extension in agent.extensions if extension.uri in asked)
    for extension in agent.extensions:
        if extension.required and extension.uri not in asked:
            raise ExtensionRequired(f"this agent requires {extension.uri}; name it in the A2A-Extensions header")

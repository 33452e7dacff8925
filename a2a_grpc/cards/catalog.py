"""The cards of a server's agents, each derived from the agent's description."""

from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import TYPE_CHECKING
from urllib.parse import quote

from a2a_grpc import types as pb
from a2a_grpc.agent.agent import Agent, Skill
from a2a_grpc.agent.content import to_metadata
from a2a_grpc.agent.skills import SCHEMAS_EXTENSION, SKILL_ID
from a2a_grpc.auth.call import Call, Entrance
from a2a_grpc.cards.keep_alive import keep_alive_params
from a2a_grpc.cards.site import Addresses, Site
from a2a_grpc.errors import A2AError, ConfigurationError, NoExtendedCard, UnsupportedOperation
from a2a_grpc.limits import CACHED_CARDS
from a2a_grpc.protocol.wire.cards import write_card
from a2a_grpc.protocol.wire.dialects import DIALECTS, GRPC, JSONRPC
from a2a_grpc.protocol.wire.operations import (
    EXACT_SUBSCRIPTION_EXTENSION,
    IDEMPOTENCY_EXTENSION,
    LEGACY,
    REPLY_HOOK_PARAM,
)
from a2a_grpc.protocol.wire.protojson import dump_json, to_json
from a2a_grpc.protocol.wire.routes import AGENTS_PATH

if TYPE_CHECKING:
    from a2a_grpc.cards.signer import Signer

_USUAL_MODES = ("text/plain", "application/json")


class Cards:
    def __init__(
        self,
        agents: Mapping[str, Agent],
        site: Site,
        versions: tuple[str, ...],
        *,
        push: bool,
        durable: bool,
        keep_alive: float,
        signer: "Signer | None",
    ) -> None:
        self.signer = signer
        self.site, self.versions = site, versions
        self._agents, self._push, self._durable, self._keep_alive = agents, push, durable, keep_alive
        self._document = lru_cache(maxsize=CACHED_CARDS)(self._write)
        for agent in agents.values():  # so that a mistake shows now, and not to whoever first asks for the card
            try:
                build_card(agent, (), push=push)
            except (A2AError, TypeError, ValueError) as error:
                raise ConfigurationError(f"a field of agent {agent.name!r} cannot go on its card: {error}") from error

    def card(self, agent: Agent, entrance: Entrance | None = None) -> pb.AgentCard:
        return self._build(agent, self.site.addresses(entrance))

    async def extended(self, agent: Agent, call: Call, entrance: Entrance | None) -> pb.AgentCard:
        if agent.card_hook is None:
            # 1.0 keeps the error for a missing card to agents that declare one. 0.3 has no other.
            refusal = NoExtendedCard if call.version == LEGACY else UnsupportedOperation
            raise refusal("this agent has no extended card")
        if changes := await agent.card_hook(call):
            agent = agent._variant(changes)
        return self.card(agent, entrance)

    def document(self, agent: Agent, entrance: Entrance | None, *, grpc: bool, legacy_fields: bool) -> bytes:
        """The public card, as it is served. The same signatures hold with and without the 0.3 fields."""
        addresses = self.site.addresses(entrance)
        return self._document(agent, addresses if grpc else addresses._replace(grpc=""), legacy_fields)

    def _write(self, agent: Agent, addresses: Addresses, legacy_fields: bool) -> bytes:
        card = self._build(agent, addresses)
        # The JavaScript SDK loses schemes that lack their 0.3 `type` before it verifies, and then refuses the card.
        dual = legacy_fields or (card.signatures and card.security_schemes)
        return dump_json(write_card(card) if dual else to_json(card))

    def _build(self, agent: Agent, addresses: Addresses) -> pb.AgentCard:
        card = build_card(agent, self._interfaces(agent, addresses), push=self._push)
        about = "A subscription's events begin exactly where its opening Task ends."
        pings = keep_alive_params(self._keep_alive)
        card.capabilities.extensions.add(uri=EXACT_SUBSCRIPTION_EXTENSION, description=about, params=pings)
        # A retry would run again if the store forgot its key, or if the agent starts before the key is stored.
        if self._durable and not agent.defers_task:
            about = "A send that repeats an Idempotency-Key header joins the first one's task."
            params = {REPLY_HOOK_PARAM: True} if agent.reply_hook else None
            card.capabilities.extensions.add(uri=IDEMPOTENCY_EXTENSION, description=about, params=params)
        if self.signer:
            self.signer.sign(card)
        return card

    def _interfaces(self, agent: Agent, addresses: Addresses) -> Iterator[pb.AgentInterface]:
        alone, first = len(self._agents) == 1, agent.id == next(iter(self._agents))
        tenant = "" if alone else agent.id
        for binding, version in DIALECTS:
            interface = pb.AgentInterface(protocol_binding=binding, protocol_version=version)
            if binding != GRPC and addresses.http:
                path = ("/" if binding == JSONRPC else "") if alone else f"{AGENTS_PATH}/{quote(agent.id)}"
                interface.url = addresses.http + path
            elif binding == GRPC and version != LEGACY:
                interface.url, interface.tenant = addresses.grpc, tenant
            elif binding == GRPC and first:  # 0.3 has no tenant, so its calls would all reach the first agent
                interface.url = addresses.grpc
            if interface.url and version in self.versions:
                yield interface


def build_card(agent: Agent, interfaces: Iterable[pb.AgentInterface], *, push: bool) -> pb.AgentCard:
    extensions = [
        pb.AgentExtension(
            uri=each.uri, description=each.description, required=each.required, params=to_metadata(each.params)
        )
        for each in agent.extensions
    ]
    if agent.schemas:
        about = f"JSON Schemas of the skills' data. A message may name its skill in metadata.{SKILL_ID}."
        params = to_metadata({"skills": agent.schemas.published})
        extensions.append(pb.AgentExtension(uri=SCHEMAS_EXTENSION, description=about, params=params))
    declared = [(scheme, scheme.declaration) for scheme in agent.auth if scheme.declaration]
    return pb.AgentCard(
        name=agent.name,
        description=agent.description,
        version=agent.version,
        supported_interfaces=interfaces,
        provider=agent.provider and pb.AgentProvider(organization=agent.provider[0], url=agent.provider[1]),
        documentation_url=agent.documentation_url,
        icon_url=agent.icon_url,
        capabilities=pb.AgentCapabilities(
            streaming=True,
            push_notifications=push,
            extensions=extensions,
            extended_agent_card=True if agent.card_hook else None,
        ),
        security_schemes={scheme.name: declaration for scheme, declaration in declared},
        security_requirements=[{"schemes": {scheme.name: {"list": scheme.scopes}}} for scheme, _ in declared],
        default_input_modes=agent.input_modes or _USUAL_MODES,
        default_output_modes=agent.output_modes or _USUAL_MODES,
        skills=map(_skill, agent.listed_skills),
    )


def _skill(skill: Skill) -> pb.AgentSkill:
    return pb.AgentSkill(
        id=skill.id,
        name=skill.name,
        description=skill.description,
        tags=skill.tags or [skill.id],  # the protocol wants at least one
        examples=skill.examples,
        input_modes=skill.input_modes,
        output_modes=skill.output_modes,
    )

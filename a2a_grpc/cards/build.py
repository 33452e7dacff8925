"""Derives an agent's card from its description."""

from collections.abc import Iterable

from a2a_grpc import types as pb
from a2a_grpc.agent.agent import Agent, Skill
from a2a_grpc.agent.content import to_metadata
from a2a_grpc.agent.skills import SCHEMAS_EXTENSION, SKILL_ID

_USUAL_MODES = ("text/plain", "application/json")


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
        # The protocol wants at least one skill, and at least one tag on each.
        skills=map(_skill, agent.skills or [Skill(agent.name, agent.description, id=agent.id)]),
    )


def _skill(skill: Skill) -> pb.AgentSkill:
    return pb.AgentSkill(
        id=skill.id,
        name=skill.name,
        description=skill.description,
        tags=skill.tags or [skill.id],
        examples=skill.examples,
        input_modes=skill.input_modes,
        output_modes=skill.output_modes,
    )

"""A card as the JSON document that is served and signed."""

from a2a_grpc import types as pb
from a2a_grpc.protocol.wire.legacy.cards import add_legacy_fields, upgrade_card
from a2a_grpc.protocol.wire.operations import LEGACY
from a2a_grpc.protocol.wire.protojson import Json, from_json, to_json


def write_card(card: pb.AgentCard) -> Json:
    """A card that lists a 0.3 interface gets the 0.3 fields too. Any other is pure 1.0."""
    dual = any(interface.protocol_version == LEGACY for interface in card.supported_interfaces)
    return add_legacy_fields(to_json(card)) if dual else to_json(card)


def read_card(document: object) -> pb.AgentCard:
    """Takes a card of either version, or of both."""
    return from_json(upgrade_card(document), pb.AgentCard)

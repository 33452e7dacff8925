"""A card as the JSON document that is served and signed, where 0.3 fields can stand beside the 1.0 fields."""

from a2a_grpc import types as pb
from a2a_grpc.protocol.wire.legacy.content import as_object, change, each, rename
from a2a_grpc.protocol.wire.operations import LEGACY
from a2a_grpc.protocol.wire.protojson import Json, from_json, to_json

_SCHEME_TYPES = {
    "apiKeySecurityScheme": "apiKey",
    "httpAuthSecurityScheme": "http",
    "oauth2SecurityScheme": "oauth2",
    "openIdConnectSecurityScheme": "openIdConnect",
    "mtlsSecurityScheme": "mutualTLS",
}


def write_card(card: pb.AgentCard) -> Json:
    """A card that lists a 0.3 interface gets the 0.3 fields too. Any other is pure 1.0."""
    dual = any(interface.protocol_version == LEGACY for interface in card.supported_interfaces)
    return add_legacy_fields(to_json(card)) if dual else to_json(card)


def read_card(document: object) -> pb.AgentCard:
    """Takes a card of either version, or of both."""
    return from_json(upgrade_card(document), pb.AgentCard)


def add_legacy_fields(card: Json) -> Json:
    """Changes the ProtoJSON of a 1.0 card so that clients of both versions can read it."""
    interfaces = [
        {"url": interface["url"], "transport": interface["protocolBinding"]}
        for interface in card["supportedInterfaces"]
        if interface["protocolVersion"] == LEGACY
    ]
    # Some clients speak JSON-RPC to `url` whatever the card says it is.
    interfaces.sort(key=lambda interface: interface["transport"] != "JSONRPC")
    first = interfaces[0] if interfaces else {"url": "", "transport": "JSONRPC"}
    card |= {
        "protocolVersion": "0.3.0",
        "url": first["url"],
        "preferredTransport": first["transport"],
        "additionalInterfaces": interfaces,
    }
    if card["capabilities"].get("extendedAgentCard"):
        card["supportsAuthenticatedExtendedCard"] = True
    for scheme in card.get("securitySchemes", {}).values():
        for key, fields in list(scheme.items()):
            scheme |= {"type": _SCHEME_TYPES[key], **fields}
            rename(scheme, "in", "location")
    for holder in (card, *card["skills"]):
        if requirements := holder.get("securityRequirements"):
            holder["security"] = [
                {name: scopes.get("list", []) for name, scopes in requirement.get("schemes", {}).items()}
                for requirement in requirements
            ]
    return card


def as_legacy_protojson(card: Json) -> Json:
    """From a card of both versions, for gRPC. Only `security` is not in that form already."""
    for holder in (card, *card["skills"]):
        holder["security"] = holder.get("securityRequirements")
    return card


def upgrade_card(source: object) -> Json:
    """The 1.0 ProtoJSON of any card.

    One that lists supportedInterfaces is a 1.0 card, and its 0.3 fields are passed over: most signatures omit them.
    """
    card = as_object(source)
    if not (card.get("supportedInterfaces") or card.get("supported_interfaces")):
        _move_legacy_fields(card)
    # Some 1.0 cards keep the shapes of 0.3 inside these.
    change(card, "securitySchemes", lambda schemes: {k: _upgrade_scheme(v) for k, v in as_object(schemes).items()})
    change(card, "skills", each(_upgrade_requirements))
    return _upgrade_requirements(card)


def _move_legacy_fields(card: Json) -> None:
    change(card, "additionalInterfaces", each(as_object))
    main = {"url": card.get("url"), "transport": card.get("preferredTransport")}
    card["supportedInterfaces"] = interfaces = []
    for old in (main, *(card.get("additionalInterfaces") or ())):
        new = {"url": old.get("url"), "protocolBinding": old.get("transport") or "JSONRPC", "protocolVersion": LEGACY}
        if new["url"] and new not in interfaces:
            interfaces.append(new)
    if card.get("supportsAuthenticatedExtendedCard") is True:
        change(card, "capabilities", as_object)
        card["capabilities"] = {**(card.get("capabilities") or {}), "extendedAgentCard": True}
    change(card, "skills", each(as_object))
    for holder in (card, *(card.get("skills") or ())):
        rename(holder, "securityRequirements", "security")


def _upgrade_scheme(source: object) -> Json:
    scheme = as_object(source)
    if any(scheme.get(key) is not None for key in _SCHEME_TYPES):
        return scheme
    rename(scheme, "location", "in")
    if isinstance(flows := scheme.get("flows"), dict):  # 1.0 has room for one
        scheme["flows"] = dict([(name, flow) for name, flow in flows.items() if flow is not None][:1])
    return next(({key: scheme} for key, kind in _SCHEME_TYPES.items() if kind == scheme.get("type")), scheme)


def _upgrade_requirements(source: object) -> Json:
    holder = as_object(source)
    change(holder, "securityRequirements", each(_upgrade_requirement))
    return holder


def _upgrade_requirement(source: object) -> Json:
    """In 0.3 it is the bare map from schemes to scopes."""
    requirement = as_object(source)
    wrapped = "schemes" in requirement and not isinstance(requirement["schemes"], list)
    return requirement if wrapped else {"schemes": requirement}

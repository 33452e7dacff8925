"""Finds an agent's card, and chooses among its interfaces."""

import asyncio
import re
from collections.abc import Mapping
from time import monotonic
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, Union
from urllib.parse import urlsplit

from a2a_grpc import types as pb
from a2a_grpc.client.network import OWN_CHANNEL, Network, Origin
from a2a_grpc.client.remote import ClientCall, is_secret
from a2a_grpc.client.tenants import able_to_carry
from a2a_grpc.client.transports.files import SPOILS_FILES
from a2a_grpc.errors import A2AError, ConfigurationError, RemoteError, UntrustedCard
from a2a_grpc.limits import FETCH_SECONDS, REMEMBERED_CARDS, SILENT_INTERFACE_SECONDS
from a2a_grpc.protocol.wire.cards import read_card, write_card
from a2a_grpc.protocol.wire.dialects import DIALECTS, GRPC, JSONRPC, REST
from a2a_grpc.protocol.wire.failures import read_json_error, read_seconds
from a2a_grpc.protocol.wire.operations import CURRENT, VERSIONS

if TYPE_CHECKING:
    import grpc

# An address, or a card as a message or as its JSON document.
Source: TypeAlias = str | pb.AgentCard | Mapping[str, Any]
# An agent's URL, its card or the card's URL, a gRPC address, a list of replicas' addresses, or a grpc.aio channel.
Target: TypeAlias = Union[Source, list[str], tuple[str, ...], "grpc.aio.Channel"]

_BINDINGS = {
    "grpc": GRPC,
    "jsonrpc": JSONRPC,
    "json-rpc": JSONRPC,
    "rest": REST,
    "http+json": REST,
}
_CARD_FIELDS = frozenset({"name", "supportedInterfaces", "supported_interfaces", "url"})


class _Cached(NamedTuple):
    document: Any
    fresh_until: float
    validators: dict[str, str]  # the headers that ask whether it has changed


_cache: dict[object, _Cached] = {}


def forget_cards() -> None:
    _cache.clear()


def has_card(source: Source) -> bool:
    """A gRPC address has none."""
    return not isinstance(source, str) or source.lower().startswith("http")


def sources_of(target: Target) -> list[Source]:
    """One for each replica."""
    if isinstance(target, pb.AgentCard | Mapping):
        return [target]
    if not isinstance(target, str | list | tuple):
        import grpc  # slow to load, unless the caller has a channel

        if isinstance(target, grpc.aio.Channel):
            return [OWN_CHANNEL]
        kind = "a blocking channel" if isinstance(target, grpc.Channel) else f"a {type(target).__name__}"
        raise ConfigurationError(
            f"the target must be a URL or a card, a list of URLs or a grpc.aio channel, not {kind}"
        )
    addresses = [target] if isinstance(target, str) else target
    if not addresses or not all(isinstance(each, str) for each in addresses):
        raise ConfigurationError("a list of replicas must have at least one address, and nothing but addresses")
    for address in addresses:
        (Origin.parse if address == OWN_CHANNEL else Origin.of_target)(address)
    if len(set(map(has_card, addresses))) > 1:
        raise ConfigurationError("a list of replicas must have only HTTP addresses, or only gRPC ones")
    return list(dict.fromkeys(addresses))


def check_dialect(binding: str | None, version: str | None, network: Network) -> None:
    if binding and binding.lower() not in _BINDINGS:
        raise ConfigurationError(f"there is no binding {binding!r}; there are grpc, jsonrpc and rest")
    if binding and binding.lower() != "grpc" and network.shapes_channel:
        raise ConfigurationError(f"channel_options, interceptors and compression are for gRPC, not for {binding}")
    if version and version not in VERSIONS:
        known = " and ".join(map(repr, VERSIONS))
        raise ConfigurationError(f"there is no protocol version {version!r}; there are {known}")


async def find_card(target: Source, call: ClientCall, trusted: Any) -> pb.AgentCard | None:
    if isinstance(target, str):
        if not has_card(target):
            if trusted is not None:
                raise UntrustedCard("a gRPC target has no card to verify; give the agent's HTTP address or its card")
            return None
        document = await _fetch(target, call)
    elif isinstance(target, pb.AgentCard):
        if trusted is None:
            return target
        document = write_card(target)
    else:
        document = dict(target)
    if trusted is not None:
        from a2a_grpc.cards.signing import verify_card

        document = await verify_card(document, trusted)
    try:
        return read_card(document)
    except A2AError as error:
        raise RemoteError(f"the agent's card is not valid: {error}", "INVALID_AGENT_RESPONSE", sent=False) from None


async def _fetch(url: str, call: ClientCall) -> Any:
    parts = urlsplit(url)._replace(fragment="")
    path = parts.path.rstrip("/")
    urls = [parts.geturl()] if path else []
    if not path.endswith(".json"):
        current, old = (
            parts._replace(path=f"{path}/.well-known/{name}.json").geturl() for name in ("agent-card", "agent")
        )
        urls = [current, *urls, old]
    while True:
        try:
            return await _search(urls, call)
        except RemoteError as error:
            await call.back_off(error, repeatable=True, known=False)


async def _search(urls: list[str], call: ClientCall) -> Any:
    """Asks each in turn. A silent one stays asked while the next is, because a host may take long to wake."""
    asked: list[asyncio.Task[Any]] = []
    pending: set[asyncio.Task[Any]] = set()
    try:
        while (more := len(asked) < len(urls)) or pending:
            if more:
                asked.append(asyncio.create_task(_download(urls[len(asked)], call)))
                pending.add(asked[-1])
            _, pending = await asyncio.wait(pending, timeout=SILENT_INTERFACE_SECONDS, return_when="FIRST_COMPLETED")
            for download in asked:
                if download.done() and not download.exception() and _names_an_interface(download.result() or {}):
                    return download.result()
    finally:
        for download in pending:
            download.cancel()
        outcomes = await asyncio.gather(*asked, return_exceptions=True)
    absent = RemoteError(f"there is no agent card at {urls[0].partition('?')[0]}", "NOT_FOUND", sent=False)
    best = min([*filter(None, outcomes), absent], key=_rank)
    if isinstance(best, BaseException):
        raise best
    return best


def _rank(outcome: object) -> int:
    """First what the caller can mend or wait out, then a card without an interface, and then any other refusal."""
    if isinstance(outcome, RemoteError):
        return 0 if outcome.transient or outcome.reason == "UNAUTHENTICATED" else 2
    return 0 if isinstance(outcome, BaseException) else 1


async def _download(url: str, call: ClientCall) -> Any:
    """None if there is no card there. Credentials are sent only if they are asked for."""
    from a2a_grpc.client.http_session import fetch_json

    settings = call.settings
    headers = {name: value for name, value in settings.headers.items() if not is_secret(name)}
    key = (url, settings.network, *headers.items())
    cached = _cache.get(key)
    if cached and monotonic() < cached.fresh_until:
        return cached.document
    headers |= {"accept": "application/json", "a2a-version": CURRENT}
    seconds = min(call.remaining() or FETCH_SECONDS, FETCH_SECONDS)
    try:
        conditional = headers | (cached.validators if cached else {})
        response, document = await fetch_json(settings.network, "GET", url, conditional, None, seconds)
        if private := response.status in (401, 403) and call.has_credentials:
            headers |= await call.headers_with_credentials(Origin.parse(url))
            response, document = await fetch_json(settings.network, "GET", url, headers, None, seconds)
    except TimeoutError:
        call.remaining()
        raise RemoteError(f"{Origin.parse(url)} did not send its card in time", "UNAVAILABLE", sent=False) from None
    _cache.pop(key, None)
    if response.status == 304 and cached:
        document = cached.document
    elif response.status in (404, 405) or (response.status == 200 and not _is_card(document)):
        return None
    elif response.status != 200:
        raise read_json_error(document, response.status, response.headers)
    if not private:
        _remember(key, document, response.headers, cached.validators if cached and response.status == 304 else {})
    return document


def _is_card(document: object) -> bool:
    """Some hosts answer every path, with a page or with JSON of their own."""
    return isinstance(document, dict) and not _CARD_FIELDS.isdisjoint(document)


def _names_an_interface(card: Mapping[str, Any]) -> bool:
    return "supportedInterfaces" in card or "supported_interfaces" in card or {"name", "url"} <= card.keys()


def _remember(key: object, document: Any, headers: Mapping[str, str], validators: dict[str, str]) -> None:
    control = headers.get("cache-control", "").lower()
    if "no-store" in control:
        return
    seconds = 0.0
    if "no-cache" not in control:
        if life := re.search(r'\bmax-age="?([0-9]{1,9})', control):
            seconds = int(life[1]) - (read_seconds(headers.get("age", "")) or 0)
        elif "GMT" in headers.get("expires", ""):
            seconds = read_seconds(headers["expires"]) or 0
    names = {"etag": "if-none-match", "last-modified": "if-modified-since"}
    validators = validators | {asks: headers[given] for given, asks in names.items() if given in headers}
    _cache[key] = _Cached(document, monotonic() + seconds, validators)
    if len(_cache) > REMEMBERED_CARDS:
        _cache.pop(next(iter(_cache)), None)


def choose_interfaces(
    card: pb.AgentCard | None, source: str, binding: str | None, version: str | None, call: ClientCall
) -> list[pb.AgentInterface]:
    """The usable interfaces, in the order in which to try them. Their URLs all have a scheme."""
    bare = pb.AgentInterface(url=source, protocol_binding=GRPC, protocol_version=version or CURRENT)
    offered = card.supported_interfaces[:] if card else [bare]
    if call.settings.network.shapes_channel:  # another binding would pass the interceptors by
        binding = "grpc"
    secure = any(url.lower().startswith("https:") for url in (source, *(each.url for each in offered)))
    pinned = _BINDINGS.get((binding or "").lower())
    wanted = [key for key in DIALECTS if key[0] == pinned] or list(DIALECTS)
    wanted = [key for key in wanted if key[1] == (version or key[1])]
    named = not card and Origin.of_target(source).name
    normal = offered if named else [_normal(given, secure) for given in offered]
    usable = [each for each in normal if each and _dialect(each) in wanted]
    if not usable:
        listed = ", ".join(f"{each.protocol_binding} {each.protocol_version} at {each.url}" for each in offered)
        asked = " ".join(filter(None, (binding, version))) or "usable"
        complaint = f"the agent has no {asked} interface; it offers {listed[:1000] or 'none'}"
        raise RemoteError(complaint, "UNSUPPORTED_OPERATION", sent=False)
    if card and call.settings.tenant:
        usable = able_to_carry(call.settings.tenant, usable, card, source)
    usable = _private_enough(usable, source, call)
    # A binding's first 1.0 interface takes the place of any 0.3 one before it, and those that spoil files go last.
    first_current = {each.protocol_binding: each for each in reversed(usable) if each.protocol_version == CURRENT}
    ordered = []
    for each in sorted(usable, key=lambda each: _dialect(each) in SPOILS_FILES):
        ordered += [first_current.get(each.protocol_binding, each), each]
    chosen: dict[tuple[str, str], pb.AgentInterface] = {}
    for each in ordered:
        chosen.setdefault((each.protocol_binding, each.url), each)  # a twin at a dead address is dead too
    return list(chosen.values())


def _private_enough(interfaces: list[pb.AgentInterface], source: str, call: ClientCall) -> list[pb.AgentInterface]:
    network = call.settings.network
    if source.lower().startswith("https:") and not network.allow_cleartext:
        if secure := [each for each in interfaces if Origin.parse(each.url).secure]:
            return secure
        raise ConfigurationError(
            f"the card came over https, but calls would go to {Origin.parse(interfaces[0].url)} in clear text; "
            "have the agent name an address with TLS, or allow that with allow_cleartext"
        )
    if call.has_credentials:  # if none is private, the first call says so
        return [each for each in interfaces if network.is_private(Origin.of_target(each.url))] or interfaces
    return interfaces


def _dialect(interface: pb.AgentInterface) -> tuple[str, str]:
    return interface.protocol_binding, interface.protocol_version


def _normal(given: pb.AgentInterface, secure: bool) -> pb.AgentInterface | None:
    """A bare HOST:PORT does not say whether it has TLS. It is taken to, if the agent uses https anywhere."""
    url, binding = given.url.removeprefix("dns:///"), given.protocol_binding.upper()
    on_grpc = binding == GRPC
    if on_grpc and "://" not in url:
        url = f"{'grpcs' if secure or url.endswith(':443') or ':' not in url else 'grpc'}://{url}"
    try:
        Origin.parse(url)
    except ConfigurationError:
        return None
    if urlsplit(url).path.strip("/") if on_grpc else not url.lower().startswith("http"):
        return None
    version = ".".join(given.protocol_version.split(".")[:2]) or CURRENT
    return pb.AgentInterface(url=url, protocol_binding=binding, protocol_version=version, tenant=given.tenant)

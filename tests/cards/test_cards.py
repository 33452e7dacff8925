"""Signed and extended cards, as a server gives them."""

import json

import aiohttp
import pytest
from a2a.types import AgentCard
from a2a.utils.signing import create_signature_verifier
from google.protobuf.json_format import ParseDict

import a2a_grpc
from a2a_grpc import Agent, ApiKey, Extension, PermissionDenied, Server, Skill, UntrustedCard, verify_card
from a2a_grpc.auth.jose import public_set
from a2a_grpc.errors import ConfigurationError
from tests.support.authority import Authority
from tests.support.callers import GrpcCaller
from tests.support.guarded import ALICE, BOB, KEYS, awkward, guarded
from tests.support.keys import key
from tests.support.tasks import refused

CARD, KEY_SET = "/.well-known/agent-card.json", "/.well-known/jwks.json"


async def fetch(server, path, **headers):
    async with aiohttp.request("GET", server.http_url + path, headers=headers) as response:
        return await response.json() if response.ok else response.status


async def test_the_served_card_verifies_with_the_served_keys(serve):
    coming = key("ES256", "next").as_dict()
    server = await serve(awkward(), signing_keys=[key(), key("EdDSA"), coming])
    card, keys = await fetch(server, CARD), await fetch(server, KEY_SET)
    assert [each["kid"] for each in keys["keys"]] == [key().kid, key("EdDSA").kid, coming["kid"]]
    assert not any("d" in each for each in keys["keys"])
    assert card == await fetch(server, CARD)
    for trusted in (server.http_url + KEY_SET, key(), key("EdDSA")):
        assert (await verify_card(card, trusted))["url"] == card["url"]
    with pytest.raises(UntrustedCard):
        await verify_card(card, coming)
    verify = create_signature_verifier(lambda *_: key().as_pem(), ["ES256"])
    verify(ParseDict(card, AgentCard(), ignore_unknown_fields=True))


@pytest.mark.parametrize("signed", [False, True])
async def test_a_caller_who_names_1_0_gets_no_legacy_fields(serve, signed):
    server = await serve(guarded() if signed else awkward(), signing_keys=[key()] if signed else [])
    cards, tags = {}, {}
    for version in ("", "0.3", "99.0", "1.0", "1.0.1"):
        async with aiohttp.request("GET", server.http_url + CARD, headers={"A2A-Version": version}) as response:
            assert response.headers["Vary"] == "A2A-Version"
            cards[version], tags[version] = await response.json(), response.headers["ETag"]
    dual, pure = cards[""], cards["1.0"]
    assert cards["0.3"] == cards["99.0"] == dual and dual["protocolVersion"] == "0.3.0"
    assert cards["1.0.1"] == pure and tags["1.0"] != tags[""]
    assert ParseDict(pure, AgentCard()) == ParseDict(dual, AgentCard(), ignore_unknown_fields=True)
    if signed:
        assert await verify_card(pure, key()) == {name: pure[name] for name in pure if name != "signatures"}
        create_signature_verifier(lambda *_: key().as_pem(), ["ES256"])(ParseDict(pure, AgentCard()))


async def test_a_signed_card_with_schemes_keeps_the_fields_that_javascript_needs_to_verify_it(serve):
    server = await serve(awkward(), signing_keys=[key()])
    assert await fetch(server, CARD, **{"A2A-Version": "1.0"}) == await fetch(server, CARD)


async def test_a_caller_cannot_get_their_own_host_signed(serve):
    server = await serve(guarded(), signing_keys=[key()], trusted_proxies=["127.0.0.1"])
    card = await fetch(server, CARD, **{"Host": "theirs.localhost", "X-Forwarded-Host": "theirs.example"})
    assert card == await fetch(server, CARD) and "theirs" not in str(card)


async def test_without_keys_nothing_is_signed_or_published(serve):
    server = await serve(guarded())
    assert "signatures" not in await fetch(server, CARD) and await fetch(server, KEY_SET) == 404


def test_keys_that_cannot_sign_are_refused_at_once():
    for keys, complaint in [
        ([key().as_pem()], "no private key"),
        ([key().as_dict(private=True, alg="RS256")], "cannot sign with RS256"),
        ([key(), key("EdDSA").as_dict(private=True, kid=key().kid)], "same id"),
        ([key("ES256", str(number)) for number in range(11)], "at most 10"),
    ]:
        with pytest.raises(ConfigurationError, match=complaint):
            Server(guarded(), store="memory", signing_keys=keys)


@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        *(
            (lambda name=name: Skill("A", "", **{name: "image/*"}), f"{name} takes a list of str")
            for name in ("tags", "examples", "input_modes", "output_modes")
        ),
        (lambda: guarded(input_modes="image/*"), "input_modes takes a list of str"),
        (lambda: guarded(skills=Skill("A", "")), "a list of Skill"),
        (lambda: guarded(extensions=["urn:x"]), "a list of Extension"),
        (lambda: guarded(provider="Acme"), "a pair"),
        (lambda: guarded(skills=[Skill("C++", ""), Skill("C#", "")]), "'C#' needs an id"),
        (lambda: guarded(skills=[Skill("🎭", "")]), "needs an id"),
        (lambda: Server(guarded(version=2), store="memory"), "cannot go on its card"),
        (lambda: Server(guarded(extensions=[Extension("urn:x", params={"a": {1}})]), store="memory"), "a: is a set"),
    ],
)
def test_a_mistake_in_the_description_shows_before_any_call(make, complaint):
    with pytest.raises(ConfigurationError, match=complaint):
        make()


@pytest.mark.parametrize("hook", ["handler", "reply", "scope", "extended_card"])
def test_a_second_hook_does_not_replace_the_first(hook):
    register = getattr(Agent("A", ""), hook)
    register(print)
    with pytest.raises(ConfigurationError, match="already has"):
        register(repr)


async def test_a_client_never_acts_on_a_changed_address(serve):
    real, decoy = await serve(guarded(name="Real"), signing_keys=[key()]), guarded(name="Decoy")
    seen = []
    decoy.scope(seen.append)
    decoy, card = await serve(decoy), await fetch(real, CARD)

    legacy_only = card | {
        "url": decoy.http_url,
        "additionalInterfaces": [{"url": decoy.http_url, "transport": "JSONRPC"}],
    }
    async with a2a_grpc.connect(legacy_only, verify=key(), binding="jsonrpc", version="0.3") as client:
        assert (await client.send("hi")).text == "nobody"
    moved = json.loads(json.dumps(card).replace(real.grpc_address, decoy.grpc_address))
    for changed in (moved, legacy_only | {"supportedInterfaces": []}, moved | {"signatures": []}):
        with pytest.raises(UntrustedCard):
            await a2a_grpc.connect(changed, verify=key())
    assert not seen
    async with a2a_grpc.connect(moved) as careless:
        await careless.send("hi")
    assert seen


async def test_workers_serve_signed_cards_over_mutual_tls(spawn, sqlite_url, tmp_path):
    ca = Authority(tmp_path)
    (cert, private), (our_cert, our_key) = ca.server(), ca.issue("a", "spiffe://prod/a")
    (path := tmp_path / "signing.pem").write_bytes(key().as_pem(private=True))
    options = ["--tls-cert", cert, "--tls-key", private, "--tls-client-ca", ca.path, "--signing-key", path]
    server = await spawn("tests.support.guarded:by_certificate", "--store", sqlite_url, "--workers", "2", *options)
    for binding in ("grpc", "jsonrpc", "rest"):
        trust = {"ca": ca.path, "cert": our_cert, "key": our_key, "verify": public_set([key()])}
        async with a2a_grpc.connect(server.http_url, binding=binding, **trust) as client:
            assert (await client.send("hi")).text == "mtls/spiffe://prod/a"
    server.process.terminate()
    assert await server.wait() == 0


@pytest.fixture
def shop():
    agent = guarded(ApiKey(KEYS), skills=[Skill("Browse", "For all")])

    @agent.extended_card
    def card(call):
        if call.tenant == "closed":
            raise PermissionDenied("no such customer")
        if call.principal.id == "alice":
            return {"skills": [*agent.skills, Skill("Refund", "For staff")], "description": f"Desk {call.tenant}"}
        return None

    return agent


def skills(card):
    return [skill["id"] for skill in card["skills"]]


async def test_each_caller_gets_their_own_extended_card(serve, connect, shop):
    server = await serve(shop)
    caller = connect(server)
    for headers, expected in [(ALICE, ["browse", "refund"]), (BOB, ["browse"]), (ALICE, ["browse", "refund"])]:
        assert skills(await caller.call("GetExtendedAgentCard", {}, headers)) == expected
    public = await fetch(server, CARD, **ALICE)
    assert skills(public) == ["browse"] and public["capabilities"]["extendedAgentCard"]


async def test_an_extended_card_differs_by_tenant_and_is_signed(serve, stack, shop):
    caller = stack.push_async_exit(GrpcCaller(await serve(shop, signing_keys=[key()])))
    for tenant in ("north", "south"):
        card = await verify_card(await caller.call("GetExtendedAgentCard", {"tenant": tenant}, ALICE), key())
        assert card["description"] == f"Desk {tenant}" and card["capabilities"]["extendedAgentCard"]
    with refused("PERMISSION_DENIED"):
        await caller.call("GetExtendedAgentCard", {"tenant": "closed"}, ALICE)


async def test_an_agent_without_the_hook_has_no_extended_card(serve, connect):
    caller = connect(await serve(guarded()))
    with refused({"1.0": "UNSUPPORTED_OPERATION", "0.3": "EXTENDED_AGENT_CARD_NOT_CONFIGURED"}[caller.version]):
        await caller.call("GetExtendedAgentCard", {})

import copy
import json
from base64 import urlsafe_b64decode, urlsafe_b64encode

import pytest
from a2a.types import AgentCard
from a2a.utils.signing import create_agent_card_signer, create_signature_verifier
from google.protobuf.json_format import MessageToDict, ParseDict
from joserfc.jwk import OctKey, RSAKey

from a2a_grpc.auth.jose import public_set, read_keys
from a2a_grpc.cards.signing import UntrustedCard, sign_card, verify_card
from a2a_grpc.errors import ConfigurationError
from a2a_grpc.protocol.wire.cards import read_card
from tests.support.cards import ALGORITHMS, CARD
from tests.support.keys import key, signed_as


def moved(card):
    card = copy.deepcopy(card)
    card["supportedInterfaces"][0]["url"] = "https://elsewhere.example/"
    return card


@pytest.mark.filterwarnings("error::joserfc.errors.SecurityWarning")
@pytest.mark.parametrize("algorithm", ALGORITHMS)
async def test_a_signed_card_verifies_whole_until_it_is_changed(algorithm):
    signed, trusted = sign_card(CARD, [key(algorithm)]), public_set([key(algorithm)])
    assert len(signed["signatures"]) == 3
    assert (await verify_card(signed, trusted))["url"] == CARD["url"]
    with pytest.raises(UntrustedCard, match="was changed"):
        await verify_card(moved(signed), trusted)


async def test_a_changed_field_that_only_the_whole_document_covers_is_dropped():
    signed = sign_card(CARD, [key()]) | {"url": "https://elsewhere.example/", "additionalInterfaces": [{"url": "x"}]}
    covered = await verify_card(signed, key())
    assert "url" not in covered and "additionalInterfaces" not in covered
    assert covered["supportedInterfaces"] == CARD["supportedInterfaces"]


async def test_the_payload_of_the_specifications_example():
    capabilities = {"streaming": False, "pushNotifications": False}
    required = {"version": "", "supportedInterfaces": [], "defaultInputModes": [], "defaultOutputModes": []}
    canonical = {"name": "A", "description": "", "capabilities": capabilities, "skills": [], **required}
    served = signed_as(canonical, {"alg": "ES256", "kid": key().kid}, key())
    served["capabilities"] = {**capabilities, "extensions": []}
    assert await verify_card(served, key()) == canonical


@pytest.mark.parametrize("algorithm", ALGORITHMS)
async def test_cards_verify_both_ways_with_the_python_sdk(algorithm):
    public, private = key(algorithm).as_pem(), key(algorithm).as_pem(private=True)
    verify = create_signature_verifier(lambda *_: public, [algorithm])
    verify(ParseDict(sign_card(CARD, [key(algorithm)]), AgentCard(), ignore_unknown_fields=True))

    sign = create_agent_card_signer(private, {"alg": algorithm, "kid": "theirs", "typ": "JOSE"})
    theirs = MessageToDict(sign(ParseDict(CARD, AgentCard(), ignore_unknown_fields=True)))
    assert (await verify_card(theirs, public))["name"] == CARD["name"]
    with pytest.raises(UntrustedCard):
        await verify_card(moved(theirs), public)


async def test_either_key_of_a_rotation_verifies_and_no_other():
    signed = sign_card(CARD, [key(), key("EdDSA")])
    for trusted in (key(), key("EdDSA")):
        assert (await verify_card(signed, trusted))["name"] == CARD["name"]
    with pytest.raises(UntrustedCard, match="not signed by a trusted key"):
        await verify_card(signed, key("RS256"))
    with pytest.raises(UntrustedCard, match="made with RS256"):
        await verify_card(signed, key(), algorithms=["RS256"])


async def test_a_provider_is_asked_once_and_decides_about_jku():
    header = {"alg": "ES256", "kid": key().kid, "jku": "https://poet.example/keys"}
    asked, signed = [], signed_as({"name": "A", "url": "https://poet.example/"}, header, key())

    async def provider(kid, jku):
        asked.append((kid, jku))

    with pytest.raises(UntrustedCard, match="trusted key"):
        await verify_card(signed, provider)
    assert asked == [(key().kid, "https://poet.example/keys")]
    assert await verify_card(signed, lambda kid, jku: key().as_pem())


@pytest.mark.parametrize(
    "signatures",
    [None, [], "x", [None], [{}], [{"protected": 1, "signature": []}], [{"protected": "WyJhbGciXQ", "signature": ""}]],
)
async def test_a_card_with_no_usable_signature_is_refused(signatures):
    with pytest.raises(UntrustedCard):
        await verify_card({**CARD, "signatures": signatures}, key())


@pytest.mark.filterwarnings("ignore::joserfc.errors.SecurityWarning")
async def test_none_and_hmac_are_never_accepted():
    card, public = {"name": "A"}, key("RS256").as_pem()
    none = {"protected": urlsafe_b64encode(b'{"alg":"none"}').rstrip(b"=").decode(), "signature": ""}
    for forged in ({**card, "signatures": [none]}, signed_as(card, {"alg": "HS256"}, OctKey(public, public))):
        with pytest.raises(UntrustedCard, match="no well-formed signature"):
            await verify_card(forged, public)
    for algorithms in (["none"], ["HS256"], [], "ES256"):
        with pytest.raises(ConfigurationError):
            await verify_card(card, public, algorithms=algorithms)


def test_the_header_is_what_peers_need():
    protected = sign_card(CARD, [key()])["signatures"][0]["protected"]
    assert json.loads(urlsafe_b64decode(protected + "==")) == {"alg": "ES256", "typ": "JOSE", "kid": key().kid}


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("form", ["pem", "jwk", "set"])
def test_key_files_are_read_with_a_bom_and_crlf(tmp_path, algorithm, form):
    jwk = key(algorithm).as_dict(private=True)
    text = {"pem": key(algorithm).as_pem(private=True).decode(), "jwk": json.dumps(jwk, indent=1)}
    text["set"] = json.dumps({"keys": [{"kty": "oct", "k": "c2VjcmV0c2VjcmV0c2VjcmV0"}, jwk]}, indent=1)
    (path := tmp_path / "key").write_text(text[form], encoding="utf-8-sig", newline="\r\n")
    [read] = read_keys(path)
    assert read.is_private and read.thumbprint() == key(algorithm).thumbprint()
    assert "d" not in public_set([read])["keys"][0]


def test_a_key_given_as_text_may_have_a_preamble():
    for text in (
        "Bag Attributes\n" + key().as_pem(private=True).decode(),
        "\ufeff" + json.dumps(key().as_dict(private=True)),
    ):
        assert [each.thumbprint() for each in read_keys(text)] == [key().thumbprint()]


@pytest.mark.filterwarnings("ignore::joserfc.errors.SecurityWarning")
def test_bad_keys_are_refused_without_being_quoted(tmp_path):
    for source, complaint in [
        (tmp_path / "absent", "No such file"),
        (b"", "neither starts with"),
        ("subject=secret\n-----BEGIN PRIVATE KEY-----\nsecret", "without a passphrase"),
        ('[{"d": "secret"}]', "neither starts with"),
        ({"kty": "EC", "d": "secret"}, "not a valid JWK"),
        (b'{"d": "secret', "not valid JSON"),
        (key().as_pem(private=True, password="secret"), "without a passphrase"),
        (key().as_der(private=True), "not UTF-8"),
        ({"kty": "oct", "k": "secretsecretsecretsecret"}, "not an EC, RSA or Ed25519"),
        ({"keys": []}, "no valid"),
        (RSAKey.generate_key(1024), "under 2048 bits"),
    ]:
        with pytest.raises(ConfigurationError, match=complaint) as caught:
            read_keys(source)
        assert "secret" not in str(caught.value)


async def test_a_huge_number_may_be_written_as_javascript_does():
    signed = sign_card(CARD, [key()])
    signed["signatures"] = signed["signatures"][:1]
    rewritten = json.loads(json.dumps(signed).replace(str(2**60), "1152921504606847000"))
    assert rewritten != signed
    assert read_card(await verify_card(rewritten, key())).name == CARD["name"]

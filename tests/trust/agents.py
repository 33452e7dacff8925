from a2a_grpc import ApiKey, Basic, Extension, MutualTls, OAuth2, OpenIdConnect, Sidecar, Skill
from tests.trust.keys import key
from tests.trust.support import KEYS, guarded

# For `a2a-grpc serve`.
anonymous = guarded()
by_certificate = guarded(MutualTls())


def awkward():
    """Its card has all that signers disagree on: non-ASCII text, empty values, numbers and every kind of scheme."""
    issuer, tokens = "https://id.example", {"audience": "poet", "keys": key()}
    return guarded(
        ApiKey(KEYS),
        Basic({"alice": "word"}),
        OAuth2(issuer, token_url=f"{issuer}/token", **tokens),
        OpenIdConnect(issuer, scopes=["a2a"], **tokens),
        Sidecar("127.0.0.6"),
        name="Poète 詩人 🎭",
        id="poet",
        skills=[Skill("Rhyme", "", input_schema={"properties": {"any": {}}, "required": []}), Skill("Chat", "\u2028")],
        extensions=[Extension("urn:x", params={"😀": 0, "\ufb33": [0.5, 1e21, 12345678901234567000, "", None, False]})],
    )

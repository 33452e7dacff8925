"""Signed cards, both ways, with the JavaScript SDK and Mastra. The Python SDK is in tests/cards."""

import json

import pytest

from a2a_grpc import UntrustedCard, verify_card
from a2a_grpc.auth.jose import public_set
from a2a_grpc.protocol.wire.cards import read_card
from tests.support.cards import ALGORITHMS, CARD
from tests.support.guarded import awkward
from tests.support.keys import key


async def verdicts(node, server, keys):
    return await node.json("signing/verify.mjs", stdin=json.dumps({"url": server.http_url, "agent": "poet", **keys}))


@pytest.mark.parametrize("algorithm", ALGORITHMS)
async def test_our_cards_verify_in_theirs(serve, node, algorithm):
    server = await serve(awkward(), signing_keys=[key(algorithm)])
    assert await verdicts(node, server, public_set([key(algorithm)])) == dict.fromkeys(
        ["fetched", "resolved", "mastra"], "ok"
    )


async def test_they_refuse_a_card_from_another_key(serve, node):
    keys = public_set([key("ES256", "other")])
    keys["keys"][0]["kid"] = key().kid
    assert "ok" not in (await verdicts(node, await serve(awkward(), signing_keys=[key()]), keys)).values()


async def test_their_cards_verify_in_ours(node):
    keys = [key(algorithm) for algorithm in ALGORITHMS]
    given = {"card": CARD, "keys": [each.as_dict(private=True) for each in keys]}
    cards = await node.json("signing/sign.mjs", stdin=json.dumps(given))
    assert len(cards) == 10
    for name, card in cards.items():
        covered = read_card(await verify_card(card, public_set(keys)))
        assert {each.url for each in covered.supported_interfaces} == {"https://poet.example/"}, name
        assert CARD["name"] in (covered.name, covered.description), name
        with pytest.raises(UntrustedCard):
            await verify_card(json.loads(json.dumps(card).replace("poet.example", "else.example")), public_set(keys))

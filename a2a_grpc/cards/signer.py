"""A server's keys for signing cards."""

from functools import lru_cache

import orjson

from a2a_grpc import types as pb
from a2a_grpc.auth.jose import KeySource, public_set, read_keys
from a2a_grpc.cards.signing import sign_card
from a2a_grpc.errors import ConfigurationError
from a2a_grpc.limits import MAX_CARD_SIGNATURES
from a2a_grpc.protocol.wire.cards import write_card

_MOST_KEYS = MAX_CARD_SIGNATURES // 3  # each signs up to three payloads


class Signer:
    """Private keys sign. Public ones, such as the next of a rotation, are only published."""

    def __init__(self, source: KeySource) -> None:
        self._keys = keys = read_keys(source)
        if not any(key.is_private for key in keys):
            raise ConfigurationError("there is no private key among the signing keys; `a2a-grpc keygen` makes one")
        if len(keys) > _MOST_KEYS:
            raise ConfigurationError(f"there can be at most {_MOST_KEYS} signing keys")
        published = public_set(keys)
        if len({key["kid"] for key in published["keys"]}) < len(keys):
            raise ConfigurationError("two signing keys have the same id")
        sign_card({}, keys)  # a key that cannot sign fails now, and not at the first request
        self.key_set = orjson.dumps(published)
        self._signatures = lru_cache(maxsize=64)(self._sign)  # RSA takes milliseconds

    def sign(self, card: pb.AgentCard) -> None:
        card.MergeFrom(self._signatures(card.SerializeToString(deterministic=True)))

    def _sign(self, card: bytes) -> pb.AgentCard:
        return pb.AgentCard(signatures=sign_card(write_card(pb.AgentCard.FromString(card)), self._keys)["signatures"])

from functools import cache

import rfc8785
from joserfc import jws

from a2a_grpc.auth.jose import generate_key


def key(algorithm="ES256", name=""):
    """The same key for the same arguments, because RSA keys are slow to make."""
    return _key(algorithm, name)


@cache
def _key(algorithm, name):
    return generate_key(algorithm)


def signed_as(card, header, signing_key):
    protected, _, signature = jws.serialize_compact(header, rfc8785.dumps(card), signing_key).split(".")
    return {**card, "signatures": [{"protected": protected, "signature": signature}]}

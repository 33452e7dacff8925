from functools import cache

from a2a_grpc.auth.jose import generate_key


def key(algorithm="ES256", name=""):
    """The same key for the same arguments, because RSA keys are slow to make."""
    return _key(algorithm, name)


@cache
def _key(algorithm, name):
    return generate_key(algorithm)

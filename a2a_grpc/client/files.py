"""Files that the user names."""

from collections.abc import Iterator
from contextlib import contextmanager

from a2a_grpc.errors import ConfigurationError


@contextmanager
def file_errors(verb: str, path: object) -> Iterator[None]:
    """Words an OSError as "cannot VERB PATH", with its cause."""
    try:
        yield
    except OSError as error:
        raise ConfigurationError(f"cannot {verb} {path}: {error.strerror}") from None

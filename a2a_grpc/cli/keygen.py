"""`a2a-grpc keygen`."""

import json
import os
from pathlib import Path
from typing import Annotated

import typer

from a2a_grpc.errors import ConfigurationError


def keygen(
    path: Annotated[Path, typer.Argument(metavar="FILE", help="A new file for the private key.", readable=False)],
    algorithm: Annotated[str, typer.Option("--alg", help="ES256, RS256, PS256 or EdDSA.")] = "ES256",
) -> None:
    """Make a key for signing cards. The private key goes to FILE, and the public JWK Set is printed."""
    from a2a_grpc.auth.jose import generate_key, public_set

    key = generate_key(algorithm)
    try:
        with open(path, "x", encoding="utf-8", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            print(json.dumps(key.as_dict(private=True), indent=2), file=file)
    except FileExistsError:
        raise ConfigurationError(f"{path} exists, and a key is never written over anything") from None
    except OSError as error:
        raise ConfigurationError(f"cannot write {path}: {error.strerror}") from None
    print(json.dumps(public_set([key]), indent=2))

"""`a2a-grpc keygen`."""

import json
import os
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from a2a_grpc.errors import ConfigurationError, file_errors


def keygen(
    path: Annotated[Path, typer.Argument(metavar="FILE", help="A new file for the private key.", readable=False)],
    algorithm: Annotated[str, typer.Option("--alg", help="ES256, RS256, PS256 or EdDSA.")] = "ES256",
) -> None:
    """Make a key for signing cards. The private key goes to FILE, and the public JWK Set is printed."""
    from a2a_grpc.auth.jose import generate_key, public_set

    key = generate_key(algorithm)
    if os.path.lexists(path):
        raise ConfigurationError(f"{path} exists, and a key is never written over anything")
    with file_errors("write", path), open(path, "x", encoding="utf-8", opener=partial(os.open, mode=0o600)) as file:
        print(json.dumps(key.as_dict(private=True), indent=2), file=file)
    print(json.dumps(public_set([key]), indent=2))

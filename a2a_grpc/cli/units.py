"""Sizes and durations as people write them."""

import re

import typer

from a2a_grpc.limits import DAY, KIB, MIB

_SECONDS = {"": 1, "ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": DAY}
_BYTES = {"": 1, "kib": KIB, "mib": MIB, "gib": 1024 * MIB}


def _quantity(text: object, units: dict[str, float] | dict[str, int], examples: str) -> float:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([a-z]*)", str(text).strip().lower())
    if not match or match[2] not in units:
        raise typer.BadParameter(f"{text!r} is not like {examples}")
    return float(match[1]) * units[match[2]]


def seconds(text: object) -> float:
    return _quantity(text, _SECONDS, "30s, 15m, 12h or 7d")


def size(text: object) -> int:
    return int(_quantity(text, _BYTES, "4096, 512KiB or 16MiB"))

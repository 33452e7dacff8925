"""Sizes and durations as people write them."""

import re

import typer

from a2a_grpc.limits import DAY, KIB, MIB

_SECONDS = {"": 1, "ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": DAY}
_BYTES = {"": 1, "KiB": KIB, "MiB": MIB, "GiB": 1024 * MIB}


def _quantity(text: object, units: dict[str, float] | dict[str, int], examples: str) -> float:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([a-z]*)", str(text).strip().lower())
    factors = {unit.lower(): factor for unit, factor in units.items()}
    if not match or match[2] not in factors:
        raise typer.BadParameter(f"{text!r} is not like {examples}")
    return float(match[1]) * factors[match[2]]


def seconds(text: object) -> float:
    return _quantity(text, _SECONDS, "30s, 15m, 12h or 7d")


def size(text: object) -> int:
    return int(_quantity(text, _BYTES, "4096, 512KiB or 16MiB"))


def _text(quantity: float, units: dict[str, float] | dict[str, int]) -> str:
    """In the largest unit that it is a whole number of."""
    unit = next((unit for unit in reversed(units) if (quantity / units[unit]).is_integer()), "")
    return f"{quantity / units[unit]:.15g}{unit}"


def time_text(quantity: float) -> str:
    return _text(quantity, _SECONDS)


def size_text(quantity: float) -> str:
    return _text(quantity, _BYTES)

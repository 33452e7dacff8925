"""Sizes and durations as people write them."""

import re
from datetime import datetime

import typer

from a2a_grpc.limits import DAY, KIB, MIB

_SECONDS = {"": 1, "ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": DAY}
_BYTES = {"": 1, "KiB": KIB, "MiB": MIB, "GiB": 1024 * MIB}


def _quantity(text: object, units: dict[str, float] | dict[str, int], examples: str) -> float:
    match = re.fullmatch(r"(\d*\.?\d+) ?([a-z]*)", str(text).strip().lower())
    factors = {unit.lower(): factor for unit, factor in units.items()}
    if not match or match[2] not in factors:
        raise typer.BadParameter(f"{text!r} is not like {examples}")
    return float(match[1]) * factors[match[2]]


def seconds(text: object) -> float:
    return _quantity(text, _SECONDS, "50ms, 30s, 15m, 12h or 7d")


def size(text: object) -> int:
    return int(_quantity(text, _BYTES, "4096, 512KiB or 16MiB"))


def moment(text: str) -> float:
    """Seconds since 1970."""
    try:
        if re.fullmatch(r"\d{10}(\.\d+)?", text):
            return float(text)
        if (time := datetime.fromisoformat(text)).tzinfo:  # machines may be in different zones
            return time.timestamp()
    except ValueError:
        pass
    raise typer.BadParameter(f"{text!r} is not a time with its zone, like 2030-01-31T14:00:00Z, or seconds since 1970")


def loads(texts: list[str], steps: int, option: str) -> list[float]:
    """Each text is like 100, or 100,200,400, or 100..1000, which stands for `steps` evenly spaced numbers."""
    numbers = []
    for text in (each for listed in texts for each in listed.split(",")):
        try:
            low, high = map(float, text.split("..") if ".." in text else (text, text))
        except ValueError:
            low = high = 0
        if not 0 < low <= high < float("inf") or (option == "--concurrency" and (low % 1 or high % 1)):
            raise typer.BadParameter(f"{text!r} is not like 100, 100,200,400 or 100..1000", param_hint=option)
        numbers += [low + (high - low) * step / (steps - 1) for step in range(steps)]
    return sorted({round(each) if option == "--concurrency" else float(f"{each:.9g}") for each in numbers})


def _text(quantity: float, units: dict[str, float] | dict[str, int]) -> str:
    """In the largest unit that it is a whole number of."""
    unit = next((unit for unit in reversed(units) if (quantity / units[unit]).is_integer()), "")
    return f"{quantity / units[unit]:.15g}{unit}"


def time_text(quantity: float) -> str:
    return _text(quantity, _SECONDS)


def size_text(quantity: float) -> str:
    return _text(quantity, _BYTES)

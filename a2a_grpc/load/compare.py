"""Judges a run against an earlier one."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import orjson

from a2a_grpc.errors import ConfigurationError
from a2a_grpc.load.plan import read_file
from a2a_grpc.load.report import TIMINGS

_ERRORS = "Errors, %"
_THROUGHPUT = "Calls a second"


class SavedRun(NamedTuple):
    load: dict[str, object]
    figures: dict[str, float]
    generator_limited: bool


@dataclass(frozen=True)
class Thresholds:
    throughput_drop: float  # these three are percentages
    latency_rise: float
    errors: float
    noise_ms: float  # a timing that rises by no more than this passes


class Change(NamedTuple):
    name: str
    before: float
    after: float | None  # None if the later run has no such figure
    passed: bool


def read_run(path: Path) -> SavedRun:
    try:
        report = orjson.loads(read_file(path))
        figures = {_THROUGHPUT: report["calls_per_second"], _ERRORS: report["error_percent"]}
        for name, label in TIMINGS.items():
            if name in report["timings"]:
                figures |= {f"{label} {rank}, ms": report["timings"][name][rank] for rank in ("p50", "p99")}
        numbers = {name: value + 0.0 for name, value in figures.items()}
        return SavedRun(dict(report["load"]), numbers, bool(report["generator"]["limited"]))
    except (ValueError, LookupError, TypeError):
        raise ConfigurationError(f"{path} is not a result from `a2a-grpc bench --save`") from None


def compare(before: SavedRun, after: SavedRun, limits: Thresholds) -> list[Change]:
    for name, value in before.load.items():
        if value != after.load.get(name):
            raise ConfigurationError(
                f"the runs had different loads: {name!a} was {value!a}, then {after.load.get(name)!a}"
            )
    if not before.figures[_THROUGHPUT]:
        raise ConfigurationError("no call succeeded in the baseline, so anything would pass")
    return [
        Change(name, old, new := after.figures.get(name), new is not None and _within(name, old, new, limits))
        for name, old in before.figures.items()
    ]


def _within(name: str, old: float, new: float, limits: Thresholds) -> bool:
    if name == _ERRORS:
        return new <= limits.errors
    if name == _THROUGHPUT:
        return new >= old * (1 - limits.throughput_drop / 100)
    return new <= max(old * (1 + limits.latency_rise / 100), old + limits.noise_ms)

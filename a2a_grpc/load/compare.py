"""Judges a run against an earlier one."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import sqrt
from typing import NamedTuple

from a2a_grpc.errors import ConfigurationError
from a2a_grpc.load.capacity import steps_of
from a2a_grpc.load.objectives import number
from a2a_grpc.load.report import TIMINGS, TOO_SHORT, Report, is_disturbed, measured_nothing, percentile
from a2a_grpc.load.saved import workload
from a2a_grpc.load.text import pace


@dataclass(frozen=True)
class Thresholds:
    throughput_drop: float  # these three are percentages
    latency_rise: float
    errors: float
    noise_ms: float  # a timing that rises by no more than this passes


class Change(NamedTuple):
    name: str
    before: float | None  # None if the run has no such figure, or too few samples for it
    after: float | None
    passed: bool | None  # None if it cannot be judged

    def cells(self) -> list[str]:
        old, new = self.before, self.after
        change = f"{new / old - 1:+.1%}" if old and new is not None else ""
        verdict = {True: "ok", False: "FAILED", None: "too few samples"}[self.passed]
        return ["none" if new is None else number(new), change, verdict]


def differences(before: Report, after: Report) -> list[str]:
    old, new = workload(before), workload(after)
    names = [name for name in old if old[name] != new.get(name)]
    known = [name for name in names if name != "payloads" or (old[name] and new[name])]
    return [f"{name} was {old[name]!a}, then {new.get(name)!a}" for name in known]


def doubts(name: str, before: Report, run: Report) -> Iterator[str]:
    if any(step["generator"]["limited"] for step in steps_of(run)):
        yield f"The generator was the limit in {name}, which can hide a change in the agent."
    elif any(map(is_disturbed, steps_of(run))):
        yield f"The generator's timers were late in {name}, which can hide a change in the agent."
    if not run["load"]["payloads"]:
        yield f"{name} is from a version that did not record its payloads, so they may differ."
    for setting in ("warmup", "duration", "timeout"):
        if before["ids"] and run["ids"] and before[setting] != run[setting]:  # the first release kept too little
            yield f"The {setting} was {before[setting]:g} s in the first run, and {run[setting]:g} s in {name}."
    if measured_nothing(run):
        yield f"{name} measured nothing. {TOO_SHORT}"
    elif not run["passed"]:
        yield f"{name} did not pass its own objectives."


def compare(before: Report, after: Report, limits: Thresholds) -> list[Change]:
    """Runs at several loads are judged by their knees, and at each listed load that the earlier one passed."""
    old, new = before.get("capacity"), after.get("capacity")
    if measured_nothing(before):
        raise ConfigurationError(f"the baseline measured nothing, so anything would pass. {TOO_SHORT}")
    if not (old["knee"] if old else before["calls_per_second"]):
        raise ConfigurationError(
            f"no {'load passed' if old else 'call succeeded'} in the baseline, so anything would pass"
        )
    if workload(before)["steps"] != workload(after)["steps"]:
        raise ConfigurationError("the runs had different loads: they have other steps, so no figures match")
    if not (old and new):
        return list(_changes(before, after, limits))
    if before["load"]["poisson"] and old["varied"] == "rate":  # its goodput depends on how many calls chance sent
        changes = [_throughput("Rate at the knee", old["knee"], new["knee"], limits)]
    else:
        changes = [_throughput("Goodput at the knee", before["goodput"], new["knee"] and after["goodput"], limits)]
    for earlier, later in [] if old["searched"] else zip(before["steps"], after["steps"], strict=True):
        if earlier["passed"]:
            changes += [
                each._replace(name=f"{pace(earlier)}: {each.name}") for each in _changes(earlier, later, limits)
            ]
    return changes


def _throughput(name: str, old: float, new: float | None, limits: Thresholds, chance: float = 0) -> Change:
    return Change(name, old, new, old - new <= max(old * limits.throughput_drop / 100, chance) if new else False)


def _changes(before: Report, after: Report, limits: Thresholds) -> Iterator[Change]:
    # Three standard errors of the difference between the numbers of calls that were sent at random.
    chance = 3 * sqrt(sum(run["load"]["rate"] / run["seconds"] for run in (before, after) if run["load"]["poisson"]))
    yield _throughput("Calls a second", before["calls_per_second"], after["calls_per_second"], limits, chance)
    yield Change("Errors, %", before["error_percent"], after["error_percent"], after["error_percent"] <= limits.errors)
    for name in before["timings"]:
        for rank in ("p50", "p99"):
            old, new = percentile(before, name, rank), percentile(after, name, rank)
            if old is None or new is None:
                passed = None if name in after["timings"] else False
            else:
                passed = new <= max(old * (1 + limits.latency_rise / 100), old + limits.noise_ms)
            yield Change(f"{TIMINGS[name]} {rank}, ms", old, new, passed)


def table(names: list[str], columns: list[list[Change]]) -> list[list[str]]:
    """`columns` has the changes of each run after the first."""
    first, *later = ["before", "after"] if len(names) == 2 else names
    rows = [["Figure", first, *(cell for name in later for cell in (name, "change", "verdict"))]]
    for changes in zip(*columns, strict=True):
        name, old, *_ = changes[0]
        rows.append(
            [name, "none" if old is None else number(old), *(cell for each in changes for cell in each.cells())]
        )
    return rows

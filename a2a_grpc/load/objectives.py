"""Objectives such as `p99<200ms`, and whether a run met them."""

import re
from collections.abc import Iterable, Sequence
from math import ceil, inf, sqrt
from typing import NamedTuple

from a2a_grpc.errors import ConfigurationError
from a2a_grpc.load.tally import Tally

MET, MISSED, UNPROVEN = "met", "MISSED", "UNPROVEN"

_NUMBER = r"\d+(?:\.\d+)?"
_ERRORS = re.compile(rf"errors(<=?)({_NUMBER})%")
_TIMING = re.compile(rf"(?:(latency|turn|first-chunk|chunk-gap)\.)?(?:p(\d\d?(?:\.\d+)?)|max)(<=?)({_NUMBER})(ms|s)")
# A rate is missed when the agent falls behind by more than this share of the calls.
_OVERDUE_SHARE = 0.05


class Check(NamedTuple):
    name: str
    measured: str
    verdict: str


NOTHING_MEASURED = Check("a success within the duration", "none", UNPROVEN)


class Objective(NamedTuple):
    text: str
    timing: str  # empty for errors
    percentile: float
    limit: float  # milliseconds, or a percentage
    inclusive: bool

    def __str__(self) -> str:
        return self.text

    def allows(self, value: float) -> bool:
        return value <= self.limit if self.inclusive else value < self.limit

    def holds_for(self, seconds: Sequence[float]) -> bool:
        """For the samples of one call."""
        return not seconds or self.allows(sorted(seconds)[ceil(self.percentile * len(seconds) / 100) - 1] * 1000)

    def check(self, tally: Tally) -> Check:
        failed = tally.errors.total()
        if not self.timing:
            percent = 100 * failed / max(failed + tally.succeeded, 1)
            return Check(self.text, f"{number(percent)}%", MET if self.allows(percent) else MISSED)
        # A failed call counts as endless, or an agent could meet any limit by dropping its slow calls.
        histogram, needed = tally.timings[self.timing], samples_needed(self.percentile)
        [value], count = histogram.at(self.percentile, endless=failed), len(histogram) + failed
        if count and not self.allows(value):
            return Check(self.text, "too many calls failed" if value == inf else f"{number(value)} ms", MISSED)
        if count < needed:
            return Check(self.text, f"{count:,} samples of the {needed:,} that it needs", UNPROVEN)
        return Check(self.text, f"{number(value)} ms", MET)


def parse_objective(text: str) -> Objective:
    text = text.replace(" ", "")
    if found := _ERRORS.fullmatch(text):
        return Objective(text, "", 0, float(found[2]), found[1] == "<=" or not float(found[2]))
    if (found := _TIMING.fullmatch(text)) and (percentile := float(found[2] or 100)):
        timing, limit = (found[1] or "latency").replace("-", "_"), float(found[4]) * (1000 if found[5] == "s" else 1)
        return Objective(text, timing, percentile, limit, found[3] == "<=")
    raise ConfigurationError(f"the objective {text!a} is not like 'p99<200ms', 'first-chunk.p95<1s' or 'errors<0.1%'")


def loosest(objectives: Iterable[Objective]) -> list[Objective]:
    """What a single call is held to: for each timing, the objective with the highest limit."""
    return list({each.timing: each for each in sorted(objectives, key=lambda each: each.limit) if each.timing}.values())


def samples_needed(percentile: float) -> int:
    """With fewer, the percentile would only be the maximum under another name."""
    return ceil(round(100 / (100 - percentile), 6)) if percentile < 100 else 1


def judge(objectives: Iterable[Objective], rate: float | None, tally: Tally) -> list[Check]:
    checks = [each.check(tally) for each in objectives]
    if tally.errors and not tally.succeeded:
        checks.append(Check("at least one success", "none", MISSED))
    elif not (tally.succeeded and tally.timely_calls):
        checks.append(NOTHING_MEASURED)
    if rate and tally.succeeded:
        calls = min(ceil(rate * tally.seconds), tally.succeeded + tally.errors.total())
        name = f"the rate of {number(rate)} a second"
        allowed, lost = _OVERDUE_SHARE * calls, max(tally.overdue, round(tally.slipped))
        # The root allows for chance in a small run, which `slipped` has done already.
        behind = tally.overdue > max(allowed, sqrt(calls)) or tally.slipped > allowed
        if tally.too_short and not behind:
            checks.append(Check(name, "a call takes over half the run", UNPROVEN))
        else:
            checks.append(Check(name, f"fell {lost:,} calls behind in {calls:,}", MISSED if behind else MET))
    return checks


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 99.95 else f"{value:.3g}"

"""Runs at several loads: which load to try next, and where the knee is."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from math import ceil

from a2a_grpc.load.objectives import MISSED
from a2a_grpc.load.plan import Plan
from a2a_grpc.load.report import TOO_SHORT, Report, is_disturbed, measured_nothing

# A search ends when a load that missed is this close above one that did not.
_PRECISION = 1.05
# An agent gets this many times the longest that a step can take to clear what the step left behind.
_PATIENCE = 10


def _broke_a_limit(step: Report) -> bool:
    return any(check["verdict"] == MISSED for check in step["checks"])


def missed(step: Report) -> bool:
    """A step that only has too few samples has not, since a higher load will give more."""
    return step["too_short"] or measured_nothing(step) or _broke_a_limit(step)


def search(steps: Sequence[Report], varied: str, first: float, lowest: float, highest: float) -> Iterator[float]:
    """Yields each load to try, and expects its report in `steps` before the next. It doubles, and then bisects."""
    good, bad, load = 0.0, 0.0, first
    while load not in (good, bad):
        yield load
        good, bad = (good, load) if missed(steps[-1]) else (load, bad)
        if bad and bad <= good * _PRECISION:
            return
        load = (good + bad) / 2 if bad else 2 * good
        load = min(max(float(f"{load:.3g}") if varied == "rate" else int(load), lowest), highest)


def recovers(plan: Plan, measure: Callable[[Plan, None], Report]) -> bool:
    """Makes single calls until one does not time out.

    An agent goes on with the calls that timed out, and the next step would be charged for the wait behind them.
    """
    probe = replace(plan, rate=None, poisson=False, concurrency=plan.processes, calls=1, ramp_up=0, warmup=0)
    tries = ceil(_PATIENCE * (plan.lead_in + plan.duration + plan.timeout) / plan.timeout)
    return any("TIMEOUT" not in measure(probe, None)["errors"] for _ in range(tries))


def conclude(steps: Sequence[Report], varied: str, searched: bool, cut_short: str = "") -> Report:
    """The report of the knee, or else of the lowest load, with all the steps in it.

    The knee is the highest load that passed, below any that missed. `cut_short` says why some steps were not run.
    """
    steps = sorted(steps, key=lambda step: step["load"][varied])
    over = next(filter(missed, steps), None)
    passed = [step for step in steps[: steps.index(over) if over else None] if step["passed"]]
    if varied == "concurrency" and all(each.startswith("errors") for each in steps[0]["objectives"]) and passed:
        # With no limit on time, any concurrency would pass. The knee is then where more of it stops paying.
        most = max(step["goodput"] for step in passed)
        knee = next(step for step in passed if step["goodput"] * _PRECISION >= most)
        passed, over = [knee], over if knee is passed[-1] else steps[steps.index(knee) + 1]
    ended_by = "range" if not over else "generator" if over["generator"]["limited"] else "agent"
    if over and ended_by == "agent" and missed(over) and not _broke_a_limit(over):
        ended_by = "range"  # the step was too short to show that its load is too much
    shown = passed[-1] if passed else steps[0]
    advice = over["warnings"][:1] if over and over is not shown and is_disturbed(over) else []
    advice += [TOO_SHORT] if over and over is not shown and measured_nothing(over) else []
    unfinished = [f"Not every step was run: {cut_short}."] if cut_short else []
    return shown | {
        "warnings": unfinished + shown["warnings"] + [f"Above the knee: {each}" for each in advice],
        "passed": not cut_short and (bool(passed) if searched else all(step["passed"] for step in steps)),
        "capacity": {
            "varied": varied,
            "searched": searched,
            "knee": shown["load"][varied] if passed else None,
            "ended_by": ended_by,
            "cut_short": cut_short,
        },
        "steps": steps,
    }


def steps_of(result: Report) -> list[Report]:
    steps: list[Report] = result.get("steps", [result])
    return steps


def why_cut_short(result: Report) -> str:
    return str(result["capacity"]["cut_short"]) if "capacity" in result else ""


def with_steps(result: Report, steps: list[Report]) -> Report:
    """A result of the same kind, from other steps."""
    capacity = result.get("capacity")
    return conclude(steps, capacity["varied"], capacity["searched"], why_cut_short(result)) if capacity else steps[0]

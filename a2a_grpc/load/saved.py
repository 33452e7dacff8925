"""Reads saved results, and adds up those of several machines."""

import zlib
from datetime import datetime
from pathlib import Path
from typing import Any

import orjson

from a2a_grpc.errors import ConfigurationError
from a2a_grpc.load.capacity import missed, steps_of, why_cut_short, with_steps
from a2a_grpc.load.histogram import Histogram
from a2a_grpc.load.plan import read_file
from a2a_grpc.load.report import Report, restore, summarize
from a2a_grpc.load.tally import Tally
from a2a_grpc.load.text import heading, verdict

# Runs count as simultaneous if their starts differ by no more than this share of their length.
_START_SHARE = 0.05
_PLOTTED = "second", "calls_per_second", "errors_per_second", "p50", "p99"


def read_result(path: Path) -> Report:
    """Every figure is worked out again, so whatever passes here can be shown."""
    try:
        saved = orjson.loads(read_file(path))
        result = with_steps(saved, [_read_step(step) for step in steps_of(saved)])
        heading(result), workload(result)  # they read the rest
        return result
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, zlib.error):
        raise ConfigurationError(f"{path} is not a result from `a2a-grpc bench --save`") from None


def _read_step(saved: Report) -> Report:
    about: Report = {name: str(saved[name]) for name in ("url", "binding", "version")}
    if "ids" in saved:
        return summarize(saved | about | {"timeout": float(saved["timeout"])}, restore(saved))
    # The first release had no objectives, and kept neither its payloads nor a histogram for each second.
    seconds, empty = saved["seconds"], {"failed": 0, "hdr": Histogram().encode()}
    step: Report = saved | about | {"ids": [], "objectives": [], "duration": seconds, "timeout": None}
    step |= {"started": datetime.fromisoformat(saved["finished"]).timestamp() - seconds - saved["warmup"]}
    step |= {"goodput": saved["calls_per_second"], "overdue": 0, "slipped": 0, "too_short": False}
    step |= {"load": {"poisson": False, "connections": 1, "payloads": None} | saved["load"]}
    step |= {"generator": saved["generator"] | {"capped": False}, "timeline": [empty | {"second": seconds}]}
    timeline = [
        {key: None if each[key] is None else float(each[key]) for key in _PLOTTED} for each in saved["timeline"]
    ]
    return summarize(step, restore(step)) | ({"timeline": timeline} if timeline else {})


def workload(result: Report) -> dict[str, Any]:
    """What must be alike in two results for their figures to mean the same."""
    facts = {"binding": result["binding"], "version": result["version"], "steps": "one", **result["load"]}
    if capacity := result.get("capacity"):
        varied = capacity["varied"]
        facts |= {"steps": f"a search by {varied}" if capacity["searched"] else f"{len(result['steps'])} by {varied}"}
        facts[varied] = "searched" if capacity["searched"] else [step["load"][varied] for step in result["steps"]]
        facts["objectives"] = result["objectives"]  # they place the knee
    return facts


def merge(results: dict[str, Report]) -> Report:
    """The machines may have had different rates or concurrency, which add up."""

    def settings(result: Report) -> dict[str, Any]:
        own = {name: result[name] for name in ("objectives", "warmup", "duration", "timeout")}
        return workload(result) | own | {"rate": bool(result["load"]["rate"]), "concurrency": None}

    (first_name, first), *_ = results.items()
    for name, result in results.items():
        if not result["ids"] or result.get("capacity", {}).get("searched"):
            raise ConfigurationError(f"{name} cannot be merged, because it is a search or from an earlier version")
        if cause := why_cut_short(result):
            raise ConfigurationError(f"{name} cannot be merged, because not every step was run: {cause}")
    for name, result in results.items():
        for setting, value in settings(first).items():
            if value != (other := settings(result).get(setting)):
                raise ConfigurationError(f"{setting} is {value!a} in {first_name}, and {other!a} in {name}")
    sums = [_add_up(list(results), steps) for steps in zip(*map(steps_of, results.values()), strict=True)]
    return with_steps(first, sums)


def _add_up(names: list[str], steps: tuple[Report, ...]) -> Report:
    ids, starts = [each for step in steps for each in step["ids"]], [step["started"] for step in steps]
    if len(set(ids)) < len(ids):
        raise ConfigurationError("the same run is given twice")
    if (apart := max(starts) - min(starts)) > _START_SHARE * min(step["seconds"] for step in steps):
        raise ConfigurationError(f"the runs began {apart:.1f} s apart, so their rates do not add up; use --start-at")
    total = Tally()
    for step in steps:
        total.merge(restore(step))
    load = {name: sum(step["load"][name] or 0 for step in steps) or None for name in ("rate", "concurrency")}
    alone = [f"{name} did not pass: {verdict(step)}" for name, step in zip(names, steps, strict=True) if missed(step)]
    about = {
        "missed_alone": [each for step in steps for each in step.get("missed_alone", ())] + alone,
        "url": ",".join(sorted({url for step in steps for url in step["url"].split(",")})),
        "load": steps[0]["load"] | load,
        "ids": ids,
        "generator": {"processes": sum(step["generator"]["processes"] for step in steps)},
    }
    return summarize(steps[0] | about, total)

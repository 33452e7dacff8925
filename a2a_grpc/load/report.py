"""A run's result as JSON data, which the terminal, the HTML page, merges and comparisons all read."""

from collections import Counter
from datetime import UTC, datetime
from math import ceil, floor, log10
from typing import Any, TypeAlias

from a2a_grpc import types as pb
from a2a_grpc.load.generator import slice_seconds
from a2a_grpc.load.histogram import Histogram
from a2a_grpc.load.objectives import MET, NOTHING_MEASURED, judge, parse_objective, samples_needed
from a2a_grpc.load.plan import Plan
from a2a_grpc.load.tally import Slice, Tally
from a2a_grpc.protocol.ids import digest, new_id

Report: TypeAlias = dict[str, Any]

TIMINGS = {"latency": "Latency", "turn": "One turn", "first_chunk": "First chunk", "chunk_gap": "Gap between chunks"}
PERCENTILES = {"p50": 50, "p90": 90, "p99": 99, "p99.9": 99.9, "max": 100}

# A generator counts as the limit when a process is this busy.
_BUSY_SHARE = 0.85
# A busy one that shares its core gets about half of it, and a tenth of its timers are then this late.
_SHARED_BUSY_SHARE = 0.4
_LATE_MS = 10

TOO_SHORT = "The --duration is too short for these calls: none succeeded within it, so there is no throughput."


def describe(plan: Plan, interfaces: list[pb.AgentInterface], started: float) -> Report:
    """The part of a report that is known before the run."""
    return {
        "url": ",".join(sorted(each.url.partition("?")[0] for each in interfaces)),  # a query may hold a key
        "binding": interfaces[0].protocol_binding,
        "version": interfaces[0].protocol_version,
        "load": {
            "scenario": plan.scenario,
            "concurrency": plan.concurrency,
            "rate": plan.rate,
            "subscribers": plan.subscribers if plan.scenario == "fan-out" else None,
            "poisson": plan.poisson,
            "connections": plan.connections,
            "payloads": digest(repr([payload.messages for payload in plan.payloads])),
        },
        "objectives": sorted(map(str, plan.objectives)),
        "ids": [new_id()],  # one for each machine's run
        "started": started,
        "warmup": plan.lead_in,
        "duration": plan.duration,
        "timeout": plan.timeout,
        "generator": {"processes": plan.processes},
    }


def summarize(about: Report, tally: Tally) -> Report:
    failed = tally.errors.total()
    checks = judge(map(parse_objective, about["objectives"]), about["load"]["rate"], tally)
    finished = datetime.fromtimestamp(about["started"] + about["warmup"] + max(tally.seconds, tally.last_end), UTC)
    busy = tally.cpu >= (_SHARED_BUSY_SHARE if tally.lag_ms >= _LATE_MS else _BUSY_SHARE)
    report = about | {
        "finished": finished.isoformat(timespec="seconds"),
        "seconds": tally.seconds,
        "succeeded": tally.succeeded,
        "failed": failed,
        "error_percent": 100 * failed / max(failed + tally.succeeded, 1),
        "calls_per_second": tally.timely_calls / tally.seconds,
        "chunks_per_second": tally.timely_chunks / tally.seconds,
        "goodput": tally.good_calls / tally.seconds,
        "overdue": tally.overdue,
        "slipped": tally.slipped,
        "too_short": tally.too_short,
        "checks": [check._asdict() for check in checks],
        "passed": all(check.verdict == MET for check in checks),
        "errors": {kind: {"count": n, "example": tally.examples[kind]} for kind, n in tally.errors.most_common()},
        "timings": {name: _timing(tally.timings[name]) for name in TIMINGS if tally.timings[name]},
        "timeline": _timeline(tally, slice_seconds(about["duration"])),
        "generator": {
            "processes": about["generator"]["processes"],
            "cpu_percent": 100 * tally.cpu,
            "lag_p90": tally.lag_ms,
            "capped": tally.capped,
            "limited": busy or tally.capped,
        },
    }
    return report | {"warnings": _warnings(report)}


def restore(report: Report) -> Tally:
    """The reverse of `summarize`."""
    seconds, generator = report["seconds"], report["generator"]
    calls, chunks, good = (
        round(report[name] * seconds) for name in ("calls_per_second", "chunks_per_second", "goodput")
    )
    tally = Tally(int(report["succeeded"]), calls, chunks, good, seconds, report["timeline"][-1]["second"])
    tally.overdue, tally.slipped, tally.too_short = report["overdue"], report["slipped"], report["too_short"]
    tally.errors = Counter({kind: error["count"] for kind, error in report["errors"].items()})
    tally.examples = {kind: str(error["example"]) for kind, error in report["errors"].items()}
    tally.timings |= {name: Histogram.decode(timing["hdr"]) for name, timing in report["timings"].items()}
    for index, point in enumerate(report["timeline"]):
        tally.slices[index] = Slice(point["failed"], Histogram.decode(point["hdr"]))
    tally.cpu, tally.lag_ms, tally.capped = generator["cpu_percent"] / 100, generator["lag_p90"], generator["capped"]
    return tally


def percentile(report: Report, timing: str, rank: str) -> float | None:
    """None if there are too few samples to know it."""
    figures = report["timings"].get(timing)
    return figures[rank] if figures and figures["count"] >= samples_needed(PERCENTILES[rank]) else None


def _timing(histogram: Histogram) -> dict[str, Any]:
    steps = floor(log10(len(histogram)) * 10)  # ten for each nine in the percentile, as far as the samples reach
    curve = [100 - 100 / 10 ** (step / 10) for step in range(steps + 1)]
    return {
        "count": len(histogram),
        "mean": histogram.mean(),
        **dict(zip(PERCENTILES, histogram.at(*PERCENTILES.values()), strict=True)),
        "curve": list(zip(curve, histogram.at(*curve), strict=True)),
        "hdr": histogram.encode(),
    }


def _timeline(tally: Tally, width: float) -> list[dict[str, Any]]:
    """It runs until the last call ended. The last point takes in any sliver, whose rates would be noise."""
    end = max(tally.seconds, tally.last_end)
    pieces = [Slice() for _ in range(max(ceil(end / width - 0.5), 1))]
    for index, piece in tally.slices.items():
        pieces[min(index, len(pieces) - 1)].merge(piece)
    points = []
    for index, piece in enumerate(pieces):
        second, count = end if piece is pieces[-1] else (index + 1) * width, len(piece.latency)
        span = second - index * width
        point: Report = {"second": second, "calls_per_second": count / span, "errors_per_second": piece.failed / span}
        for rank in ("p50", "p99", "max"):
            [value] = piece.latency.at(PERCENTILES[rank])
            point[rank] = value if count >= samples_needed(PERCENTILES[rank]) else None
        points.append(point | {"failed": piece.failed, "hdr": piece.latency.encode()})
    return points


def is_disturbed(report: Report) -> bool:
    """Whether the generator was the limit, or its machine kept it waiting. The first warning then says so."""
    return bool(report["generator"]["limited"] or report["generator"]["lag_p90"] >= _LATE_MS)


def measured_nothing(report: Report) -> bool:
    return NOTHING_MEASURED._asdict() in report["checks"]


def _warnings(report: Report) -> list[str]:
    warnings, generator = [], report["generator"]
    if generator["capped"]:
        warnings.append(
            f"The generator was the limit: this rate needs more than {report['load']['concurrency']:,} calls in "
            "flight, so calls waited to be sent. Raise --concurrency."
        )
    elif generator["limited"]:
        warnings.append(
            f"The generator was the limit: it used {generator['cpu_percent']:.0f}% of a core, and a tenth of its "
            f"timers were {generator['lag_p90']:.0f} ms late or more. The agent may be faster than this shows. "
            "Use more --processes, on cores that the agent does not need."
        )
    elif is_disturbed(report):
        warnings.append(
            f"A tenth of the generator's timers were {generator['lag_p90']:.0f} ms late or more, though it used only "
            f"{generator['cpu_percent']:.0f}% of a core. Its machine may be busy, and the timings include such delays."
        )
    warnings += [f"By itself, {each}." for each in report.get("missed_alone", ())]  # only a merge has these
    if measured_nothing(report):
        warnings.append(TOO_SHORT)
    if not report["succeeded"]:
        return [*warnings, "No call succeeded, so there are no timings."]
    if report["failed"]:
        warnings.append(f"The timings leave out the {report['failed']:,} calls that failed or timed out.")
    if report["calls_per_second"] and report["timings"]["latency"]["p50"] > report["seconds"] * 1000 / 5:
        warnings.append("A call takes over a fifth of the run, so throughput is rough. Use a longer run and warm-up.")
    return warnings

"""A result in words and tables, for the terminal and the HTML page alike. A table's first row is its header."""

from typing import TypeAlias

from a2a_grpc.load.objectives import MET, MISSED, UNPROVEN, number
from a2a_grpc.load.report import PERCENTILES, TIMINGS, Report, percentile

Table: TypeAlias = list[list[str]]

_ENDED_BY = {
    "agent": "The knee is at {}.",
    "range": "The agent carries at least {}. No higher load was shown to be too much.",
    "generator": "The agent carries at least {}. Above that the generator was the limit, so the knee may be higher.",
}


def pace(report: Report) -> str:
    rate, concurrency = report["load"]["rate"], report["load"]["concurrency"]
    return f"{rate:g} calls a second" if rate else f"{concurrency} calls in flight"


def heading(report: Report) -> str:
    load = report["load"]
    audience = f" to {load['subscribers']} subscribers" if load["subscribers"] else ""
    manner = f"{pace(report)}{' (Poisson)' if load['poisson'] else ''}, for {number(report['seconds'])} s"
    return f"{load['scenario']}{audience}, {manner} on {report['binding']} {report['version']}"


def totals(report: Report) -> dict[str, str]:
    figures = {"calls a second": number(report["calls_per_second"])}
    if not all(each.startswith("errors") for each in report["objectives"]):
        figures["of them within the objectives (goodput)"] = number(report["goodput"])
    if "first_chunk" in report["timings"]:
        figures["chunks a second"] = number(report["chunks_per_second"])
    return figures | {"succeeded": f"{report['succeeded']:,}", "failed": f"{report['failed']:,}"}


def tables(report: Report) -> list[Table]:
    timings = [
        [
            TIMINGS[name],
            f"{each['count']:,}",
            number(each["mean"]),
            *(_cell(report, name, rank) for rank in PERCENTILES),
        ]
        for name, each in report["timings"].items()
    ]
    errors = [[kind, f"{error['count']:,}", error["example"]] for kind, error in report["errors"].items()]
    every = (
        [["Milliseconds", "count", "mean", *PERCENTILES], *timings],
        [["Error", "count", "example"], *errors],
        [["Objective", "measured", "verdict"], *(list(check.values()) for check in report["checks"])],
    )
    return [table for table in every if table[1:]]


def verdict(step: Report) -> str:
    names = {kind: [each["name"] for each in step["checks"] if each["verdict"] == kind] for kind in (MISSED, UNPROVEN)}
    faults = "; ".join(f"{kind} {', '.join(names[kind])}" for kind in names if names[kind])
    met = f"{MET} (not on every machine)" if step.get("missed_alone") else MET
    return (faults or met) + (" (the generator was the limit)" if step["generator"]["limited"] else "")


def steps_table(result: Report) -> Table:
    varied = result["capacity"]["varied"]
    rows = [[varied.title(), "calls a second", "goodput", "p50, ms", "p99, ms", "errors, %", "verdict"]]
    for step in result["steps"]:
        rates = map(number, (step["load"][varied], step["calls_per_second"], step["goodput"]))
        times = (_cell(step, "latency", rank) for rank in ("p50", "p99"))
        rows.append([*rates, *times, number(step["error_percent"]), verdict(step)])
    return rows


def conclusion(result: Report) -> str:
    capacity = result["capacity"]
    if capacity["knee"]:
        return _ENDED_BY[capacity["ended_by"]].format(f"{pace(result)}, with a goodput of {number(result['goodput'])}")
    blame = " The generator was the limit." if capacity["ended_by"] == "generator" else ""
    if all(check["verdict"] != MISSED for check in result["checks"]):
        return f"The runs were too short to prove any load, so there is no knee. Use a longer --duration.{blame}"
    return f"The lowest loads did not pass, so there is no knee.{blame}"


def _cell(report: Report, timing: str, rank: str) -> str:
    return "-" if (value := percentile(report, timing, rank)) is None else number(value)

"""A run's result as one HTML file, with no scripts and nothing to fetch."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from html import escape
from math import ceil, floor, log10
from typing import TypeAlias

from a2a_grpc.load.report import TIMINGS, Report, heading, number, tables, totals

Points: TypeAlias = Sequence[tuple[float, float | None]]

_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 520, 240, 58, 24, 10, 26
_STYLE = """
:root { color-scheme: light dark; --rule: #8884; --s0: #2f81f7; --s1: #e5690b }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 1100px; margin: 2em auto; padding: 0 1em }
h1 { font-size: 1.5em; margin: 0; overflow-wrap: anywhere }
.totals { display: flex; flex-wrap: wrap; gap: .5em 3em; margin: 1.5em 0 }
.totals b { display: block; font-size: 2em; line-height: 1.2 }
.warning { border-left: 4px solid var(--s1); background: #e5690b18; padding: .5em 1em }
.table { overflow-x: auto; margin: 1.5em 0 }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }
td, th { border-bottom: 1px solid var(--rule); padding: .3em .7em; text-align: right }
tr > :first-child, .errors tr > :last-child { text-align: left }
.errors td:last-child { overflow-wrap: anywhere; min-width: 14em }
.plots { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(440px, 100%), 1fr)); gap: 1.5em }
figure { margin: 0 } figcaption { font-weight: 600 } figcaption span { font-weight: 400; margin-left: 1em }
svg { width: 100%; font-size: 12px; fill: currentColor } line { stroke: var(--rule) }
.s0 { color: var(--s0) } .s1 { color: var(--s1) }
path { fill: none; stroke: currentColor; stroke-width: 2; stroke-linejoin: round }
"""


def render(report: Report) -> str:
    generator = report["generator"]
    figures = "".join(f"<div><b>{value}</b>{name}</div>" for name, value in totals(report).items())
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Load test of {escape(report["url"])}</title>
<style>{_STYLE}</style>
<h1>Load test of {escape(report["url"])}</h1>
<div>{escape(heading(report))}. Finished {report["finished"]}.</div>
{"".join(f'<p class="warning">{escape(warning)}</p>' for warning in report["warnings"])}
<div class="totals">{figures}</div>
{"".join(map(_table, tables(report)))}
<div class="plots">{"".join(_plots(report))}</div>
<p>Timings cover only calls that succeeded. Generator processes: {generator["processes"]};
the busiest used {generator["cpu_percent"]:.0f}% of a core.</p>
</html>
"""


def _table(rows: list[list[str]]) -> str:
    lines = [
        "<tr>" + "".join(f"<{tag}>{escape(text)}</{tag}>" for text in row) + "</tr>"
        for tag, row in zip(["th"] + ["td"] * len(rows), rows, strict=False)
    ]
    return f'<div class="table {"errors" if rows[0][0] == "Error" else ""}"><table>{"".join(lines)}</table></div>'


def _plots(report: Report) -> Iterator[str]:
    def over_time(title: str, **keys: str) -> str:
        series = {name: [(point["second"], point[key]) for point in report["timeline"]] for name, key in keys.items()}
        return _plot(title, series, _ticks(report["seconds"]), lambda second: f"{second:g} s")

    yield over_time("Calls a second", succeeded="calls_per_second", failed="errors_per_second")
    if report["succeeded"]:
        yield over_time("Latency over time, ms", p50="p50", p99="p99")
    for name, timing in report["timings"].items():
        curve = [(-log10(1 - percentile / 100), value) for percentile, value in timing["curve"]]
        nines = range(max(ceil(curve[-1][0] - 0.01), 1) + 1)
        yield _plot(f"{TIMINGS[name]} by percentile, ms", {"": curve}, nines, lambda n: f"{100 - 100 / 10**n:.10g}%")


def _ticks(top: float) -> list[float]:
    """Round values from zero that reach `top`."""
    magnitude = 10 ** floor(log10((top or 1) / 5))
    step = next(magnitude * factor for factor in (1, 2, 5, 10) if magnitude * factor * 5 >= (top or 1))
    return [step * index for index in range(ceil((top or 1) / step - 1e-9) + 1)]


def _plot(title: str, series: Mapping[str, Points], across: Sequence[float], label: Callable[[float], str]) -> str:
    up = _ticks(max((value or 0 for points in series.values() for _, value in points), default=0))

    def x(value: float) -> float:
        return round(_LEFT + value / across[-1] * (_WIDTH - _LEFT - _RIGHT), 1)

    def y(value: float) -> float:
        return round(_HEIGHT - _BOTTOM - value / up[-1] * (_HEIGHT - _TOP - _BOTTOM), 1)

    marks = [f'<text x="{x(tick)}" y="{_HEIGHT - 6}" text-anchor="middle">{label(tick)}</text>' for tick in across]
    for tick in up:
        marks.append(f'<line x1="{_LEFT}" x2="{_WIDTH - _RIGHT}" y1="{y(tick)}" y2="{y(tick)}"/>')
        marks.append(f'<text x="{_LEFT - 8}" y="{y(tick) + 4}" text-anchor="end">{number(tick)}</text>')
    legend = ""
    for index, (name, points) in enumerate(series.items()):
        path, dots, pen = "", "", "M"
        for at, value in points:
            if value is not None:
                path += f"{pen}{x(at)} {y(value)}"
                dots += f'<circle cx="{x(at)}" cy="{y(value)}" r="2.5"><title>{number(value)}</title></circle>'
            pen = "M" if value is None else "L"  # a stretch in which nothing succeeded is a gap
        marks.append(f'<g class="s{index}" fill="currentColor"><path d="{path}"/>{dots}</g>')
        legend += f'<span class="s{index}">● {name}</span>' if name else ""
    svg = f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{title}">{"".join(marks)}</svg>'
    return f"<figure><figcaption>{title}{legend}</figcaption>{svg}</figure>"

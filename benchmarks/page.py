"""Turns results into Markdown."""

import re
from statistics import median

from a2a_grpc.load.report import number
from benchmarks.section import middle
from benchmarks.sections.versus import HEADLINE, WORKLOADS

_INTRODUCTION = """\
# Benchmarks

`make bench` measures everything here and rewrites this page, its chart and the README's table; the samples are in
[benchmarks/results.json](../benchmarks/results.json). It needs Linux, h2load (Debian: `nghttp2-client`), perf
(`linux-perf`), Node.js and PostgreSQL. To load an agent of your own, see [Load testing](load-testing.md).

```sh
make bench                  # everything
make bench ARGS=versus      # one section; the others keep their results
make bench ARGS='versus --quick --row a2a-grpc --row floor --column "gRPC task"'    # prints, and saves nothing
```

![Server CPU for each task and event](benchmarks.svg)

## Method

- Servers and load share one machine and talk over loopback, without TLS, with 32 calls in flight unless a section
  says otherwise. Each server is one process, and runs the [same agent](../benchmarks/servers/script.py).
- a2a-grpc runs as `a2a-grpc serve` with default settings. On SQLite every commit is synced to disk.
- a2a-sdk runs on uvloop and httptools, with tracing and access logs off. On SQLite it has WAL and
  `synchronous=NORMAL`, which does not sync each commit. The targets use its faster setting, one connection; the row
  with SQLAlchemy's default pool, and a lock timeout long enough for no call to fail, is for information.
- @a2a-js/sdk runs on Express and grpc-js.
- CPU is the user and system time of all the server's threads and processes, divided by the tasks or events. It is
  steadier than throughput, which also depends on how much of the machine the load generator takes.
- Each case is warmed up, then sampled in turn with the others of its section. A cell is the median, ± half the
  range of its samples, or with that range if it is wide. The slowest cases get two samples of 32 calls, so their p99
  is the slowest call.
- h2load drives wherever requests can be identical. Sample replies are checked in full, and h2load's replies must
  average their size to within 1%; with merged chunks, the server's count of completed tasks is checked instead.
  Elsewhere the generator of `a2a-grpc bench` drives and checks each reply; it is slower, so compare its figures only
  within a section. A case that fails a check shows no figure.

## Why some goals are missed

Results move by a tenth or more from run to run, so a goal that is met or missed narrowly can go the other way.
These are the wider misses:

- **A gRPC task, both on SQLite.** The goal leaves less over the floor than SQLite's writer takes in the
  [profile](#profile), half of it in the kernel. Nothing is left for the [service](#in-process), whose own time is
  spread over some hundred small Python calls.
- **A gRPC event, both on SQLite.** The goal is under the floor: about three quarters of an event is grpc.aio's cost for
  one message, and most of that is the kernel and gRPC's threads. [Merged chunks](#merged-chunks) are the way around it.
- **A JWT on SQLite.** The token costs little. The rest is the commit that keeps a retry from starting a second run.
- **Merging for paced agents.** A thousand of them still send four events a second each, which bounds how late a token
  is, and each stream still has to be opened and closed.
- **Ten times the file.** The [reads and writes](#large-messages-histories-and-streams) of SQLite grow only tenfold.
  The CPU swings twofold between samples of one size. Why the larger size often costs more for each byte is not
  established.
"""


def _table(header, rows):
    lines = [header, ["---", *["---:"] * (len(header) - 1)], *rows]
    widths = [max(len(line[index]) for line in lines) for index in range(len(header))]
    return "\n".join(
        "| " + " | ".join([line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])]) + " |" for line in lines
    )


def _cell(cell, figure):
    if not (samples := cell.get(figure)):
        return "failed" if "error" in cell else ""
    value, spread = median(samples), (max(samples) - min(samples)) / 2
    if spread > abs(value):
        return f"{number(value)} ({number(min(samples))} to {number(max(samples))})"
    return number(value) + (f" ±{spread / abs(value):.0%}" if len(samples) > 1 and value else "")


def _figure_table(cells, figure, caption):
    shown = {row: {column: _cell(cell, figure) for column, cell in line.items()} for row, line in cells.items()}
    columns = list(dict.fromkeys(column for line in shown.values() for column, text in line.items() if text))
    rows = [[row, *(line.get(column, "") for column in columns)] for row, line in shown.items() if any(line.values())]
    return _table([caption, *columns], rows) if rows else ""


def _target_table(section, cells, complete):
    rows = []
    for target in section.targets:
        goal = f"≥ {target.at_least:g}" if target.at_most is None else f"≤ {target.at_most:g}"
        if (result := target.result(cells)) is not None:
            verdict = "met" if target.met(result) else "**missed**"
            rows.append([target.label, goal + target.unit, number(result) + target.unit, verdict])
        elif complete:
            rows.append([target.label, goal + target.unit, "", "**not measured**"])
    return _table(["Target", "Goal", "Result", ""], rows) if rows else ""


def errors(result):
    failed = [
        f"{row}, {column}: {cell['error']}"
        for row, line in result["cells"].items()
        for column, cell in line.items()
        if "error" in cell
    ]
    return failed + ([result["error"]] if "error" in result else [])


def tables(section, result, complete=True):
    """`complete` is false for a run of some rows, where the targets of the others are left out."""
    cells = result["cells"]
    blocks = [_figure_table(cells, figure, caption) for figure, caption in section.figures.items()]
    blocks.append(_target_table(section, cells, complete))
    blocks.append("\n".join(f"- Failed: `{' '.join(error.replace('`', ' ').split())}`" for error in errors(result)))
    return "\n\n".join(filter(None, blocks))


def with_headline(readme, cells):
    """The README, with its table made anew from the side-by-side results."""

    def ratio(theirs, ours, column):
        over, under = (middle(cells, (row, column), "cpu") for row in (theirs, ours))
        return number(float(f"{over / under:.2g}")) if over and under else ""

    caption = "Times less server CPU than"
    rows = [[label, *(ratio(*pair, column) for column in WORKLOADS)] for label, pair in HEADLINE.items()]
    return re.sub(rf"\| {caption}.*\n(\|.*\n)+", _table([caption, *WORKLOADS], rows) + "\n", readme)


def render(sections, results):
    blocks, machines = [], {}
    for name, section in sections.items():
        blocks += [f"## {section.title}", f"{section.about} (`make bench ARGS={name}`)"]
        blocks.append(tables(section, results[name]) if name in results else "Not measured yet.")
        if name in results:
            machines.setdefault(results[name]["machine"], []).append(name)
    hardware = [f"{', '.join(names)}: {text}" if len(machines) > 1 else text for text, names in machines.items()]
    return "\n\n".join([_INTRODUCTION.rstrip(), *(["## Machine", *hardware] if hardware else []), *blocks]) + "\n"

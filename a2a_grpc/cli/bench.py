"""`a2a-grpc bench`, `bench-compare` and `bench-merge`."""

import json
import os
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from typer.core import TyperCommand

from a2a_grpc.cli import units
from a2a_grpc.cli.calling.screen import Exit, Screen
from a2a_grpc.cli.calling.session import with_unopened_client
from a2a_grpc.errors import ConfigurationError, file_errors

if TYPE_CHECKING:
    from a2a_grpc.client.client import Client
    from a2a_grpc.load.plan import Plan
    from a2a_grpc.load.report import Report

# With --start-at, the seconds between the latest end of one step and the start of the next.
_STEP_GAP = 2

Scenario = Literal["send", "stream", "multi-turn", "fan-out"]
Varied = Literal["rate", "concurrency"]


class OnceCommand(TyperCommand):
    """Refuses a repeated option that takes one value, where the parser would silently keep the last."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        for option, times in Counter(self.make_parser(ctx).parse_args(args[:])[2]).items():
            if times > 1 and not option.multiple:
                ctx.fail(f"{option.opts[0]} is given {times} times, and takes one value.")
        return super().parse_args(ctx, args)


def _option(panel: str, description: str, **settings: Any) -> Any:
    return typer.Option(help=description, rich_help_panel=panel, **settings)


def _time(panel: str, description: str) -> Any:
    return _option(panel, description, parser=units.seconds, metavar="TIME")


def _loads(description: str, **settings: Any) -> Any:
    return _option("Pace", f"{description} Give 10,20,40 for steps, or 10..100 for a ramp.", metavar="N", **settings)


Save = Annotated[Path | None, _option("Results", "Write the result as JSON, to compare or merge.")]
Html = Annotated[Path | None, _option("Results", "Write a report with plots.")]


@with_unopened_client
def bench(
    client: "Client",
    screen: Screen,
    context: typer.Context,
    scenario: Annotated[Scenario, _option("Calls", "What one call does.")] = "send",
    text: Annotated[str | None, _option("Calls", "The message.", show_default="Hello")] = None,
    payloads: Annotated[Path | None, _option("Calls", "Messages to send in turn, as JSON Lines.")] = None,
    answer: Annotated[list[str] | None, _option("Calls", "A later turn; repeat it for more.")] = None,
    expect: Annotated[str, _option("Calls", "Text that every reply must contain.")] = "",
    subscribers: Annotated[int, _option("Calls", "Subscribers to each task, in fan-out.")] = 10,
    concurrency: Annotated[
        list[str] | None, _loads("Calls in flight.", show_default="32, or up to 1,000 with --rate")
    ] = None,
    rate: Annotated[list[str] | None, _loads("Begin this many calls a second, whatever the agent does.")] = None,
    steps: Annotated[int, _option("Pace", "Steps in a ramp.", min=2, max=100)] = 10,
    search: Annotated[Varied | None, _option("Pace", "Find the highest that meets the objectives.")] = None,
    poisson: Annotated[bool, typer.Option("--poisson", help="Space calls at random.", rich_help_panel="Pace")] = False,
    duration: Annotated[float, _time("Pace", "How long to measure each load.")] = 10,
    warmup: Annotated[float, _time("Pace", "How long to load the agent before that.")] = 2,
    ramp_up: Annotated[float, _time("Pace", "How long to rise from no load, before the warm-up.")] = 0,
    calls: Annotated[int | None, _option("Pace", "Make at most this many after the warm-up.")] = None,
    processes: Annotated[int, _option("Generator", "Processes, which share the calls.", max=256)] = 1,
    connections: Annotated[int, _option("Generator", "gRPC connections from each process.", min=1, max=1000)] = 1,
    start_at: Annotated[
        float | None, _option("Generator", "Start with other machines.", parser=units.moment, metavar="WHEN")
    ] = None,
    slo: Annotated[
        list[str] | None, _option("Results", "An objective, such as 'p99<200ms'; repeat it for more.")
    ] = None,
    max_errors: Annotated[
        float | None, _option("Results", "Percentage of calls that may fail.", min=0, max=100)
    ] = None,
    save: Save = None,
    html: Html = None,
) -> Exit:
    """Load an agent, check its replies, and report throughput and latency."""
    from a2a_grpc.client.blocking import wait_for
    from a2a_grpc.load import capacity
    from a2a_grpc.load.caller import find_interfaces
    from a2a_grpc.load.objectives import number, parse_objective
    from a2a_grpc.load.plan import MAX_LOAD_CALLS, MAX_LOAD_RATE, Plan, make_payload, read_payloads
    from a2a_grpc.load.processes import generators
    from a2a_grpc.load.text import pace, verdict

    _check_outputs(save, html, map(context.params.get, ("payloads", "agent", "verify", "ca", "cert", "key")))
    rates = units.loads(rate or (["10"] if search == "rate" else []), steps, "--rate")
    in_flight = units.loads(concurrency or ["1000" if rates else "32"], steps, "--concurrency")
    varied, loads = ("rate", rates) if rates else ("concurrency", in_flight)
    objectives = list(map(parse_objective, slo or []))
    if max_errors is not None or all(each.timing for each in objectives):
        objectives.append(parse_objective(f"errors<={max_errors or 0:.9f}".rstrip("0").rstrip(".") + "%"))
    for wrong, complaint in (
        (payloads and text is not None, "give --text or --payloads, not both"),
        (rates and (in_flight[1:] or search == "concurrency"), "with --rate, the concurrency cannot vary"),
        (search and start_at, "machines cannot search together; give them a ramp, such as --rate 100..1000"),
        (search and not (rates or any(each.timing for each in objectives)), "this search needs an --slo on a timing"),
    ):
        if wrong:
            raise ConfigurationError(complaint)
    answers, timeout = answer or (), client.settings.timeout
    plan = Plan(
        read_payloads(payloads, answers, expect)
        if payloads
        else [make_payload("Hello" if text is None else text, answers, expect)],
        scenario,
        concurrency=int(in_flight[0]),
        rate=rates[0] if rates else None,
        poisson=poisson,
        ramp_up=ramp_up,
        warmup=warmup,
        duration=duration,
        calls=calls,
        timeout=Plan.timeout if timeout is None else timeout,
        subscribers=subscribers,
        processes=processes,
        connections=connections,
        objectives=objectives,
    )

    def at(load: float) -> Plan:
        return replace(plan, rate=load) if rates else replace(plan, concurrency=int(load))

    at(loads[-1])  # a load past a limit is refused now, and not after a long run
    most = MAX_LOAD_RATE * processes if rates else MAX_LOAD_CALLS // (subscribers if scenario == "fan-out" else 1)
    bounds = (loads[0], loads[-1]) if loads[1:] else (min(loads[0], 1 if rates else processes), most)
    reports: list[Report] = []
    interfaces, is_series = wait_for(find_interfaces(client)), search or loads[1:]

    def present(cut_short: str = "") -> Exit:
        result = capacity.conclude(reports, varied, bool(search), cut_short) if is_series else reports[0]
        return _present(result, screen, save, html)

    stuck = False
    try:
        with _progress(plan) as show, generators(plan, interfaces, client.settings, show) as measure:
            for index, load in enumerate(capacity.search(reports, varied, loads[0], *bounds) if search else loads):
                if reports and "TIMEOUT" in reports[-1]["errors"] and not start_at:
                    screen.note("Waiting for the agent to clear the calls that timed out", faint=True)
                    if stuck := not capacity.recovers(plan, measure):
                        break
                start = start_at and start_at + index * (plan.lead_in + duration + plan.timeout + _STEP_GAP)
                reports.append(step := measure(at(load), start))
                if is_series:
                    screen.note(f"{pace(step)}: goodput {number(step['goodput'])}, {verdict(step)}", faint=True)
    except KeyboardInterrupt:
        if reports:
            present("the command was interrupted")
        raise
    return present("even single calls kept timing out" if stuck else "")


def _identity(file: Path | str | int) -> object:
    """The same for every name of one file."""
    return (status := os.stat(file)).st_dev, status.st_ino


def _check_outputs(save: Path | None, html: Path | None, inputs: Iterable[Path | str | None]) -> None:
    taken = {_identity(each): f"the input {each}" for each in inputs if each and os.path.isfile(each)}
    taken[_identity(sys.stdout.fileno())] = "the standard output"
    for option, path in (("--save", save), ("--html", html)):
        if path is None:
            continue
        if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
            raise ConfigurationError(f"cannot write {path}")
        if path.is_file() or not path.exists():  # a device or a pipe loses nothing
            if (file := _identity(path) if path.exists() else os.path.realpath(path)) in taken:
                raise ConfigurationError(f"{option} {path} would overwrite {taken[file]}; give another file")
            taken[file] = f"the output of {option}"


def _write(path: Path, content: str) -> None:
    with file_errors("write", path):
        path.write_text(content, encoding="utf-8", errors="backslashreplace")


def _present(result: "Report", screen: Screen, save: Path | None, html: Path | None) -> Exit:
    from a2a_grpc.load import page

    try:
        _print(result, screen)
    finally:  # a long run is not lost when the output's reader has gone
        if save:
            _write(save, json.dumps(result))
        if html:
            _write(html, page.render(result))
    return Exit.OK if result["passed"] else Exit.TASK_FAILED


def _print(result: "Report", screen: Screen) -> None:
    from a2a_grpc.load import text

    if screen.as_json:
        screen.json(result)
    else:
        if "steps" in result:
            screen.table(text.steps_table(result))
            screen.line(f"\n{text.conclusion(result)}\n")
        screen.line(text.heading(result))
        screen.line(", ".join(f"{value} {name}" for name, value in text.totals(result).items()))
        for table in text.tables(result):
            screen.line("")
            screen.table(table)
    for warning in result["warnings"]:
        screen.note(f"Warning: {warning}")


@contextmanager
def _progress(plan: "Plan") -> Iterator[Callable[[float, int, int], None]]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress

    console = Console(stderr=True)
    columns = BarColumn(20), "{task.description}"
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
        bar = progress.add_task("Starting", total=plan.duration)

        def show(elapsed: float, succeeded: int, failed: int) -> None:
            seconds = max(elapsed - plan.lead_in, 0)
            if not seconds:
                words = "Warming up" if elapsed > 0 else f"Starting in {-elapsed:.0f} s"
            elif seconds < plan.duration:
                words = (
                    f"{seconds:.0f} s: {succeeded:,} succeeded ({succeeded / seconds:,.0f} a second), {failed:,} failed"
                )
            else:
                words = "Waiting for the calls in flight"
            progress.update(bar, completed=seconds, description=words)

        yield show


def _read(paths: list[Path]) -> dict[str, "Report"]:
    from a2a_grpc.load.saved import read_result

    names = [f"{path} ({index + 1})" if paths.count(path) > 1 else str(path) for index, path in enumerate(paths)]
    return dict(zip(names, map(read_result, paths), strict=True))


def bench_merge(
    results: Annotated[list[Path], typer.Argument(help="Results from `bench --save` that were run at the same time.")],
    save: Save = None,
    html: Html = None,
) -> None:
    """Add up the load tests of several machines, and judge the sum by their objectives."""
    from a2a_grpc.load.saved import merge

    _check_outputs(save, html, results)
    raise typer.Exit(_present(merge(_read(results)), Screen(as_json=False), save, html))


def bench_compare(
    before: Annotated[Path, typer.Argument(help="A result from `bench --save`.")],
    after: Annotated[list[Path], typer.Argument(help="One or more later ones, with the same load.")],
    max_throughput_drop: Annotated[float, _option("Results", "Percentage that throughput may fall.", min=0)] = 10,
    max_latency_rise: Annotated[float, _option("Results", "Percentage that a p50 or p99 may rise.", min=0)] = 20,
    noise: Annotated[float, _time("Results", "A timing may always rise by this much.")] = 0.001,
    max_errors: Annotated[float, _option("Results", "Percentage of calls that may fail.", min=0)] = 0,
    unlike: Annotated[
        bool, typer.Option("--allow-different", help="Compare runs whose loads differ.", rich_help_panel="Results")
    ] = False,
    html: Html = None,
) -> None:
    """Compare load tests, and exit with 1 if a later one is worse than the thresholds allow."""
    from a2a_grpc.load import page
    from a2a_grpc.load.capacity import why_cut_short
    from a2a_grpc.load.compare import Thresholds, compare, differences, doubts, table

    _check_outputs(None, html, [before, *after])
    screen, runs = Screen(as_json=False), _read([before, *after])
    for name, run in runs.items():
        if cause := why_cut_short(run):
            raise ConfigurationError(f"{name} cannot be compared, because not every step was run: {cause}")
    first, *later = runs.values()
    warnings = [f"{name} differs: {each}." for name, run in runs.items() for each in differences(first, run)]
    if warnings and not unlike:
        raise ConfigurationError(f"the runs had different loads. {' '.join(warnings)} See --allow-different.")
    warnings += [doubt for name, run in runs.items() for doubt in doubts(name, first, run)]
    limits = Thresholds(max_throughput_drop, max_latency_rise, max_errors, noise * 1000)
    columns = [compare(first, run, limits) for run in later]
    screen.table(rows := table(list(runs), columns))
    for warning in warnings:
        screen.note(f"Warning: {warning}")
    if html:
        _write(html, page.render_comparison(runs, rows, warnings))
    raise typer.Exit(
        Exit.TASK_FAILED if any(each.passed is False for column in columns for each in column) else Exit.OK
    )

"""Statistics, searches, merges, comparisons and plots, from made-up tallies and with no clock."""

import heapq
import itertools
import json
import random
import re
from dataclasses import replace
from pathlib import Path
from statistics import fmean, stdev

import pytest

from a2a_grpc import types as pb
from a2a_grpc.cli import app, units
from a2a_grpc.errors import ConfigurationError
from a2a_grpc.load import page, text
from a2a_grpc.load.capacity import conclude, recovers, search
from a2a_grpc.load.compare import Thresholds, compare, differences, doubts
from a2a_grpc.load.generator import arrivals, overdue, slippage
from a2a_grpc.load.histogram import Histogram
from a2a_grpc.load.objectives import judge, parse_objective
from a2a_grpc.load.plan import Plan, make_payload
from a2a_grpc.load.report import describe, restore, summarize
from a2a_grpc.load.saved import merge, read_result
from a2a_grpc.load.tally import Tally

LIMITS = Thresholds(10, 20, 0, 1)
RELEASED = Path(__file__).with_name("first_release.json")


def made(times=(0.01,) * 200, failed=0, *, slo=(), say="hi", binding="GRPC", version="1.0", at=0, cpu=0.0, **settings):
    """The report of a 10 s run whose calls took these times."""
    tally = Tally(len(times), len(times), 0, len(times), 10, cpu=cpu)
    for index, seconds in enumerate(times):
        tally.timings["latency"].add(seconds)
        tally.slices[index % 10].latency.add(seconds)
    if failed:
        tally.errors["TIMEOUT"], tally.examples["TIMEOUT"] = failed, "late"
        tally.slices[14].failed, tally.last_end = failed, 15
    plan = Plan([make_payload(say)], objectives=list(map(parse_objective, slo)), **settings)
    return summarize(describe(plan, [pb.AgentInterface(protocol_binding=binding, protocol_version=version)], at), tally)


def reread(result, folder):
    (path := folder / "result.json").write_text(json.dumps(result))
    return read_result(path)


@pytest.mark.parametrize(
    ("objective", "times", "failed", "verdict"),
    [
        ("p99<200ms", [0.1] * 99 + [9], 0, "met"),
        ("latency.p99 < 0.2s", [0.1] * 98 + [9] * 2, 0, "MISSED"),
        ("p99<200ms", [0.1] * 98, 2, "MISSED"),  # failures are not dropped
        ("p95<200ms", [0.1] * 98, 2, "met"),
        ("p99<200ms", [0.1] * 99, 0, "UNPROVEN"),
        ("p99.9<200ms", [0.1] * 999, 0, "UNPROVEN"),
        ("p99.9<200ms", [0.1] * 1000, 0, "met"),
        ("p99<200ms", [0.1, 9], 0, "MISSED"),
        ("max<1ms", [0.001], 0, "MISSED"),
        ("max<=1ms", [0.001], 0, "met"),
        ("errors<0.1%", [1] * 999, 1, "MISSED"),
        ("errors<=0.1%", [1] * 999, 1, "met"),
        ("errors<0%", [1], 0, "met"),
    ],
)
def test_objectives(objective, times, failed, verdict):
    report = made(times, failed, slo=[objective])
    assert ([check["verdict"] for check in report["checks"]], report["passed"]) == ([verdict], verdict == "met")


@pytest.mark.parametrize("objective", ["p99<200", "p99>1s", "p0<1s", "p100<1s", "errors<1", "chunk.p50<1s", ""])
def test_an_unclear_objective_is_refused(objective):
    with pytest.raises(ConfigurationError, match="is not like"):
        parse_objective(objective)


def test_a_run_with_no_success_never_passes():
    assert not made([], 5, slo=["errors<=100%"])["passed"]


def all_late(report):
    return summarize(report, replace(restore(report), timely_calls=0, good_calls=0))


@pytest.mark.parametrize("report", [all_late(made()), all_late(made(rate=20)), made([]), made([], rate=0.01)])
def test_a_run_that_measured_nothing_is_unproven(report, tmp_path):
    assert text.verdict(report).startswith("UNPROVEN") and not report["passed"]
    assert "--duration is too short" in report["warnings"][0] and reread(report, tmp_path)["checks"] == report["checks"]


def test_a_step_that_measured_nothing_does_not_place_the_knee():
    result = conclude([made(concurrency=1), all_late(made(concurrency=2))], "concurrency", False)
    assert not result["passed"] and "at least 1 calls" in text.conclusion(result)
    assert "--duration is too short" in result["warnings"][0]


def test_chance_does_not_excuse_a_run_that_measured_nothing():
    before = made([0.01] * 5, rate=0.5, poisson=True)
    assert compare(before, all_late(before), LIMITS)[0].passed is False


def test_a_percentile_is_shown_only_with_enough_samples():
    report = made([0.01] * 99)
    assert text.tables(report)[0][1][3:] == ["10", "10", "-", "-", "10"]
    assert {point["p99"] for point in report["timeline"]} == {None}


@pytest.mark.parametrize(
    ("rate", "workers", "work", "verdict"),
    [
        (150, 8, lambda due: 0.101, "MISSED"),  # it carries 79
        (90, 8, lambda due: 0.101, "MISSED"),
        (26, 5, lambda due: 3 if round(due * 26) % 20 == 19 else 0.1, "MISSED"),  # it carries 20
        (32, 60, lambda due: random.expovariate(1 / 3), "MISSED"),  # so does this one
        (14, 60, lambda due: random.expovariate(1 / 3), "met"),
        (5, 2, lambda due: 0.48, "MISSED"),  # it carries 4.2, and makes few calls
        (4, 2, lambda due: 0.48, "met"),
        (78, 8, lambda due: 0.101, "met"),
        (100, 1000, lambda due: 5, "met"),  # slow, so the run begins with few calls in flight and ends with many
        (100, 1000, lambda due: random.uniform(1, 5), "met"),
        (100, 1000, lambda due: 0.1 if due < 0.5 else 1.5, "met"),  # slower under load, but steady
    ],
)
def test_a_rate_is_missed_only_if_the_agent_falls_behind(rate, workers, work, verdict):
    """A model of an agent under 2 s of warm-up and 10 s of load."""
    random.seed(1)
    free, calls = [0] * workers, []
    for due in (number / rate for number in range(12 * rate)):
        heapq.heapreplace(free, end := max(due, free[0]) + work(due))
        calls.append((due, end))
    usual, carried = max(end - due for due, end in calls[:20]), sum(due < 2 <= end for due, end in calls)
    behind = overdue([12 - due for due, end in calls if end >= 12], usual, carried)
    early, late = Histogram(), Histogram()
    early.add_all(end - due for due, end in calls if 2 <= due < 2 + 10 / 3)
    late.add_all(end - due for due, end in calls if due >= 12 - 10 / 3)
    slipped = slippage(early, late, 20 / 3) * 10 * rate
    counted, timely = sum(end >= 2 for _, end in calls), sum(2 <= end < 12 for _, end in calls)
    [check] = judge([], rate, Tally(counted, timely, seconds=10, overdue=behind, slipped=slipped))
    assert check.verdict == verdict


def test_a_run_too_short_to_show_the_rate_does_not_pass():
    assert judge([], 10, Tally(100, 40, seconds=10, too_short=True))[0].verdict == "UNPROVEN"


def due(count, **settings):
    plan = Plan([make_payload("hi")], rate=100, processes=2, **settings)
    return list(itertools.islice(heapq.merge(arrivals(plan, 100, 0), arrivals(plan, 100, 1)), count))


def test_the_processes_calls_interleave_evenly_or_as_one_poisson_stream():
    random.seed(1)
    assert due(4) == [0, 0.01, 0.02, 0.03]
    gaps = [later - earlier for earlier, later in itertools.pairwise(due(10_000, poisson=True))]
    assert (fmean(gaps), stdev(gaps)) == pytest.approx((0.01, 0.01), rel=0.05)


def test_a_ramp_up_raises_the_rate_in_a_straight_line():
    times = due(500, ramp_up=4)
    assert [sum(second <= time + 1e-9 < second + 1 for time in times) for second in range(6)] == [
        13,
        37,
        63,
        87,
        100,
        100,
    ]


def test_lists_and_ramps_of_loads():
    assert units.loads(["400", "100,200"], 10, "--rate") == [100, 200, 400]
    assert units.loads(["0.1..0.4"], 4, "--rate") == [0.1, 0.2, 0.3, 0.4]
    assert units.loads(["1..3"], 10, "--concurrency") == [1, 2, 3]
    assert units.moment("1970-01-02T01:00+01:00") == 86400 and units.moment("1800000000") == 1.8e9


def searched(carries, varied="rate", first=10, bounds=(1, 50_000), calls=lambda load: 100, cpu=lambda load: 0.0):
    steps = []
    for load in search(steps, varied, first, *bounds):
        times = [0.01 if load <= carries else 1] * calls(load)
        steps.append(made(times, slo=["p99<200ms"], cpu=cpu(load), **{varied: load}))
    assert len(steps) < 20
    return conclude(steps, varied, searched=True)


@pytest.mark.parametrize("varied", ["rate", "concurrency"])
@pytest.mark.parametrize("carries", [1, 3, 10, 79, 31_000])
def test_a_search_finds_the_knee_within_five_percent(varied, carries):
    result = searched(carries, varied)
    assert carries / 1.05 <= result["capacity"]["knee"] == result["load"][varied] <= carries
    assert result["passed"] and text.conclusion(result).startswith("The knee is at")


def test_a_search_keeps_to_its_range_and_claims_only_what_it_saw():
    result = searched(1000, bounds=(10, 50))
    assert [step["load"]["rate"] for step in result["steps"]] == [10, 20, 40, 50]
    assert "at least 50 calls" in text.conclusion(result)
    result = searched(0)
    assert (result["passed"], result["capacity"]["knee"]) == (False, None)
    assert "no knee" in page.render(result)


def test_too_few_samples_send_a_search_up_and_are_never_its_knee():
    assert 76 <= searched(79, calls=lambda load: int(2 * load))["capacity"]["knee"] <= 79
    assert not (result := searched(79, calls=int))["passed"]
    assert "longer --duration" in text.conclusion(result) and "--duration" not in text.conclusion(searched(0))


def test_the_wait_for_an_agent_to_recover_has_an_end():
    def measure(probe, start_at):
        probes.append(probe)
        return made([], 1)

    probes = []
    assert not recovers(Plan([make_payload("hi")], rate=500, poisson=True, warmup=2), measure)
    assert [(probe.calls, probe.lead_in) for probe in probes] == [(1, 0)] * 12


def test_a_generators_limit_is_not_given_as_the_agents():
    result = searched(79, cpu=lambda load: load / 90)
    assert "at least" in text.conclusion(result) and "--processes" in result["warnings"][-1]


def test_late_timers_with_cpu_to_spare_get_a_warning_and_do_not_make_the_generator_the_limit():
    missed = made([1] * 200, slo=["p99<200ms"], rate=20)
    late = summarize(missed, replace(restore(missed), cpu=0.05, lag_ms=15))
    result = conclude([made(slo=["p99<200ms"], rate=10), late], "rate", searched=True)
    assert not late["generator"]["limited"] and text.conclusion(result).startswith("The knee is at")
    assert "timers were 15 ms late" in result["warnings"][-1] and "the limit" not in str(result["warnings"])
    assert "timers were late in b" in next(doubts("b", missed, late))


def test_the_knee_of_steps_is_below_the_first_miss_and_any_miss_fails_them():
    result = conclude([made(failed=rate == 3, slo=["errors<=0%"], rate=rate) for rate in (4, 3, 2, 1)], "rate", False)
    assert (result["capacity"]["knee"], result["passed"]) == (2, False)


def test_with_no_limit_on_time_the_knee_is_where_more_callers_stop_paying():
    steps = [made([0.01] * calls, concurrency=n) for n, calls in {1: 30, 2: 60, 4: 99, 8: 100, 16: 98}.items()]
    assert conclude(steps, "concurrency", False)["capacity"]["knee"] == 4


def test_a_saved_result_reads_back_whole(tmp_path):
    for result in (made([0.001, 0.5, 70] * 50, 3, slo=["p50<1s"], rate=15), searched(79)):
        assert json.dumps(reread(result, tmp_path)) == json.dumps(result)


def test_machines_add_up_to_what_one_would_have_measured(tmp_path):
    fast, slow, options = [0.001] * 980, [0.5] * 20, {"slo": ["p99<200ms"]}
    parts = {"a": made(fast, rate=98, **options), "b": made(slow, 2, rate=2, at=0.2, **options)}
    total = merge({name: reread(part, tmp_path) for name, part in parts.items()})
    whole = made(fast + slow, 2, rate=100, concurrency=64, processes=2, **options)
    assert total.pop("missed_alone") and total["warnings"].pop(0).startswith("By itself, b did not pass")
    assert total | {"ids": None} == whole | {"ids": None}
    assert parts["a"]["passed"] and not total["passed"]


def test_steps_merge_one_by_one():
    a, b = (conclude([made(rate=rate, at=rate) for rate in (10, 20)], "rate", False) for _ in "ab")
    assert [(step["load"]["rate"], step["succeeded"]) for step in merge({"a": a, "b": b})["steps"]] == [
        (20, 400),
        (40, 400),
    ]


def test_a_series_that_was_cut_short_is_neither_merged_nor_compared_in_either_place(tmp_path):
    whole, cut = (conclude([made(rate=10)], "rate", False, cause) for cause in ("", "it was stuck"))
    (tmp_path / "whole").write_text(json.dumps(whole))
    (tmp_path / "cut").write_text(json.dumps(cut))
    for paths in itertools.permutations([tmp_path / "whole", tmp_path / "cut"]):
        with pytest.raises(ConfigurationError, match=r"cut cannot be merged.*it was stuck"):
            merge({path.name: read_result(path) for path in paths})
        with pytest.raises(ConfigurationError, match=r"cut cannot be compared.*it was stuck"):
            app(["bench-compare", *map(str, paths)], standalone_mode=False)


def test_a_sum_that_passes_still_names_a_machine_that_missed(tmp_path):
    good, bad, few = (made(times, slo=["p99<200ms"]) for times in ([0.01] * 999, [1], [0.01]))
    total = reread(merge({"good": good, "bad": bad}), tmp_path)
    for result in (total, merge({"sum": total, "few": few})):
        assert result["passed"] and result["warnings"] == ["By itself, bad did not pass: MISSED p99<200ms."]
        assert text.verdict(result) == "met (not on every machine)"


def test_runs_that_do_not_add_up_are_not_merged():
    first = made()
    for complaint, other in {
        "given twice": first,
        "began 5.0 s apart": made(at=5),
        "payloads": made(say="other"),
        "rate": made(rate=5),
        "duration": made(duration=20),
        "objectives": made(slo=["p50<1s"]),
        "a search": searched(79),
        "earlier version": read_result(RELEASED),
    }.items():
        with pytest.raises(ConfigurationError, match=complaint):
            merge({"a": first, "b": other})


@pytest.mark.parametrize(
    ("after", "failing"),
    [
        (made([0.0119] * 181), []),
        (made([0.01] * 179), ["Calls a second"]),
        (made([0.01] * 190 + [0.0121] * 10), ["Latency p99, ms"]),
        (made(failed=1), ["Errors, %"]),
        (made([], 9), ["Calls a second", "Errors, %", "Latency p50, ms", "Latency p99, ms"]),
    ],
)
def test_a_comparison_fails_only_past_a_threshold(after, failing):
    assert [change.name for change in compare(made(), after, LIMITS) if not change.passed] == failing


def test_a_comparison_does_not_judge_a_percentile_that_is_one_call():
    assert compare(made([0.01] * 50), made([0.01] * 49 + [1]), LIMITS)[-1].passed is None


def test_a_comparison_does_not_blame_the_agent_for_how_many_calls_chance_sent():
    before, unlucky, worse = (made([0.01] * calls, rate=10, poisson=True) for calls in (120, 85, 60))
    assert [compare(before, after, LIMITS)[0].passed for after in (unlucky, worse)] == [True, False]
    lower = made([0.01] * 110, rate=8, poisson=True)
    first, *later = (conclude([step], "rate", True) for step in (before, unlucky, lower))
    assert [compare(first, after, LIMITS)[0].passed for after in later] == [True, False]


def test_searches_are_compared_by_their_knees():
    def carrying(most):
        return searched(most, first=100, calls=lambda load: int(10 * load))

    assert [compare(carrying(200), carrying(most), LIMITS)[0].passed for most in (195, 150, 0)] == [True, False, False]


@pytest.mark.parametrize(
    "setting",
    [
        *({"binding": "JSONRPC"}, {"version": "0.3"}, {"say": "other"}, {"scenario": "stream"}),
        *({"rate": 6}, {"concurrency": 8}, {"poisson": True}, {"connections": 2}),
    ],
)
def test_runs_with_different_loads_are_not_compared(tmp_path, setting):
    for name, report in {"a": made(rate=5), "b": made(**{"rate": 5} | setting)}.items():
        (tmp_path / name).write_text(json.dumps(report))
    command = ["bench-compare", str(tmp_path / "a"), str(tmp_path / "b")]
    with pytest.raises(ConfigurationError, match="different loads"):
        app(command, standalone_mode=False)
    assert app([*command, "--allow-different"], standalone_mode=False) == 0


def test_lesser_differences_get_a_warning():
    assert list(doubts("b", made(), made())) == []
    limited, longer = doubts("b", made(), made(cpu=0.9, duration=20))
    assert "generator was the limit in b" in limited and "duration was 10 s" in longer
    assert list(doubts("b", made(), made(slo=["p50<1ms"]))) == ["b did not pass its own objectives."]
    assert "did not record its payloads" in next(doubts("b", made(), read_result(RELEASED)))


def test_a_result_of_the_first_release_opens_with_all_its_figures():
    saved, old = json.loads(RELEASED.read_bytes()), read_result(RELEASED)
    for name in ("url", "finished", "succeeded", "calls_per_second", "chunks_per_second", "timeline"):
        assert old[name] == saved[name]
    for name, timing in saved["timings"].items():
        assert [old["timings"][name][key] for key in ("count", "p50", "max")] == [
            timing["count"],
            timing["p50"],
            timing["max"],
        ]
    new = made([0.004] * 200, scenario="stream", rate=20, concurrency=1000)
    assert differences(old, new) == [] and compare(old, new, LIMITS)[2].passed
    assert "<b>" not in page.render_comparison({"<b>": old, "new": new}, [["Figure"]], [])


@pytest.mark.parametrize(
    "damage",
    [
        {"load": {}},
        {"seconds": 0},
        {"timeline": []},
        {"timings": {"latency": {"hdr": "AAAAAAAAAAAAAAAA"}}},
        {"steps": 1},
    ],
)
def test_a_damaged_result_is_refused(tmp_path, damage):
    with pytest.raises(ConfigurationError, match="is not a result"):
        reread(made() | damage, tmp_path)


def test_the_timeline_holds_every_call_however_late():
    timeline = made(failed=30)["timeline"]
    assert [point["second"] for point in timeline] == list(range(1, 16))
    assert [sum(point[key] for point in timeline) for key in ("calls_per_second", "errors_per_second")] == [200, 30]


def test_the_knee_is_marked_and_no_label_is_clipped():
    result = searched(31_000)
    result["timings"]["latency"]["curve"].append((99.999995, 99_999))
    html = page.render(result)
    assert html.count(">knee<") == 2 and ">99.999999%<" in html
    for x, anchor, label in re.findall(r'<text x="([\d.]+)"[^>]*anchor="(\w+)">([^<]*)', html):
        width = 7.7 * len(label)  # a digit of the widest usual font
        left = float(x) - (width if anchor == "end" else width / 2)
        assert 0 <= left <= 520 - width, label

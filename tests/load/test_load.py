import asyncio
import itertools
import json
import os
import pickle
import shutil
import signal
import sys
import tempfile
import time
from contextlib import closing, redirect_stdout

import pytest
from aiohttp import web

from a2a_grpc import Agent, Failed, InputRequired, Rejected, connect
from a2a_grpc import types as pb
from a2a_grpc.cli import app
from a2a_grpc.errors import ConfigurationError, RemoteError
from a2a_grpc.load import page
from a2a_grpc.load.caller import find_interfaces, open_caller
from a2a_grpc.load.generator import Generator
from a2a_grpc.load.objectives import parse_objective
from a2a_grpc.load.plan import Plan, make_payload, read_payloads
from a2a_grpc.load.report import describe, summarize
from a2a_grpc.load.tally import Tally


async def load(server, *payloads, options=None, **settings):
    settings = {"calls": 6, "concurrency": 3, "duration": 60, **settings}
    plan = Plan([make_payload(each) for each in payloads or ["hi"]], **settings)
    async with (
        connect(server.http_url, **options or {}) as client,
        open_caller(client.interface, client.remote.settings) as caller,
    ):
        return await run(plan, caller, interface=client.interface)


async def run(plan, caller=None, scenario=None, interface=None):
    tally = await Generator(plan, caller, scenario=scenario).run(time.monotonic())
    return summarize(describe(plan, [interface or pb.AgentInterface()], 0), tally)


def errors(report):
    return {kind: error["count"] for kind, error in report["errors"].items()}


async def talk(ctx):
    if ctx.text == "ask":
        raise InputRequired("And?")
    for chunk in ("one ", "two ", ctx.text):
        yield chunk
        await asyncio.sleep(0.002)


@pytest.mark.parametrize("version", ["1.0", "0.3"])
@pytest.mark.parametrize("binding", ["grpc", "jsonrpc", "rest"])
@pytest.mark.parametrize(
    ("scenario", "payload", "counts"),
    [
        ("send", {"text": "go"}, {}),
        ("stream", {"text": "go"}, {"first_chunk": 6, "chunk_gap": 12}),
        ("multi-turn", {"text": "ask", "answers": ["ask", "go"]}, {"turn": 18}),
        ("fan-out", {"text": "ask", "answers": ["go"]}, {"turn": 6, "first_chunk": 24, "chunk_gap": 48}),
    ],
)
async def test_each_scenario_on_each_interface(serve, binding, version, scenario, payload, counts):
    options = {"binding": binding, "version": version}
    payload = payload | {"expect": "one two go"}
    report = await load(await serve(talk), payload, options=options, scenario=scenario, subscribers=4)
    assert (errors(report), report["succeeded"], report["version"]) == ({}, 6, version)
    assert {name: timing["count"] for name, timing in report["timings"].items()} == {"latency": 6, **counts}


async def test_payloads_go_in_turn_with_new_ids_and_later_turns_keep_the_context(serve):
    seen = []

    async def note(ctx):
        seen.append(ctx.message)

    payloads = [{"text": text, "answers": ["more"]} for text in "ab"]
    await load(await serve(note), *payloads, scenario="multi-turn", concurrency=1, calls=3)
    assert [message.parts[0].text for message in seen] == ["a", "more", "b", "more", "a", "more"]
    assert len({message.message_id for message in seen}) == 6
    assert len({message.context_id for message in seen}) == 3


@pytest.mark.parametrize("scenario", ["send", "stream"])
async def test_errors_are_sorted_by_kind_and_never_count_as_speed(serve, scenario):
    async def handler(ctx):
        return {"fail": Failed("no luck"), "reject": Rejected("no"), "ask": InputRequired("?")}.get(ctx.text, "fine")

    agent = Agent("Test", "Fails on request", input_modes=["text/plain"])
    agent.handler(handler)
    payloads = "fail", "reject", "ask", {"text": "x", "expect": "other"}, {"parts": [{"data": {}}]}, "good"
    report = await load(await serve(agent), *payloads, scenario=scenario)
    kinds = "TASK_FAILED TASK_REJECTED TASK_INPUT_REQUIRED UNEXPECTED_TEXT CONTENT_TYPE_NOT_SUPPORTED"
    assert errors(report) == dict.fromkeys(kinds.split(), 1)
    assert report["errors"]["TASK_FAILED"]["example"] == "no luck"
    assert report["timings"]["latency"]["count"] == round(report["calls_per_second"] * report["seconds"]) == 1


async def test_a_silent_agent_times_out_and_so_do_the_calls_queued_behind_it(serve):
    async def hang(ctx):
        await asyncio.Future()

    report = await load(await serve(hang), rate=1000, concurrency=1, timeout=0.05)
    assert (errors(report), report["timings"]) == ({"TIMEOUT": 6}, {})
    assert "No call succeeded" in page.render(report)


async def test_a_fixed_rate_charges_a_stall_to_every_call_that_it_held_up(serve):
    pauses = itertools.chain([0.5], itertools.repeat(0))

    async def stall_once(ctx):
        await asyncio.sleep(next(pauses))

    report = await load(await serve(stall_once), rate=100, concurrency=1, calls=None, duration=0.195)
    assert report["succeeded"] == 20
    assert report["timings"]["latency"]["p50"] > 300  # none can end before 0.5 s, and all were due by 0.2 s
    assert not report["passed"] and report["generator"]["capped"]
    assert "Raise --concurrency" in report["warnings"][0]


async def test_calls_that_end_after_the_time_is_up_are_in_the_timeline_and_miss_the_rate():
    made, last = itertools.count(1), asyncio.Event()

    async def stall(attempt):
        if (number := next(made)) == 20:
            await asyncio.sleep(0.05)
            last.set()
        if number > 2:
            await last.wait()
        if number % 2:
            raise TimeoutError

    report = await run(Plan([make_payload("hi")], rate=100, duration=0.195), scenario=stall)
    assert sum(point["failed"] for point in report["timeline"]) == report["failed"] == 10
    assert max(point["max"] or 0 for point in report["timeline"]) == report["timings"]["latency"]["max"]
    assert not report["passed"] and report["goodput"] * report["seconds"] < 1.5


async def test_one_slow_first_call_neither_hides_a_growing_queue_nor_leaves_the_rate_unproven():
    async def verdict(work):
        made, slot = itertools.count(), asyncio.Lock()

        async def scenario(attempt):
            if next(made):
                async with slot:
                    await asyncio.sleep(work)
            else:
                await asyncio.sleep(1.1)

        report = await run(Plan([make_payload("hi")], rate=30, duration=1), scenario=scenario)
        return report["checks"][-1]["verdict"]

    assert await asyncio.gather(verdict(0), verdict(0.06)) == ["met", "MISSED"]


async def test_with_a_set_number_of_calls_those_of_the_warm_up_still_count_in_throughput():
    async def scenario(attempt):
        await asyncio.sleep(0.3)

    report = await run(Plan([make_payload("hi")], concurrency=4, warmup=0.2, calls=4), scenario=scenario)
    assert report["succeeded"] == report["timings"]["latency"]["count"] == 4
    assert round(report["calls_per_second"] * report["seconds"]) == 8


async def test_goodput_counts_only_the_calls_within_every_objective():
    gaps = itertools.cycle([0.001, 0.001, 500])

    async def streams(attempt):
        attempt.streams.append([(now := time.monotonic()) - next(gaps), now])

    objectives = [parse_objective(each) for each in ("chunk-gap.p50<0.1ms", "chunk-gap.p99<1s", "max<60s")]
    plan = Plan([make_payload("hi")], "stream", calls=9, duration=60, objectives=objectives)
    report = await run(plan, scenario=streams)
    assert (report["succeeded"], round(report["goodput"] * report["seconds"])) == (9, 6)


async def test_no_call_is_made_before_its_time_and_a_ramp_adds_callers_one_by_one():
    begin, made = time.monotonic() + 0.05, {}

    async def note(attempt):
        made.setdefault(asyncio.current_task(), time.monotonic() - begin)
        await asyncio.sleep(0.01)

    plan = Plan([make_payload("hi")], concurrency=3, ramp_up=0.09, calls=30, duration=60)
    await Generator(plan, None, scenario=note).run(begin)
    assert made and all(first >= 0.03 * index for index, first in enumerate(made.values()))


async def test_calls_take_turns_on_the_connections(serve, stack):
    server, used = await serve(talk), []
    host, port = server.grpc_address.rsplit(":", 1)

    async def relay(reader, writer):
        async def copy(source, target, seen):
            with closing(target):
                while data := await source.read(65536):
                    seen.append(data)
                    target.write(data)

        used.append(sent := [])
        answers, onward = await asyncio.open_connection(host, port)
        await asyncio.gather(copy(reader, onward, sent), copy(answers, writer, []), return_exceptions=True)

    proxy = await stack.enter_async_context(await asyncio.start_server(relay, "127.0.0.1", 0))
    async with connect(server.http_url, binding="grpc") as client:
        address = f"grpc://127.0.0.1:{proxy.sockets[0].getsockname()[1]}"
        interface = pb.AgentInterface(url=address, protocol_binding="GRPC", protocol_version="1.0")
        async with open_caller(interface, client.remote.settings, connections=3) as caller:
            await run(Plan([make_payload("a needle")], calls=6, duration=60), caller)
    assert [b"".join(sent).count(b"a needle") for sent in used] == [2, 2, 2]


class Scripted:
    """An agent that breaks the protocol: each stream gets the next script."""

    def __init__(self, *scripts):
        self._scripts = itertools.cycle(scripts)

    async def call(self, operation, request):
        return pb.SendMessageResponse(task={"id": "t"})

    async def stream(self, operation, request):
        await asyncio.sleep(0)
        for event in next(self._scripts):
            yield event


def snapshot(state, text=""):
    artifacts = [{"artifact_id": "a", "parts": [{"text": text}]}]
    return pb.StreamResponse(task={"id": "t", "status": {"state": state}, "artifacts": artifacts})


@pytest.mark.parametrize(
    ("scenario", "scripts", "kind"),
    [
        ("stream", [[snapshot(pb.TASK_STATE_WORKING)]], "UNFINISHED"),
        ("stream", [[]], "UNFINISHED"),
        ("fan-out", [[]], "UNFINISHED"),
        ("fan-out", [[snapshot(pb.TASK_STATE_COMPLETED, text)] for text in "ab"], "SUBSCRIBERS_DIFFER"),
    ],
)
async def test_streams_that_end_cleanly_are_still_checked(scenario, scripts, kind):
    plan = Plan([make_payload("hi")], scenario, calls=1)
    assert (await Generator(plan, Scripted(*scripts)).run(time.monotonic())).errors == {kind: 1}


async def test_calls_that_end_in_the_warm_up_are_left_out():
    begin, made = time.monotonic(), []

    async def scenario(attempt):
        made.append(time.monotonic())
        await asyncio.sleep(0.001)

    plan = Plan([make_payload("hi")], concurrency=1, warmup=1000.1, calls=3)
    tally = await Generator(plan, None, scenario=scenario).run(begin - 1000)
    assert tally.succeeded == 3  # not counting one that straddles the end of the warm-up
    assert made[0] > begin + 0.09 or len(made) > tally.succeeded


async def test_a_generator_that_cannot_keep_up_says_so(monkeypatch):
    async def hog(attempt):
        time.sleep(0.03)
        await asyncio.sleep(0)

    monkeypatch.setattr("a2a_grpc.load.generator.process_time", lambda: time.monotonic() / 2)  # it shares a core
    plan = Plan([make_payload("hi")], concurrency=2, calls=10)
    report = await run(plan, scenario=hog)
    assert report["generator"]["limited"]
    assert "The generator was the limit" in report["warnings"][0]
    assert not summarize(report, Tally(seconds=1, cpu=0.5))["generator"]["limited"]


def test_percentiles_come_from_all_the_processes_samples():
    total = Tally()
    for times in ([0.001] * 980, [0.5] * 20):
        part = Tally()
        part.timings["latency"].add_all(times)
        total.merge(pickle.loads(pickle.dumps(part)))
    assert total.timings["latency"].at(50, 97, 99) == pytest.approx([1, 1, 500], rel=0.001)


def test_a_payload_file_with_a_bom_and_crlf_reads_like_a_clean_one(tmp_path):
    lines = ['"caf\u00e9 \u2028"', "", '{"parts": [{"data": {"n": 1}}], "expect": "x", "answers": ["a"]}']
    (tmp_path / "clean").write_bytes("\n".join(lines).encode())
    (tmp_path / "windows").write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    first, second = read_payloads(tmp_path / "windows", expect="default")
    assert [first, second] == read_payloads(tmp_path / "clean", expect="default")
    assert pb.Message.FromString(first.messages[0]).parts[0].text == "caf\u00e9 \u2028"
    assert (first.expect, second.expect, len(second.messages)) == ("default", "x", 2)


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (b"\n", "no payloads"),
        (b'"ok"\nplain text', "line 2: not valid JSON"),
        (b'{"text": "a", "expcet": "b"}', "'expcet' is not one of"),
        (b'{"text": "a", "answers": [{}]}', r"answers\[0\]: needs either"),
        (b'{"parts": []}', "parts"),
        (b'{"parts": [{"data": NaN}]}', r"parts\[0\].data"),
        ('"caf\u00e9"'.encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_bad_payload_file_is_refused_with_the_cause(tmp_path, content, complaint):
    (tmp_path / "payloads").write_bytes(content)
    with pytest.raises(ConfigurationError, match=complaint):
        read_payloads(tmp_path / "payloads")


def cli(*arguments):
    with tempfile.TemporaryFile("w+") as out, redirect_stdout(out):
        return app(list(map(str, arguments)), standalone_mode=False)


async def command(*arguments):
    pipes = {"stdout": asyncio.subprocess.PIPE, "stderr": asyncio.subprocess.PIPE}
    process = await asyncio.create_subprocess_exec(sys.executable, "-m", "a2a_grpc", *map(str, arguments), **pipes)
    out, err = await process.communicate()
    return process.returncode, out.decode(), err.decode()


async def test_the_command_adds_up_its_processes_and_keeps_remote_text_as_text(serve, tmp_path):
    async def handler(ctx):
        return Failed("<script>[bold]\x1b[2J") if ctx.text == "bad" else "fine"

    server = await serve(handler)
    (payloads := tmp_path / "payloads.jsonl").write_text('"good"\n"good"\n"bad"\n')
    result, report = tmp_path / "run.json", tmp_path / "run.html"
    options = ["--payloads", payloads, "--processes", 2, "--calls", 9, "--warmup", 0, "--duration", "1m"]
    code, out, _ = await command("bench", server.http_url, *options, "--save", result, "--html", report)

    saved = json.loads(result.read_bytes())
    assert (code, saved["succeeded"], errors(saved)) == (1, 6, {"TASK_FAILED": 3})
    assert "<script>[bold]" in out and "\x1b" not in out
    assert "&lt;script&gt;" in report.read_text() and "<script" not in report.read_text()
    assert cli("bench-compare", result, result) == 1
    assert cli("bench-compare", result, result, result, "--max-errors", 50, "--html", report) == 0
    assert "run.json (3)" in report.read_text()
    assert cli("bench-merge", result, "--html", report) == 1


async def test_a_search_ends_at_the_highest_load_that_meets_the_objectives(serve):
    arrived = []

    async def handler(ctx):  # each step is eight calls, and all steps after the second fail
        arrived.append(ctx.text)
        return "fine" if len(arrived) <= 16 else Failed("full")

    options = "--search", "concurrency", "--concurrency", 1, "--calls", 8, "--warmup", 0, "--duration", "1m"
    code, out, _ = await command("bench", (await serve(handler)).http_url, *options, "--slo", "p50<60s", "--json")
    result = json.loads(out)
    assert [(step["load"]["concurrency"], step["passed"]) for step in result["steps"]] == [
        *((1, True), (2, True), (3, False), (4, False))
    ]
    assert (code, result["capacity"]["knee"]) == (0, 2)


async def test_a_step_is_not_charged_for_the_calls_that_timed_out_in_the_one_before(serve):
    made, cleared = itertools.count(1), asyncio.Event()

    async def handler(ctx):  # the first step's two calls hold up the next two as well
        if next(made) == 5:
            cleared.set()
        await cleared.wait()

    options = "--concurrency", "2,3", "--calls", 2, "--warmup", 0, "--timeout", 1, "--json"
    _, out, _ = await command("bench", (await serve(handler)).http_url, *options)
    assert [errors(step) for step in json.loads(out)["steps"]] == [{"TIMEOUT": 2}, {}]


async def test_an_interrupted_series_keeps_the_steps_that_ended(serve, tmp_path):
    made = itertools.count(1)

    async def handler(ctx):
        if next(made) > 1:
            process.send_signal(signal.SIGINT)
            await asyncio.Future()

    options = "--concurrency", "1,2", "--calls", "1", "--warmup", "0", "--save", tmp_path / "run.json"
    url = (await serve(handler)).http_url
    process = await asyncio.create_subprocess_exec(sys.executable, "-m", "a2a_grpc", "bench", url, *options)
    assert await process.wait() == 130
    saved = json.loads((tmp_path / "run.json").read_bytes())
    assert (len(saved["steps"]), saved["passed"]) == (1, False) and "interrupted" in saved["warnings"][0]

    for command in ("bench-merge", "bench-compare"):
        with pytest.raises(ConfigurationError, match=r"run\.json .* interrupted"):
            cli(command, tmp_path / "run.json", shutil.copy(tmp_path / "run.json", tmp_path / "other.json"))


async def test_a_result_is_saved_though_the_outputs_reader_has_gone(serve, tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    arguments = "bench", (await serve(talk)).http_url, "--calls", "1", "--warmup", "0", "--save", tmp_path / "run.json"
    process = await asyncio.create_subprocess_exec(sys.executable, "-m", "a2a_grpc", *arguments, stdout=writer)
    os.close(writer)
    assert await process.wait() == 141
    assert json.loads((tmp_path / "run.json").read_bytes())["succeeded"] == 1


async def test_a_repeated_rate_gives_steps_and_a_missed_objective_fails(serve):
    options = "--rate", 500, "--rate", 200, "--poisson", "--calls", 2, "--warmup", 0, "--slo", "max<1ms", "--json"
    code, out, _ = await command("bench", (await serve(talk)).http_url, *options)
    steps = json.loads(out)["steps"]
    assert (code, [(step["load"]["rate"], step["goodput"]) for step in steps]) == (1, [(200, 0), (500, 0)])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--scenario multi-turn", "--answer"),
        ("--html /missing/report.html", "cannot write"),
        ("--text a --text b", "--text is given 2 times"),
        ("--timeout 1 --timeout 2", "--timeout is given 2 times"),
        ("--timeout 0", "zero"),
        ("--slo p99<200", "is not like"),
        ("--slo first-chunk.p99<1s", "needs --scenario stream"),
        ("--poisson", "needs a rate"),
        ("--rate 9..1", "is not like"),
        ("--rate nan", "is not like"),
        ("--concurrency 1.5", "is not like"),
        ("--rate 1,60000", "at most 50,000"),
        ("--rate 1 --concurrency 1,2", "cannot vary"),
        ("--search concurrency", "needs an --slo"),
        ("--search rate --start-at 2100-01-01T00:00Z", "cannot search together"),
        ("--start-at 2100-01-01T00:00", "with its zone"),
        ("--start-at 2020-01-01T00:00Z", "give a later one"),
    ],
)
async def test_mistakes_end_with_a_message_and_no_load(serve, capsys, options, cause):
    async def note(ctx):
        arrived.append(ctx.text)

    arrived = []
    try:
        assert await asyncio.to_thread(cli, "bench", (await serve(note)).http_url, *options.split()) == 2
        complaint = capsys.readouterr().err
    except Exception as error:
        complaint = error.format_message()  # the parser's own, which it would print
    assert cause in complaint and not arrived


@pytest.mark.parametrize("pace", ["--concurrency 2", "--concurrency 2,4", "--search concurrency --slo p50<60s"])
async def test_a_run_shorter_than_its_calls_does_not_pass_and_says_why(serve, tmp_path, pace):
    async def slow(ctx):
        await asyncio.sleep(0.2)

    options = "--warmup", 0, "--duration", 0.1, "--save", (path := tmp_path / "run.json")
    code, out, err = await command("bench", (await serve(slow)).http_url, *pace.split(), *options)
    assert code == 1 and "The knee" not in out and "--duration is too short" in err
    assert json.loads(path.read_bytes()).get("capacity", {}).get("knee") is None
    assert "search" in pace or cli("bench-merge", path) == 1
    with pytest.raises(ConfigurationError, match="--duration is too short"):
        cli("bench-compare", path, path)


@pytest.mark.parametrize(
    "arguments",
    [
        "bench URL --save new --html new",
        "bench URL --save new --html folder/../new",
        "bench URL --save run.json --html hard",
        "bench URL --payloads run.json --save soft",
        "bench URL --verify run.json --html run.json",
        "bench card.json --save card.json",
        "bench-merge run.json --save new --html new",
        "bench-merge run.json --save run.json",
        "bench-compare run.json run.json --html soft",
    ],
)
async def test_an_output_never_overwrites_another_file_of_the_command(serve, tmp_path, monkeypatch, capsys, arguments):
    async def note(ctx):
        arrived.append(ctx.text)

    arrived, url = [], (await serve(note)).http_url
    monkeypatch.chdir(tmp_path)
    (tmp_path / "folder").mkdir()
    files = {"run.json": '"hi"', "card.json": json.dumps({"name": "Test", "url": url})}
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    os.link("run.json", "hard")
    os.symlink("run.json", "soft")
    try:
        assert await asyncio.to_thread(cli, *arguments.replace("URL", url).split()) == 2
        complaint = capsys.readouterr().err
    except ConfigurationError as error:
        complaint = str(error)
    assert "would overwrite" in complaint and not arrived and not (tmp_path / "new").exists()
    assert {name: (tmp_path / name).read_text() for name in files} == files


async def test_an_output_may_not_be_the_file_that_is_printed_to_but_a_device_may_be_shared(serve, tmp_path):
    arguments = "bench", (await serve(talk)).http_url, "--calls", "1", "--warmup", "0"
    with (path := tmp_path / "out").open("w") as out, redirect_stdout(out):
        assert await asyncio.to_thread(app, [*arguments, "--html", str(path)], standalone_mode=False) == 2
    assert (await command(*arguments, "--save", os.devnull, "--html", os.devnull))[0] == 0


async def test_the_timeout_limits_only_the_measured_calls(serve):
    url = (await serve(talk)).http_url  # no card can be read in a microsecond
    options = "--timeout", "0.000001", "--calls", 2, "--warmup", 0, "--token", "t", "--json"
    code, out, _ = await command("bench", f"{url},{url}/", *options)
    assert (code, errors(json.loads(out))) == (1, {"TIMEOUT": 2})


async def test_a_silent_agent_ends_the_start_up_with_the_cause(website, monkeypatch):
    async def hang(request):
        await over.wait()
        return web.Response()

    over, url = asyncio.Event(), await website(hang)
    monkeypatch.setattr("a2a_grpc.load.caller.FETCH_SECONDS", 0.05)
    client, interface = connect(url), pb.AgentInterface(url=url, protocol_binding="JSONRPC", protocol_version="1.0")
    try:
        with pytest.raises(RemoteError, match=r"did not send its card within 0\.05 s"):
            await find_interfaces(client)
        with pytest.raises(RemoteError, match=r"did not answer a first call \(GetTask\) within 0\.05 s"):
            async with open_caller(interface, client.settings):
                pass
    finally:
        over.set()


async def test_an_agent_that_is_not_there_stops_the_run(closed_port):
    code, _, err = await command("bench", f"grpc://{closed_port}")
    assert code == 5 and "connect" in err and "Traceback" not in err

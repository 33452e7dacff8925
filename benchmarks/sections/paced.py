"""Agents that stream at a model's pace, beside the official SDKs."""

from dataclasses import replace

from benchmarks import processes
from benchmarks.bench import Contender
from benchmarks.h2load import Workload
from benchmarks.section import CPU, Section, Target
from benchmarks.sections.versus import GO, GRPCIO, GRPCIO_SQLITE, JS, OURS, OURS_SQLITE, RUST, SDK, SERVERS, over_rust

PAUSE = 1 / 50
GRPC_PACED, SSE_PACED = "gRPC paced event", "SSE paced event"
SLOW_PEERS, AGENTS_OF_SLOW_PEERS = (GO, JS, SDK), 100
_POSTGRES = "a2a-grpc, nghttp2, PostgreSQL"
_QUICK_ONES = {
    **{row: SERVERS[row] for row in (OURS, OURS_SQLITE)},
    _POSTGRES: Contender(lambda bench: processes.ours(bench.postgres()), on_postgres=True),
    **{row: SERVERS[row] for row in (GRPCIO, GRPCIO_SQLITE, RUST)},
}
_FIGURES = {
    **CPU,
    "database": "PostgreSQL's own CPU, µs",
    "rate": "Events a second",
    "late": "Median lateness of a chunk, ms",
    "latest": "Greatest lateness of a chunk, ms",
    "p99": "p99 of a whole stream, ms",
}


def paced(bench, agents=1000, chunks=100, pause=PAUSE):
    """A workload for each binding."""
    return {
        column: Workload(binding, chunks, in_flight=bench.scale(agents), pause=pause)
        for column, binding in ((GRPC_PACED, "gRPC"), (SSE_PACED, "JSON-RPC"))
    }


def _thousand(bench):
    fewer = {"in_flight": bench.scale(AGENTS_OF_SLOW_PEERS)}
    slow = {row: replace(SERVERS[row], changes=fewer) for row in SLOW_PEERS}
    prompt = Contender(lambda bench: processes.ours(bench.sqlite(), "--max-chunk-delay", "10ms"))
    contenders = _QUICK_ONES | slow | {f"{OURS_SQLITE}, 10 ms": prompt}
    return bench.side_by_side(contenders, paced(bench), repeats=5)


PACED = Section(
    "paced",
    "1,000 agents at 50 tokens a second",
    "Each agent yields 100 chunks, one every 20 ms, as it would from a model. A stream that keeps up lasts 2,000 ms, "
    "and 50,000 events a second are on offer. The rate includes the time to open and close the streams. "
    f"The Go SDK, @a2a-js/sdk and a2a-sdk would fall far behind, so they run only {AGENTS_OF_SLOW_PEERS} agents, "
    "which gives them less to batch. Lateness is timed on one more stream, against its agent's schedule, counted from "
    "when its request was sent. a2a-grpc [lets chunks wait](limits.md#the-delay-of-a-chunk) in order to save CPU, "
    "and one row shows it with a shorter wait.",
    _thousand,
    _FIGURES,
    [over_rust(OURS_SQLITE, GRPC_PACED, 0.6), over_rust(OURS_SQLITE, SSE_PACED, 0.8)],
)

SUSTAINED = Section(
    "sustained",
    "50,000 events a second for ten seconds",
    "The same 1,000 agents yield 500 chunks each, so opening and closing the streams counts for little. "
    "A server that keeps up ends its streams after 10,000 ms, and comes within 2% of 50,000 events a second.",
    lambda bench: bench.side_by_side(
        {row: _QUICK_ONES[row] for row in (OURS_SQLITE, _POSTGRES)},
        {GRPC_PACED: paced(bench, chunks=100 if bench.quick else 500)[GRPC_PACED]},
        repeats=2,
    ),
    _FIGURES,
    [Target("Events a second on SQLite", (OURS_SQLITE, GRPC_PACED), at_least=49_000, figure="rate", unit="")],
)

FEW_AGENTS = Section(
    "few-agents",
    "100 agents with long answers",
    "Each agent yields 400 chunks, one every 9 ms, so fewer events share a commit or a write. A stream that keeps up "
    "lasts 3,600 ms, and 11,111 events a second are on offer. The Rust SDK copies the task for each event, so its "
    "events cost more as an answer grows. The three slower SDKs are left out.",
    lambda bench: bench.side_by_side(_QUICK_ONES, paced(bench, 100, 400, 0.009)),
    _FIGURES,
)

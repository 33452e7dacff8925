"""The side-by-side table."""

from benchmarks import processes
from benchmarks.h2load import Workload
from benchmarks.section import CPU, Section, Target

OURS, OURS_SQLITE = "a2a-grpc, memory", "a2a-grpc, SQLite"
SDK, SDK_SQLITE, JS, FLOOR = "a2a-sdk, memory", "a2a-sdk, SQLite", "@a2a-js/sdk, memory", "floor"

SERVERS = {
    OURS: lambda bench: processes.ours("memory"),
    OURS_SQLITE: lambda bench: processes.ours(bench.sqlite()),
    JS: lambda bench: processes.js(),
    SDK: lambda bench: processes.sdk("memory"),
    SDK_SQLITE: lambda bench: processes.sdk(bench.sqlite()),
    FLOOR: lambda bench: processes.floor(),
}
_POOLED_TOO = {row: command for row, command in SERVERS.items() if row != FLOOR} | {
    "a2a-sdk, SQLite, default pool": lambda bench: processes.sdk(bench.sqlite(), "pooled"),
    FLOOR: SERVERS[FLOOR],
}
WORKLOADS = {
    "gRPC task": Workload("gRPC"),
    "gRPC event": Workload("gRPC", 100),
    "JSON-RPC task": Workload("JSON-RPC"),
    "SSE event": Workload("JSON-RPC", 100),
}
_FOR_JIT = 2  # Node.js needs a second or so to reach its speed
_GOALS = {
    "a2a-sdk, both in memory": (SDK, OURS, (6, 4.5, 15, 20)),
    "a2a-sdk, both on SQLite": (SDK_SQLITE, OURS_SQLITE, (60, 100, 100, 150)),
    "a2a-sdk in memory, ours on SQLite": (SDK, OURS_SQLITE, (3.5, 3, 8, 10)),
    "@a2a-js/sdk, both in memory": (JS, OURS, (1, 4, 3, 8)),
}
HEADLINE = {label: (theirs, mine) for label, (theirs, mine, _) in _GOALS.items()}

VERSUS = Section(
    "versus",
    "Side by side",
    "A task is a blocking SendMessage with one artifact. An event is one of 100 chunks that the agent yields without "
    "waiting, each its own event on the wire. Every server's stream has the same events: the Task, WORKING, the chunks "
    "and COMPLETED. The floor does no protocol work: it is grpc.aio and aiohttp sending "
    "canned bytes, one write for each event, so a server that writes all ready SSE events at once can get under it.",
    lambda bench: bench.side_by_side(_POOLED_TOO, WORKLOADS, seconds=0.6, repeats=11, warm=_FOR_JIT),
    {
        **CPU,
        "rate": "Tasks or events a second",
        "p99": "p99 of a call or a whole stream, ms",
    },
    [
        *(
            Target(f"{column}: less CPU than {label}", (theirs, column), (mine, column), at_least=goal)
            for label, (theirs, mine, goals) in _GOALS.items()
            for column, goal in zip(WORKLOADS, goals, strict=True)
        ),
        *(
            Target(f"{column}: CPU over the floor, in memory", (OURS, column), (FLOOR, column), at_most=1.3)
            for column in ("gRPC task", "gRPC event")
        ),
    ],
)

SINGLE = Section(
    "single",
    "One call in flight",
    "The same tasks, one at a time, so that nothing is batched and each commit on SQLite waits for its own sync.",
    lambda bench: bench.side_by_side(
        SERVERS,
        {f"{binding} task": Workload(binding, in_flight=1) for binding in ("gRPC", "JSON-RPC")},
        seconds=0.4,
        warm=_FOR_JIT,
    ),
    {"p50": "Median latency, ms", "p99": "p99, ms", **CPU},
)

"""Resident memory of idle streams, parked tasks and finished ones."""

from contextlib import AsyncExitStack, aclosing

from a2a_grpc import types as pb
from benchmarks.generated import connect, generate, make_tasks, require
from benchmarks.h2load import Workload
from benchmarks.section import EACH, Section, Target
from benchmarks.sections.versus import FLOOR, OURS_SQLITE, SERVERS

_EXTRA = "a2a-grpc over the floor"


async def _bytes_per_stream(bench, row, binding):
    count, server = bench.scale(10_000), await bench.serve(SERVERS[row](bench))
    ids = ["any"] * count if row == FLOOR else await make_tasks(await connect(bench, server), "ask", count)
    async with AsyncExitStack() as streams:
        caller = await connect(streams, server, binding)

        async def subscribe(_):
            events = caller.stream("SubscribeToTask", pb.SubscribeToTaskRequest(id=ids.pop()))
            require((await anext(await streams.enter_async_context(aclosing(events)))).HasField("task"))

        before = server.memory()
        await generate(caller, subscribe, calls=count)
        await server.settle()
        grown = server.memory() - before
    server.stop()
    return grown / count


async def _idle(bench):
    for column, binding in bench.columns({"gRPC": "gRPC", "SSE": "JSON-RPC"}).items():
        sizes = {}
        for row in bench.rows(dict.fromkeys((OURS_SQLITE, FLOOR))):
            with bench.attempt(row, column):
                sizes[row] = await _bytes_per_stream(bench, row, binding) / 1000
                bench.record(row, column, size=sizes[row])
        if len(sizes) == 2:
            bench.record(_EXTRA, column, size=sizes[OURS_SQLITE] - sizes[FLOOR])


IDLE = Section(
    "idle",
    "10,000 idle streams",
    "Each subscribes to a waiting task of its own. The gRPC streams share a connection, and each SSE stream has one.",
    _idle,
    {"size": "Resident memory for each stream, KB"},
    [Target("Over the floor, the worse column", (_EXTRA, EACH), at_most=20, figure="size", unit=" KB")],
)

_PILES = {"100,000 parked tasks": (100_000, True), "500,000 finished tasks": (500_000, False)}
_STEPS = 5


async def _growth(bench):
    for row, (count, asks) in bench.rows(_PILES).items():
        with bench.attempt(row, "at the start"):
            server = await bench.serve(SERVERS[OURS_SQLITE](bench))
            case = Workload("JSON-RPC", asks=asks).on(server)
            bench.record(row, "at the start", size=server.memory() / 1e6)
            for step in range(1, _STEPS + 1):
                await case.check()
                await case.drive(bench.scale(count) // _STEPS)
                bench.record(row, f"{step / _STEPS:.0%}", size=server.memory() / 1e6)
            server.stop()


GROWTH = Section(
    "growth",
    "Memory as tasks pile up",
    "On SQLite, the default store. The first fifth fills SQLite's page cache, which has a fixed size.",
    _growth,
    {"size": "Resident memory, MB"},
    [
        Target(f"{row}: at the end over a fifth in", (row, "100%"), (row, "20%"), at_most=1.1, figure="size")
        for row in _PILES
    ],
)

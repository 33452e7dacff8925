"""Many calls on one stream, against plain gRPC."""

from benchmarks import processes
from benchmarks.generated import connect, generated
from benchmarks.section import CPU, Section, Target
from benchmarks.sections.versus import JS

_MEMORY, _SQLITE, _PLAIN = "a2a-grpc, multiplex, memory", "a2a-grpc, multiplex, SQLite", "a2a-grpc, plain gRPC, memory"


async def _measure(bench):
    async def make_case(row, _):
        command, binding = row
        server = await bench.serve(command())
        return generated(server, await connect(bench, server, binding))

    rows = {
        _MEMORY: (lambda: processes.ours("memory", "--multiplex"), "multiplex"),
        _SQLITE: (lambda: processes.ours(bench.sqlite(), "--multiplex"), "multiplex"),
        _PLAIN: (lambda: processes.ours("memory"), "gRPC"),
        JS: (processes.js, "gRPC"),
    }
    await bench.grid(rows, {"task": None}, make_case, seconds=0.6, repeats=5, warm=3)


MULTIPLEX = Section(
    "multiplex",
    "Many calls on one stream",
    "The multiplex binding is this project's own, so these figures do not belong in the side-by-side table. h2load "
    "cannot speak it, and the generator of `a2a-grpc bench` drives every row here.",
    _measure,
    {**CPU, "rate": "Tasks a second", "p99": "p99, ms"},
    [Target("Tasks for each CPU second over @a2a-js/sdk's gRPC", (JS, "task"), (_MEMORY, "task"), at_least=2)],
)

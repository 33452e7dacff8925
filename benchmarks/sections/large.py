"""Large things at two sizes, ten times apart."""

import random
from functools import partial

from a2a_grpc import types as pb
from a2a_grpc.agent.content import to_part
from benchmarks.generated import connect, generate, generated, make_tasks, require, saying
from benchmarks.h2load import Workload
from benchmarks.section import EACH, FLAT, Section, Target


async def _echo(make_part, bench, server, binding, size):
    caller, part = await connect(bench, server, binding), make_part(size)

    async def echo(_):
        [artifact] = (await caller.call("SendMessage", saying("echo", part, history_length=0))).task.artifacts
        require(artifact.parts[0].raw == part.raw and artifact.parts[0].ByteSize() == part.ByteSize())

    return generated(server, caller, echo, in_flight=1, most=10)


async def _turn(tasks, bench, server, binding, size):
    caller = await connect(bench, server, binding)

    async def turn(_, **configuration):
        task = (await caller.call("SendMessage", saying("ask", task_id=tasks[server, size], **configuration))).task
        require(task.status.state == pb.TASK_STATE_INPUT_REQUIRED and (configuration or len(task.history) > size))

    if (server, size) not in tasks:
        [tasks[server, size]] = await make_tasks(caller, "ask", 1)
        await generate(caller, partial(turn, history_length=0), calls=size, concurrency=1)
    return generated(server, caller, turn, in_flight=1, most=3)  # few, because each one lengthens the history


async def _stream(bench, server, binding, size):
    case = Workload(binding, size, in_flight=1).on(server)
    case.units = 1
    return case


_KINDS = {
    "file": ("bytes", 1_000_000),
    "data part": ("keys", 10_000),
    "history": ("turns", 500),
    "stream": ("chunks", 10_000),
}


def _row(kind, factor):
    unit, size = _KINDS[kind]
    return f"A {kind} of {size * factor:,} {unit}"


async def _measure(bench):
    makers = {
        "file": partial(_echo, lambda size: pb.Part(raw=random.Random(0).randbytes(size))),
        "data part": partial(_echo, lambda size: to_part({f"key{number}": number for number in range(size)})),
        "history": partial(_turn, {}),
        "stream": _stream,
    }

    async def make_case(row, column):
        (kind, size), (binding, store) = row, column
        return await makers[kind](bench, await bench.ours(store), binding, bench.scale(size))

    rows = {_row(kind, factor): (kind, size * factor) for kind, (_, size) in _KINDS.items() for factor in (1, 10)}
    columns = {f"{name}, {store}": (name, store) for name in ("gRPC", "JSON-RPC") for store in ("memory", "SQLite")}
    await bench.grid(rows, columns, make_case, seconds=0.2, repeats=2)


LARGE = Section(
    "large",
    "Large messages, histories and streams",
    "One call at a time. The agent sends each file and data part back. A history's row is one more turn, whose reply "
    "holds the whole history.",
    _measure,
    {"cpu": "Server CPU for each call, µs"},
    [
        Target(
            f"Ten times the {kind}, the worst column", (_row(kind, 10), EACH), (_row(kind, 1), EACH), at_most=10 * FLAT
        )
        for kind in _KINDS
    ],
)

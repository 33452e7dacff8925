"""What callers see when tasks arrive twice as fast as a server can do them."""

import asyncio
import copy
import time

from a2a_grpc import RemoteError
from a2a_grpc.protocol.ids import new_id
from benchmarks import processes
from benchmarks.bench import IN_FLIGHT, percentile
from benchmarks.generated import connect, require, saying
from benchmarks.section import EACH, Section, Target

# The µs of CPU that a handler uses, and whether a call has a retry key.
_TASKS = {
    "20 ms": (20_000, False),
    "2 ms": (2_000, False),
    "2 ms, with a retry key": (2_000, True),
    "0.5 ms": (500, False),
}
_BINDINGS = {"gRPC": "gRPC", "JSON-RPC": "JSON-RPC"}


async def _capacity(send, callers, seconds):
    async def work():
        nonlocal done
        while time.monotonic() < start + seconds:
            await send()
            done += 1

    done, start = 0, time.monotonic()
    await asyncio.gather(*(work() for _ in range(callers)))
    return done / (time.monotonic() - start)


async def _offer(send, rate, seconds):
    """Each call is timed from when it was due, so a late start hides nothing."""

    async def call(due):
        lateness.append(time.monotonic() - due)
        try:
            await send()
            served.append((due - start, time.monotonic() - due))
        except RemoteError as error:
            require(error.reason == "RESOURCE_EXHAUSTED", str(error))
            refused.append(time.monotonic() - start)

    served, refused, lateness, start = [], [], [], time.monotonic()
    async with asyncio.TaskGroup() as calls:
        for number in range(int(rate * seconds)):
            if (early := start + number / rate - time.monotonic()) > 0:
                await asyncio.sleep(early)
            calls.create_task(call(start + number / rate))
    require(refused, "nothing was refused")
    by_second = [[took for due, took in served if int(due) == second] for second in range(1, int(seconds))]
    return {
        "first": min(refused),
        "p99": percentile([took for _, took in served], 99) * 1000,
        "peak": max(percentile(each, 99) for each in by_second if each) * 1000,
        "late": percentile(lateness, 99) * 1000,
        "served": len(served) / (time.monotonic() - start),
    }


async def _measure(bench):
    for row, (work, keyed) in bench.rows(_TASKS).items():
        for column, binding in bench.columns(_BINDINGS).items():
            with bench.attempt(row, column):
                server = await bench.serve(processes.ours(bench.sqlite()))
                caller = await connect(bench, server, binding)

                async def send(caller=caller, work=work, keyed=keyed):
                    if keyed:
                        (caller := copy.copy(caller)).headers = {"idempotency-key": new_id()}
                    await caller.call("SendMessage", saying(f"work {work}"))

                capacity = await _capacity(send, min(IN_FLIGHT, 100_000 // work), 1.5)
                bench.record(
                    row, column, capacity=capacity, **await _offer(send, 2 * capacity, 2 if bench.quick else 8)
                )
                server.stop()


OVERLOAD = Section(
    "overload",
    "Twice the capacity",
    "Each handler uses the CPU that its row names, on SQLite. Capacity is what up to 32 callers get done, and "
    "then calls start at twice that rate for 8 s, whatever becomes of earlier ones. Refused calls are not sent again. "
    "The load generator shares the machine, and cannot keep its pace for handlers quicker than these.",
    _measure,
    {
        "capacity": "Capacity, tasks a second",
        "served": "Served under overload, tasks a second",
        "first": "Seconds to the first refusal",
        "p99": "p99 of the calls that were served, ms",
        "peak": "The same in the worst second after the first, ms",
        "late": "p99 of how late the generator began a call, ms",
    },
    [
        Target("Seconds to the first refusal", (EACH, EACH), at_most=1, figure="first", unit=""),
        Target("p99 of served calls, ms", (EACH, EACH), at_most=500, figure="p99", unit=""),
    ],
)

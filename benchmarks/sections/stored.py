"""Reads and expiry with a full store."""

import itertools

from a2a_grpc import types as pb
from a2a_grpc.auth.call import make_scope
from a2a_grpc.engine.listing import Cursor
from a2a_grpc.limits import DAY
from a2a_grpc.protocol.fold import Fold
from a2a_grpc.protocol.ids import now
from a2a_grpc.protocol.machine import COMPLETED, FAILED, WORKING
from a2a_grpc.protocol.records import Status, Text
from a2a_grpc.store import create_store
from a2a_grpc.store.base import Fence, Head, Query, Write
from benchmarks import processes
from benchmarks.generated import connect, generate, generated, require, saying
from benchmarks.section import CPU, EACH, Section, Target
from benchmarks.servers.ours import agent
from benchmarks.servers.script import CHUNK

_SIZES = {"10,000 tasks": 10_000, "1,000,000 tasks": 1_000_000}
_SCOPE = make_scope(agent.id, "", "")
_PAGE, _IN_CONTEXT, _FAILED_ONE_IN, _BATCH = 10, 20, 5, 5000


class Archive:
    """Finished tasks, spread evenly over the day before yesterday."""

    def __init__(self, size):
        self.size, self._start = size, now() - int(3 * DAY * 1e6)

    def head(self, number):
        state = COMPLETED if number % _FAILED_ONE_IN else FAILED
        updated = self._start + int(DAY * 1e6) * number // self.size
        return Head(f"{number:036}", _SCOPE, f"{number // _IN_CONTEXT:036}", state, updated, 0, 3, None, 300)

    async def fill(self, url):
        store, said = create_store(url), saying("reply").message.SerializeToString()

        def write(head):
            fold = Fold(head.id, head.context_id, Status(WORKING, 0))
            fold.add_to_history(said)
            fold.apply([Text(head.id, [CHUNK], True, True), Status(head.state, head.updated)])
            return Write(head, Fence.ABSENT, None, 0, fold.snapshot(head.seq))

        await store.open()
        try:
            for first in range(0, self.size, _BATCH):
                numbers = range(first, min(first + _BATCH, self.size))
                require(all(await store.commit([write(self.head(number)) for number in numbers])))
        finally:
            await store.close()
        return url

    def listing(self, kind):
        """A request, and the totalSize that it must give."""
        middle, deep = self.head(self.size // 2), self.head(self.size // 5)
        filters, total = {
            "all": ({}, self.size),
            "context": ({"context_id": middle.context_id}, _IN_CONTEXT),
            "status": ({"status": FAILED}, self.size // _FAILED_ONE_IN),
            "time": ({"status_timestamp_after": _timestamp(middle.updated)}, self.size - self.size // 2),
            "deep": ({"page_token": Cursor(now(), now(), 0, deep.updated, deep.id).token(Query(_SCOPE))}, self.size),
        }[kind]
        return pb.ListTasksRequest(page_size=_PAGE, **filters), total


def _timestamp(micros):
    return {"seconds": micros // 10**6, "nanos": micros % 10**6 * 1000}


async def _stored(bench):
    opened = {}

    async def make_case(kind, size):
        if size not in opened:
            archive = Archive(bench.scale(size))
            server = await bench.serve(processes.ours(await archive.fill(bench.sqlite())))
            opened[size] = archive, server, await connect(bench, server)
        archive, server, caller = opened[size]
        scattered = itertools.count(0, 7919)
        request, total = archive.listing(kind or "all")

        async def get(_):
            task_id = archive.head(next(scattered) % archive.size).id
            require((await caller.call("GetTask", pb.GetTaskRequest(id=task_id))).id == task_id)

        async def list_page(_):
            page = await caller.call("ListTasks", request)
            require((len(page.tasks), page.total_size) == (_PAGE, total), f"{len(page.tasks)} of {page.total_size}")

        return generated(server, caller, list_page if kind else get)

    rows = {
        "GetTask, scattered": None,
        "ListTasks": "all",
        "ListTasks by context": "context",
        "ListTasks by status": "status",
        "ListTasks by time": "time",
        "ListTasks, four fifths of the way in": "deep",
    }
    await bench.grid(rows, _SIZES, make_case, seconds=0.3)


STORED = Section(
    "stored",
    "A million stored tasks",
    "On SQLite, over gRPC. A page has ten tasks, and each reply's totalSize is checked.",
    _stored,
    CPU,
    [Target("A hundred times the tasks, the worst row", (EACH, "1,000,000 tasks"), (EACH, "10,000 tasks"), at_most=2)],
)

_KEPT, _EXPIRING = "nothing expires", "all expire at once"


async def _expiry(bench):
    archive = Archive(bench.scale(300_000))
    url = await archive.fill(bench.sqlite())
    recent = _timestamp(now() - int(DAY * 1e6))

    async def old_tasks(caller):
        requests = pb.ListTasksRequest(), pb.ListTasksRequest(status_timestamp_after=recent)
        every, new = [(await caller.call("ListTasks", request)).total_size for request in requests]
        return every - new

    for row, options in bench.rows({_KEPT: (), _EXPIRING: ("--keep-finished", "1d")}).items():
        server = await bench.serve(processes.ours(url, *options))
        caller = await connect(bench, server)
        await generate(caller, calls=50)
        before = await old_tasks(caller)
        figures = await generate(caller, rate=200, duration=0.3 if bench.quick else 3, concurrency=1000)
        after = await old_tasks(caller)
        require(not options or after < before or bench.quick, "nothing expired during the run")
        bench.record(row, "gRPC task", **figures, expired=before - after)
        server.stop()


EXPIRY = Section(
    "expiry",
    "Expiry",
    "200 new tasks a second for three seconds, on SQLite with 300,000 old ones. Latency runs from when a call was due.",
    _expiry,
    {"p50": "Median latency, ms", "max": "Longest, ms", "expired": "Tasks removed meanwhile"},
    [Target("The longest call during expiry", (_EXPIRING, "gRPC task"), at_most=100, figure="max", unit=" ms")],
)

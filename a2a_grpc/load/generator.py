"""One process's share of the load."""

import asyncio
import itertools
from collections.abc import Iterator
from time import monotonic, process_time

from a2a_grpc.errors import RemoteError
from a2a_grpc.load.caller import Caller
from a2a_grpc.load.plan import Plan
from a2a_grpc.load.scenarios import SCENARIOS, Attempt, Scenario, WrongReply
from a2a_grpc.load.tally import Tally

_SLICES = 120
_TICK = 0.01
_ERROR_KINDS = 50  # the agent names them, so they need a bound


def slice_seconds(plan: Plan) -> float:
    return max(plan.duration / _SLICES, 1.0)


class Generator:
    """Counts every call that ends after the warm-up, and waits for those still in flight when the time is up."""

    def __init__(self, plan: Plan, caller: Caller, process: int = 0, scenario: Scenario | None = None) -> None:
        self._plan, self._caller, self._process = plan, caller, process
        self._scenario = scenario or SCENARIOS[plan.scenario]
        self._payloads = (plan.payloads[n % len(plan.payloads)] for n in itertools.count(process, plan.processes))
        self._left = plan.share(plan.calls, process) if plan.calls else float("inf")
        self._slice = slice_seconds(plan)
        self._start = self._end = 0.0
        self.tally = Tally()

    async def run(self, begin: float) -> Tally:
        """`begin` is on the monotonic clock, which all the processes of one machine share."""
        plan = self._plan
        self._start = begin + plan.warmup
        self._end = self._start + plan.duration
        workers = plan.share(plan.concurrency, self._process)
        watcher = asyncio.create_task(self._watch_self())
        try:
            async with asyncio.TaskGroup() as group:
                if plan.rate:
                    await self._dispatch(group, asyncio.Semaphore(workers), self._schedule(begin, plan.rate))
                else:
                    for _ in range(workers):
                        group.create_task(self._keep_calling())
        finally:
            watcher.cancel()
        self.tally.seconds = plan.duration if self._left else min(monotonic() - self._start, plan.duration)
        return self.tally

    def _may_begin(self, due: float) -> bool:
        if due >= self._end or not self._left:
            return False
        self._left -= due >= self._start
        return True

    async def _keep_calling(self) -> None:
        while self._may_begin(now := monotonic()):
            if not await self._call(now):
                await asyncio.sleep(0)  # a call may fail without ever waiting

    def _schedule(self, begin: float, rate: float) -> Iterator[float]:
        times = (begin + number / rate for number in itertools.count(self._process, self._plan.processes))
        return itertools.takewhile(self._may_begin, times)

    async def _dispatch(self, group: asyncio.TaskGroup, slots: asyncio.Semaphore, schedule: Iterator[float]) -> None:
        """A call's time runs from when it was due, so a stall counts against every call that it held up."""
        for number, due in enumerate(schedule):
            while (early := due - monotonic()) > 0:
                await asyncio.sleep(max(early, 0.001))  # the loop would round a shorter one to nothing, and spin
            if not number % 64:
                await asyncio.sleep(0)  # replies must still be read while we catch up
            await slots.acquire()
            group.create_task(self._call(due)).add_done_callback(lambda _: slots.release())

    async def _call(self, due: float) -> bool:
        plan = self._plan
        attempt = Attempt(self._caller, next(self._payloads), plan.subscribers)
        try:
            if (left := due + plan.timeout - monotonic()) <= 0:
                raise TimeoutError
            async with asyncio.timeout(left):
                await self._scenario(attempt)
        except Exception as error:
            self._failed(due, *_classify(error, plan.timeout))
            return False
        self._succeeded(attempt, due)
        return True

    def _counts(self, due: float, now: float) -> bool:
        """With a set number of calls, those of the warm-up stay out even if they end after it."""
        return (due if self._plan.calls else now) >= self._start

    def _failed(self, due: float, kind: str, detail: str) -> None:
        if self._counts(due, now := monotonic()):
            tally = self.tally
            kind = kind[:60] if kind[:60] in tally.errors or len(tally.errors) < _ERROR_KINDS else "OTHER"
            tally.errors[kind] += 1
            tally.examples.setdefault(kind, detail[:300])
            tally.slices[self._slice_of(now)].failed += 1

    def _succeeded(self, attempt: Attempt, due: float) -> None:
        if not self._counts(due, now := monotonic()):
            return
        tally, timings = self.tally, self.tally.timings
        tally.succeeded += 1
        tally.timely_calls += now < self._end
        timings["latency"].add(now - due)
        tally.slices[self._slice_of(now)].latency.add(now - due)
        if attempt.turn_seconds:
            timings["turn"].add_all(attempt.turn_seconds)
        for arrivals in filter(None, attempt.streams):
            timings["first_chunk"].add(arrivals[0] - due)
            timings["chunk_gap"].add_all([later - earlier for earlier, later in itertools.pairwise(arrivals)])
            tally.timely_chunks += sum([self._start <= arrival < self._end for arrival in arrivals])

    def _slice_of(self, time: float) -> int:
        """All that ends after the time is up shares one last slice."""
        return int((time - self._start) / self._slice) if time < self._end else -1

    async def _watch_self(self) -> None:
        await asyncio.sleep(self._start - monotonic())
        began, used = monotonic(), process_time()
        while (before := monotonic()) < self._end:
            await asyncio.sleep(_TICK)
            self.tally.lag.add(monotonic() - before - _TICK)
            self.tally.cpu = (process_time() - used) / (monotonic() - began)


def _classify(error: Exception, timeout: float) -> tuple[str, str]:
    while isinstance(error, ExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, TimeoutError):
        return "TIMEOUT", f"not done {timeout:g} s after it was due"
    if isinstance(error, WrongReply):
        return error.kind, str(error)
    if isinstance(error, RemoteError):
        return error.reason, error.message
    raise error  # our own fault, which must not pass as the agent's

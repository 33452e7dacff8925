"""Overload is one rule: once tasks have been waiting too long for a while, each that has waited too long is refused.

A listener's own queue cannot be seen, so a busy server takes in all that has arrived before it starts any of it, and
the waiting happens here. That is cheaper too: tasks that start together find the CPU's caches warm, and share a commit.
"""

import asyncio
import logging
from collections import deque
from time import monotonic, thread_time

from a2a_grpc.engine.engine import Engine
from a2a_grpc.errors import Overloaded

log = logging.getLogger("a2a_grpc")

# Waits may be too long for this many times the limit before any task is refused.
_PATIENCE = 1.5
# Refused callers are told to come back after a second, and a crowd of them at this rate, so that it is one no longer.
_RETRY_SECONDS, _RETURNS_PER_SECOND, _LATEST_RETURN = 1, 400, 10
_CALM_SECONDS = 2.0  # without a refusal, after which an overload is over

# A group starts when it is full, or after a lull with no new call, or after the longest wait. That is long enough
# for grpcio to hand over a full group on a slow machine.
_FULL, _LONGEST_WAIT = 32, 0.008
_IDLE_ITERATION = 0.000_01  # a shorter one did nothing
# This often, the listeners are emptied, for up to the longest intake. So no queue builds up unseen in one.
_INTAKE_EVERY, _LONGEST_INTAKE = 0.05, 0.2
# They count as empty after a quiet time, which is this share of the loop's longest iteration.
_PAUSE, _QUIET_SHARE = 0.001, 1 / 8
# After so many groups in a row of fewer tasks than pay for the wait, tasks start at once until the next intake.
_TRIES, _WORTHWHILE = 3, 4
# An iteration of the loop should take no longer than this, and this much more for each task that is running, and
# for each call that has lately come. Starting fewer tasks would not save that time. More calls come in a longer
# iteration, so an allowance above what a call really takes would let iterations grow without end.
_ITERATION_SECONDS, _RUNNING_SECONDS, _CALL_SECONDS = 0.025, 0.000_1, 0.000_03


class Admission:
    def __init__(self, engine: Engine) -> None:
        self._engine, self._limits = engine, engine.limits
        self._queue: deque[tuple[float, asyncio.Future[None]]] = deque()
        self._serving: asyncio.Task[None] | None = None
        self._window = min(2 * _FULL, self._limits.backlog)  # how many tasks may be started and not yet stored
        self._most_unstored, self._longest_iteration = 0, _PAUSE  # since the last intake
        self._small_groups = self._recent_calls = 0
        self._next_intake = self._lull = 0.0
        self._late_since = self._last_refusal = 0.0

    @property
    def backlog(self) -> int:
        return len(self._queue) + self._engine.unstored

    def is_grouping(self) -> bool:
        return not self._small_groups

    def is_queueing(self) -> bool:
        if self._small_groups < _TRIES or monotonic() >= self._next_intake:
            return True
        return self._serving is not None or self._engine.unstored >= self._limits.backlog

    async def wait(self, lull: float) -> None:
        """Returns when the task may start, or raises Overloaded."""
        loop, arrived, self._lull = self._engine.committer.loop, monotonic(), lull
        self._queue.append((arrived, admitted := loop.create_future()))
        self._recent_calls += 1
        self._serving = self._serving or loop.create_task(self._serve())
        try:
            await admitted
        except asyncio.CancelledError:
            # A sender that does not wait for the reply gets as far as it would have without a wait this short.
            if not (task := asyncio.current_task()) or monotonic() - arrived > _INTAKE_EVERY:
                raise
            task.uncancel()
            task.cancel()

    async def _serve(self) -> None:
        queue, started, longest_before = self._queue, 0, self._longest_iteration
        while queue or started >= _WORTHWHILE:  # once more after a group, to see what it took
            await self._gather()
            if intake := monotonic() >= self._next_intake:
                await self._empty_listeners()
            await self._refuse_late()
            if longest_before:  # nothing has been started yet, so the time went on receiving, and is no window's fault
                self._longest_iteration, longest_before = longest_before, 0.0
            if intake:
                self._fit_window()
                self._next_intake, self._small_groups = monotonic() + _INTAKE_EVERY, min(self._small_groups, _TRIES - 1)
            unstored = self._engine.unstored
            if started := max(min(self._window - unstored, len(queue)), 0):
                self._start_group(started)
            elif queue:
                await self._pause(_PAUSE)
            self._most_unstored = max(self._most_unstored, unstored + started)
        self._serving = None

    def _start_group(self, size: int) -> None:
        queue = self._queue
        self._small_groups = self._small_groups + 1 if len(queue) < _WORTHWHILE else 0
        for _ in range(size):
            if not (admitted := queue.popleft()[1]).done():
                admitted.set_result(None)
        if not queue:
            self._note_caught_up()

    def _note_caught_up(self) -> None:
        """Patience starts afresh, unless an overload is under way."""
        if not self._last_refusal:
            self._late_since = 0.0

    async def _pause(self, seconds: float = 0) -> float:
        before = monotonic()
        await asyncio.sleep(seconds)
        self._longest_iteration = max(self._longest_iteration, took := monotonic() - before)
        return took

    async def _gather(self) -> None:
        queue, deadline, loop = self._queue, monotonic() + _LONGEST_WAIT, self._engine.committer.loop

        def watch(length: int, before: float, idle: float) -> None:
            """A callback is cheaper than `_pause`, and grpcio takes several iterations for each call."""
            if (took := (now := monotonic()) - before) > self._longest_iteration:
                self._longest_iteration = took
            idle = idle + min(took, _IDLE_ITERATION) if len(queue) == length else 0
            if 0 < len(queue) < _FULL and idle < self._lull and now < deadline:
                loop.call_soon(watch, len(queue), now, idle)
            elif not gathered.done():
                gathered.set_result(None)

        await self._pause()  # the last group's handlers begin in the iteration after this
        gathered = loop.create_future()
        loop.call_soon(watch, len(queue), monotonic(), 0.0)
        await gathered

    async def _empty_listeners(self) -> None:
        """Until the loop is not busy receiving. The pauses are real, because a listener's threads need the CPU."""
        queue, deadline, quiet = self._queue, monotonic() + _LONGEST_INTAKE, _PAUSE / 4
        enough = min(self._longest_iteration, _ITERATION_SECONDS) * _QUIET_SHARE
        while quiet < enough and monotonic() < deadline:
            length, used = len(queue), thread_time()
            took = await self._pause(_PAUSE)
            quiet = 0 if len(queue) > length and thread_time() - used > took / 2 else quiet + min(took, _PAUSE)

    def _fit_window(self) -> None:
        """Keeps the loop's iterations short, or the wait would again be where it cannot be seen."""
        allowed = _ITERATION_SECONDS + _RUNNING_SECONDS * len(self._engine.owned) + _CALL_SECONDS * self._recent_calls
        room, self._recent_calls = allowed / self._longest_iteration, self._recent_calls // 2
        if room < 1 or self._most_unstored >= self._window:
            fitting = min(self._window, max(self._most_unstored, _WORTHWHILE)) * min(room, 2)
            self._window = max(min(int(fitting), self._limits.backlog), 1)
        self._most_unstored, self._longest_iteration = self._engine.unstored, _PAUSE

    async def _refuse_late(self) -> None:
        queue, now, limit = self._queue, monotonic(), self._limits.wait
        if self._last_refusal and now - self._last_refusal > _CALM_SECONDS:
            self._late_since = self._last_refusal = 0.0
            log.warning("The overload is over")
        if not queue or now - queue[0][0] <= limit:
            self._note_caught_up()
            return
        self._late_since = self._late_since or now
        if now - self._late_since < _PATIENCE * limit:
            return
        if not self._last_refusal:
            log.warning("Overloaded: tasks that have waited for more than %g s to start are refused", limit)
        self._last_refusal, hint = now, float(_RETRY_SECONDS)
        while queue and now - queue[0][0] > limit:
            if not (admitted := queue.popleft()[1]).done():
                complaint = "tasks are arriving faster than the server can start them"
                admitted.set_exception(Overloaded(complaint, retry_after=round(hint)).by("max-wait"))
                hint = min(hint + 1 / _RETURNS_PER_SECOND, _LATEST_RETURN)
        await asyncio.sleep(0)  # the time that refusals take says nothing about how many tasks fit

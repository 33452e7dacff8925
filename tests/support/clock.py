"""Time that a test can move: the event loop's timers, and the wall and monotonic clocks that the source reads.

Between moves it passes as usual, since sockets are real. Other processes, PostgreSQL and gRPC's core keep their own.
"""

import asyncio
import importlib
import pkgutil
import time
from contextlib import suppress
from contextvars import copy_context
from functools import cache
from math import isclose
from types import SimpleNamespace

import pytest
import uvloop

import a2a_grpc
import a2a_grpc_bridge
from a2a_grpc.protocol import ids
from tests.support.tasks import eventually

# These measure how long work takes, and would take a move for a stall.
REAL_TIME = "a2a_grpc.service.admission", "a2a_grpc.telemetry", "a2a_grpc.load", "a2a_grpc.cli"
# Turns of the loop in which what was written to a loopback socket is read and answered.
TURNS = 20


class Clock:
    def __init__(self):
        self.timers = {}  # as a set that keeps its order
        self._ahead, self._stopped_at = 0.0, None
        self._epoch = time.time() - time.monotonic()

    def monotonic(self):
        return time.monotonic() + self._ahead if self._stopped_at is None else self._stopped_at

    def time(self):
        return self._epoch + self.monotonic()

    def time_ns(self):
        return int(self.time() * 1e9)

    def stop(self):
        """From now on it moves only when told to. Pauses of under a second still end, because I/O depends on them."""
        self._stopped_at = self.monotonic()
        self._set_timers()

    def resume(self):
        self._ahead, self._stopped_at = self.monotonic() - time.monotonic(), None
        self._set_timers()

    async def advance(self, seconds):
        """In one leap, so work that repeats is done once."""
        await _settle()
        if self._stopped_at is None:
            self._ahead += seconds
        else:
            self._stopped_at += seconds
        self._set_timers()
        await _settle()

    async def run_out(self, seconds):
        """Waits for a timer of this length, and advances past it. Unless it repeats, stop the clock beforehand."""
        await eventually(lambda: any(isclose(timer.length, seconds, abs_tol=1e-3) for timer in self.timers))
        await self.advance(seconds)

    async def until(self, probe, step=1.0):
        """As `eventually`, with a step forward after each miss. The steps also count against any timeout under way."""
        return await eventually(probe, between=lambda: self.advance(step))

    def holds(self, timer):
        return self._stopped_at is not None and round(timer.length, 3) >= 1

    def _set_timers(self):
        for timer in sorted(self.timers, key=Timer.when):
            timer.set()


async def _settle():
    for _ in range(TURNS):
        await asyncio.sleep(0)


class Timer:
    """Stands for asyncio's TimerHandle, over a real one that is replaced whenever the clock moves."""

    def __init__(self, loop, when, callback, arguments, context):
        self._loop, self._when, self._call, self._context = loop, when, (callback, arguments), context
        self.length, self._real = when - loop.time(), None
        loop.clock.timers[self] = None
        self.set()

    def set(self):
        if self._real:
            self._real.cancel()
        left = max(round(self._when - self._loop.time(), 6), 0)
        held = left and self._loop.clock.holds(self)
        self._real = None if held else self._loop.call_later_in_real_time(left, self._ring, context=self._context)

    def _ring(self):
        del self._loop.clock.timers[self]
        (callback, arguments), self._real = self._call, None
        callback(*arguments)

    def when(self):
        return self._when

    def cancel(self):
        self._loop.clock.timers.pop(self, None)
        if self._real:
            self._real.cancel()
        self._call = self._real = None

    def cancelled(self):
        return self._call is None


class ClockLoop(uvloop.Loop):
    """The source reads its clock for the loop's whole life, so a test's fixtures may come in any order."""

    def __init__(self):
        super().__init__()
        self.clock, self._patch = Clock(), pytest.MonkeyPatch()
        readers = {name: getattr(self.clock, name) for name in ("monotonic", "time", "time_ns")}
        stand_ins = {id(getattr(time, name)): reader for name, reader in readers.items()}
        stand_ins[id(time)] = SimpleNamespace(**vars(time) | readers)
        for module in _source_modules():
            for name, value in list(vars(module).items()):
                if id(value) in stand_ins:
                    self._patch.setattr(module, name, stand_ins[id(value)])
        self._patch.setattr(ids, "_latest", ids._latest)  # it never goes back, and later tests would be in the future

    def close(self):
        self._patch.undo()
        super().close()

    def time(self):
        return self.clock.monotonic()

    def call_at(self, when, callback, *arguments, context=None):
        return Timer(self, when, callback, arguments, copy_context() if context is None else context)

    def call_later(self, delay, callback, *arguments, context=None):
        return self.call_at(self.time() + delay, callback, *arguments, context=context)

    def call_later_in_real_time(self, *arguments, **options):
        return super().call_later(*arguments, **options)


@cache
def _source_modules():
    """Imported now, or one that the source imports on first use would keep real time."""
    modules = []
    for package in (a2a_grpc, a2a_grpc_bridge):
        for _, name, _ in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            if not name.startswith(REAL_TIME) and not name.endswith("__main__"):
                with suppress(ImportError):  # it needs an extra
                    modules.append(importlib.import_module(name))
    return modules


@pytest.fixture
async def clock(stack):
    """It asks for `stack` so that time passes again by when the servers stop."""
    yield (clock := asyncio.get_running_loop().clock)
    clock.resume()

"""A clock that failed to move the source would leave many tests passing, only more slowly."""

import asyncio
import time

import pytest

from a2a_grpc.limits import DAY
from a2a_grpc.protocol import ids
from tests.support.clock import ClockLoop
from tests.support.tasks import eventually


async def test_timers_ring_in_order_and_only_when_they_are_due(clock):
    loop, rung = asyncio.get_running_loop(), []
    timers = {days: loop.call_later(days * DAY, rung.append, days) for days in (4, 3, 1, 2)}
    timers[2].cancel()
    await clock.advance(3 * DAY)
    assert rung == [1, 3]


async def test_a_stopped_clock_moves_only_when_it_is_told_to(clock):
    clock.stop()
    began, sleeping = clock.monotonic(), asyncio.create_task(asyncio.sleep(1))
    await clock.advance(0.999)
    await asyncio.sleep(0.01)
    assert clock.monotonic() == began + 0.999 and not sleeping.done()
    await clock.advance(0.001)
    assert sleeping.done()


async def test_a_tests_own_patience_is_in_real_time(clock):
    assert await clock.until(asyncio.create_task(asyncio.sleep(3 * DAY)).done, DAY)
    clock.stop()
    with pytest.raises(TimeoutError):
        await eventually(lambda: False, 0.01)


def test_the_source_is_in_the_future_only_until_the_loop_closes():
    with asyncio.Runner(loop_factory=ClockLoop) as runner:
        runner.run(runner.get_loop().clock.advance(DAY))
        assert ids.now() / 1e6 > time.time() + DAY / 2
    assert ids.now() / 1e6 < time.time() + DAY / 2

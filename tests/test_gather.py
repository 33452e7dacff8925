"""Calls that wait to be served together are all let go."""

import asyncio

from a2a_grpc.service.gather import Gatherer


async def test_a_group_goes_on_together_even_if_one_caller_has_left():
    gatherer = Gatherer(4)
    first, left, *others = [gatherer.join() for _ in range(50)]
    left.cancel()
    await asyncio.wait_for(first, 30)
    assert all(turn.done() for turn in others)


async def test_calls_that_come_alone_mostly_do_not_wait():
    gatherer, waited = Gatherer(4), []
    for number in range(1000):
        if turn := gatherer.join():
            await turn
            waited.append(number)
    assert len(waited) < 30 and waited[-1] > 500  # it keeps looking for a crowd

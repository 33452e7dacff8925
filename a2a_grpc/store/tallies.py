"""Counts of tasks by scope, state and time, so that totalSize never needs to scan the tasks.

Time is cut into buckets of about a second, and again at three levels each 64 times coarser. The
count since any instant is then a few buckets of each level, plus the tasks of one partial second.
"""

from collections import Counter
from collections.abc import Iterable
from itertools import pairwise

from a2a_grpc.store.base import Head

SHIFTS = (20, 26, 32, 38)  # a bucket's number is a time in microseconds, shifted right by one of these
_FOREVER = 2**62


def changes(removed: Iterable[Head], added: Iterable[Head]) -> list[tuple[str, int, int, int, int]]:
    """Rows of (scope, shift, state, bucket, difference), sorted so that all writers lock them in one order."""
    finest = Counter((head.scope, head.state, head.updated >> SHIFTS[0]) for head in added)
    finest.subtract((head.scope, head.state, head.updated >> SHIFTS[0]) for head in removed)
    totals: Counter[tuple[str, int, int, int]] = Counter()
    for (scope, state, bucket), difference in finest.items():
        for shift in SHIFTS:
            totals[scope, shift, state, bucket >> (shift - SHIFTS[0])] += difference
    return sorted((*key, difference) for key, difference in totals.items() if difference)


def end_of_bucket(time: int, shift: int) -> int:
    return ((time >> shift) + 1) << shift


def buckets_after(time: int) -> list[tuple[int, int, int]]:
    """Ranges (shift, first, end) that cover everything after the finest bucket that holds `time`."""
    edges = [*(end_of_bucket(time, shift) for shift in SHIFTS), _FOREVER]
    return [(shift, start >> shift, end >> shift) for shift, (start, end) in zip(SHIFTS, pairwise(edges), strict=True)]

"""Counts of tasks by scope, state and time, so that totalSize never needs to scan the tasks.

Time is cut into buckets of about a second, and again at three levels each 64 times coarser. The
count since any instant is then a few buckets of each level, plus the tasks of one partial second.
A commit only notes its changes to the finest buckets; they are spread over the levels later.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any

from a2a_grpc.store.base import Head

SHIFTS = (20, 26, 32, 38)  # a bucket's number is a time in microseconds, shifted right by one of these
_FOREVER = 2**62


def changes(removed: Iterable[Head], added: Iterable[Head], writer: str) -> list[tuple[str, int, int, str, int]]:
    """Rows of recent_tallies. Like those below, they are sorted so that everyone locks them in one order."""
    totals = Counter((head.scope, head.state, head.updated >> SHIFTS[0]) for head in added)
    totals.subtract((head.scope, head.state, head.updated >> SHIFTS[0]) for head in removed)
    return sorted((*key, writer, difference) for key, difference in totals.items() if difference)


def spread(recent: Iterable[Sequence[Any]]) -> list[tuple[str, int, int, int, int]]:
    """Turns rows of recent_tallies into differences to rows of tallies."""
    totals: Counter[tuple[str, int, int, int]] = Counter()
    for scope, state, bucket, _, difference in recent:
        for shift in SHIFTS:
            totals[scope, shift, state, bucket >> (shift - SHIFTS[0])] += difference
    return sorted((*key, difference) for key, difference in totals.items() if difference)


def end_of_bucket(time: int, shift: int) -> int:
    return ((time >> shift) + 1) << shift


def buckets_after(time: int) -> list[tuple[int, int, int]]:
    """Ranges (shift, first, end) that cover everything after the finest bucket that holds `time`."""
    edges = [*(end_of_bucket(time, shift) for shift in SHIFTS), _FOREVER]
    return [(shift, start >> shift, end >> shift) for shift, (start, end) in zip(SHIFTS, pairwise(edges), strict=True)]

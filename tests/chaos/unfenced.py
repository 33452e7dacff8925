"""The same agents, in a process whose store appends a run's writes without asking whose task it is by now."""

from dataclasses import replace

from a2a_grpc.store.base import Write
from tests.chaos.agents import fragile, steady

__all__ = ["fragile", "steady"]

_pass_fence = Write.pass_fence


def _pass_anyone(write, current):
    if current is None or not isinstance(write.fence, tuple) or write.retried:
        return _pass_fence(write, current)
    write.head = write.head._replace(seq=current.seq + write.head.seq - write.fence[1])
    if write.snapshot:
        write.snapshot = replace(write.snapshot, seq=write.head.seq)
    return True


Write.pass_fence = _pass_anyone

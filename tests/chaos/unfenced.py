"""The same agents, in a process whose store appends a run's writes without asking whose task it is by now."""

from dataclasses import replace

from a2a_grpc.store.base import Write
from tests.chaos.agents import fragile, steady

__all__ = ["fragile", "steady"]

_admit = Write.admit


def _admit_anyone(write, current):
    if current is None or not isinstance(write.fence, tuple) or write.retried:
        return _admit(write, current)
    write.head = write.head._replace(seq=current.seq + write.head.seq - write.fence[1])
    if write.snapshot:
        write.snapshot = replace(write.snapshot, seq=write.head.seq)
    return True


Write.admit = _admit_anyone

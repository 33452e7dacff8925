"""Counts running tasks by caller."""

from collections import Counter

from a2a_grpc.engine.run import Run
from a2a_grpc.errors import Overloaded


class RunsByCaller(set[Run]):
    """Stands in for the engine's set of runs when callers have a limit, so that nothing is counted otherwise."""

    def __init__(self, limit: int) -> None:
        super().__init__()
        self._limit = limit
        self._counts: Counter[str] = Counter()

    def check(self, caller: str) -> None:
        if self._counts[caller] >= self._limit:
            raise Overloaded(f"the limit for one caller is {self._limit} running tasks", retry_after=1)

    def add(self, run: Run) -> None:
        self._counts[run.context.call.caller()] += 1
        super().add(run)

    def discard(self, run: object) -> None:
        if isinstance(run, Run) and run in self:
            self.remove(run)
            self._counts[caller := run.context.call.caller()] -= 1
            if not self._counts[caller]:
                del self._counts[caller]

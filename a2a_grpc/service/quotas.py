"""Limits on each caller's rate of requests."""

from collections import OrderedDict
from time import monotonic

from a2a_grpc.errors import Overloaded


class RateLimit:
    """A caller may spend one second's worth of requests at once. Only those who have spent some are remembered."""

    def __init__(self, per_second: float) -> None:
        self._rate, self._cost = per_second, 1 / per_second
        self._burst = max(1.0 - self._cost, 0.0) + 1e-6
        self._paid_until: OrderedDict[str, float] = OrderedDict()

    def charge(self, caller: str) -> None:
        now, paid = monotonic(), self._paid_until
        while paid and next(iter(paid.values())) <= now:
            paid.popitem(last=False)
        until = max(paid.get(caller, now), now)
        if (wait := until - now - self._burst) > 0:
            raise Overloaded(f"the limit for one caller is {self._rate:g} requests a second", retry_after=wait + 0.001)
        paid[caller] = until + self._cost
        paid.move_to_end(caller)

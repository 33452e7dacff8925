"""The description of a run."""

from collections.abc import Sequence
from dataclasses import dataclass

from a2a_grpc.errors import ConfigurationError
from a2a_grpc.load.limits import MAX_LOAD_CALLS, MAX_LOAD_RATE
from a2a_grpc.load.payloads import Payload


@dataclass(frozen=True)
class Plan:
    payloads: Sequence[Payload]
    scenario: str = "send"
    concurrency: int = 32  # calls in flight; at a fixed rate, the most that may be
    rate: float | None = None  # calls begun each second, or None for a closed loop
    warmup: float = 0.0
    duration: float = 10.0
    calls: int | None = None  # ends the run early
    timeout: float = 60.0
    subscribers: int = 10
    processes: int = 1

    def __post_init__(self) -> None:
        for name in ("concurrency", "rate", "duration", "calls", "timeout", "subscribers", "processes"):
            if (value := getattr(self, name)) is not None and not 0 < value < float("inf"):
                raise ConfigurationError(f"{name} must be above zero, not {value:g}")
        if self.processes > self.concurrency:
            raise ConfigurationError(f"{self.processes} processes need a concurrency of at least {self.processes}")
        if self.concurrency * (self.subscribers if self.scenario == "fan-out" else 1) > MAX_LOAD_CALLS:
            raise ConfigurationError(f"at most {MAX_LOAD_CALLS:,} calls or subscribers can be in flight")
        if self.rate and self.rate > MAX_LOAD_RATE * self.processes:
            raise ConfigurationError(f"the rate can be at most {MAX_LOAD_RATE:,} a second for each process")
        if self.scenario == "multi-turn" and any(len(payload.turns) < 2 for payload in self.payloads):
            raise ConfigurationError('multi-turn needs later turns: give --answer, or "answers" in every payload')
        if self.scenario in ("send", "stream") and any(len(payload.turns) > 1 for payload in self.payloads):
            raise ConfigurationError(f"{self.scenario} sends no answers; use --scenario multi-turn or fan-out")

    def share(self, total: int, process: int) -> int:
        return len(range(process, total, self.processes))

"""The counts and histograms of a run. Each process keeps one, and they add up exactly."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from hdrh.histogram import HdrHistogram

_LONGEST = 24 * 3600 * 10**6


class Histogram:
    """Takes seconds and gives milliseconds, to three significant digits or 1 µs."""

    def __init__(self) -> None:
        self.hdr = HdrHistogram(1, _LONGEST, 3)

    def add(self, seconds: float) -> None:
        self.hdr.record_value(min(max(round(seconds * 1e6), 0), _LONGEST))

    def add_all(self, times: Iterable[float]) -> None:
        for micros, count in Counter([round(seconds * 1e6) for seconds in times]).items():
            self.hdr.record_value(min(micros, _LONGEST), count)

    def at(self, *percentiles: float) -> list[float]:
        found = self.hdr.get_percentile_to_value_dict(list(percentiles))
        return [found.get(percentile, 0) / 1000 for percentile in percentiles]

    def __len__(self) -> int:
        return int(self.hdr.get_total_count())

    def __getstate__(self) -> bytes:
        return bytes(self.hdr.encode())

    def __setstate__(self, encoded: Any) -> None:
        self.hdr = HdrHistogram.decode(encoded)


@dataclass
class Slice:
    """The calls that ended in one stretch of the run."""

    failed: int = 0
    latency: Histogram = field(default_factory=Histogram)


@dataclass
class Tally:
    succeeded: int = 0
    # Only what came before the time was up, since throughput divides these by that time.
    timely_calls: int = 0
    timely_chunks: int = 0
    seconds: float = 0.0
    errors: Counter[str] = field(default_factory=Counter)
    examples: dict[str, str] = field(default_factory=dict)
    timings: defaultdict[str, Histogram] = field(default_factory=lambda: defaultdict(Histogram))
    slices: defaultdict[int, Slice] = field(default_factory=lambda: defaultdict(Slice))
    # The generator's own health: the busiest process's share of a core, and how late its timers fire.
    cpu: float = 0.0
    lag: Histogram = field(default_factory=Histogram)

    def merge(self, other: "Tally") -> None:
        self.succeeded += other.succeeded
        self.timely_calls += other.timely_calls
        self.timely_chunks += other.timely_chunks
        self.seconds, self.cpu = max(self.seconds, other.seconds), max(self.cpu, other.cpu)
        self.errors += other.errors
        self.examples |= other.examples
        self.lag.hdr.add(other.lag.hdr)
        for name, histogram in other.timings.items():
            self.timings[name].hdr.add(histogram.hdr)
        for index, piece in other.slices.items():
            self.slices[index].failed += piece.failed
            self.slices[index].latency.hdr.add(piece.latency.hdr)

"""What a section declares: how to measure it, which figures to show, and the targets that they face."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from statistics import median

from benchmarks.bench import Bench

EACH = None
# What "flat" and "linear" allow a unit's cost to grow by.
FLAT = 1.3
CPU = {"cpu": "Server CPU, µs"}


def middle(cells, place, figure):
    """The median of a figure, or None if it was not measured."""
    samples = cells.get(place[0], {}).get(place[1], {}).get(figure)
    return median(samples) if samples else None


@dataclass(frozen=True)
class Target:
    """A bound on one cell's figure, or on its ratio to another's. A cell is (row, column).

    With EACH for the row or the column, the result is the worst of them all.
    """

    label: str
    of: tuple[str | None, str | None]
    over: tuple[str | None, str | None] | None = None
    at_least: float | None = None
    at_most: float | None = None
    figure: str = "cpu"
    unit: str = "x"

    def result(self, cells):
        rows = [self.of[0]] if self.of[0] else cells
        places = [(row, column) for row in rows for column in ([self.of[1]] if self.of[1] else cells.get(row, ()))]
        results = [self._result_at(cells, *place) for place in places]
        if not results or None in results:
            return None
        return min(results) if self.at_most is None else max(results)

    def _result_at(self, cells, row, column):
        value = middle(cells, (row, column), self.figure)
        base = middle(cells, (self.over[0] or row, self.over[1] or column), self.figure) if self.over else 1
        return value / base if value is not None and base else None

    def met(self, result):
        return result >= self.at_least if self.at_most is None else result <= self.at_most


@dataclass(frozen=True)
class Section:
    name: str
    title: str
    about: str
    measure: Callable[[Bench], Awaitable[None]]
    figures: dict[str, str]  # each one's caption
    targets: Sequence[Target] = ()

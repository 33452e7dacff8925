"""What a section declares: how to measure it, which figures to show, and the targets that they face."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from statistics import median

from benchmarks.bench import Bench


def middle(cells, place, figure):
    """The median of a figure, or None if it was not measured."""
    samples = cells.get(place[0], {}).get(place[1], {}).get(figure)
    return median(samples) if samples else None


@dataclass(frozen=True)
class Target:
    """A bound on one cell's figure, or on its ratio to another's. A cell is (row, column)."""

    label: str
    of: tuple[str, str]
    over: tuple[str, str] | None = None
    at_least: float | None = None
    at_most: float | None = None
    figure: str = "cpu"
    unit: str = "x"

    def result(self, cells):
        value, base = middle(cells, self.of, self.figure), middle(cells, self.over, self.figure) if self.over else 1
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

"""Reads the arguments that users give."""

from collections.abc import Iterable


def as_list(given: str | Iterable[str]) -> list[str]:
    """A lone string is one item, not a list of its characters."""
    return [given] if isinstance(given, str) else list(given)

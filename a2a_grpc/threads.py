"""Calls the functions that authors write, from a thread."""

from collections.abc import Callable
from typing import Any


def call_for_future(function: Callable[..., Any], *arguments: object) -> Any:
    """A future cannot carry StopIteration, and would never be done."""
    try:
        return function(*arguments)
    except StopIteration as error:
        raise RuntimeError("the function raised StopIteration").with_traceback(error.__traceback__) from None

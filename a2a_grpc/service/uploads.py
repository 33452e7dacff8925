"""The deadline for a request's body."""

import asyncio
from itertools import takewhile
from typing import Any

from a2a_grpc.errors import NotAccepted

_TICKS = 30


class SlowUpload(NotAccepted):
    http_status = 408
    limit = "max-upload"


class Uploads:
    """Raises SlowUpload in a `with` block that lasts too long.

    All blocks share one timer, because a timer for each is a dear part of a call. They count its ticks and not the
    clock's seconds, so that no caller is blamed for time in which a handler blocked the loop.
    """

    def __init__(self, seconds: float) -> None:
        self._seconds, self._ticks = seconds, 0
        # Kept while the timer runs, because before Python 3.12 asking for it is a system call.
        self._loop: asyncio.AbstractEventLoop | None = None
        self._due: dict[Any, int] = {}  # by asyncio task, the earliest first

    def __enter__(self) -> None:
        self._due[asyncio.current_task(self._loop)] = self._ticks + _TICKS
        if self._loop is None:
            self._wind()

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        task: Any = asyncio.current_task(self._loop)
        if self._due.pop(task, None) is None and not task.uncancel() and kind is asyncio.CancelledError:
            raise SlowUpload(f"the request's body stalled, or took more than {self._seconds:g} seconds") from None

    def cut_soon(self, task: Any) -> None:
        asyncio.get_running_loop().call_soon(self._cut, task)  # the task may be the one that is running

    def _cut(self, task: Any) -> None:
        if self._due.pop(task, None):
            task.cancel()

    def _wind(self) -> None:
        self._loop = asyncio.get_running_loop() if self._due else None
        if self._loop:
            self._loop.call_later(self._seconds / _TICKS, self._tick)

    def _tick(self) -> None:
        for task in list(takewhile(lambda task: self._due[task] <= self._ticks, self._due)):
            self._cut(task)
        self._ticks += 1
        self._wind()

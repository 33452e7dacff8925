"""Repeats background work for as long as a server runs."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

log = logging.getLogger("a2a_grpc")

RETRY_SECONDS = 0.5


class Scheduler:
    def __init__(self) -> None:
        self._tasks: list[asyncio.Task[None]] = []

    def repeat(self, work: Callable[[], Awaitable[None]], pause: float) -> None:
        """Work that fails is logged once, and tried again soon."""

        async def forever() -> None:
            failing = False
            while True:
                try:
                    await work()
                    failing = False
                except Exception as error:
                    if not failing:
                        log.error("Background work (%s) failed, and will be tried again: %r", work.__name__, error)
                    failing = True
                await asyncio.sleep(min(pause or RETRY_SECONDS, RETRY_SECONDS) if failing else pause)

        self._tasks.append(asyncio.create_task(forever()))

    def depend_on(self, task: asyncio.Task[None], name: str) -> None:
        """If it fails, all other work stops. The lease then ends, and other processes settle our tasks."""

        def ended(_: object) -> None:
            if not task.cancelled():
                log.critical("The %s has stopped; restart the server", name, exc_info=task.exception())
                for other in self._tasks:
                    other.cancel()

        self._tasks.append(task)
        task.add_done_callback(ended)

    async def stop(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

"""Gives the functions that authors write, async or not, one async shape."""

import asyncio
import contextvars
import inspect
from collections.abc import AsyncGenerator, Callable, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from queue import SimpleQueue
from typing import Any

from a2a_grpc.errors import call_for_future
from a2a_grpc.limits import HANDLER_THREADS

# Not the loop's default pool, where slow handlers would hold up name lookups.
_threads = ThreadPoolExecutor(HANDLER_THREADS, thread_name_prefix="a2a-handler")
_unfinished: set[Future[Any]] = set()
_END = object()


def _in_thread(function: Callable[..., Any], *arguments: Any) -> asyncio.Future[Any]:
    work = _threads.submit(contextvars.copy_context().run, call_for_future, function, *arguments)
    _unfinished.add(work)
    work.add_done_callback(_unfinished.discard)
    return asyncio.wrap_future(work)


def threads_are_busy() -> bool:
    return bool(_unfinished)


def as_async(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function whose call gives either an async generator or something to await."""
    for candidate in (function, type(function).__call__):
        if inspect.iscoroutinefunction(candidate) or inspect.isasyncgenfunction(candidate):
            return function

    async def call(*arguments: Any) -> Any:
        result = await _in_thread(function, *arguments)
        if inspect.isgenerator(result):
            return _iterate(result)
        return await result if inspect.isawaitable(result) else result  # a lambda or decorator around async code

    return call


async def _iterate(generator: Generator[Any, Any, Any]) -> AsyncGenerator[Any, None]:
    """Runs it all in one thread, because what it holds, such as a connection, may belong to that thread."""
    loop, items, go_on = asyncio.get_running_loop(), asyncio.Queue[Any](), SimpleQueue[bool]()

    def pump() -> None:
        with closing(generator):
            for item in generator:
                loop.call_soon_threadsafe(items.put_nowait, item)
                if not go_on.get():
                    return

    work = _in_thread(pump)
    work.add_done_callback(lambda _: items.put_nowait(_END))
    try:
        while (item := await items.get()) is not _END:
            yield item
            go_on.put(True)
        await work
    finally:
        go_on.put(False)
        work.cancel()


def run_all(*hooks: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """One async function that runs them all at once, so that none is held up or skipped because of another."""

    async def call(argument: Any) -> None:
        results = await asyncio.gather(*(hook(argument) for hook in hooks), return_exceptions=True)
        if failures := [result for result in results if isinstance(result, Exception)]:
            raise ExceptionGroup("a hook failed", failures)

    return call

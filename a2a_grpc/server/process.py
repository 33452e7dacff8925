"""Runs a server as the process's main job."""

import asyncio
import gc
import logging
import resource
import signal
from contextlib import suppress
from typing import Any

import uvloop

from a2a_grpc.server.allocator import reuse_freed_memory
from a2a_grpc.server.server import Server
from a2a_grpc.server.supervisor import Link

log = logging.getLogger("a2a_grpc")


def run(server: Server) -> None:
    """Serves on uvloop until SIGTERM or SIGINT. A second signal skips what is left of the grace period."""
    _raise_file_limit()
    loop = uvloop.new_event_loop()
    asyncio.set_event_loop(loop)
    # Not asyncio.run, which would wait for ever for a handler that ignores its cancellation.
    loop.run_until_complete(_serve(server))


def _raise_file_limit() -> None:
    """The usual soft limit of 1,024 is far below the streams and webhooks that we allow."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


async def _serve(server: Server) -> None:
    signals = asyncio.Semaphore(0)
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, signals.release)
    allocator = asyncio.create_task(reuse_freed_memory())
    await asyncio.sleep(0)
    await server.start()
    gc.freeze()  # what is loaded by now stays, and full collections need not walk it
    gc.set_threshold(20_000)  # most calls are then over, and their objects gone, before a collection sees them
    agents = server.service.agents.values()
    announcement = f"Serving {', '.join(agent.name for agent in agents)} on {server.listeners}"
    if link := Link.current:
        link.report(announcement)
    else:
        log.info("%s", announcement)
    await signals.acquire()
    if not link:
        log.info("Shutting down")
    # A worker may well get one signal from its supervisor and one that was sent to the whole group.
    impatience: asyncio.Future[Any] = asyncio.wrap_future(link.cut) if link else asyncio.create_task(signals.acquire())
    impatience.add_done_callback(lambda _: server.hurry())
    await server.stop()
    impatience.cancel()
    allocator.cancel()

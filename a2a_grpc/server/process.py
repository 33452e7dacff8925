"""Runs a server as the process's main job."""

import asyncio
import ctypes
import gc
import logging
import os
import platform
import resource
import signal
from contextlib import suppress
from typing import Any

import uvloop

from a2a_grpc.limits import FREED_BYTES, FREED_SECONDS, MIB
from a2a_grpc.server.server import Server
from a2a_grpc.server.supervisor import SupervisorPipe

log = logging.getLogger("a2a_grpc")

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_LARGEST_MMAP_THRESHOLD = 32 * MIB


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


async def _reuse_freed_memory() -> None:
    """Left alone, glibc gives a large message's buffers back after every call, and faulting them in again is costly.

    Start this before any thread. An operator's own settings are left as they are.
    """
    if platform.libc_ver()[0] != "glibc" or any(name.startswith(("MALLOC_", "GLIBC_TUNABLES")) for name in os.environ):
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_ARENA_MAX, 2)  # a trim misses the top of each arena but the first, which can be 64 MiB
    libc.mallopt(_M_MMAP_THRESHOLD, _LARGEST_MMAP_THRESHOLD)
    libc.mallopt(_M_TRIM_THRESHOLD, FREED_BYTES)
    while True:
        await asyncio.sleep(FREED_SECONDS)
        await asyncio.to_thread(libc.malloc_trim, ctypes.c_size_t(0))


async def _serve(server: Server) -> None:
    signals = asyncio.Semaphore(0)
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, signals.release)
    allocator = asyncio.create_task(_reuse_freed_memory())
    await asyncio.sleep(0)
    await server.start()
    gc.freeze()  # what is loaded by now stays, and full collections need not walk it
    gc.set_threshold(20_000)  # most calls are then over, and their objects gone, before a collection sees them
    agents = server.service.agents.values()
    announcement = f"Serving {', '.join(agent.name for agent in agents)} on {server.listeners}"
    if supervisor := SupervisorPipe.current:
        supervisor.report(announcement)
    else:
        log.info("%s", announcement)
    await signals.acquire()
    if not supervisor:
        log.info("Shutting down")
    # A worker may well get one signal from its supervisor and one that was sent to the whole group.
    impatience: asyncio.Future[Any] = (
        asyncio.wrap_future(supervisor.cut) if supervisor else asyncio.create_task(signals.acquire())
    )
    impatience.add_done_callback(lambda _: server.hurry())
    await server.stop()
    impatience.cancel()
    allocator.cancel()

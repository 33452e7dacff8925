"""Has glibc keep freed memory for a few seconds.

Left alone it gives a large message's buffers back after every call, and faulting them in costs more than the call.
"""

import asyncio
import ctypes
import os
import platform

from a2a_grpc.limits import FREED_BYTES, FREED_SECONDS, MIB

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_LARGEST_MMAP_THRESHOLD = 32 * MIB


async def reuse_freed_memory() -> None:
    """Start it before any thread. An operator's own settings are left as they are."""
    if platform.libc_ver()[0] != "glibc" or any(name.startswith(("MALLOC_", "GLIBC_TUNABLES")) for name in os.environ):
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_ARENA_MAX, 2)  # a trim misses the top of each arena but the first, which can be 64 MiB
    libc.mallopt(_M_MMAP_THRESHOLD, _LARGEST_MMAP_THRESHOLD)
    libc.mallopt(_M_TRIM_THRESHOLD, FREED_BYTES)
    while True:
        await asyncio.sleep(FREED_SECONDS)
        await asyncio.to_thread(libc.malloc_trim, ctypes.c_size_t(0))

"""Notices calls piling up inside gRPC's core, where they can be neither counted nor refused.

The core hands calls over in order, so we send ourselves one now and then. While that is late, the backlog holds new
tasks back, and the loop's time goes to emptying the core.
"""

import asyncio
import logging
from contextlib import AsyncExitStack
from tempfile import TemporaryDirectory

import grpc

from a2a_grpc.engine.backlog import Backlog
from a2a_grpc.limits import LATE_SECONDS

log = logging.getLogger("a2a_grpc")

_CALM_PAUSE = 0.25


def watch_queue(server: grpc.aio.Server, backlog: Backlog, cleanup: AsyncExitStack) -> None:
    """By a socket that only our user can reach. A public one may want a certificate, or lead to another worker."""
    try:
        address = f"unix:{cleanup.enter_context(TemporaryDirectory(prefix='a2a-'))}/queue"
        server.add_insecure_port(address)
    except (OSError, RuntimeError) as error:
        log.warning("Calls that wait inside gRPC will not count as overload. Set TMPDIR to fix this: %s", error)
        return
    cleanup.push_async_callback((channel := grpc.aio.insecure_channel(address)).close)
    cleanup.callback(asyncio.create_task(_watch(channel, backlog)).cancel)


async def _watch(channel: grpc.aio.Channel, backlog: Backlog) -> None:
    no_such_method: grpc.aio.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary("/a2a_grpc.Queue/Mark")
    while True:
        await asyncio.sleep(LATE_SECONDS if backlog.shedding else _CALM_PAUSE)
        mark = asyncio.create_task(no_such_method(b"").code())
        try:
            backlog.filling = not (await asyncio.wait([mark], timeout=LATE_SECONDS))[0]
            await mark
        finally:
            backlog.filling = False

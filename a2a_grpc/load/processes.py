"""Runs a plan in generator processes. The parent only watches, so that drawing progress delays no call."""

import asyncio
import gc
import multiprocessing
import resource
import signal
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from multiprocessing.connection import Connection, wait
from time import monotonic, time
from typing import Any

import uvloop

from a2a_grpc import types as pb
from a2a_grpc.client.remote import Settings
from a2a_grpc.errors import ConfigurationError, RemoteError
from a2a_grpc.load.caller import open_caller
from a2a_grpc.load.generator import Generator
from a2a_grpc.load.plan import MAX_LOAD_CALLS, Plan
from a2a_grpc.load.report import Report, describe, summarize
from a2a_grpc.load.tally import Tally

_PROGRESS_SECONDS = 0.5


@contextmanager
def generators(
    plan: Plan, interfaces: list[pb.AgentInterface], settings: Settings, on_progress: Callable[[float, int, int], None]
) -> Iterator[Callable[[Plan, float | None], Report]]:
    """Gives a function that runs any plan with the same payloads and processes, at once or at a time on the wall clock.

    `on_progress` gets the seconds since the load began, and the calls that have succeeded and failed.
    """

    def measure(step: Plan, start_at: float | None) -> Report:
        total, counts, running, wait_for = Tally(), {}, pipes[:], start_at - time() if start_at else 0
        if wait_for < 0:
            raise ConfigurationError("the time to start passed before the generator was ready; give a later one")
        begin, about = monotonic() + wait_for, describe(step, interfaces, start_at or time())
        for pipe in pipes:
            pipe.send((replace(step, payloads=()), begin))
        while running:
            for pipe in wait(running):
                if isinstance(news := _receive(pipe), Tally):
                    total.merge(news)
                    running.remove(pipe)
                else:
                    counts[pipe] = news
                    on_progress(monotonic() - begin, *map(sum, zip(*counts.values(), strict=True)))
        return summarize(about, total)

    context = multiprocessing.get_context("spawn")  # grpc does not survive a fork
    with ExitStack() as cleanup:
        pipes: list[Any] = []
        for number in range(plan.processes):
            pipe, theirs = context.Pipe()
            process = context.Process(
                target=_work, args=(plan, [each.SerializeToString() for each in interfaces], settings, number, theirs)
            )
            process.start()
            theirs.close()
            cleanup.callback(process.join)
            cleanup.callback(process.kill)
            pipes.append(pipe)
        for pipe in pipes:
            _receive(pipe)  # it has connected
        yield measure


def _receive(pipe: Any) -> Any:
    try:
        news = pipe.recv()
    except (EOFError, ConnectionError):
        raise ConfigurationError("a generator process died, so there is no result") from None
    if isinstance(news, Exception):
        raise news
    return news


def _work(plan: Plan, interfaces: list[bytes], settings: Settings, number: int, pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends us
    with suppress(ValueError, OSError):  # over HTTP, each call in flight holds a socket
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, MAX_LOAD_CALLS + 1024)), hard))
    with suppress(BrokenPipeError, EOFError):  # the parent has gone, and the load stops with it
        try:
            uvloop.run(_generate(plan, list(map(pb.AgentInterface.FromString, interfaces)), settings, number, pipe))
        except (ConfigurationError, RemoteError) as error:
            pipe.send(error)


async def _generate(
    plan: Plan, interfaces: list[pb.AgentInterface], settings: Settings, number: int, pipe: Connection
) -> None:
    async with open_caller(interfaces[0], settings, *interfaces[1:], connections=plan.connections) as caller:
        gc.freeze()  # a full collection of what is loaded would show up as the agent's latency
        pipe.send(None)
        while True:
            step, begin = pipe.recv()
            generator = Generator(replace(step, payloads=plan.payloads), caller, number)
            job = asyncio.create_task(generator.run(begin))
            try:
                while not (await asyncio.wait([job], timeout=_PROGRESS_SECONDS))[0]:
                    pipe.send((generator.tally.succeeded, generator.tally.errors.total()))
            finally:
                job.cancel()
            pipe.send(job.result())

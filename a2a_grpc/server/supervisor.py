"""Keeps worker processes running. They are spawned, because a fork is not safe once gRPC has started."""

import logging
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from math import inf
from multiprocessing.connection import Connection
from typing import ClassVar, cast

from a2a_grpc.errors import ConfigurationError
from a2a_grpc.telemetry import SHARED_METRICS

log = logging.getLogger("a2a_grpc")

_TICK = 0.1
_FIRST_DELAY, _LONGEST_DELAY = 0.25, 15.0
# A worker that has lived this long is restarted without the delay that earlier deaths built up.
_STEADY_SECONDS = 30.0
# For a process to settle its tasks and close, once its grace period is over. With its exit, that makes under 10 s.
LAST_SECONDS = 9.0


class SupervisorPipe:
    """A worker's end of the pipe to its supervisor."""

    current: ClassVar["SupervisorPipe | None"] = None  # None unless this process is a worker

    def __init__(self, pipe: Connection) -> None:
        self._pipe = pipe
        self.cut = Future[None]()  # the supervisor has died, or will not wait out the grace period
        self.cut.set_running_or_notify_cancel()  # so that nobody who waits for it can cancel it
        threading.Thread(target=self._stop_when_cut, name="a2a-supervisor", daemon=True).start()

    def report(self, news: str | ConfigurationError | float) -> None:
        """A number is a heartbeat: the seconds within which another will come, unless this worker is frozen."""
        with suppress(OSError):
            self._pipe.send(news)

    def _stop_when_cut(self) -> None:
        self._pipe.poll(None)  # nothing is ever sent this way
        self.cut.set_result(None)
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(LAST_SECONDS)
        os._exit(1)  # an agent is blocking the loop


def _work(serve: Callable[[], None], pipe: Connection, has_stdin: bool) -> None:
    if has_stdin:  # multiprocessing has put the null device in its place, and a debugger would quit at once
        sys.stdin = open(0, closefd=False)  # noqa: SIM115
    signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C reaches the whole group, and is the supervisor's to act on
    supervisor = SupervisorPipe.current = SupervisorPipe(pipe)
    try:
        serve()
    except ConfigurationError as error:
        supervisor.report(error)
        sys.exit(2)


class _Worker:
    def __init__(self, serve: Callable[[], None], has_stdin: bool, delay: float = _FIRST_DELAY) -> None:
        self.pipe, theirs = multiprocessing.Pipe()
        self.process = multiprocessing.get_context("spawn").Process(target=_work, args=(serve, theirs, has_stdin))
        self.process.start()
        theirs.close()
        self.born, self.delay = time.monotonic(), delay
        self.news: str | ConfigurationError = ""  # what it serves once it is ready, or why it cannot
        self.replace_at: float | None = None  # set once it is known to be dead
        self.patience = inf  # seconds left for its next heartbeat

    @property
    def ready(self) -> bool:
        return isinstance(self.news, str) and bool(self.news) and self.replace_at is None

    def listen(self) -> bool:
        """Whether it is alive."""
        alive = self.process.is_alive()
        with suppress(EOFError, OSError):
            while self.pipe.poll():
                if isinstance(news := self.pipe.recv(), float | int):
                    self.patience = news
                else:
                    self.news = news
        return alive

    def kill_if_frozen(self) -> None:
        """Counts ticks, not time, so that workers are not blamed for a pause that their supervisor shared."""
        self.patience -= _TICK
        if self.patience < 0:
            log.error("Worker %s is frozen, and will be killed", self.process.pid)
            self.patience = inf
            self.process.kill()

    def bury(self) -> None:
        self.pipe.close()
        if SHARED_METRICS in os.environ:
            with suppress(ImportError):
                from prometheus_client.multiprocess import mark_process_dead

                mark_process_dead(self.process.pid)  # type: ignore[no-untyped-call]


class Supervisor:
    def __init__(self, serve: Callable[[], None], count: int, grace: float, *, reload: bool) -> None:
        """`serve` is pickled, and called in each worker."""
        self._serve, self._count, self._grace, self._reload = serve, count, grace, reload
        self._shares_stdin = reload and sys.stdin is not None
        self._workers: list[_Worker] = []
        self._signals: list[int] = []
        self._announced = False

    def run(self) -> None:
        """Until SIGTERM or SIGINT. A second signal skips what is left of the grace period."""
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda number, _: self._signals.append(number))
        try:
            for changed in _source_changes() if self._reload else iter(lambda: time.sleep(_TICK), True):
                if self._signals:
                    log.info("Shutting down")
                    self._stop(self._grace)
                    return
                if changed:
                    log.info("%s changed; restarting", changed)
                    self._stop(0)
                self._tend()
        finally:
            self._stop(0)

    def _tend(self) -> None:
        workers = self._workers
        while len(workers) < self._count:
            workers.append(_Worker(self._serve, self._shares_stdin))
        for index, worker in enumerate(workers):
            if worker.replace_at is None:
                was_ready = worker.ready
                if not worker.listen() and not self._signals:
                    self._mourn(worker)
                elif self._announced and worker.ready and not was_ready:
                    log.info("Worker %s is ready", worker.process.pid)
                elif not self._reload:  # or a breakpoint would count as a freeze
                    worker.kill_if_frozen()
            elif time.monotonic() >= worker.replace_at:
                workers[index] = _Worker(self._serve, self._shares_stdin, min(worker.delay * 2, _LONGEST_DELAY))
        if not self._announced and all(worker.ready for worker in workers):
            self._announced = True
            log.info("%s%s", workers[0].news, f" with {self._count} workers" if self._count > 1 else "")

    def _mourn(self, worker: _Worker) -> None:
        worker.bury()
        code, now = worker.process.exitcode or 0, time.monotonic()
        cause = f"was killed by signal {-code}" if code < 0 else f"exited with status {code}"
        problem = worker.news if isinstance(worker.news, ConfigurationError) else f"worker {worker.process.pid} {cause}"
        if self._announced:
            if now - worker.born > _STEADY_SECONDS:
                worker.delay = _FIRST_DELAY
            worker.replace_at = now + worker.delay
            log.error("Starting another worker in %g s: %s", worker.delay, problem)
        elif self._reload:
            worker.replace_at = float("inf")
            log.error("Waiting for a file to change: %s", problem)
        else:
            raise ConfigurationError(str(problem))

    def _stop(self, grace: float) -> None:
        workers, self._workers, self._announced = self._workers, [], False
        for worker in workers:
            if signal.SIGINT in self._signals and worker.ready and worker.process.is_alive():
                os.kill(cast(int, worker.process.pid), signal.SIGINT)  # so that it does not linger
            else:  # never both, because their handlers may run in either order
                worker.process.terminate()
        hurry_at = time.monotonic() + grace
        while living := [worker for worker in workers if worker.process.is_alive()]:
            if len(self._signals) > 1:
                hurry_at = min(hurry_at, time.monotonic())
            for worker in living:
                if time.monotonic() >= hurry_at:
                    worker.pipe.close()
                if time.monotonic() >= hurry_at + LAST_SECONDS:
                    worker.process.kill()
            time.sleep(_TICK / 4)
        for worker in workers:
            worker.bury()


def _source_changes() -> Iterator[str]:
    """At each tick, a Python file below the working folder that has changed, or ""."""
    from watchfiles import PythonFilter, watch

    # Cached bytecode is checked by size and whole second, so it can outlive a quick edit.
    os.environ["PYTHONDONTWRITEBYTECODE"] = "1"
    logging.getLogger("watchfiles").setLevel(logging.WARNING)
    # Filtered here, because `watch` would skip its ticks for as long as the store's file keeps changing.
    wanted, tick = PythonFilter(), int(_TICK * 1000)
    for changes in watch(
        ".",
        watch_filter=None,
        debounce=2 * tick,
        rust_timeout=tick,
        yield_on_timeout=True,
        ignore_permission_denied=True,
    ):
        yield min((os.path.relpath(path) for change, path in changes if wanted(change, path)), default="")

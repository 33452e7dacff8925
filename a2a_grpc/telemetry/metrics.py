"""Prometheus metrics. Workers keep theirs in files in one folder, so that any of them can report for all."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import perf_counter
from typing import Any

from prometheus_client import REGISTRY, CollectorRegistry, Counter, Gauge, Histogram, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector

from a2a_grpc.auth.call import Call
from a2a_grpc.engine.engine import Engine
from a2a_grpc.engine.run import HandlerRun
from a2a_grpc.service.dispatch import Dispatcher, Proceed
from a2a_grpc.telemetry import SHARED_METRICS, code_of

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 1800)


class Metrics:
    def __init__(self, dispatcher: Dispatcher, engine: Engine, ready: Callable[[], bool]) -> None:
        self._registry = registry = CollectorRegistry()

        def counter(name: str, description: str, *labels: str) -> Counter:
            return Counter(name, description, labels, registry=registry)

        def timer(name: str, description: str, *labels: str) -> Histogram:
            return Histogram(name, description, labels, registry=registry, buckets=_SECONDS)

        def gauge(name: str, description: str) -> Gauge:
            return Gauge(name, description, registry=registry, multiprocess_mode="livesum")

        self._calls = counter("a2a_calls", "Calls that have ended.", "agent", "method", "code")
        self._call_time = timer("a2a_call_seconds", "Time to a call's reply, or its stream's end.", "agent", "method")
        self._runs = counter("a2a_runs", "Runs of a handler that have ended.", "agent", "outcome")
        self._run_time = timer("a2a_run_seconds", "Time that a handler ran for.", "agent")
        commit_time = timer("a2a_commit_seconds", "Time that the store took for one commit.")
        commit_failures = counter("a2a_commit_failures", "Tries to commit that failed.")
        self._gauges: dict[Gauge, Callable[[], int]] = {
            gauge("a2a_active_runs", "Runs under way."): lambda: len(engine.active),
            gauge("a2a_open_streams", "Streams that are open."): lambda: engine.feeds.open_streams,
            gauge("a2a_backlog", "Tasks that wait to start, or for a first commit."): lambda: (
                dispatcher.admission.backlog
            ),
            gauge("a2a_ready_workers", "Processes that take new tasks."): ready,
        }
        dispatcher.interceptors.append(self._call)
        engine.around_runs.append(self._run)
        engine.committer.around_commits += commit_failures.count_exceptions, commit_time.time

    async def sample(self) -> None:
        for gauge, read in self._gauges.items():
            gauge.set(read())

    async def page(self) -> bytes:
        """Ours, and whatever the agent's own code has put in the default registry."""
        await self.sample()
        if SHARED_METRICS in os.environ:
            return generate_latest(MultiProcessCollector(None))  # type: ignore[no-untyped-call]
        return generate_latest(self._registry) + generate_latest(REGISTRY)

    async def _call(self, name: str, call: Call, proceed: Proceed) -> Any:
        started, failure = perf_counter(), None
        try:
            return await proceed()
        except BaseException as error:
            failure = error
            raise
        finally:
            self._calls.labels(call.reached_agent, name, code_of(failure)).inc()
            self._call_time.labels(call.reached_agent, name).observe(perf_counter() - started)

    @contextmanager
    def _run(self, run: HandlerRun) -> Iterator[None]:
        with self._run_time.labels(run.agent.id).time():
            yield
        self._runs.labels(run.agent.id, run.outcome).inc()

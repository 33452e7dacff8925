"""Tells the JSON log format which call or run a record comes from."""

from collections.abc import Awaitable, Iterator
from contextlib import contextmanager
from typing import Any

from a2a_grpc.auth.call import Call
from a2a_grpc.engine.engine import Engine
from a2a_grpc.engine.run import HandlerRun
from a2a_grpc.service.service import Service
from a2a_grpc.telemetry.logs import labels
from a2a_grpc.telemetry.wrapping import Method, wrap_calls


def label_logs(service: Service, engine: Engine) -> None:
    """Every call and run has an asyncio task of its own, so the labels end with it."""
    wrap_calls(service, _call)
    engine.around_runs.append(_run)


def _call(name: str, method: Method, request: Any, call: Call) -> Awaitable[Any]:
    labels.set(({"method": name}, call.headers.get("traceparent", "")))
    return method(request, call)


@contextmanager
def _run(run: HandlerRun) -> Iterator[None]:
    ids = {"agent": run.agent.id, "task_id": run.head.id, "context_id": run.head.context_id}
    labels.set((ids, run.context.headers.get("traceparent", "")))
    yield

"""Tells the JSON log format which call or run a record comes from."""

from collections.abc import Awaitable
from typing import Any

from a2a_grpc.auth.call import Call
from a2a_grpc.engine.engine import Engine
from a2a_grpc.engine.run import Run
from a2a_grpc.service.service import Service
from a2a_grpc.telemetry.logs import labels
from a2a_grpc.telemetry.wrapping import Method, Perform, wrap_calls, wrap_runs


def label_logs(service: Service, engine: Engine) -> None:
    """Every call and run has an asyncio task of its own, so the labels end with it."""
    wrap_calls(service, _call)
    wrap_runs(engine, _run)


def _call(name: str, method: Method, request: Any, call: Call) -> Awaitable[Any]:
    labels.set(({"method": name}, call.headers.get("traceparent", "")))
    return method(request, call)


async def _run(perform: Perform, run: Run) -> None:
    head = run.journal.head
    ids = {"agent": run.agent.id, "task_id": head.id, "context_id": head.context_id}
    labels.set((ids, run.context.headers.get("traceparent", "")))
    await perform(run)

"""OpenTelemetry spans: one for a call and one for a run, whatever streams through them. They hold no content."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from opentelemetry import context, propagate, trace

from a2a_grpc import types as pb
from a2a_grpc.auth.call import Call
from a2a_grpc.engine.engine import Engine
from a2a_grpc.engine.run import HandlerRun
from a2a_grpc.engine.streams import Stream
from a2a_grpc.protocol.wire.operations import SERVICE_NAME
from a2a_grpc.service.service import Service
from a2a_grpc.telemetry import require
from a2a_grpc.telemetry.wrapping import Method, called_agent, until_ended, wrap_calls

_tracer = trace.get_tracer("a2a_grpc")
# A caller's mistake is no error of the server's span.
_OUR_FAULTS = frozenset(
    {"INTERNAL_ERROR", "INVALID_AGENT_RESPONSE", "UNAVAILABLE", "NOT_ACCEPTED", "RESOURCE_EXHAUSTED"}
)


def add_spans(service: Service, engine: Engine) -> None:
    wrap_calls(service, _call)
    engine.around_runs.append(_run)


async def _call(name: str, method: Method, request: Any, call: Call) -> Any:
    # A span is current already if the server that embeds us has instrumentation of its own.
    inside = trace.get_current_span().is_recording()
    parent = context.get_current() if inside else propagate.extract(call.headers)
    attributes = {"rpc.system": "a2a", "rpc.service": SERVICE_NAME, "rpc.method": name, "a2a.version": call.version}
    span = _tracer.start_span(f"{SERVICE_NAME}/{name}", parent, trace.SpanKind.SERVER, attributes)

    async def reply() -> Any:
        result = await method(request, call)
        if task_id := _task_id(result):
            span.set_attribute("a2a.task.id", task_id)
        return result

    def ended(code: str) -> None:
        span.set_attributes({"gen_ai.agent.id": called_agent(call), "a2a.code": code})
        if code in _OUR_FAULTS:
            span.set_status(trace.StatusCode.ERROR, code)
        span.end()

    token = context.attach(trace.set_span_in_context(span, parent))  # a run that starts now inherits it
    try:
        return await until_ended(reply(), ended)
    finally:
        context.detach(token)


def _task_id(result: Any) -> str:
    holder = result.opening if isinstance(result, Stream) else result
    task = getattr(holder, "task", holder)
    return task.id if isinstance(task, pb.Task) else ""


@contextmanager
def _run(run: HandlerRun) -> Iterator[None]:
    attributes: dict[str, str | int] = {
        "gen_ai.operation.name": "invoke_agent",
        "gen_ai.agent.id": run.agent.id,
        "gen_ai.agent.name": run.agent.name,
        "gen_ai.conversation.id": run.head.context_id,
        "a2a.task.id": run.head.id,
        "a2a.attempt": run.attempt,
    }
    with _tracer.start_as_current_span(f"invoke_agent {run.agent.name}", attributes=attributes) as span:
        yield
        span.set_attribute("a2a.outcome", result := run.outcome)
        if result == "failed":
            span.set_status(trace.StatusCode.ERROR, result)


@contextmanager
def exporting(service_name: str) -> Iterator[None]:
    """Sends spans over OTLP as the OTEL_* variables say, unless the agent's module has set up a provider."""
    if isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
        require("tracing", "opentelemetry.exporter.otlp.proto.http")
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.resources import SERVICE_NAME as NAME_KEY
        from opentelemetry.sdk.resources import OTELResourceDetector, Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor

        resource = Resource.create({NAME_KEY: service_name}).merge(OTELResourceDetector().detect())
        provider = TracerProvider(resource=resource)
        provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        trace.set_tracer_provider(provider)
    yield
    if flush := getattr(trace.get_tracer_provider(), "force_flush", None):
        flush()  # the process may end without its exit handlers

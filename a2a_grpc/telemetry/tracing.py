"""OpenTelemetry spans: one for a call and one for a run, whatever streams through them. They hold no content."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from opentelemetry import context, propagate, trace

from a2a_grpc.auth.call import Call
from a2a_grpc.engine.run import HandlerRun
from a2a_grpc.protocol.wire.operations import SERVICE_NAME
from a2a_grpc.service.dispatch import Proceed
from a2a_grpc.telemetry import code_of, require

_tracer = trace.get_tracer("a2a_grpc")
# A caller's mistake is no error of the server's span.
_OUR_FAULTS = frozenset(
    {"INTERNAL_ERROR", "INVALID_AGENT_RESPONSE", "UNAVAILABLE", "NOT_ACCEPTED", "RESOURCE_EXHAUSTED"}
)


async def trace_call(name: str, call: Call, proceed: Proceed) -> Any:
    # A span is current already if the server that embeds us has instrumentation of its own.
    inside = trace.get_current_span().is_recording()
    parent = context.get_current() if inside else propagate.extract(call.headers)
    attributes = {"rpc.system": "a2a", "rpc.service": SERVICE_NAME, "rpc.method": name, "a2a.version": call.version}
    span = _tracer.start_span(f"{SERVICE_NAME}/{name}", parent, trace.SpanKind.SERVER, attributes)

    token, failure = context.attach(trace.set_span_in_context(span, parent)), None  # a run that starts now inherits it
    try:
        return await proceed()
    except BaseException as error:
        failure = error
        raise
    finally:
        context.detach(token)
        span.set_attributes({"gen_ai.agent.id": call.reached_agent, "a2a.code": (code := code_of(failure))})
        if call.task_id:
            span.set_attribute("a2a.task.id", call.task_id)
        if code in _OUR_FAULTS:
            span.set_status(trace.StatusCode.ERROR, code)
        span.end()


@contextmanager
def trace_run(run: HandlerRun) -> Iterator[None]:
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

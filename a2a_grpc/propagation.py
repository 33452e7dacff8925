"""Carries the current trace into outgoing calls."""

import sys


def trace_headers() -> dict[str, str]:
    """`traceparent` and its companions while an OpenTelemetry span is current, and otherwise nothing."""
    trace = sys.modules.get("opentelemetry.trace")  # if nobody has imported it, nobody has started a span
    if trace is None or not trace.get_current_span().get_span_context().is_valid:
        return {}
    from opentelemetry.propagate import inject

    headers: dict[str, str] = {}
    inject(headers)
    return headers

"""OpenTelemetry, for a process that has set up a tracer provider. Any other imports nothing and stores nothing.

A run's first event keeps the W3C `traceparent` of the span that started it, and its children inherit that. So
whichever worker makes an attempt, however much later, puts its span in the same trace.
"""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from opentelemetry.context import Context
    from opentelemetry.trace import Span, Tracer

_HEADER = "traceparent"


def find_tracer() -> Tracer | None:
    """Whoever has set a provider has imported the API, so we need not try to."""
    if "opentelemetry.trace" not in sys.modules:
        return None
    from opentelemetry import trace

    provider = trace.get_tracer_provider()
    idle = isinstance(provider, trace.ProxyTracerProvider | trace.NoOpTracerProvider)
    return None if idle else provider.get_tracer("ledgerwork")


def begin_start(tracer: Tracer, run_id: str, workflow: str) -> tuple[Span, str | None]:
    """The span of a start, under the caller's current one, and what to store of it.

    The caller ends it once the start has committed. A span that is never ended is never exported.
    """
    from opentelemetry import trace
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    attributes = {"ledgerwork.run.id": run_id, "ledgerwork.workflow": workflow}
    span = tracer.start_span(f"start {workflow}", kind=trace.SpanKind.PRODUCER, attributes=attributes)
    carrier: dict[str, str] = {}
    TraceContextTextMapPropagator().inject(carrier, trace.set_span_in_context(span))
    return span, carrier.get(_HEADER)


def resume(stored: str | None) -> Context:
    """The context in which a span is a child of the run's start, or with nothing stored, a trace of its own."""
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    return TraceContextTextMapPropagator().extract({_HEADER: stored} if stored else {})

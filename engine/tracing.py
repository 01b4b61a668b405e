"""OpenTelemetry, for a process that has set up a tracer provider. Without one, nothing is imported or stored.

A run's first event keeps the W3C `traceparent` and `tracestate` of the span that started it, and its children inherit
them. So the span of every attempt is in the same trace, on any worker and however much later.
"""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from opentelemetry.context import Context
    from opentelemetry.trace import Span, Tracer

_PARENT, _STATE = "traceparent", "tracestate"
# W3C Trace Context asks that this much be passed on, and that long entries be the first to go. A caller may send
# 16 KB, which every child run would store again.
_LONGEST_STATE = 512
_LONG_ENTRY = 128


def find_tracer() -> Tracer | None:
    """The tracer, if a provider is set. Setting one imports the API, so without that module there is none."""
    if "opentelemetry.trace" not in sys.modules:
        return None
    from opentelemetry import trace

    provider = trace.get_tracer_provider()
    idle = isinstance(provider, trace.ProxyTracerProvider | trace.NoOpTracerProvider)
    return None if idle else provider.get_tracer("ledgerwork")


def begin_start(tracer: Tracer, run_id: str, workflow: str) -> tuple[Span, str | None, str | None]:
    """The span of a start, under the caller's current one, with the traceparent and the tracestate to store.

    The caller ends it once the start has committed. A span that is never ended is never exported.
    """
    from opentelemetry import trace
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    attributes = {"ledgerwork.run.id": run_id, "ledgerwork.workflow": workflow}
    span = tracer.start_span(f"start {workflow}", kind=trace.SpanKind.PRODUCER, attributes=attributes)
    carrier: dict[str, str] = {}
    TraceContextTextMapPropagator().inject(carrier, trace.set_span_in_context(span))
    return span, carrier.get(_PARENT), _shortened(carrier.get(_STATE, "")) or None


def _shortened(state: str) -> str:
    """Whole entries are dropped, from the end, where the oldest are."""
    entries = state.split(",")
    while len(",".join(entries)) > _LONGEST_STATE:
        long = [entry for entry in entries if len(entry) > _LONG_ENTRY]
        entries.remove((long or entries)[-1])
    return ",".join(entries)


def resume(parent: str | None, state: str | None) -> Context:
    """The context in which a span is a child of the run's start, or with nothing stored, a trace of its own."""
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    stored = {_PARENT: parent, _STATE: state}
    return TraceContextTextMapPropagator().extract({name: value for name, value in stored.items() if value})

"""A span for each attempt. Spans name what ran and how it ended, and hold none of the users' values."""

from opentelemetry import context, trace

from ledgerwork.core import payloads
from ledgerwork.core.events.runs import Outcome
from ledgerwork.core.graphs.nodes import shown
from ledgerwork.core.runs.state import RunState
from ledgerwork.core.runs.state.step import Attempt
from ledgerwork.engine import tracing

_NO_FAULT = ("succeeded", "not_done", "suspended", "released", "cancelled", "not_started")

_VERBS = {"delivery": "deliver", "validation": "validate"}


def begin(tracer: trace.Tracer, state: RunState, attempt: Attempt, *, since_ns: int | None = None) -> trace.Span:
    node, path, visit, role = attempt.step_id
    attributes: dict[str, str | int] = {
        "ledgerwork.run.id": state.id,
        "ledgerwork.workflow": state.graph.name,
        "ledgerwork.node": shown(node),
        "ledgerwork.path": path,
        "ledgerwork.visit": visit,
        "ledgerwork.attempt.number": attempt.number,
        "ledgerwork.attempt.cause": attempt.cause,
        "ledgerwork.worker": attempt.worker,
    }
    if state.family.parent:
        attributes["ledgerwork.parent.id"] = state.family.parent.run
    verb = _VERBS.get(role, "run") if attempt.kind == "run" else attempt.kind
    parent = tracing.resume(state.origin.trace, state.origin.trace_state)
    return tracer.start_span(f"{verb} {shown(node)}", parent, trace.SpanKind.CONSUMER, attributes, start_time=since_ns)


def make_current(span: trace.Span) -> None:
    """It is never detached, since the context ends with the call."""
    context.attach(trace.set_span_in_context(span))


def end(span: trace.Span, outcome: Outcome, error: bytes | None = None) -> None:
    span.set_attribute("ledgerwork.attempt.outcome", outcome)
    if outcome not in _NO_FAULT:
        span.set_status(trace.StatusCode.ERROR, outcome)
        span.set_attribute("error.type", payloads.decode(error)["type"] if error else outcome)
    span.end()

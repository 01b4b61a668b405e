"""Timers and signals. A signal is kept until a wait takes it, so it does not matter which comes first."""

from collections.abc import Iterator

from ledgerwork.core import payloads, typed
from ledgerwork.core.durations import LONGEST_MS, to_ms
from ledgerwork.core.errors import PayloadError
from ledgerwork.core.events import control as ev
from ledgerwork.core.events.runs import StepId
from ledgerwork.core.graphs import comparisons, secrets
from ledgerwork.core.graphs.expressions import evaluate
from ledgerwork.core.graphs.nodes import Timer, Wait
from ledgerwork.core.runs.commands import Signal
from ledgerwork.core.runs.decision import Decision, own_error
from ledgerwork.core.runs.effects.idempotency import derive
from ledgerwork.core.runs.references import seen_from
from ledgerwork.core.runs.state import RunState, Step
from ledgerwork.core.runs.steps.failure_policy import give_up, succeed
from ledgerwork.core.times import read_time


def advance(d: Decision, step: Step, node: Wait) -> None:
    if not step.waiting:
        _begin(d, step, node)
    elif node.on_timeout is not None:
        succeed(d, step, d.encode(node.on_timeout, step.id.path))
    else:
        names = " or ".join(repr(expected.signal) for expected in node.signals)
        give_up(d, step, own_error("timeout", f"timeout: the signal {names} did not come in time."))


def _begin(d: Decision, step: Step, node: Wait) -> None:
    for expected in node.signals:  # an unusable value must fail the wait, and not the signal's sender
        d.evaluate(expected.value, step.id.path)
    step = d.about(step.id, ev.WaitBegan, delay_ms=delay_ms(d, step, node.timer))
    fifos = (d.state.fifo("signal", expected.signal) for expected in node.signals)
    firsts = (next((kept for kept in fifo if _takes(d.state, step, d.state.steps[kept])), None) for fifo in fifos)
    found = [kept for kept in firsts if kept]
    if node.timer and node.timer.kind == "deadline":  # it may have passed before the wait began
        value = d.evaluate(node.timer.value, step.id.path)
        deadline = read_time(typed.opened(value), "deadline", None)
        found = [kept for kept in found if d.state.steps[kept].delivery.emitted_at < deadline]
    if found:
        _hand_over(d, min(found, key=lambda kept: int(kept.path)), step)


def delay_ms(d: Decision, step: Step, timer: Timer | None) -> int | None:
    if timer is None:
        return None
    value, now = d.evaluate(timer.value, step.id.path), d.command.at
    if timer.kind == "duration":
        return to_ms(comparisons.natural(value), "duration", allow_zero=True)
    value = typed.opened(value)
    if timer.kind == "cron":
        from ledgerwork.core.cron import next_fire

        return -((now - next_fire(str(value), "UTC", now)) // 1000)
    seconds = (read_time(value, "deadline", None) - now) / 1_000_000
    return min(to_ms(min(max(seconds, 0), LONGEST_MS / 1000), "deadline", allow_zero=True), LONGEST_MS)


def overdue(d: Decision, name: str) -> list[StepId]:
    """The waits for this signal whose deadlines have passed, although no worker has recorded that."""
    return [step.id for step in _waiters(d.state, name) if step.work and step.work.due <= d.command.at]


def _waiters(state: RunState, name: str) -> Iterator[Step]:
    return (state.steps[waiter] for node in state.graph.waits_for.get(name, ()) for waiter in state.fifo("step", node))


def signal(d: Decision, request: Signal) -> None:
    """Answers "delivered", "kept", "duplicate" or "late"."""
    state, name = d.state, request.name
    payload = secrets.in_signal(state.graph, name, request.payload)
    secrets.refuse_masks(payload, "The payload")
    key = None if request.key is None else derive(name, request.key)
    if key and (first := state.messages.signal_keys.get(key)):
        message = state.steps[first].delivery.message
        if message and not payloads.same(message.payload, payload):
            d.record(ev.SignalRepeated(name, key), payload)
        d.answer = "duplicate"
        return
    nodes = state.graph.waits_for.get(name, ())
    late = bool(state.ending or state.finished) or not any(_may_yet_wait(state, node) for node in nodes)
    d.record(ev.SignalReceived(name, key, late), payload)
    received = d.state.steps[StepId(name, str(d.state.seq), role="signal")]
    if taker := next((step for step in _waiters(state, name) if _takes(state, step, received)), None):
        _hand_over(d, received.id, taker)
    d.answer = "delivered" if taker else "late" if late else "kept"


def _may_yet_wait(state: RunState, node: str) -> bool:
    outermost = state.latest(state.graph.outermost(node))
    if outermost is None or outermost.outcome is None or state.is_superseded(outermost):
        return True
    return outermost.epoch < state.routes.began and outermost.outcome != "succeeded"


def _takes(state: RunState, waiter: Step, signal: Step) -> bool:
    node = state.node_of(waiter.id)
    assert isinstance(node, Wait) and signal.delivery.message
    for expected in node.signals:
        if expected.signal == signal.id.node:
            if expected.field is None:
                return True
            body = typed.fields(payloads.load(signal.delivery.message.payload))
            try:
                wanted = evaluate(expected.value, seen_from(state, waiter.id.path))
            except PayloadError:
                continue
            if isinstance(body, dict) and expected.field in body and comparisons.equal(body[expected.field], wanted):
                return True
    return False


def _hand_over(d: Decision, signal_id: StepId, waiter: Step) -> None:
    message = d.about(signal_id, ev.SignalClosed, of=int(signal_id.path)).delivery.message
    assert message
    succeed(d, waiter, message.payload)

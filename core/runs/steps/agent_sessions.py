"""What a worker records about an agent's session. Each fact is recorded once, by the first worker to learn it."""

from ledgerwork.core.events import agent_sessions as ev
from ledgerwork.core.events.runs import EffectNotDone
from ledgerwork.core.runs import commands
from ledgerwork.core.runs.decision import Decision
from ledgerwork.core.runs.steps import failure_policy, outcomes


def note(d: Decision, request: commands.SessionNote) -> None:
    """Answers with the step's id. The state then tells the worker whether its fact was taken."""
    fact = request.fact
    attempt = d.state.attempts[fact.attempt]
    session, d.answer = attempt.session, attempt.step_id
    if isinstance(fact, ev.SessionOpened):
        # The fence: once an attempt with no session has been closed, it can never get one.
        is_new = not (session or attempt.outcome)
    else:
        is_new = bool(session and not session.ended and (isinstance(fact, ev.SessionEnded) or not session.id))
    if is_new:
        d.record(fact, request.payload)
        if isinstance(fact, ev.SessionEnded):
            _ended(d, fact)


def _ended(d: Decision, fact: ev.SessionEnded) -> None:
    if fact.cost:
        failure_policy.spend(d, fact.node, fact.cost)
    step = d.state.steps[fact.step_id]
    awaits_reconciler = step.effect_state == "unknown" and not step.attempt
    # Its attempt had timed out, or been taken over. This is all that a reconciler could find out.
    if awaits_reconciler and step.last_run == fact.attempt and outcomes.came_to_nothing(d.state.attempts[fact.attempt]):
        d.about(step.id, EffectNotDone, of=fact.attempt, source="late_report")
        failure_policy.settle(d, step.id)

"""What the events about a gap in a run's record mean."""

from typing import Any

from msgspec.structs import replace

from ledgerwork.core.events import recovery as ev
from ledgerwork.core.events.erasure import ErasedInQuarantine
from ledgerwork.core.events.model import Event, ImpossibleEvent, require
from ledgerwork.core.events.runs import StepId
from ledgerwork.core.graphs.policy import CONTROL
from ledgerwork.core.runs.effects import gaps
from ledgerwork.core.runs.evolve.changes import amend, on, put, put_attempt, update
from ledgerwork.core.runs.state import RunState, Step
from ledgerwork.core.runs.state.step import Effect, EffectState


def _mark(state: RunState, marker: StepId, effect: EffectState) -> RunState:
    return put(state, Step(marker, CONTROL, state.updated_at, outcome="skipped", effect=Effect("", None, 1, effect)))


def _change_gap(state: RunState, **changes: Any) -> RunState:
    if not (state.gap and state.gap.open):
        raise ImpossibleEvent("only an open gap changes")
    gap = replace(state.gap, **changes)
    return _mark(replace(state, gap=gap), gaps.GAP, "unknown" if gap.open else "not_done")


@on(ev.GapOpened)
def _opened(state: RunState, fact: ev.GapOpened, event: Event) -> RunState:
    at = state.gap.at if state.gap and state.gap.open else event.at
    return _change_gap(replace(state, gap=ev.Gap(state.seq, at, fact.since, fact.other_input)))


@on(ev.GapNarrowed)
def _narrowed(state: RunState, fact: ev.GapNarrowed, event: Event) -> RunState:
    return _change_gap(state, left=fact.left)


@on(ev.GapClosed)
def _closed(state: RunState, fact: ev.GapClosed, event: Event) -> RunState:
    return _change_gap(state, open=False, looked_into=fact.by_person, left=())


@on(ev.AttemptPresumed)
def _presumed(state: RunState, fact: ev.AttemptPresumed, event: Event) -> RunState:
    """No worker died and nothing was called, so it counts neither as a crash nor against the budget."""
    step = state.steps[fact.step_id]
    attempt = state.attempts[step.last_run]
    require(attempt.outcome == "lost", "a presumed attempt has no answer")
    state = put_attempt(state, replace(attempt, cause=gaps.PRESUMED if fact.findable else gaps.PRESUMED_UNFINDABLE))
    if fact.role == "step":
        state = amend(state, "spent", attempts=max(state.spent.attempts - 1, 0))
    if not fact.findable and step.policy.reconcile:
        step = amend(step, "retries", failed_asks=step.policy.reconcile.max_asks)
    return update(state, amend(step, "retries", lost=step.retries.lost[:-1]))


@on(ev.EffectRekeyed)
def _rekeyed(state: RunState, fact: ev.EffectRekeyed, event: Event) -> RunState:
    return update(state, state.steps[fact.step_id], effect=Effect(fact.key, None, 1))


@on(ev.DecisionMissing)
def _decision_missing(state: RunState, fact: ev.DecisionMissing, event: Event) -> RunState:
    return _mark(state, fact.step_id, "unknown")


@on(ev.DecisionFound)
def _decision_found(state: RunState, fact: ev.DecisionFound, event: Event) -> RunState:
    return _mark(state, fact.step_id, "not_done")


@on(ev.DecisionExcused)
def _decision_excused(state: RunState, fact: ev.DecisionExcused, event: Event) -> RunState:
    return update(state, amend(state.steps[fact.step_id], "retries", final=True))


@on(ErasedInQuarantine)
def _erased(state: RunState, fact: ErasedInQuarantine, event: Event) -> RunState:
    return replace(state, erased_at=event.at)

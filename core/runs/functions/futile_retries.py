"""Refuses a retry or a fork of a function that would perform an undone effect again, only to fail as it did before."""

from collections.abc import Iterator
from typing import NamedTuple

from ledgerwork.core import payloads
from ledgerwork.core.errors import Refused
from ledgerwork.core.events.runs import StepId
from ledgerwork.core.runs.decision import Wording
from ledgerwork.core.runs.effects import footprints
from ledgerwork.core.runs.effects.footprints import Relatives
from ledgerwork.core.runs.functions import rewind
from ledgerwork.core.runs.functions.timeouts import is_sleep, is_time, is_wait
from ledgerwork.core.runs.state import RunState, Step
from ledgerwork.core.runs.state.step import is_recorded_value
from ledgerwork.core.runs.steps.journal import call_of, name_of
from ledgerwork.core.times import read_time


class _Cause(NamedTuple):
    """`fact` has a place for the call's name. `unless` says what would make it worth making that call again."""

    fact: str
    unless: str


_EXPIRED = _Cause(
    "the deadline of {!r} has passed, so the run would perform an undone effect again and then time out at once.",
    "it will get another deadline",
)
_POLLED = _Cause(
    "it polled ctx.now() around {!r} and gave up. If that deadline is fixed, the run would perform an undone effect "
    "again and then time out at once.",
    "it will get another deadline",
)
_KEPT = _Cause(
    "it gave up after {!r}, whose result is kept, so the run would perform an undone effect again and then fail at "
    "once.",
    "that call may now end differently",
)


def refuse_retry(state: RunState, named: str | None, relatives: Relatives, now: int, wording: Wording) -> None:
    """A person overrules this by naming the call, or the function if its code has changed."""
    call, cause = next(_causes(state, named, relatives, now), (named, None))
    if cause is None or call is None or call == named:
        return
    advice = f"Start a new run, or if {cause.unless}, run {wording.command('retry', state.id, call)}."
    if cause is not _EXPIRED:
        advice += f" If you have changed its code, run {wording.command('retry', state.id, state.graph.name)}."
    raise Refused(f"Run {state.id!r} cannot be retried: {cause.fact.format(call)} {advice}")


def refuse_fork(state: RunState, node: str, relatives: Relatives, wording: Wording) -> None:
    """A fork makes the call again, so only a deadline stands in its way."""
    for call, cause in _causes(state, None, relatives, state.updated_at):
        if call == node and cause is not _KEPT:
            advice = f"Start a new run, or if {cause.unless}, fork with {wording.option('repeat')}."
            raise Refused(f"Run {state.id!r} cannot be forked: {cause.fact.format(node)} {advice}")


def _causes(
    state: RunState, named: str | None, relatives: Relatives, now: int, *, has_undone: bool = False
) -> Iterator[tuple[str, _Cause]]:
    """The calls that a retry would reach by way of an undone effect, and that would end the function as before."""
    again, calls = set(rewind.release(state, relatives, named).again), rewind.calls_in_use(state)
    has_new_code = named == state.graph.name
    timeout = None if has_new_code else rewind.last_timeout(state, relatives)
    times: list[int] = []  # the values of `ctx.now()` that the retry draws anew
    failed_at = [call.ended_seq for call in calls if call.id in again and call.outcome == "failed"]
    since_undone: list[Step] = []
    for call in calls:
        if is_time(call) and call.id in again:
            times.append(payloads.decode(call.output or b"0"))
        was_cut_short = call.outcome == "cancelled" and any(call_of(call).seq < at < call.ended_seq for at in failed_at)
        if was_cut_short or (call.id in again and (call.outcome == "failed" or is_sleep(call))):
            if call.control.child and (child := relatives(call.control.child)) and child.graph.is_function:
                below = _causes(
                    child, child.graph.name if has_new_code else None, relatives, now, has_undone=has_undone
                )
                yield from ((call.id.node, cause) for _, cause in below)
            elif has_undone and is_wait(call) and _has_expired(state, call, times, now):
                yield call.id.node, _EXPIRED
        if has_undone and timeout and call is timeout.wait and (timeout.is_final or timeout.polls_the_clock):
            yield call.id.node, _KEPT if timeout.is_final else _POLLED
        if rewind.has_undone(state, call, relatives):
            has_undone, since_undone = True, []
        elif has_undone and not is_recorded_value(name_of(call)):
            since_undone.append(call)
    if not (has_new_code or failed_at) and (kept := _decisive(state, since_undone, again, relatives)):
        yield kept.id.node, _KEPT


def _decisive(state: RunState, calls: list[Step], again: set[StepId], relatives: Relatives) -> Step | None:
    """The call whose result has led the function to raise `Fail`, if it would get all of these results again.

    Any other exception is taken for a bug, which a person mends before a retry.
    """
    function = state.steps[state.current(state.graph.name)]
    has_verdict = function.outcome == "failed" and state.attempts[function.last_run].outcome == "verdict"
    if not has_verdict or any(call.id in again for call in calls):
        return None
    ended = (call for call in reversed(calls) if call.outcome != "cancelled")
    free = [call for call in ended if not footprints.standing(state, footprints.of_call(state, call), relatives)]
    return next((call for call in free if is_wait(call) and not is_sleep(call)), free[0] if free else None)


def _has_expired(state: RunState, wait: Step, times: list[int], now: int) -> bool:
    """A deadline was counted from a time if it is whole seconds later, unless it stayed put in the last retry."""
    if not (deadline := rewind.deadline_of(wait)) or (at := read_time(deadline, "deadline", None)) > now:
        return False
    moves = any(at >= time and (at - time) % 1_000_000 == 0 for time in times)
    return not moves or deadline == rewind.deadline_of(state.steps.get(wait.id._replace(visit=wait.id.visit - 1)))

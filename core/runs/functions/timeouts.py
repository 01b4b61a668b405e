"""Finds the waits that made a function give up, which a retry has to wait for again.

A function need not let a timeout escape. It may catch it and make other calls, look at what `asyncio.wait` returns, or
poll until its time is up. The record then shows only waits that ran out, and an error of the function's own.
"""

from collections.abc import Collection
from itertools import filterfalse, takewhile
from typing import NamedTuple

from ledgerwork.core.events.runs import StepId
from ledgerwork.core.runs.state import Step
from ledgerwork.core.runs.state.step import is_recorded_value
from ledgerwork.core.runs.steps.journal import call_of, name_of


class LastTimeout(NamedTuple):
    wait: Step
    calls: list[Step]  # that wait, or every round of the loop that it ended
    polls_the_clock: bool  # so the record does not show its deadline
    is_final: bool  # an effect that stands has followed it


def last(calls: list[Step], failures: Collection[StepId], standing: Collection[StepId]) -> LastTimeout | None:
    """The function's last wait, if it ran out or was rejected, and none of the `failures` of steps came after it."""
    ended = [call for call in calls if is_wait(call) and call.outcome != "cancelled"]
    wait = max(ended, key=lambda call: call.ended_seq, default=None)
    if wait is None or not _has_run_out(wait):
        return None
    later = [call for call in calls if call.ended_seq > wait.ended_seq and not is_wait(call)]
    if any(call.id in failures for call in later):
        return None
    loop = _loop(calls, wait)
    rounds = [call for call in loop if is_wait(call)]
    times = [call for call in loop if is_time(call) and call_of(call).seq > rounds[0].ended_seq]
    polls_the_clock = bool(times) and (is_sleep(wait) or len(rounds) > 1)
    if not (wait.outcome == "failed" or polls_the_clock or len(rounds) > 1 or _has_cut_short(wait, calls)):
        return None
    is_final = any(call.id in standing and call_of(call).seq > wait.ended_seq for call in later)
    return LastTimeout(wait, loop if polls_the_clock or len(rounds) > 1 else [wait], polls_the_clock, is_final)


def _has_run_out(wait: Step) -> bool:
    return wait.outcome == "failed" or is_sleep(wait)


def _has_cut_short(sleep: Step, calls: list[Step]) -> bool:
    return any(call_of(call).seq < sleep.ended_seq < call.ended_seq for call in calls)


def _loop(calls: list[Step], wait: Step) -> list[Step]:
    """The waits of this name that ran out in a row, with the times that were read and the steps that each round made.

    Effects end the search. A model's answer is paid for, so a closure step is never taken for a look at the world.
    """
    ends = (end for call in calls if call.may_have_effects for end in _ends_of(call))
    last_effect = max((end for end in ends if end < call_of(wait).seq), default=0)

    def is_within(call: Step) -> bool:
        if call_of(call).seq < last_effect:
            return False
        if is_wait(call):
            return call.outcome == "cancelled" or (name_of(call) == name_of(wait) and _has_run_out(call))
        return not call.may_have_effects

    place = next(at for at, call in enumerate(calls) if call is wait)
    earlier = [*takewhile(is_within, reversed(calls[:place]))]
    stretch = [*reversed(earlier), *takewhile(is_within, calls[place:])]
    rounds = [call for call in stretch if is_wait(call) and call.outcome != "cancelled"]
    between = (call for call in stretch if rounds[0].ended_seq < call_of(call).seq < call_of(wait).seq)
    steps = (call for call in between if not (is_wait(call) or call.policy.closure_of))
    names = {name_of(wait), "(now)", *filterfalse(is_recorded_value, map(name_of, steps))}
    return [call for call in stretch if name_of(call) in names and call.outcome != "cancelled"]


def _ends_of(call: Step) -> list[int]:
    """A call that is repeated keeps one record."""
    return [call.ended_seq, *(failure.ended_seq for failure in call.failures_so_far)]


def is_wait(call: Step) -> bool:
    awaited = call_of(call).awaited
    return awaited is not None and awaited.kind not in ("call", "start")


def is_sleep(call: Step) -> bool:
    return (awaited := call_of(call).awaited) is not None and awaited.kind == "sleep"


def is_time(call: Step) -> bool:
    return name_of(call) == "(now)"

"""Why a run is as it is, in sentences for people: its `reason` column, its summary, and the advice in a refusal.

This module is the state machine's `Wording`, so that the core need not know how a command is spelled.
"""

from shlex import quote
from typing import Any

from ledgerwork.core import payloads
from ledgerwork.core.durations import spell, to_datetime
from ledgerwork.core.events.runs import StepId
from ledgerwork.core.governance.work_sessions import WORK_SESSION
from ledgerwork.core.graphs.nodes import Wait, shown
from ledgerwork.core.runs import incidents
from ledgerwork.core.runs.notifications.summaries import error_code, error_codes
from ledgerwork.core.runs.state import GATE, RunState, Step
from ledgerwork.core.runs.status import describe, failure, label, standing, status
from ledgerwork.projections.write import inbox_reasons

# The reason is worked out at every commit, so among more steps than this it only counts them.
_MOST_TO_CHOOSE_FROM = 100


def reason(state: RunState) -> str | None:
    """Why the run is not simply running, or why it ended badly."""
    if not (state.flagged or state.ending or state.family.unsettled_children or state.erased_at):
        return None
    if state.family.superseded_by and not (state.flagged or state.erased_at):
        failed = f"{failure(state.result.failed_node, state.result.error)} " if state.result.error else ""
        return f"{failed}Its fork {state.family.superseded_by!r} has taken its work over."
    for flag in ("held", "disputed", "partial"):
        if len(flagged := state.with_flag(flag)) > _MOST_TO_CHOOSE_FROM:
            return f"{len(flagged):,} steps are unsettled. `ledgerwork inbox` lists those that need a person."
        for step_id in sorted(flagged):
            if kind := incidents.of_step(state, state.steps[step_id]):
                return inbox_reasons.of_step(kind, state, state.steps[step_id])
    if limited := state.with_flag("limited"):
        many = len(limited) > _MOST_TO_CHOOSE_FROM
        return f"{len(limited):,} steps wait for their turn under a limit." if many else _limited(state, min(limited))
    if waiting := state.with_flag("waiting"):
        many = len(waiting) > _MOST_TO_CHOOSE_FROM
        return f"{len(waiting):,} steps are waiting." if many else _waiting(state, _most_telling(state))
    if (children := state.family.unsettled_children) and not state.at_dead_end:
        which = f"{len(children):,} child runs have" if len(children) > 1 else f"The child run {min(children)!r} has"
        return f"{which} something unsettled. See `ledgerwork inbox`."
    if state.erased_at:
        failed = f"{state.result.failed_node!r} failed. " if state.result.failed_node else ""
        return f"{failed}Its values have been erased."
    if state.at_dead_end:
        return inbox_reasons.dead_end(state)
    if state.ending == "failed":
        return failure(state.result.failed_node, state.result.error)
    if state.ending == "cancelled" and state.work_cancelled:
        return f"The work {state.work_id} is {state.work_cancelled}."
    if state.ending == "cancelled":
        return None if state.finished else "It is being cancelled."
    return None


def summary(state: RunState) -> dict[str, Any]:
    """The stored payload of the `run.*` and `approval.*` topics."""
    error = payloads.decode(state.result.error) if state.result.error else {}
    return {
        "run_id": state.id,
        "workflow": state.graph.name,
        "status": status(state),
        "standing": standing(state),
        "reason": reason(state),
        "brief": brief(state),
        "failed_node": state.result.failed_node,
        "error_type": error_code(error, "type"),
        "error_reason": error_code(error, "reason"),
    }


def brief(state: RunState) -> str | None:
    """Why the run failed, and whether it needs a person, in words that hold no value."""
    sentences = []
    if state.ending == "failed":
        who = "It" if state.result.failed_node is None else repr(shown(state.result.failed_node))
        sentences.append(f"{who} failed with {error_codes(state.result.error)}.")
    if unsettled := state.with_flag("held") or state.with_flag("disputed") or state.with_flag("partial"):
        sentences.append(f"{shown(min(unsettled).node)!r} is unsettled. See `ledgerwork inbox`.")
    elif state.blocked or state.family.unsettled_children:
        sentences.append("It needs a person. See `ledgerwork inbox`.")
    return " ".join(sentences) or None


def command(verb: str, *arguments: str, flag: str = "") -> str:
    """A command in backquotes."""
    return f"`{' '.join(['ledgerwork', verb, *map(quote, arguments), *([option(flag)] if flag else [])])}`"


def resolve_command(state: RunState, step_id: StepId, *, flag: str = "") -> str:
    return command("resolve", state.id, inbox_reasons.name_to_resolve(state, step_id), flag=flag)


def option(name: str) -> str:
    return f"--{name}"


def unsettled(state: RunState, step: Step) -> str:
    """Why this step keeps its run from being retried or forked, as the end of a sentence."""
    effect, node, resolve = step.effect, label(step.id), resolve_command(state, step.id)
    if effect is None:
        return f"its child run {step.control.child!r} has something unsettled"
    if effect.disputed:
        return f"the effect of {node!r} is disputed. Check with the provider, then run {resolve}"
    if effect.state == "compensation_failed":
        again = command("retry", state.id, step.id.node)
        return f"{node!r} could not be undone. Try that again with {again}, or use {resolve}"
    if effect.open_extras:
        return f"{node!r} has had an extra effect. Say what became of it with {resolve}, as {command('inbox')} explains"
    if effect.passed_over:
        return f"{node!r} took effect, and the run has gone on as if it did not. Settle that with {resolve}"
    if effect.misread:
        return f"it has gone on with a wrong receipt of {node!r}. Put that right, then run {resolve} with --accept"
    if effect.state == "confirmed":
        return f"{node!r} took effect but has no receipt. Give it one with {resolve}"
    return f"nobody knows whether {node!r} took effect. Check with the provider, then run {resolve}"


def _limited(state: RunState, step_id: StepId) -> str:
    """The sentence names the input that is the concurrency key, but not its value, which is the user's data."""
    quota = state.steps[step_id].policy.limit
    assert quota
    terms = [f"{quota.most:,} at a time"] if quota.most else []
    terms += [f"{quota.rate:,} every {spell(quota.every_ms)}"] if quota.rate else []
    who, whose = ("It", "its workflow's") if step_id.role == "gate" else (repr(label(step_id)), "its")
    which = f"the limit {quota.name!r}" if quota.name else f"{whose} limit"
    each = f" for each {'.'.join(quota.per)}" if quota.per else ""
    return f"{who} waits for its turn under {which} of {' and '.join(terms)}{each}."


def _most_telling(state: RunState) -> Step:
    """In a race, the timer says least about what the run is waiting for."""
    steps = state.flagged_steps("waiting")
    timers = (step for step in steps if step.is_control and step.fifo_place is None and not step.control.request)
    racing = {step.id for step in timers if not step.control.child and state.entrants(step)}
    return min(steps, key=lambda step: step.id in racing)


def _waiting(state: RunState, step: Step) -> str:
    work, node = step.work, label(step.id)
    if work and work.kept_by:
        return work.kept_by
    if work and step.id == GATE:
        return f"It begins at {to_datetime(work.due):%Y-%m-%d %H:%M:%S} UTC."
    if state.graph.name == WORK_SESSION:
        return f"The agent {state.origin.started_by!r} is at work on {state.work_id!r}."
    if step.control.request:
        return inbox_reasons.approval(state, step)
    if step.control.child:
        return f"{node!r} waits for the child run {step.control.child!r}."
    if step.is_control:
        wait = state.node_of(step.id)
        names = " or ".join(repr(expected.signal) for expected in wait.signals) if isinstance(wait, Wait) else ""
        return f"{node!r} waits for the signal {names}." if names else f"{node!r} is asleep."
    if not work:
        return f"{node!r} waits for a Python worker to pass its output through its model."
    if work.kind == "reconcile" and step.policy.transaction:
        return f"{node!r} was interrupted. A worker will look up whether its transaction has committed."
    if work.kind == "reconcile":
        return f"Nobody knows yet whether {node!r} took effect. Its reconciler will be asked."
    owner = {"compensation": "The compensation of ", "hook": "The success hook of "}.get(step.id.role, "")
    return f"{owner}{node!r} will be tried again after attempt {step.runs}: {describe(step.error)}"

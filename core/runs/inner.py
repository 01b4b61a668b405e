"""What a running step records on its way: inner steps, progress and cost.

An inner step is named by its outer step's place and its own name, and not by an attempt or a visit, so
every later call of the outer step finds it. After a failure edge it is run again, unless it is a "once" step
whose effect stands.
"""

from typing import Any, Literal, NamedTuple

from ledgerwork.core.errors import PayloadError
from ledgerwork.core.events import control as ev
from ledgerwork.core.events.runs import StepId
from ledgerwork.core.runs import commands, following, settling
from ledgerwork.core.runs.decision import Decision
from ledgerwork.core.runs.sharing import derive
from ledgerwork.core.runs.state import RunState, Step, is_spent, join

# A path is part of a primary key, and Postgres indexes up to about 2,700 bytes of one.
_LONGEST_PATH_BYTES = 500


class Found(NamedTuple):
    """`new`: it must be called under this id. `open`: it has been, and has not ended. `ended`: it has."""

    status: Literal["new", "open", "ended"]
    id: StepId


def find(state: RunState, outer: Step, name: str, digest: str) -> Found:
    """Raises `PayloadError` if the name was used with other inputs."""
    path = join(outer.id.path, name.replace("%", "%25").replace("/", "%2F"))
    if len(path.encode()) > _LONGEST_PATH_BYTES:
        raise PayloadError(
            f"The inner step's path takes {len(path.encode())} bytes; the limit is {_LONGEST_PATH_BYTES}."
        )
    step_id = state.current(outer.id.node, path)
    step = state.steps.get(step_id)
    if step is None:
        return Found("new", step_id)
    earlier_pass = step.epoch < outer.epoch and step.outcome is not None
    replaced = outer.scope is not None and step.epoch < state.scopes[outer.scope].begun
    may_stand = step.effect is not None and step.effect.state in ("confirmed", "unknown") and not is_spent(step)
    if step.inputs_digest != digest and not earlier_pass:
        raise PayloadError(f"The inner step {name!r} was called before with other inputs. Give each call its own name.")
    redone = state.is_superseded(step) and not (
        may_stand and step.policy.effect == "once" and not step.policy.repeatable
    )
    if earlier_pass and (is_spent(step) or replaced or redone or (step.inputs_digest != digest and not may_stand)):
        return Found("new", step_id._replace(visit=step_id.visit + 1))
    if step.outcome is None:
        return Found("open", step_id)
    # A failure is handed to the outer step once. When that step is itself tried again, so is this one,
    # unless its failure was final.
    again = step.outcome != "succeeded" and (earlier_pass or (step.ended_seq < outer.failed_seq and not step.final))
    return Found("new" if again else "ended", step_id)


def call(d: Decision, request: commands.InnerStep) -> None:
    """Answers with the inner step's id, or None if the attempt that asks may not go on."""
    outer = d.state.steps[d.state.attempts[request.attempt].step_id]
    try:
        found = find(d.state, outer, request.name, request.digest)
    except PayloadError:
        return  # another attempt has used the name since
    fields: dict[str, Any] = {"attempt": request.attempt, "digest": request.digest}
    current = outer.attempt == request.attempt
    if found.status != "new":
        pass
    elif request.policy is None:
        if outer.outcome is None:  # it has been paid for, so it is kept even if its attempt has been given up
            d.about(found.id, ev.InnerRecorded, request.payload, **fields)
    elif current and not d.state.halts(outer):
        d.about(found.id, ev.InnerQueued, request.payload, policy=request.policy, **fields)
    else:
        return
    if current and d.state.ending != "cancelled" and not d.state.over_budget:
        d.answer = found.id


def progress(d: Decision, request: commands.Progress) -> None:
    attempt = d.state.attempts[request.attempt]
    node, path = attempt.step_id.node, attempt.step_id.path
    digest = derive(node, path, request.payload.decode())
    if digest not in d.state.progress:
        d.record(ev.ProgressMade(node, digest), request.payload)
        d.tell(ev.ProgressMade.type, request.payload, node=node, path=path)
    elif d.state.following:
        following.count_repeat(d)


def spend(d: Decision, request: commands.Spend) -> None:
    settling.spend(d, d.state.attempts[request.attempt].step_id.node, request.cost)

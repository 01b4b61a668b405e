"""Stages and costs. They are recorded even from an attempt that is over, since the money was spent all the same."""

from ledgerwork.core.events.control import ProgressMade
from ledgerwork.core.runs import commands
from ledgerwork.core.runs.decision import Decision
from ledgerwork.core.runs.effects.idempotency import derive
from ledgerwork.core.runs.steps import failure_policy


def stage(d: Decision, request: commands.Progress) -> None:
    """Each attempt of a step may go through the same stages, so one that the step has ever reported is a repeat."""
    node, path, _, _ = d.state.attempts[request.attempt].step_id
    digest = derive(node, path, request.payload.decode())
    if digest not in d.state.messages.progress:
        _record(d, node, path, digest, request.payload)
    elif d.state.notices:
        d.command.others.notifier.count_repeat(d)


def spend(d: Decision, request: commands.Spend) -> None:
    attempt = d.state.attempts[request.attempt]
    if not request.is_total:
        failure_policy.spend(d, attempt.step_id.node, request.cost)
    elif request.cost > attempt.total_cost:
        failure_policy.spend(d, attempt.step_id.node, request.cost - attempt.total_cost, attempt.seq)


def of_session(d: Decision, request: commands.SessionProgress) -> None:
    """An agent may come back to an earlier stage, so only its latest counts as a repeat. A digest holds its number."""
    if request.stage:
        known, text = d.state.messages.progress, request.stage.decode()
        if derive(len(known) - 1, text) not in known:
            _record(d, request.node, "", derive(len(known), text), request.stage)
    if request.cost:
        failure_policy.spend(d, request.node, request.cost)


def _record(d: Decision, node: str, path: str, digest: str, payload: bytes) -> None:
    d.record(ProgressMade(node, digest), payload)
    d.tell(ProgressMade.type, payload, node=node, path=path)

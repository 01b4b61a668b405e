"""What an app's code would do to a run in flight. Only a durable function's own code is run, and nothing is recorded.

A step is never called, not even one that has inner steps, since its own body may have effects.
"""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from ledgerwork.api.authoring.app import App
from ledgerwork.api.authoring.durable import FunctionStep
from ledgerwork.core import payloads
from ledgerwork.core.errors import DatabaseUnavailable
from ledgerwork.core.events.model import Event
from ledgerwork.core.events.runs import RunRetried
from ledgerwork.core.graphs.nodes import StepNode
from ledgerwork.core.graphs.policy import ENGINE, Policy, handler
from ledgerwork.core.runs.commands import Report
from ledgerwork.core.runs.effects import conflicts, footprints
from ledgerwork.core.runs.effects.footprints import Relatives
from ledgerwork.core.runs.evolve import evolve
from ledgerwork.core.runs.functions import rewind
from ledgerwork.core.runs.state import RunState, Step
from ledgerwork.core.runs.status import describe
from ledgerwork.projections.write import inbox_reasons
from ledgerwork.workers.execution import errors, redaction
from ledgerwork.workers.functions.bridge import Bridge, Wakeups
from ledgerwork.workers.functions.link import FunctionLink
from ledgerwork.workers.runtime.jobs import Resources

Result = Literal["diverges", "fails", "unchecked", "missing", "elsewhere"]


class Finding(NamedTuple):
    result: Result
    reason: str


class Checked(NamedTuple):
    is_replayed: bool
    findings: list[Finding]


class DryRun:
    def __init__(self, app: App, relatives: Relatives, deps: object = None) -> None:
        self._resources = Resources(deps)
        self._limits, self._relatives, self._handlers = app.limits, relatives, app.handlers()
        self._queues = {step.policy.queue for step in self._handlers.values()}
        self._workflows = app.workflows

    def check(self, state: RunState) -> Checked:
        findings = [*dict.fromkeys(filter(None, (self._lack(state, *need) for need in _needs(state))))]
        node = state.graph.by_name.get(state.graph.name)
        step = self._handlers.get(handler(node.policy, "step")) if isinstance(node, StepNode) else None
        if not (isinstance(step, FunctionStep) and _may_go_on(state)):
            return Checked(False, findings)
        found = self._replay(self._retried(state) if state.ending else state, step)
        # A run at a dead end has failed already, so failing again is no news.
        is_news = found and not (state.ending and found.result == "fails")
        return Checked(True, [found, *findings] if found and is_news else findings)

    def _lack(self, state: RunState, policy: Policy, purpose: str) -> Finding | None:
        """A worker leaves a step that it lacks to others. It does claim one that has lost its compensator.

        A workflow that the app lacks may have been deleted from it, so it counts as another app's only on other queues.
        """
        is_own = state.graph.name in self._workflows or policy.queue in self._queues
        result: Result = "missing" if is_own else "elsewhere"
        name, need = handler(policy, "step"), f"which the run may have to {purpose}"
        if (step := self._handlers.get(name)) is None:
            others = [key for key in self._handlers if key.rpartition("@")[0] == name.rpartition("@")[0]]
            return Finding(result, f"The app has no {name}, {need}." + "".join(f" It has {key}." for key in others))
        if policy.queue not in self._queues:
            return Finding(result, f"The app does not have {name} on the queue {policy.queue!r}, {need}.")
        if purpose == "compensate" and not step.compensator:
            return Finding("fails", f"The app has no compensator for {name}, {need}.")
        if purpose == "reconcile" and not step.reconciler:
            return Finding("fails", f"The app has no reconciler for {name}, {need}.")
        return None

    def _retried(self, state: RunState) -> RunState:
        """A run at a dead end goes on only by a retry, which makes some calls again."""
        for fact in (rewind.release(state, self._relatives), RunRetried(None)):
            state = evolve(state, Event(fact, state.updated_at, "", None, ()))
        return state

    def _replay(self, state: RunState, step: FunctionStep) -> Finding | None:
        function = Step(state.current(state.graph.name), step.policy, state.updated_at, epoch=state.epoch)
        bridge = Bridge(Wakeups())
        execution = FunctionLink(state, function, step, self._limits, bridge, resources=self._resources).execution
        try:
            found = _judge(state, bridge.begin(execution.advance(state, 0)).result().report)
        except DatabaseUnavailable:
            raise
        except Exception as error:  # a worker would block the run
            found = Finding("diverges", f"It cannot be replayed: {type(error).__name__}: {errors.text_of(error)}")
        finally:
            bridge.begin(execution.close()).result()
        if found is None:
            return None
        given = [payloads.load(state.calls.input or state.input or payloads.NULL), *execution.values.given.stored]
        return found._replace(reason=payloads.decode(redaction.without_secrets(payloads.dump(found.reason), given)))


def _may_go_on(state: RunState) -> bool:
    """A run that is being cancelled or compensated does not resume its function."""
    return state.at_dead_end or not (state.ending or state.compensation.begun)


def _judge(state: RunState, report: Report | None) -> Finding | None:
    if report is None or report.outcome == "succeeded":
        return None
    if report.divergence and not report.divergence.steps and state.calls.unapproved:
        return None  # it waits for a ruling, whatever the code
    if report.divergence:
        return Finding("diverges", inbox_reasons.divergence(conflicts.sides_of(state, report.divergence)))
    return Finding("fails", describe(report.payload))


def _needs(state: RunState) -> Iterator[tuple[Policy, str]]:
    """The code that Python workers may yet need for the run, and what they would need it for."""
    return (need for need in _all_needs(state) if not (need[0].remote or need[0].step == ENGINE))


def _all_needs(state: RunState) -> Iterator[tuple[Policy, str]]:
    for name, node in state.graph.by_name.items() if _may_go_on(state) else ():
        top = state.latest(state.graph.outermost(name))
        is_done = top and top.outcome in ("succeeded", "skipped") and not top.is_spent
        if isinstance(node, StepNode) and not is_done:
            yield node.policy, "run"
    for step in footprints.of_run(state):
        if step.outcome is None:
            yield step.policy, "run"
            yield from [(step.policy, "reconcile")] if step.policy.reconcile else ()
        if (undo := step.policy.compensate) and (step.needs_undoing or step.outcome is None):
            # A `.bloge` file compensates with another step, and any other workflow with the step's own compensator.
            node = state.node_of(step.id)
            is_step = isinstance(node, StepNode) and node.undo_inputs is not None and not step.outer
            yield undo, "run" if is_step else "compensate"

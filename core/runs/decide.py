"""`decide(state, command)`: the events that a command leads to. The state holds the run's graph."""

from collections.abc import Callable
from typing import Any

from ledgerwork.core import payloads
from ledgerwork.core.errors import PayloadError
from ledgerwork.core.events import runs as ev
from ledgerwork.core.events.model import Reference
from ledgerwork.core.events.streams import GRAPH
from ledgerwork.core.graphs.expressions import evaluate
from ledgerwork.core.limits import Limits
from ledgerwork.core.runs import attempts, commands, interventions
from ledgerwork.core.runs.commands import Command
from ledgerwork.core.runs.decision import Decision, own_error
from ledgerwork.core.runs.state import RunState


def decide(state: RunState, command: Command) -> Decision:
    """The events, with the state that `evolve` makes of them. Raises if the command is refused."""
    d = Decision(state, command)
    _HANDLERS[type(command.request)](d, command.request)
    if not d.state.open:
        _advance(d, command.limits)
    state = d.state
    blocked = not state.finished and bool(state.with_flag("held") or state.at_dead_end)
    if blocked != state.blocked:
        d.announce(ev.RunBlocked() if blocked else ev.RunResumed())
    return d


def _start(d: Decision, request: commands.Start) -> None:
    graph = d.state.graph
    d.announce(ev.RunStarted(graph.name, graph.digest), request.input, (Reference("runs", GRAPH + graph.digest),))


def _advance(d: Decision, limits: Limits) -> None:
    """No step is open: end the run, or undo its next effect."""
    if not (d.state.ending or d.state.finished):
        try:
            output = payloads.encode(evaluate(d.state.graph.output, d.state.value), "output", limits)
        except PayloadError as unfit:
            d.record(
                ev.DeadEndReached(),
                own_error("invalid_output", f"The workflow's result is unusable: {unfit}"),
            )
        else:
            d.announce(ev.RunSucceeded(), output)
    if d.state.compensate and not d.state.undoing and (d.state.finished or d.state.undoable()):
        d.announce(ev.RunCompensating())
    state = d.state
    if state.to_undo:
        compensation = next(iter(state.to_undo))._replace(role="compensation")
        d.about(compensation, ev.StepScheduled, kind="compensate", cause="compensation")
    elif not state.finished and not state.at_dead_end:
        d.announce(ev.RunCancelled() if state.ending == "cancelled" else ev.RunFailed())


_HANDLERS: dict[type, Callable[[Decision, Any], None]] = {
    commands.Start: _start,
    commands.Claim: attempts.claim,
    commands.TakeOver: attempts.take_over,
    commands.Report: attempts.report,
    commands.Cancel: interventions.cancel,
    commands.Retry: interventions.retry,
    commands.Resolve: interventions.resolve,
    commands.Redeliver: interventions.redeliver,
}

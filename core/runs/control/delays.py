"""A run that is to begin later waits at its gate. Until then, a debounced start can put it off with a new input."""

from ledgerwork.core.events.starts import Debounced
from ledgerwork.core.graphs import secrets
from ledgerwork.core.runs import commands
from ledgerwork.core.runs.decision import Decision
from ledgerwork.core.runs.state import GATE, RunState

# How the id of a debounced run begins.
DEBOUNCED = "debounce:"


def has_yet_to_begin(state: RunState) -> bool:
    gate = state.steps.get(GATE)
    return gate is not None and gate.outcome is None and not state.ending


def debounce(d: Decision, request: commands.Debounce) -> None:
    not_before = d.command.at + request.period_ms * 1000
    if request.max_wait_ms is not None:
        not_before = min(not_before, d.state.origin.created_at + request.max_wait_ms * 1000)
    d.record(Debounced(not_before), secrets.in_input(d.state.graph, request.input))

"""Opening an agent's work session, recording what the agent reports, and ending the session when its work moves on."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from ledgerwork.core import payloads
from ledgerwork.core.errors import InvalidValue, Refused
from ledgerwork.core.governance import Work
from ledgerwork.core.governance.drafts import awaits_executor
from ledgerwork.core.governance.work_sessions import ID_PREFIX, NODE, SIGNAL, WORK_SESSION, session_graph, session_id
from ledgerwork.core.progress import cost_text
from ledgerwork.core.runs import commands
from ledgerwork.core.runs.state import GATE, RunState
from ledgerwork.engine import registry
from ledgerwork.engine.governance import dispatch
from ledgerwork.engine.governance.ledger import Ledger
from ledgerwork.engine.governance.publisher import Author, Item
from ledgerwork.projections.write import reasons

# Reads the most that a session may cost from its task's body.
BudgetOf = Callable[[Any], int | None]


class Reported(NamedTuple):
    """Costs are in millionths. `stop` says why the agent should stop, if it should."""

    run_id: str
    total_cost: int
    budget_left: int | None
    stop: str | None


def report(author: Author, work_id: str, stage: bytes | None, total_cost: int | None, budget_of: BudgetOf) -> Reported:
    """`total_cost` is all that the author has spent on the work, in every round. It counts even after a stop."""
    tx, item = author.ledger.tx, author.item(work_id)
    ids = [session_id(work_id, round_, author.identity) for round_ in range(1, item.work.progress.round + 1)]
    tx.open(ids)
    sessions = {id: state for id in ids if (state := _own(author, work_id, id))}
    on_record, run_id = sum(state.spent.cost for state in sessions.values()), ids[-1]
    if total_cost is not None and total_cost < on_record:
        raise InvalidValue(
            f"total_cost is {cost_text(total_cost)}, but your total for {work_id!r} is {cost_text(on_record)} already. "
            "If you have begun counting anew, add that amount to yours. Nothing was recorded."
        )
    if run_id not in sessions:
        _open(author, item, run_id, budget_of)
    elif sessions[run_id].erased_at:
        raise Refused(f"Run {run_id!r} has been erased, so nothing more can be reported in this round of the work.")
    added = 0 if total_cost is None else total_cost - on_record
    state = tx.apply(run_id, commands.SessionProgress(NODE, stage, added)).state
    left = None if state.cost_limit is None else max(state.cost_limit - state.spent.cost, 0)
    return Reported(run_id, on_record + added, left, _why_stop(item, state))


def _own(author: Author, work_id: str, run_id: str) -> RunState | None:
    state = author.ledger.tx.relative(run_id)
    if state and (state.graph.name, state.work_id, state.origin.started_by) != (WORK_SESSION, work_id, author.identity):
        raise Refused(f"The run {run_id!r} is not your session in {work_id!r}, and has taken that session's id.")
    return state


def _open(author: Author, item: Item, run_id: str, budget_of: BudgetOf) -> None:
    """The session passes its gate at once, or does not begin."""
    tx, work = author.ledger.tx, item.work
    if not awaits_executor(work, item.lifecycle):
        raise Refused(f"The work {work.id} is {work.state}, so there is nothing for you to do in it.")
    tasks = [each for each in item.records if each.admitted and each.node.id == item.carrier_id]
    body = next((each["content"]["body"] for each in author.ledger.storage.documents(tasks).values()), None)
    graph = registry.store_graphs(tx, [session_graph(budget_of(body))])
    tx.create(run_id, graph, commands.Start(payloads.dump({"work": work.id, "round": work.progress.round}), work.id))
    if waiting := tx.apply(run_id, commands.Claim(GATE, 0)).state.steps[GATE].work:
        raise Refused(f"Your session in {work.id} cannot begin, so nothing was recorded. {waiting.kept_by}")


def _why_stop(item: Item, state: RunState) -> str | None:
    if not awaits_executor(item.work, item.lifecycle):
        return f"The work {item.work.id} is {item.work.state}."
    if state.ending or state.finished:
        return reasons.reason(state) or "Someone has stopped your session."
    return None


def end(ledger: Ledger, changes: Iterable[tuple[Work | None, Work]]) -> None:
    """End the sessions of work that has left its executor's hands, in the transaction that has moved it."""
    moved = {work.id: work for before, work in changes if before and before.state != work.state}
    runs = ledger.storage.unfinished_runs(moved) if moved else {}
    runs = {run_id: work_id for run_id, work_id in runs.items() if run_id.startswith(ID_PREFIX)}
    if not runs:
        return
    tx, tasks = ledger.tx, dispatch.carriers(ledger, moved.values())
    ledger.storage.lock_runs(runs)
    for run_id, work_id in runs.items():
        state, task = tx.relative(run_id), tasks.get(work_id)
        is_open = state and state.graph.name == WORK_SESSION and not (state.ending or state.finished)
        if is_open and task and not awaits_executor(moved[work_id], ledger.profile.lifecycle(task.lifecycle)):
            tx.apply(run_id, commands.Signal(SIGNAL, payloads.NULL))

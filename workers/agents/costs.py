"""Turns the totals that a program gives into its session's own cost, and records that while the session runs."""

from collections.abc import Sequence
from concurrent.futures import Future
from fractions import Fraction
from typing import Any

from ledgerwork.api.authoring.programs import Prices
from ledgerwork.core.events import agent_sessions as ev
from ledgerwork.core.runs.commands import SessionNote
from ledgerwork.core.runs.state import RunState
from ledgerwork.core.runs.state.step import AgentSession
from ledgerwork.workers.agents.progress import COST, TOKENS, Pace, Totals
from ledgerwork.workers.runtime.jobs import Job, Reply


class CostRecorder:
    def __init__(self, job: Job, session: AgentSession, earlier: Sequence[AgentSession], prices: Prices | None) -> None:
        self.is_over_budget = _is_over_budget(job.state)
        self._job, self._prices, self._pace = job, prices, Pace()
        self._about: dict[str, Any] = session.opened.step_id._asdict() | {"attempt": session.opened.attempt}
        self._sent = session.spent.cost if session.spent else 0
        self._awaited: Future[Reply] | None = None
        self._counted: Totals = {}  # the totals of the session that this one resumes, as far as they are on record
        for each in earlier:
            if session.opened.resumes and each.id == session.opened.resumes and each.opened != session.opened:
                self._counted = each.totals or self._counted

    def own(self, totals: Totals, start: Totals | None) -> Totals:
        """The part of the totals that no earlier session has counted.

        A resumed program counts on from what it had saved. That is more than is on record if it was stopped before it
        could report, and less if it was killed before it could save. One that does not say where it started has
        either counted on, or started again at zero.
        """
        if start is not None:
            before = {name: min(count, start.get(name, 0)) for name, count in self._counted.items()}
        else:
            before = {} if any(total < self._counted.get(name, 0) for name, total in totals.items()) else self._counted
        own = {name: max(total - before.get(name, 0), 0) for name, total in totals.items()}
        return own | {COST: _price(own, self._prices)} if self._prices and own else own

    def look(self, totals: Totals, start: Totals | None) -> None:
        """Record any new cost, without waiting: the program must be stoppable even while the database is away."""
        if self._awaited:
            if not self._awaited.done():
                return
            reply, self._awaited = self._awaited.result(), None
            self.is_over_budget |= bool(reply and _is_over_budget(reply[0]))
        if (cost := self.own(totals, start).get(COST, 0)) > self._sent and self._pace.allows():
            fact, self._sent = ev.SessionSpent(cost=cost, totals=totals, **self._about), cost
            self._awaited = self._job.ask(SessionNote(self._job.attempt.seq, fact))


def _is_over_budget(state: RunState) -> bool:
    budget = state.graph.budget
    return bool(budget and budget.cost is not None and state.spent.cost - state.spent.cost_before > budget.cost)


def _price(tokens: Totals, prices: Prices) -> int:
    """A price for a million tokens is the price of one in millionths. The input tokens include the cached ones."""
    read, cached, written = (tokens.get(name, 0) for name in TOKENS)
    rates = (prices["input"], prices.get("cached_input", prices["input"]), prices["output"])
    counts = (max(read - cached, 0), cached, written)
    return min(round(sum(count * Fraction(rate) for count, rate in zip(counts, rates, strict=True))), 10**18 - 1)

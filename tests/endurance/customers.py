"""The shop's customers: they start, signal and cancel runs, and remember all that was acknowledged."""

from collections import Counter
from itertools import groupby

from ledgerwork import DatabaseUnavailable

# By a run's number, in turn. Neighbouring signups share a customer, and so a business key.
KINDS = (*["order"] * 3, "sold_out", "cancelled", "payroll", "invoice", "signup", "signup", "errand")
_ORDERS = ("order", "sold_out", "cancelled")


def kind_of(n):
    return KINDS[n % len(KINDS)]


def run_id(n):
    return f"run-{n}"


def _workflow(n):
    return "order" if kind_of(n) in _ORDERS else kind_of(n)


def _input(n):
    return {"n": n, "in_stock": kind_of(n) != "sold_out", "customer": n // len(KINDS)}


class Customers:
    def __init__(self, client):
        self._client = client
        self.started, self.cancelled = 0, set()
        self.unanswered = 0
        self.surprises = []
        self._to_follow_up = []

    def arrive(self, count):
        """Start that many runs, and signal or cancel those of the last call."""
        earlier, self._to_follow_up = self._to_follow_up, []
        for workflow, group in groupby(sorted(range(self.started, self.started + count), key=_workflow), _workflow):
            numbers = list(group)
            runs, _ = self._insist(self._client.start_many, workflow, [*map(_input, numbers)], [*map(run_id, numbers)])
            self._to_follow_up += zip(numbers, runs, strict=True)
        self.started += count
        for n, run in earlier:
            self._follow_up(n, run)

    def _follow_up(self, n, run):
        if kind_of(n) == "invoice":
            answer, asked_again = self._insist(run.signal, "confirmed", n, "bank")
            if answer not in ("kept", "delivered") and not (answer == "duplicate" and asked_again):
                self.surprises.append(f"The only signal to {run.id} was {answer}.")
        elif kind_of(n) == "cancelled" and self._insist(run.cancel, True)[0]:
            self.cancelled.add(n)

    def _insist(self, ask, *arguments):
        """Gives the answer, and whether the client gave up before there was one."""
        before = self.unanswered
        while True:
            try:
                return ask(*arguments), self.unanswered > before
            except DatabaseUnavailable:
                self.unanswered += 1

    def expected_ending(self, n):
        if n in self.cancelled:
            return "cancelled", None
        return ("failed", None) if kind_of(n) == "sold_out" else ("succeeded", n)

    def expected_entries(self, found):
        """What the ledger must hold. How far a cancelled order had got is read from what it does hold."""
        entries = Counter()
        for n in range(self.started):
            kind, acts = kind_of(n), []
            if n in self.cancelled:
                pairs = (("reserve", "release"), ("charge", "refund"), ("mail",))
                acts = [act for pair in pairs if (pair[0], str(n)) in found for act in pair]
            elif kind == "sold_out":
                acts = ["reserve", "charge", "refund", "release"]
            elif kind in (*_ORDERS, "payroll"):
                acts = ["reserve", "charge", "mail"]
            elif kind == "invoice":
                acts = ["charge"]
            elif kind == "signup":
                entries["welcome", str(n // len(KINDS))] = 1
            entries.update((act, str(n)) for act in acts)
            entries.update(("pay", f"{n}/{item}") for item in range({"payroll": 3, "errand": 2}.get(kind, 0)))
        return entries

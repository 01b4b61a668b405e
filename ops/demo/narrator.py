"""Prints the demo. Events, statuses and balances are read from the tables and the provider."""

from collections.abc import Callable, Iterable

from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from ledgerwork.api.client.runs import Run
from ledgerwork.ops.demo.provider import Entry
from ledgerwork.ops.demo.stage import Stage, expect
from ledgerwork.projections.read.rows import EventInfo, ObjectInfo

_WIDEST = 96
_STANDINGS = {"valid": "green", "partial": "yellow", "disputed": "magenta", "quarantined": "red", "rejected": "red"}
_STARTS = {"run": "attempt {} starts", "reconcile": "asks the provider (ask {})", "compensate": "undoing starts"}
_SOURCES = {"attempt": "the call", "reconciler": "the reconciler", "late_report": "a late report"}

# What an event means, and its colour. Events that add nothing to the story have no entry.
_MEANINGS: dict[str, tuple[str, Callable[[EventInfo], str | None]]] = {
    "run.started": ("", lambda e: f"an order of {money(e.payload['cents'])} to {e.payload['country']}"),
    "attempt.started": ("", lambda e: _STARTS[e.data.get("kind", "run")].format(e.data.get("number", 1))),
    "attempt.ended": ("yellow", lambda e: _ending(e)),
    "attempt.reported_late": ("magenta", lambda e: f"reports late: {_late_answer(e)}"),
    "effect.unknown": ("yellow", lambda e: "effect unknown: it may have happened"),
    "effect.confirmed": ("green", lambda e: f"{e.payload['id']} confirmed by {_SOURCES[e.data['source']]}"),
    "effect.not_done": ("", lambda e: "the provider has no such charge"),
    "effect.disputed": ("magenta", lambda e: "that contradicts the record: disputed"),
    "effect.compensated": ("green", lambda e: "undone"),
    "run.compensating": ("yellow", lambda e: "a dead end: undo what was done"),
    "run.blocked": ("yellow", lambda e: "blocked until a person decides"),
    "run.succeeded": ("green", lambda e: f"succeeded: {e.payload}"),
    "run.failed": ("red", lambda e: "failed"),
}


def _ending(event: EventInfo) -> str | None:
    outcome = event.data["outcome"]
    if outcome == "verdict":
        return f"fails for good: {event.payload['message']}"
    return {"lost": "the lease has expired: taken over", "failed": "the call raised an error"}.get(outcome)


def _late_answer(event: EventInfo) -> object:
    """A receipt's id. On a machine that stalls past a lease, any other attempt may report late too."""
    return event.payload["id"] if isinstance(event.payload, dict) and "id" in event.payload else event.data["outcome"]


def money(cents: int) -> str:
    return f"{'-' if cents < 0 else ''}${abs(cents) / 100:,.2f}"


def _ledger(entries: list[Entry]) -> str:
    return ", ".join(f"{'refund' if e.cents < 0 else 'charge'} {e.id} {money(e.cents)}" for e in entries) or "empty"


def _gist(row: ObjectInfo, body: object) -> str:
    said = body if isinstance(body, dict) else {}
    if row.type == "TRANSITION":
        return row.id.split("-")[-2]  # a published transition's id names its action
    if row.type == "REPORT":
        return f"its run {said['status']}, with the output {said['output_digest'][:15]}..."
    verdict = f"for {said['selects']}" if "selects" in said else said.get("decision")
    return ": ".join(filter(None, (said.get("title"), verdict, said.get("note"))))


def _standing(word: str) -> Text:
    return Text(word, f"bold {_STANDINGS.get(word, '')}")


class Narrator:
    def __init__(self) -> None:
        self._console = Console(markup=False, highlight=False, emoji=False)
        self._console.width = min(self._console.width, _WIDEST)
        self._printed: dict[str, int] = {}
        self._printed_objects: set[str] = set()
        self.verdicts: dict[str, tuple[str, str]] = {}

    def heading(self, title: str) -> None:
        self._console.print()
        self._console.rule(Text(title, "bold"), align="left", style="dim")

    def say(self, text: str) -> None:
        self._indented(text)

    def gap(self) -> None:
        self._console.print()

    def fault(self, text: str) -> None:
        """Something that the demo does to the system."""
        self._labelled(Text("fault", "bold red"), Text(text, "bold"))

    def fact(self, label: str, text: str) -> None:
        self._labelled(Text(label, "bold"), Text(text))

    def quote(self, lines: Iterable[str]) -> None:
        """What a command has printed. A line that is too long goes on under its own beginning."""
        for line in lines:
            self._indented(Padding.indent(Text(line.lstrip()), 10 + len(line) - len(line.lstrip())))

    def events(self, run: Run) -> None:
        """Print the run's events since the last call."""
        history = run.history()
        for event in history[self._printed.get(run.id, 0) :]:
            colour, meaning = _MEANINGS.get(event.type, ("", lambda _: None))
            if text := meaning(event):
                seconds = (event.at - history[0].at).total_seconds()
                line = Text.assemble(
                    (f"{event.actor:<10}", "cyan"), f"{event.data.get('node', 'run'):<8}", (text, colour)
                )
                self._labelled(Text(f"{seconds:5.2f} s", "dim"), line)
        self._printed[run.id] = len(history)

    def verdict(self, stage: Stage, run: Run, status: str, standing: str, ledger: list[int]) -> None:
        """Show how the run and the provider's ledger stand, and fail the demo unless that is as given."""
        info, entries = run.info(), stage.provider.entries(run.id)
        self.gap()
        self.fact("provider", _ledger(entries))
        for item in stage.client.inbox():
            if item.run_id == run.id:
                self.fact("inbox", item.reason)
        self._labelled(Text(run.id, "bold"), Text.assemble(f"{info.status}, ", _standing(info.standing)))
        expect(run.id, (info.status, info.standing), (status, standing))
        expect(f"the provider's ledger for {run.id}", [entry.cents for entry in entries], ledger)
        self.verdicts[run.id] = (status, standing)

    def objects(self, stage: Stage, work_id: str) -> None:
        """Print the work item's objects since the last call, with their current standing."""
        story = stage.client.work(work_id).show()
        for each in story.objects:
            if each.digest not in self._printed_objects:
                self._printed_objects.add(each.digest)
                line = Text.assemble(f"{each.type:<12}", _gist(each, story.bodies[each.digest]))
                if each.standing != "valid":
                    line += Text.assemble("  ", _standing(each.standing))
                self._labelled(Text(each.creator, "cyan"), line)

    def work(self, stage: Stage, work_id: str, state: str, standing: str, *, accepted: bool) -> None:
        """Show how a work item stands, and fail the demo unless that is as given."""
        story = stage.client.work(work_id).show()
        is_accepted = story.acceptance == "accepted"
        said = f"{story.state}, {'accepted' if is_accepted else 'not accepted'}, "
        self._labelled(Text(work_id, "bold"), Text.assemble(said, _standing(story.standing)))
        expect(work_id, (story.state, story.standing, is_accepted), (state, standing, accepted))

    def summary(self, stage: Stage) -> None:
        table = Table("run", "status", "standing", "charges", "refunds", "balance", box=None, pad_edge=False)
        for column in table.columns[3:]:
            column.justify = "right"
        for info in reversed(stage.client.runs("order")):
            amounts = [entry.cents for entry in stage.provider.entries(info.id)]
            charges = sum(cents > 0 for cents in amounts)
            counts = (str(charges), str(len(amounts) - charges), money(sum(amounts)))
            table.add_row(info.id, info.status, _standing(info.standing), *counts)
        self._indented(table)

    def _labelled(self, label: Text, text: Text) -> None:
        grid = Table.grid()
        grid.add_column(width=10)
        grid.add_column(overflow="fold")
        grid.add_row(label, text)
        self._indented(grid)

    def _indented(self, content: RenderableType) -> None:
        self._console.print(Padding.indent(content, 2))

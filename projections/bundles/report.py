"""What verifying a bundle has found. Its lists are on disk, and can be read until its scratch space is closed."""

from collections import Counter
from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

from ledgerwork.core.bundles import Finding, Manifest
from ledgerwork.core.events.model import Event
from ledgerwork.core.events.proofs import proof_of
from ledgerwork.store.bundles.scratch import Scratch


class Run(Struct, frozen=True, gc=False):
    """The standing is `unverified` if the history breaks off. The status is then that of the part that verifies."""

    id: str
    workflow: str
    status: str
    standing: str
    erased: bool
    started_by: str
    started_at: int
    parent: str | None
    fork_of: str | None
    withheld: int  # payloads

    @property
    def finished(self) -> bool:
        return self.status in ("succeeded", "failed", "cancelled")


class Proved(Struct, frozen=True, gc=False):
    """How an act says that it was proved."""

    method: str
    name: str
    shown: str | None


def proved(event: Event) -> Proved | None:
    return Proved(*proof) if (proof := proof_of(event.refs)) else None


def about_event(seq: int, sentences: Iterable[str]) -> tuple[str, ...]:
    """Those of a stream's findings that are about this event."""
    return tuple(each for each in sentences if each.startswith(f"Event {seq} ("))


class Approval(Struct, frozen=True, gc=False):
    """`title`, `params` and `note` are JSON, if the bundle has them. With any `problems`, the decision does not count.

    A fork has `inherited` an approval that was given in the run `inherited_from`. `also_asked_by` are the others who
    may not decide because they asked for the work, and `input_by` is the one whose start last replaced the run's input.
    """

    run: str
    node: str
    outcome: Literal["approved", "rejected", "undecided", "expired", "withdrawn", "inherited"]
    requested_by: str
    requested_at: int
    role: str | None = None
    digest: str | None = None
    title: str | None = None
    params: str | None = None
    decided_by: str | None = None
    decided_at: int | None = None
    note: str | None = None
    proof: Proved | None = None
    inherited_from: str | None = None
    also_asked_by: tuple[str, ...] = ()
    input_by: str | None = None
    problems: tuple[str, ...] = ()


class Act(Struct, frozen=True, gc=False):
    """Anything else that counts because of who did it, such as a grant, a change of profile or a ruling."""

    stream: str
    at: int
    by: str
    what: str
    proof: Proved | None
    problems: tuple[str, ...]


class Report:
    """`manifest` is None if the key has signed none that can be read. `notes` say what the bundle leaves open."""

    def __init__(self, scratch: Scratch) -> None:
        self.manifest: Manifest | None = None
        self.signed_by: str | None = None  # which of the given keys, in base64
        self.streams = self.events = self.withheld = 0
        self.findings, self.acknowledged = scratch.table(Finding), scratch.table(Finding)
        self.runs, self.approvals, self.acts = scratch.table(Run), scratch.table(Approval), scratch.table(Act)
        self.totals = Counter[tuple[str, str, str]]()  # of runs, by workflow, status and standing
        self.notes: list[str] = []

    @property
    def ok(self) -> bool:
        return not self.findings

    def add(self, finding: Finding) -> None:
        (self.acknowledged if finding.kind == "acknowledged" else self.findings).add(finding)

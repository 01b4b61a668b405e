"""Who did what in a bundle, and whether it counts. The rules are those of `core/proofs.py`, which `audit` uses too.

A run's approvals wait on disk until the governance sources, which come last, have been read.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property

from msgspec import Struct
from msgspec.structs import replace

from ledgerwork.core.bundles import Finding
from ledgerwork.core.events.chain import Record
from ledgerwork.core.events.control import DecisionRefused
from ledgerwork.core.events.governance import ProfileSet
from ledgerwork.core.events.model import Event
from ledgerwork.core.events.proofs import DatabaseRoleSet, has_act, is_act
from ledgerwork.core.events.runs import RunOpened, StepFact
from ledgerwork.core.events.streams import DATABASE_ROLES, PROFILE, RUN, SOURCE
from ledgerwork.core.governance.acts import act_in
from ledgerwork.core.governance.canonical import parse
from ledgerwork.core.governance.nodes import Node, admit
from ledgerwork.core.governance.profile import ANY, Profile
from ledgerwork.core.governance.sources import Source, fold_profile
from ledgerwork.core.proofs import AuthorityHistory
from ledgerwork.core.runs.state import RunState
from ledgerwork.core.runs.status import label
from ledgerwork.projections.bundles.approvals import Approvals
from ledgerwork.projections.bundles.report import Act, Report, about_event, proved
from ledgerwork.store.bundles.scratch import Scratch

# It is no finding, since an attempt that was refused is on record in an honest log too.
_VOID = "It has no effect: its author did not hold a role that may grant and revoke, or the object is not sound."


class Checked(Struct):
    """A stream, with the events that verify. `breaches` are of the laws. `excused`: its quarantine is acknowledged."""

    name: str
    records: Sequence[Record]
    events: Sequence[Event]
    state: object
    breaches: Sequence[str] = ()
    excused: bool = False


class Acts:
    """`see` takes the streams in order of name."""

    def __init__(self, report: Report, scratch: Scratch) -> None:
        self._report, self._approvals = report, Approvals(report, scratch)
        self._rules: dict[str, Checked] = {}
        self._profiles: set[str] = set()
        self._openings, self._objects = scratch.table(tuple[str, RunOpened]), scratch.table(bool)
        self._published = scratch.table(tuple[Act, Source | None])  # with the source of a grant or a revocation

    @cached_property
    def _history(self) -> AuthorityHistory:
        """The two streams that it is made of are judged by it too, so they wait until it is first needed."""
        of = {name: stream.records[: len(stream.events)] for name, stream in self._rules.items()}
        history = AuthorityHistory(of.get(PROFILE, ()), of.get(DATABASE_ROLES, ()))
        for stream in self._rules.values():
            self._list(stream, self._faults(history, stream))
        return history

    def see(self, stream: Checked) -> None:
        if stream.name <= PROFILE:
            if stream.name in (PROFILE, DATABASE_ROLES):
                self._rules[stream.name] = stream
                self._profiles.update(each.data.digest for each in stream.events if isinstance(each.data, ProfileSet))
            return
        faults = self._faults(self._history, stream)
        if stream.name.startswith(SOURCE) and isinstance(stream.state, Source):
            self._see_source(stream, stream.state, faults)
        elif has_act(stream.name, stream.events):
            self._list(stream, faults)
        if isinstance(state := stream.state, RunState):
            self._approvals.see_run(state, stream.events, [*faults, *stream.breaches], excused=stream.excused)
            for event in stream.events if state.work_id and not stream.excused else ():
                if isinstance(event.data, RunOpened) and event.data.task_digest:
                    self._openings.add((state.id, event.data))

    def _faults(self, history: AuthorityHistory, stream: Checked) -> list[str]:
        faults = [*history.faults(stream.records, stream.events)]
        for fault in faults:
            self._report.add(Finding("acknowledged" if stream.excused else "unproved", stream.name, fault))
        return faults

    def _list(self, stream: Checked, faults: list[str]) -> None:
        for seq, event in enumerate(stream.events, 1):
            if is_act(stream.name, event.data) and event.data.type != "approval.decided":
                problems = about_event(seq, faults)
                self._report.acts.add(Act(stream.name, event.at, event.actor, _deed(event), proved(event), problems))

    def _see_source(self, stream: Checked, source: Source, faults: list[str]) -> None:
        (event,) = stream.events
        if not (profile := next(iter(self._history.profiles_around(event.at)), None)):
            self._report.add(Finding("missing", PROFILE, f"There is no profile by which to judge {stream.name}."))
        elif act := act_in(source, profile):
            self._objects.add(True, act.digest)
            if not faults:
                self._approvals.see_object(act, source, event.at)
            if faults or not self._approvals.cites(act.id):
                listed = Act(stream.name, event.at, act.creator, _deed_in(act, source), proved(event), tuple(faults))
                self._published.add((listed, source if act.holder and not faults else None))
        elif isinstance(node := admit(*source, profile), Node):
            self._objects.add(True, node.digest)

    def finish(self, *, has_tasks: bool) -> None:
        """Without `has_tasks`, the tasks that opened the runs' gates may be absent for a good reason."""
        self._approvals.finish(self._history)
        decisions = self._approvals.decisions(self._history)
        for act, charter in self._published:
            is_void = charter and not decisions.counts(charter, act.at)
            self._report.acts.add(replace(act, problems=(_VOID,)) if is_void else act)
        for run_id, opened in self._openings:
            has_task = self._objects.first(opened.task_digest or "") or not has_tasks
            if not (has_task and opened.profile_digest in self._profiles):
                detail = "It breaks law 5: the task or the profile that opened its gate is not in the bundle."
                self._report.add(Finding("law", RUN + run_id, detail))
        if self._openings:
            self._report.notes.append("Whether the work that a run was bound to was valid, or accepted, is not judged.")
        self._report.notes += self._weak_proofs()

    def _weak_proofs(self) -> Iterator[str]:
        decided = (each.proof for each in self._report.approvals if each.decided_at is not None)
        methods = Counter(proof and proof.method for proof in decided)
        origins = (each.inherited_from for each in self._report.approvals if each.inherited_from)
        if unseen := sum(not self._report.runs.first(origin) for origin in origins):
            yield f"Approvals that forks have inherited from runs which are not in the bundle: {unseen:,}."
        if unsigned := methods["owner"] + methods["role"]:
            yield f"Decisions with no signature, which the database's owner could have written: {unsigned:,}."
        if methods[None]:
            yield f"Decisions with no proof at all, as those from before there were proofs: {methods[None]:,}."


def _deed(event: Event) -> str:
    fact = event.data
    if isinstance(fact, ProfileSet):
        return f"set the profile {fact.digest}{_powers(fold_profile(None, event))}"
    if isinstance(fact, DatabaseRoleSet):
        proves = f"prove {fact.identity}" if fact.identity else "prove nobody"
        return f"let the database role {fact.role} {'vouch for anyone' if fact.public_key else proves}"
    if isinstance(fact, DecisionRefused):
        verb = "approve" if fact.approved else "reject"
        return f"tried to {verb} {label(fact.step_id)}, and was refused: {fact.reason.removesuffix('.')}"
    return f"recorded {fact.type}" + (f" for {label(fact.step_id)}" if isinstance(fact, StepFact) else "")


def _powers(profile: Profile) -> str:
    assigned = ", ".join(
        f"{each.identity} as {each.role}{_limit(each.actions or [ANY])}" for each in profile.extensions.assignments
    )
    keys = ", ".join(f"{key.identity} ({key.key_id})" for key in profile.keys.values())
    return f", which assigns {assigned or 'no role'} and has {f'keys of {keys}' if keys else 'no keys'}"


def _limit(actions: Collection[str]) -> str:
    return "" if ANY in actions else f" (only for {', '.join(sorted(actions)) or 'no action'})"


def _deed_in(act: Node, source: Source) -> str:
    if act.holder:
        identity, role = act.holder
        return (
            f"granted {role} to {identity}{_limit(act.grant.actions)}"
            if act.grant
            else f"revoked {role} from {identity}"
        )
    verdict = f", saying {parse(source.data)['content']['body']['decision']!r}" if act.decision else ""
    return f"published the {act.type} {act.id} in the work {act.work_id}, as {act.role}{verdict}"

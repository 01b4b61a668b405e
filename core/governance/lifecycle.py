"""Applies a work item's transitions, one visit to a state at a time.

The candidates to leave a state are the valid transitions whose ancestors are all decided. If they agree on the next
state, they all apply. Otherwise nothing more applies until an authority selects one.

A late approval or grant can make an earlier, failed transition valid. With the `withdrawals` extension, that never
undoes a cancellation that was written after the transition.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import msgspec

from ledgerwork.core.governance.findings import Note, Standing, listing
from ledgerwork.core.governance.graph import Graph
from ledgerwork.core.governance.nodes import Node
from ledgerwork.core.governance.order import Outline, Stage, Tangle
from ledgerwork.core.governance.profile import Acceptance, allows
from ledgerwork.core.governance.roles import Roles
from ledgerwork.core.governance.solver import Deferred, Firmness, Question

_NO_CARRIER = "its carrier is missing or not valid"


class Progress(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """Where a work item's transitions leave it."""

    state: str
    responsible: str | None = None
    visit: int = 0  # how many times the state has moved
    round: int = 1  # how many times it has been in this state
    last_applied: tuple[str, ...] = ()
    accepted_by: str | None = None  # the accepting transition, while the work stays in a gated state
    acceptance_failed: bool = False  # a move to a gated state lacked acceptance, and none has succeeded since
    waiting: tuple[str, ...] = ()  # transitions that lack evidence: held back in this visit, or applied anyway
    heads: tuple[str, ...] = ()
    tangles: tuple[Tangle, ...] = ()
    withdrawn: bool = False  # cancelled while its task awaited approval or evidence, so it needs neither


def accepts(node: Node, graph: Graph, policy: Acceptance) -> bool:
    return allows(policy.allowed_roles, node.role) and any(
        target.creator != node.creator or not policy.requires_independent_actor
        for target in graph.targets(node, policy.acceptance_relations)
    )


class Walk:
    def __init__(
        self,
        work_id: str,
        graph: Graph,
        roles: Roles,
        settle: Callable[[Sequence[Node]], Deferred[str | None]],
        answers: dict[Question, Any],
    ) -> None:
        """`settle` finds the branch that an authority selects. `answers` gets each transition's outcome."""
        self._graph, self._roles, self._settle, self._answers = graph, roles, settle, answers
        self._lifecycle, self._members = graph.lifecycle(work_id), graph.works.get(work_id, ())
        self._gated = self._lifecycle.acceptance.states_requiring_acceptance
        self._carrier = graph.carriers.get(work_id)
        self._state = self._lifecycle.initial_state
        self._visits = Counter([self._state])
        self._applied: list[Node] = []
        self._waiting: list[str] = []
        self._sufficient = {Standing.VALID, Standing.PARTIAL} if self._lifecycle.applies_partial else {Standing.VALID}
        self._partial: set[str] = set()  # transitions that apply despite missing evidence
        self._accepted_by: str | None = None
        self._acceptance_failed = False
        self._halt: str | None = None  # why no further transition can apply
        self._withdraw_only = False  # the task awaits approval or evidence, so the work can only be cancelled
        self._overruled: dict[str, str] = {}  # transition id -> id of the cancellation

    def run(self, outline: Outline, tangles: Mapping[Stage, Tangle]) -> Deferred[Progress]:
        if outline.stages:
            standing = self._carrier and (yield ("standing", self._carrier.id), Firmness.TRANSITION)
            # An imported history did not wait for our approval. The work stays `pending_human`.
            unapproved = standing is Standing.PENDING_HUMAN
            if standing not in self._sufficient and not (unapproved and self._lifecycle.applies_partial):
                # If a partial task's work has moved on, a withdrawal would be undone once the task is valid again.
                unbegun = all(node.move.source == self._state for node in self._members if node.move)
                waits = unapproved or (standing is Standing.PARTIAL and unbegun)
                self._withdraw_only = waits and self._graph.profile.extensions.withdrawals
                self._halt = None if self._withdraw_only else _NO_CARRIER
        for stage in outline.stages:
            before = [int(mask, 16) for mask in tangles[stage].before] if len(stage) > 1 else [0]
            yield from self._stage([self._graph.nodes[id] for id in stage], before)
        holder = self._applied[0] if self._applied else self._carrier
        return Progress(
            state=self._state,
            responsible=holder.role if holder else None,
            visit=self._visits.total() - 1,
            round=self._visits[self._state],
            last_applied=tuple(node.id for node in self._applied),
            accepted_by=self._accepted_by,
            acceptance_failed=self._acceptance_failed,
            waiting=tuple(sorted(self._partial.union(self._waiting))),
            heads=outline.heads,
            tangles=tuple(tangles[stage] for stage in outline.stages if len(stage) > 1),
            withdrawn=self._withdraw_only and bool(self._applied),
        )

    def _stage(self, members: Sequence[Node], before: Sequence[int]) -> Deferred[None]:
        undecided = (1 << len(members)) - 1
        entered = 0  # the members that began the current visit; none if it began before this stage
        ready = list(reversed(range(len(members))))
        parked: dict[int, list[int]] = defaultdict(list)
        while ready:
            leaving: list[int] = []
            while ready:
                index = ready.pop()
                if blocking := before[index] & undecided:
                    parked[blocking.bit_length() - 1].append(index)
                elif (yield from self._may_leave(members[index], bool(entered and not before[index] & entered))):
                    leaving.append(index)
                else:
                    undecided ^= 1 << index
                    ready += parked.pop(index, ())
            if applied := (yield from self._leave([members[index] for index in leaving])):
                entered = sum(1 << index for index in leaving if members[index].id in applied)
            for index in leaving:
                undecided ^= 1 << index
                ready += parked.pop(index, ())

    def _may_leave(self, node: Node, unselected: bool) -> Deferred[bool]:
        """Whether the transition is valid, ignoring rival ones. If not, this records its outcome."""
        note = self._refusal(node, unselected)
        if note is None:
            note = self._missing_evidence(node)
            basis = yield ("basis", node.id), Firmness.TRANSITION
            if basis is None:
                note = note or Note("LIFECYCLE_UNDETERMINED", "its evidence rests on its own outcome")
            elif note is None and basis in self._sufficient:
                if basis is not Standing.VALID:
                    self._partial.add(node.id)
                return True
            elif basis.judgment != "invalid":
                self._waiting.append(node.id)
            if note and note.code == "ACCEPTANCE_UNDETERMINED":
                self._acceptance_failed = True
        self._answers["outcome", node.id] = note
        return False

    def _refusal(self, node: Node, unselected: bool) -> Note | None:
        """What is wrong with the attempt itself, as opposed to the evidence behind it."""
        move = node.move
        assert move is not None
        if self._halt or unselected:
            return Note("LIFECYCLE_UNDETERMINED", self._halt or "it follows a branch that was not selected")
        if self._withdraw_only and move.to not in self._lifecycle.abandoned_states:
            return Note("LIFECYCLE_UNDETERMINED", _NO_CARRIER)
        if move.source != self._state:
            return Note("LIFECYCLE_UNDETERMINED", f"it leaves {move.source}, but the state was {self._state}")
        if (rule := self._lifecycle.rule(move)) is None:
            return Note("ILLEGAL_TRANSITION", f"{move.action} does not lead from {move.source} to {move.to}")
        if not self._lifecycle.declared_roles:
            if doubt := self._roles.doubt(node, rule.allowed_roles, move.action):
                return doubt
        elif not allows(rule.allowed_roles, node.role):
            return Note("AUTHORITY_DENIED", f"the role {node.role} may not {move.action}")
        for relation in sorted(rule.required_relations):
            if not node.targets({relation}):
                return Note("LIFECYCLE_UNDETERMINED", f"{move.action} needs a `{relation}` reference", relation)
        return None

    def _missing_evidence(self, node: Node) -> Note | None:
        rule, policy = self._lifecycle.rule(node.move), self._lifecycle.acceptance
        assert rule is not None
        for relation in sorted(rule.required_relations):
            if not self._graph.targets(node, {relation}):
                return Note("LIFECYCLE_UNDETERMINED", f"its `{relation}` reference reaches nothing", relation)
        entering = rule.to in self._gated and rule.source not in self._gated
        if entering and not self._lifecycle.enters_unaccepted and not accepts(node, self._graph, policy):
            detail = f"{rule.to} needs {listing(policy.allowed_roles)} to accept someone else's result"
            return Note("ACCEPTANCE_UNDETERMINED", detail)
        return None

    def _leave(self, leaving: Iterable[Node]) -> Deferred[set[str]]:
        """Decide the valid transitions out of this visit, and return those that apply."""
        branches = applied = sorted(leaving, key=lambda node: node.id)
        note = None
        if len({node.move.to for node in branches if node.move}) > 1:
            selected = yield from self._settle(branches)
            applied = [node for node in branches if node.id == selected]
            if not applied:
                names = listing(node.id for node in branches)
                note = Note("UNRESOLVED_CONFLICT", f"{names} leave {self._state} for different states, unordered")
                self._halt = f"the way out of {self._state} is in dispute"
        elif branches and (cancellation := (yield from self._overruled_by(branches))):
            applied = []
            note = Note("LIFECYCLE_UNDETERMINED", f"it had no effect when {cancellation} cancelled the work")
        if applied:
            self._apply(applied)
        for node in branches:
            self._answers["outcome", node.id] = note
        return {node.id for node in applied}

    def _overruled_by(self, attempts: Sequence[Node]) -> Deferred[str | None]:
        """The id of a valid cancellation that follows all of these transitions and leaves the same state."""
        graph, first, cancelled = self._graph, attempts[0], self._lifecycle.cancelled_states
        assert first.move
        if not graph.profile.extensions.withdrawals or first.move.to in (self._state, *cancelled):
            return None
        ids, ordering = {node.id for node in attempts}, graph.profile.extensions.ordering_relations
        if ids <= self._overruled.keys():
            return self._overruled[first.id]
        for later in self._reachable(first, lambda node: graph.referrers(node.id, ordering)):
            assert later.move
            if later.move.to not in cancelled or self._refusal(later, False) or self._missing_evidence(later):
                continue
            seen = {node.id for node in self._reachable(later, lambda node: graph.targets(node, ordering))}
            if ids <= seen and (yield ("basis", later.id), Firmness.TRANSITION) in self._sufficient:
                self._overruled |= dict.fromkeys(seen, later.id)
                return later.id
        return None

    def _reachable(self, start: Node, neighbours: Callable[[Node], Iterable[Node]]) -> list[Node]:
        """The transitions that can be reached from `start` by way of others that leave the current state."""
        found, frontier = {start.id: start}, [start]
        while frontier:
            for node in neighbours(frontier.pop()):
                leaves = node.work_id == start.work_id and node.move and node.move.source == self._state
                if leaves and node.id not in found:
                    found[node.id] = node
                    frontier.append(node)
        return [*found.values()][1:]

    def _apply(self, applied: list[Node]) -> None:
        assert applied[0].move is not None
        self._state, self._applied, self._waiting = applied[0].move.to, applied, []
        self._visits[self._state] += 1
        if self._state not in self._gated:
            self._accepted_by = None
        elif self._accepted_by is None:
            policy = self._lifecycle.acceptance
            sound = (node for node in applied if node.id not in self._partial)
            self._accepted_by = next((node.id for node in sound if accepts(node, self._graph, policy)), None)
            self._acceptance_failed = False

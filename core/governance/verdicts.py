"""Gives each object its standing, by rules that depend on each other and so run in a `Solver`.

The rules judge a *region*: every object in a full read, or those that an update can affect. The standings of the
objects around it are `given`. The question `(kind, id)` is answered by the method `_kind`:

own       the standing from structural findings and any approval that the object needs
basis     `own`, plus the doubt inherited from dependencies
standing  `basis`, plus review conflicts or the transition's outcome
cycle     the doubt shared by objects that depend on each other
reviews   the unsettled conflict among the reviews of one target
progress  where a work item's transitions lead; this also answers each transition's `outcome`
"""

from collections.abc import Collection, Mapping, Sequence

from ledgerwork.core.governance.canonical import token
from ledgerwork.core.governance.checks import structural_notes
from ledgerwork.core.governance.findings import Note, Standing, listing, worst
from ledgerwork.core.governance.graph import Graph, cycles
from ledgerwork.core.governance.lifecycle import Progress, Walk
from ledgerwork.core.governance.nodes import Node
from ledgerwork.core.governance.order import Outline, Stage, Tangle
from ledgerwork.core.governance.records import Verdict
from ledgerwork.core.governance.roles import Roles
from ledgerwork.core.governance.solver import Deferred, Firmness, Question, Solver

APPROVE = token("approve")
_INHERITED = {"valid": Standing.VALID, "undetermined": Standing.PARTIAL, "invalid": Standing.REJECTED}
_CLEAN = Verdict(Standing.VALID)
FIRM, WITNESS = Firmness.FIRM, Firmness.WITNESS


class Judge(Solver):
    def __init__(
        self,
        region: Collection[Node],
        graph: Graph,
        roles: Roles,
        outlines: Mapping[str, Outline],
        tangles: Mapping[Stage, Tangle],
    ) -> None:
        super().__init__()
        self._graph, self._roles, self._outlines, self._tangles = graph, roles, outlines, tangles
        self._notes = structural_notes(region, graph, roles)
        self._approvals: dict[str, str] = {}
        self._dependencies = {node.id: tuple(graph.dependencies(node)) for node in region}
        self._cycles = {min(members): sorted(members) for members in cycles(self._dependencies)}
        self._cycle_of = {id: name for name, members in self._cycles.items() for id in members}
        for node in region:
            if not node.risky:
                self.answers["own", node.id] = self._noted(node.id)

    def run(self, given: Mapping[str, Standing]) -> tuple[dict[str, Verdict], dict[str, Progress]]:
        """The verdicts of the region's objects, and the progress of the work items in `outlines`."""
        self.answers.update((("standing", id), standing) for id, standing in given.items())
        progress = {work_id: self.solve(("progress", work_id)) for work_id in self._outlines}
        for id in self._dependencies:
            self.solve(("standing", id))
        return {id: self._verdict(id) for id in self._dependencies}, progress

    def _verdict(self, id: str) -> Verdict:
        standing = self.answers["standing", id]
        if standing is Standing.VALID and id not in self._notes and id not in self._approvals:
            return _CLEAN
        doubted = tuple(each for each in self._dependencies[id] if self.answers["standing", each] != "valid")
        return Verdict(standing, tuple(sorted(self._notes.get(id, ()))), doubted, self._approvals.get(id))

    def owner(self, question: Question) -> Question:
        return ("progress", self._graph.nodes[question[1]].work_id) if question[0] == "outcome" else question

    def start(self, question: Question) -> Deferred[None]:
        kind, subject = question
        self.answers[question] = yield from getattr(self, f"_{kind}")(subject)

    def _noted(self, id: str) -> Standing:
        return worst(note.standing for note in self._notes[id]) if id in self._notes else Standing.VALID

    def _own(self, id: str) -> Deferred[Standing]:
        node, profile = self._graph.nodes[id], self._graph.profile
        policy = profile.risk
        decisions = self._graph.targets(node, policy.approval_relations)
        if profile.extensions.later_approvals:
            decisions += self._graph.referrers(id, policy.approval_relations)
        for decision in decisions:
            independent = decision.creator != node.creator or not policy.requires_independent_actor
            if decision.decision != APPROVE or decision is node or not independent:
                continue
            if (yield from self._is_authority(decision, {id})):
                self._approvals[id] = decision.id
                break
        else:
            detail = f"it needs approval by {listing(policy.approval_roles)}"
            detail += f", other than {node.creator}" if policy.requires_independent_actor else ""
            self._notes[id].append(Note("HUMAN_APPROVAL_REQUIRED", detail))
        return self._noted(id)

    def _inherited(self, id: str) -> Deferred[Standing]:
        """The doubt from the object's dependencies, except those on a cycle with it."""
        cycle, standings = self._cycle_of.get(id), []
        for dependency in self._dependencies[id]:
            if cycle is None or self._cycle_of.get(dependency) != cycle:
                standings.append((yield ("standing", dependency), FIRM))
        return _INHERITED[worst(standings).judgment]

    def _basis(self, id: str) -> Deferred[Standing]:
        own = yield ("own", id), FIRM
        if id in self._cycle_of:
            return worst((own, (yield ("cycle", self._cycle_of[id]), FIRM)))
        return worst((own, (yield from self._inherited(id))))

    def _cycle(self, name: str) -> Deferred[Standing]:
        standings = []
        for id in self._cycles[name]:
            standings.append((yield ("own", id), FIRM))
            standings.append((yield from self._inherited(id)))
            standings += [note.standing for note in (yield from self._disputes(id))]
        return _INHERITED[worst(standings).judgment]

    def _standing(self, id: str) -> Deferred[Standing]:
        basis: Standing = yield ("basis", id), FIRM
        if notes := (yield from self._disputes(id)):
            self._notes[id] += notes
            return worst((basis, *(note.standing for note in notes)))
        return basis

    def _disputes(self, id: str) -> Deferred[list[Note]]:
        node, notes = self._graph.nodes[id], []
        if node.move:
            notes.append((yield ("outcome", id), FIRM))
        elif node.type == "REVIEW":
            for target in node.targets({"reviews"}):
                notes.append((yield ("reviews", target), FIRM).get(id))
        return [note for note in notes if note]

    def _reviews(self, target: str) -> Deferred[dict[str, Note]]:
        reviews = [n for n in self._graph.referrers(target, {"reviews"}) if n.type == "REVIEW" and n.decision]
        if len({review.decision for review in reviews}) < 2:
            return {}
        members = []
        for review in reviews:
            if (yield ("own", review.id), WITNESS) not in (Standing.VALID, None):
                continue
            # None means that the review depends on this conflict. It counts, or citing a rival would end the conflict.
            if (yield ("basis", review.id), WITNESS) in (Standing.VALID, None):
                members.append(review)
        if len({review.decision for review in members}) < 2 or (yield from self._settle(members)):
            return {}
        ids = [review.id for review in members]
        detail = f"the reviews {listing(ids)} disagree about {target}"
        return dict.fromkeys(ids, Note("UNRESOLVED_CONFLICT", detail, "reviews", target))

    def _progress(self, work_id: str) -> Deferred[Progress]:
        walk = Walk(work_id, self._graph, self._roles, self._settle, self.answers)
        return walk.run(self._outlines[work_id], self._tangles)

    def _settle(self, members: Sequence[Node]) -> Deferred[str | None]:
        """The member that the authorities select, if they agree."""
        ids, selected = {member.id for member in members}, set()
        for decision in self._graph.referrers(members[0].id, {"resolves"}):
            names_all = decision.selects in ids and ids <= {*decision.targets({"resolves"})}
            if names_all and (yield from self._is_authority(decision, ids)):
                selected.add(decision.selects)
        return selected.pop() if len(selected) == 1 else None

    def _is_authority(self, decision: Node, subjects: set[str]) -> Deferred[bool]:
        """Whether the decision counts. It does not inherit doubt from the `subjects` that it decides."""
        if not self._roles.empowers(decision):
            return False
        dependencies = self._dependencies.get(decision.id, ())
        questions = [("standing", decision.id)]
        if not subjects.isdisjoint(dependencies):
            questions = [("own", decision.id), *(("standing", id) for id in dependencies if id not in subjects)]
        for question in questions:
            if (yield question, WITNESS) is not Standing.VALID:
                return False
        return True

"""The findings that follow from the shape of the graph, before any object's standing is known."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from itertools import pairwise

from ledgerwork.core.governance.findings import Note, listing
from ledgerwork.core.governance.graph import Graph, cycles
from ledgerwork.core.governance.nodes import Node
from ledgerwork.core.governance.roles import Roles


def structural_notes(region: Collection[Node], graph: Graph, roles: Roles) -> dict[str, list[Note]]:
    notes: dict[str, list[Note]] = defaultdict(list)
    claimed = Counter((node.stream, node.sequence) for node in graph.nodes.values())
    holes = {
        later: earlier[1]
        for earlier, later in pairwise(sorted(claimed))
        if earlier[0] == later[0] and later[1] - earlier[1] > 1
    }
    rivals = {work_id: listing(named) for work_id, named in graph.named_carriers.items() if len(named) > 1}
    for node in region:
        found = [*_references(node, graph), *_authorship(node, graph, roles)]
        slot = (node.stream, node.sequence)
        if claimed[slot] > 1:
            detail = f"{claimed[slot]} objects claim number {node.sequence} of the stream {node.stream}"
            found.append(Note("STREAM_DUPLICATE_SEQUENCE", detail))
        if slot in holes:
            found.append(Note("STREAM_GAP", f"the stream {node.stream} jumps from {holes[slot]} to {slot[1]}"))
        if node.work_id in rivals:
            detail = f"the work {node.work_id} names several carriers: {rivals[node.work_id]}"
            found.append(Note("PRIMARY_CARRIER_CONFLICT", detail))
        if found:
            notes[node.id] = found
    acyclic = graph.profile.extensions.acyclic_relations
    for members in cycles({node.id: node.targets(acyclic) for node in region}):
        note = Note("PROHIBITED_CYCLE", f"it is on a cycle of dependencies: {listing(members)}")
        for id in members:
            notes[id].append(note)
    return notes


def _references(node: Node, graph: Graph) -> Iterator[Note]:
    if not graph.holds(node.work_id, node.carrier_id):
        detail = f"its carrier {node.carrier_id} is missing from the work {node.work_id}"
        yield Note("MISSING_REFERENCE", detail, target_id=node.carrier_id)
    for reference in node.references:
        relation, target = reference.relation, reference.target
        if target not in graph.nodes:
            yield Note("MISSING_REFERENCE", f"its `{relation}` reference {target} is missing", relation, target)
    for id in node.evidence:
        if id not in graph.nodes:
            yield Note("CLAIM_EVIDENCE_MISSING", f"its evidence {id} is missing", target_id=id)
    if node.bare_claim:
        yield Note("CLAIM_EVIDENCE_MISSING", "it claims completion and lists no evidence")


def _authorship(node: Node, graph: Graph, roles: Roles) -> Iterator[Note]:
    reviewed = graph.targets(node, {"reviews"})
    for target in reviewed:
        if target.creator == node.creator:
            detail = f"{node.creator} reviews their own {target.id}"
            yield Note("SOD_VIOLATION", detail, "reviews", target.id)
    if node.signed and not node.authenticated:
        yield Note("SIGNATURE_UNVERIFIED", f"no key of {node.creator} in the profile verifies its signature")
    extensions = graph.profile.extensions
    allowed = extensions.granting_roles if node.holder else extensions.creator_roles.get(node.type)
    if allowed is None:
        return
    # With `declared_roles`, a claimed role is trusted only for reviews within the same work item.
    declared = (
        node.type == "REVIEW"
        and graph.lifecycle(node.work_id).declared_roles
        and all(target.work_id == node.work_id for target in reviewed)
    )
    if not declared and (doubt := roles.doubt(node, allowed)):
        yield doubt

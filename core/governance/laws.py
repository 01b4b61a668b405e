"""Checks the law on acceptance against a finished reading, independently of the Reader's rules."""

from collections import defaultdict
from collections.abc import Iterator

from ledgerwork.core.governance.findings import Standing
from ledgerwork.core.governance.nodes import Node
from ledgerwork.core.governance.result import Reading


def violations(reading: Reading) -> Iterator[str]:
    """Accepted work must contain a valid object that accepts someone else's result."""
    nodes, valid = reading.nodes, defaultdict[str, list[Node]](list)
    for record in nodes.values():
        if record.verdict.standing is Standing.VALID:
            valid[record.node.work_id].append(record.node)
    for work in reading.works.values():
        if work.acceptance != "accepted" or work.carrier_id is None:
            continue
        lifecycle = reading.profile.lifecycle(nodes[work.carrier_id].node.lifecycle)
        policy = lifecycle.acceptance
        if lifecycle.initial_state in policy.states_requiring_acceptance:
            continue
        if not any(
            target in nodes and (nodes[target].node.creator != node.creator or not policy.requires_independent_actor)
            for node in valid[work.id]
            for target in node.targets(policy.acceptance_relations)
        ):
            yield f"The work {work.id} counts as accepted, and nobody has accepted someone else's result."

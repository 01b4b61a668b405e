"""Whether a backward edge would have an effect performed again on an approval that it has used already.

The validator refuses that where one graph shows it. It cannot see inner steps, an approval that a child has asked for,
or one that a parent has.
"""

from ledgerwork.core.graphs.model import Graph
from ledgerwork.core.runs.effects import footprints
from ledgerwork.core.runs.effects.footprints import Relatives
from ledgerwork.core.runs.state import RunState, Step


def repeated_on_one_approval(state: RunState, node: str, relatives: Relatives) -> list[Step]:
    """The steps of a node at the top of the graph whose effects stand, with no approval asked anew since."""
    steps = list(footprints.of_node(state, node, ""))
    if footprints.has_approval(state, steps, relatives):
        return []  # its new visit asks for itself
    asked_anew = (state.routes.redo.get(name, 0) for name in _last_approvals(state, node, relatives))
    since = min(asked_anew, default=None)
    if since is None and not _is_approved_above(state, relatives):
        return []

    def would_repeat(step: Step) -> bool:
        parts = (part for _, part in footprints.with_children(state, [step], relatives))
        return any(footprints.would_be_repeated(part) and not part.policy.repeatable for part in parts)

    # The journal keeps an inner step that is once-only.
    return [step for step in steps if step.epoch >= (since or 0) and not step.is_once_only and would_repeat(step)]


def _last_approvals(state: RunState, node: str, relatives: Relatives) -> list[str]:
    """The nodes upstream that hold an approval, and that no other such node follows on the way here."""
    graph = state.graph
    upstream = _upstream(graph, node)
    approvals = [n for n in upstream if footprints.has_approval(state, footprints.of_node(state, n, ""), relatives)]
    earlier = {name for approval in approvals for name in _upstream(graph, approval)}
    return [name for name in approvals if name not in earlier]


def _is_approved_above(state: RunState, relatives: Relatives) -> bool:
    if not (state.family.parent and state.answers_to and (parent := relatives(state.answers_to))):
        return False
    names, path = (
        (*parent.graph.owners[state.family.parent.node], state.family.parent.node),
        state.family.parent.path.split("/"),
    )
    before = (
        step
        for depth, name in enumerate(names)
        for earlier in _upstream(parent.graph, name)
        for step in footprints.of_node(parent, earlier, "/".join(path[:depth]))
    )
    return footprints.has_approval(parent, before, relatives) or _is_approved_above(parent, relatives)


def _upstream(graph: Graph, node: str) -> list[str]:
    found, frontier = {node}, [node]
    while frontier:
        fresh = [parent for parent in graph.parents[frontier.pop()] if parent not in found]
        found.update(fresh)
        frontier += fresh
    return sorted(found - {node})

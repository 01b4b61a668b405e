"""Whether a backward edge would have an effect performed again on an approval that it has used already.

The validator refuses that where one graph shows it. It cannot see inner steps, an approval that a child has asked for,
or one that a parent has.
"""

from ledgerwork.core.runs.effects import footprints
from ledgerwork.core.runs.effects.footprints import Relatives
from ledgerwork.core.runs.references import upstream
from ledgerwork.core.runs.state import RunState, Step


def repeated_on_one_approval(state: RunState, node: str, relatives: Relatives) -> list[Step]:
    """The steps of a node at the top of the graph whose effects stand, with no approval asked anew since."""
    steps = list(footprints.of_node(state, node, ""))
    if footprints.has_approval(state, steps, relatives):
        return []  # its new visit asks for a new approval
    asked_anew = (state.routes.redo.get(name, 0) for name in _last_approvals(state, node, relatives))
    since = min(asked_anew, default=None)
    if since is None and not _is_approved_above(state, relatives):
        return []

    def would_repeat(step: Step) -> bool:
        return any(map(footprints.is_unsafe_to_repeat, footprints.parts_of(state, step, relatives)))

    # The journal keeps an inner step that is once-only.
    return [step for step in steps if step.epoch >= (since or 0) and not step.is_once_only and would_repeat(step)]


def _last_approvals(state: RunState, node: str, relatives: Relatives) -> list[str]:
    """The nodes upstream that hold an approval, and that no other such node follows on the way here."""
    before = upstream(state, node)
    approvals = [n for n in before if footprints.has_approval(state, footprints.of_node(state, n, ""), relatives)]
    earlier = {name for approval in approvals for name in upstream(state, approval)}
    return [name for name in approvals if name not in earlier]


def _is_approved_above(state: RunState, relatives: Relatives) -> bool:
    if not ((call := state.family.parent) and state.answers_to and (parent := relatives(state.answers_to))):
        return False
    names, path = (*parent.graph.owners[call.node], call.node), call.path.split("/")
    before = (
        step
        for depth, name in enumerate(names)
        for earlier in upstream(parent, name)
        for step in footprints.of_node(parent, earlier, "/".join(path[:depth]))
    )
    return footprints.has_approval(parent, before, relatives) or _is_approved_above(parent, relatives)

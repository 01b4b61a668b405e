"""Which governance objects are acts, and so count only if their creator is proved.

Tasks, reports and the moves that begin and submit work are not, because a worker publishes those for whoever started
a run.
"""

from collections.abc import Iterable

from ledgerwork.core.events.proofs import Proof
from ledgerwork.core.governance.drafts import BOOKKEEPING
from ledgerwork.core.governance.nodes import Node, admit
from ledgerwork.core.governance.profile import Profile
from ledgerwork.core.governance.sources import Source

_EXECUTORS_MOVES = ("start", "submit", "create_task", "claim_task", "submit_task")


def act_in(source: Source, profile: Profile) -> Node | None:
    """The object that the source holds, if that is an act."""
    node = admit(*source, profile)
    return node if isinstance(node, Node) and _is_act(node, profile) else None


def is_borrowed(node: Node, actor: str, proof: Proof | None, profile: Profile) -> bool:
    """Whether the object is an act whose creator is not covered by the proof of the actor who stored it.

    The owner may bring in anyone's acts, and a source with no proof at all is from before there were proofs.
    """
    if proof is None or proof.method == "owner":
        return False
    return (proof.method == "none" or node.creator != actor) and _is_act(node, profile)


class Places:
    """The ids and the places in streams that acts have. A second object in either would stop the act from counting."""

    def __init__(self, profile: Profile, nodes: Iterable[Node] = ()) -> None:
        self._profile = profile
        self._acts: dict[object, tuple[str, str]] = {}
        for node in nodes:
            self.add(node)

    def add(self, node: Node) -> None:
        for place in (node.id, (node.stream, node.sequence)) if _is_act(node, self._profile) else ():
            self._acts.setdefault(place, (node.id, node.creator))

    def objection(self, node: Node, actor: str, proof: Proof | None) -> str | None:
        """Why an object with this proof may not be added. Only the owner and the act's creator may contest an act."""
        if proof is None or proof.method == "owner":
            return None
        taken = filter(None, map(self._acts.get, (node.id, (node.stream, node.sequence))))
        id, creator = next((act for act in taken if proof.method == "none" or act[1] != actor), (None, None))
        return f"it takes the id or the place of {id!r}, which is an act of {creator!r}" if id else None


def _is_act(node: Node, profile: Profile) -> bool:
    if node.type in (*BOOKKEEPING, "REVIEW"):
        return True
    if node.type in profile.risk.approval_object_types and (node.decision or node.selects or node.keeps):
        return True
    if (move := node.move) is None:
        return False
    # An object only claims its lifecycle, so each of them is considered.
    lifecycles = [profile.lifecycle(name) for name in (profile.id, *profile.extensions.lifecycles)]
    return move.action not in _EXECUTORS_MOVES or any(
        (rule.action, rule.to) == (move.action, move.to) and rule.to in each.acceptance.states_requiring_acceptance
        for each in lifecycles
        for rule in each.transitions
    )

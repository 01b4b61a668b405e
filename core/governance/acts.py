"""Which governance objects are acts, and so count only if their creator is proved.

Tasks, reports and the moves that begin and submit work are not, because a worker publishes those for whoever started
a run.
"""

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


def borrowed_act(source: Source, actor: str, proof: Proof | None, profile: Profile) -> Node | None:
    """The source's act, if the proof of the actor who stored it does not cover its creator.

    The owner may bring in anyone's acts, and a source with no proof at all is from before there were proofs.
    """
    act = act_in(source, profile) if proof and proof.method != "owner" else None
    return act if act and proof and (proof.method == "none" or act.creator != actor) else None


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

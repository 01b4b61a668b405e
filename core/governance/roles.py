"""Who holds a role, from the profile's assignments and from grants and revocations.

Roles are settled before anything else is judged, so findings about nearby objects cannot void them. A grant or
revocation counts if its creator holds a granting role at that place in their stream. If revocations cancel each other
in a cycle, all of them count, and the grants that they put in doubt do not.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable

from ledgerwork.core.governance.findings import Note
from ledgerwork.core.governance.nodes import Node
from ledgerwork.core.governance.profile import ANY, Names, Profile, allows

_ByHolder = dict[tuple[str, str], list[Node]]


def _by_holder(nodes: Iterable[Node]) -> _ByHolder:
    grouped: _ByHolder = {}
    for node in nodes:
        if node.holder:
            grouped.setdefault(node.holder, []).append(node)
    return grouped


class Roles:
    def __init__(self, candidates: Collection[Node], profile: Profile) -> None:
        """`candidates` must include the relevant grants and revocations, and any duplicates of their ids."""
        self._profile = profile
        versions = Counter(node.id for node in candidates)
        self._issued: _ByHolder = defaultdict(list)
        for node in candidates:
            # Reusing a revocation's id must not lift it, so only grants are voided by a duplicate.
            sound = node.revocation or (node.grant and versions[node.id] == 1 and not node.risky)
            if sound and node.role in profile.extensions.granting_roles:
                self._issued[node.creator, node.role].append(node)
        certain: list[Node] = []
        while True:
            possible = self._supported(_by_holder(node for node in certain if node.revocation))
            self._revocations = _by_holder(node for node in possible if node.revocation)
            known, certain = len(certain), self._supported(self._revocations)
            if len(certain) == known:
                break
        self._grants = _by_holder(node for node in certain if node.grant)

    def _supported(self, revocations: _ByHolder) -> list[Node]:
        """The grants and revocations that can be traced to the profile, given these revocations."""
        found: dict[str, Node] = {}
        pending: list[tuple[tuple[str, str], Node | None]] = [(key, None) for key in self._profile.assignments]
        while pending:
            holder, grant = pending.pop()
            for node in self._issued.get(holder, ()):
                if node.digest not in found and _covers(grant, node, revocations.get(holder, ())):
                    found[node.digest] = node
                    if node.grant and node.holder:
                        pending.append((node.holder, node))
        return list(found.values())

    def _actions(self, node: Node, unlisted: Names = frozenset()) -> list[Names]:
        """`unlisted` stands for the actions of an assignment that lists none."""
        holder = (node.creator, node.role)
        revocations = self._revocations.get(holder, ())
        assigned = self._profile.assignments.get(holder, []) if _covers(None, node, revocations) else []
        return [listed or unlisted for listed in assigned] + [
            frozenset(each.grant.actions)
            for each in self._grants.get(holder, ())
            if each.grant and _covers(each, node, revocations)
        ]

    def doubt(self, node: Node, allowed_roles: Names, action: str | None = None) -> Note | None:
        """Why the creator may not write this object in the role that it claims, or None if they may."""
        who, role = holder = (node.creator, node.role)
        if not (actions := self._actions(node)):
            if not _covers(None, node, self._revocations.get(holder, ())):
                return Note("AUTHORITY_DENIED", f"the role {role} was revoked from {who}")
            return Note("AUTHORITY_UNDETERMINED", f"{who} has not been given the role {role}")
        if not allows(allowed_roles, role):
            return Note("AUTHORITY_DENIED", f"the role {role} may not {action or 'create a ' + node.type}")
        if action and not any(allows(listed, action) for listed in actions):
            return Note("AUTHORITY_DENIED", f"{who} holds the role {role} without the action {action}")
        return None

    def may_decide(self, node: Node, verb: str) -> bool:
        """Whether the creator's role lets them `approve` or `reject` a request. Only a list of actions limits it."""
        return any(allows(listed, verb) for listed in self._actions(node, frozenset([ANY])))

    def counts(self, charter: Node) -> bool:
        """Whether a grant or a revocation has any effect."""
        effective = self._grants if charter.grant else self._revocations
        return any(
            each.digest == charter.digest for each in (effective.get(charter.holder, ()) if charter.holder else ())
        )

    def empowers(self, node: Node) -> bool:
        """Whether the object is an authority, provided that it is valid."""
        policy = self._profile.risk
        return node.type in policy.approval_object_types and not self.doubt(node, policy.approval_roles)


def _covers(grant: Node | None, node: Node, revocations: Iterable[Node]) -> bool:
    """Whether a grant, or else an assignment of the profile, reaches the object's place in its stream."""
    if grant and grant.grant and node.sequence <= grant.grant.after.get(node.stream, 0):
        return False
    lifted = grant.targets({"supersedes"}) if grant else ()
    return all(
        each.id in lifted or node.sequence <= each.revocation.streams.get(node.stream, 0)
        for each in revocations
        if each.revocation
    )

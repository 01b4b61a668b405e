"""Warns of names in a profile that look alike, such as `Done` and `done`, but differ for the Reader."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterator

from ledgerwork.core.governance.profile import Profile


def lookalikes(profile: Profile) -> Iterator[str]:
    roles = {*profile.risk.approval_roles, *(role for _, role in profile.assignments)}
    for name in (None, *profile.extensions.lifecycles):
        lifecycle = profile.lifecycle(name)
        rules, policy = lifecycle.transitions, lifecycle.acceptance
        states = {lifecycle.initial_state, *lifecycle.child_terminal_states, *policy.states_requiring_acceptance}
        yield from _alike("states", states.union(*((rule.source, rule.to) for rule in rules)))
        yield from _alike("actions", {rule.action for rule in rules})
        if not lifecycle.declared_roles:
            roles.update(policy.allowed_roles, *(rule.allowed_roles for rule in rules))
    yield from _alike("roles", roles)


def _alike(kind: str, names: set[str]) -> Iterator[str]:
    groups = defaultdict(list)
    for name in sorted(names):
        groups[unicodedata.normalize("NFKC", name).casefold().strip(" .")].append(name)
    for group in groups.values():
        if len(group) > 1:
            yield f"The profile has the {kind} {' and '.join(map(ascii, group))}, which count as different."

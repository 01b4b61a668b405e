"""Works out the order of a work item's transitions.

An object follows those earlier in its stream and those that it cites by an ordering relation, even through other work
items. To keep this cheap, the work item's own objects first split its transitions into *stages*, each wholly before the
next. A transition that cites all *heads* (the latest transitions) is a stage by itself. Other work items matter only
within a stage of several, a *tangle*. Objects on a cycle are not ordered among themselves.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import pairwise

import msgspec

from ledgerwork.core.governance.graph import components
from ledgerwork.core.governance.nodes import Node
from ledgerwork.core.governance.profile import Profile

Stage = tuple[str, ...]
# An object's id, or a (stream, sequence) that stands for all the objects that claim it.
_Vertex = str | tuple[str, int]


class Outline(msgspec.Struct, frozen=True, gc=False):
    stages: tuple[Stage, ...]
    heads: tuple[str, ...]


class Tangle(msgspec.Struct, frozen=True, gc=False):
    """The order within a stage: for each member, a hexadecimal bit mask of the members before it."""

    members: Stage
    before: tuple[str, ...]


def _parents(nodes: Iterable[Node], profile: Profile) -> dict[_Vertex, list[_Vertex]]:
    parents: dict[_Vertex, list[_Vertex]] = {}
    slots: dict[tuple[str, int], list[_Vertex]] = defaultdict(list)
    for node in nodes:
        parents[node.id] = [*node.targets(profile.extensions.ordering_relations)]
        slots[node.stream, node.sequence].append(node.id)
    for earlier, later in pairwise(sorted(slots)):
        if earlier[0] == later[0]:
            shared = len(slots[earlier]) > 1
            if shared:
                parents[earlier] = slots[earlier]
            for id in slots[later]:
                parents[id].append(earlier if shared else slots[earlier][0])
    return parents


def _ancestors(
    parents: Mapping[_Vertex, list[_Vertex]], order: Iterable[list[_Vertex]], bits: Mapping[str, int]
) -> Iterator[tuple[str, int]]:
    """For each object that has a bit, the mask of its ancestors. A mask is dropped after its last use."""
    uses = Counter(parent for listed in parents.values() for parent in listed)
    masks: dict[_Vertex, int] = {}
    for members in order:
        inherited = 0
        for member in members:
            for parent in parents[member]:
                inherited |= masks.get(parent, 0)
                uses[parent] -= 1
                if not uses[parent]:
                    masks.pop(parent, None)
        passed_on = inherited
        for member in members:
            if isinstance(member, str) and member in bits:
                passed_on |= 1 << bits[member]
                yield member, inherited
        masks.update((member, passed_on) for member in members if uses[member])


def outline(work: Collection[Node], profile: Profile) -> Outline:
    """A work item's stages and heads, from its own objects alone."""
    transitions = {node.id for node in work if node.move}
    if len(transitions) < 2:
        return Outline(tuple((id,) for id in transitions), tuple(transitions))
    parents = _parents(work, profile)
    order = list(components(parents))
    ids = [id for members in order for id in members if isinstance(id, str) and id in transitions]
    followed, unbroken, depth = 0, [], {}
    for id, mask in _ancestors(parents, order, {id: bit for bit, id in enumerate(ids)}):
        followed |= mask
        unbroken.append((mask ^ (mask + 1)).bit_length() - 1)  # it follows all of the first N in `ids`
        depth[id] = mask.bit_count()
    stages, end, reach = [], len(ids), len(ids)
    for start in reversed(range(len(ids))):
        reach = min(reach, unbroken[start])
        if reach >= start:
            stages.append(tuple(sorted(ids[start:end], key=lambda id: (depth[id], id))))
            end = start
    flags = f"{followed:0{len(ids)}b}"[::-1]
    heads = sorted(id for id, flag in zip(ids, flags, strict=True) if flag == "0")
    return Outline(tuple(reversed(stages)), tuple(heads))


def untangle(stages: Sequence[Stage], nodes: Iterable[Node], profile: Profile) -> dict[Stage, Tangle]:
    """The order within each stage. `nodes` must hold their members and all that descend from them."""
    if not stages:
        return {}
    bits = {id: bit for bit, id in enumerate(id for stage in stages for id in stage)}
    stage_of = {id: stage for stage in stages for id in stage}
    parents = _parents(nodes, profile)
    before = {}
    for id, mask in _ancestors(parents, components(parents), bits):
        stage = stage_of[id]
        before[id] = f"{(mask >> bits[stage[0]]) & ((1 << len(stage)) - 1):x}"
    return {stage: Tangle(stage, tuple(before[id] for id in stage)) for stage in stages}

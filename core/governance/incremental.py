"""Judges new sources against an `Index`, loading only what they can affect.

An update decides which objects enter or leave the graph, finds the `Region` that this affects, and runs the Reader's
rules there. Applying its changes leaves the index equal to a `read` of every source so far.
"""

from collections.abc import Collection, Mapping

from msgspec.structs import replace

from ledgerwork.core.governance.graph import Graph
from ledgerwork.core.governance.index import Changes, Index, key
from ledgerwork.core.governance.lifecycle import Progress
from ledgerwork.core.governance.nodes import Node
from ledgerwork.core.governance.order import Outline, Stage, Tangle, outline, untangle
from ledgerwork.core.governance.overlay import Overlay
from ledgerwork.core.governance.profile import Profile
from ledgerwork.core.governance.reader import Intake, Sources, choose
from ledgerwork.core.governance.records import Record, Work
from ledgerwork.core.governance.region import Region
from ledgerwork.core.governance.verdicts import Judge
from ledgerwork.core.governance.work_items import RESPONSES, close, is_gated, parent_of


def update(sources: Sources, index: Index, profile: Profile) -> Changes:
    """The changes that these sources make. Nothing is stored, and sources seen before change nothing."""
    intake, overlay = Intake(sources, profile), Overlay(index, profile)
    overlay.find(key("id", record.node.id) for record in intake.records.values())
    new = [record.node for digest, record in intake.records.items() if digest not in overlay.stored]
    for digest, record in intake.records.items():
        overlay.put(overlay.stored.get(digest, record).also_from(record.source_ids))

    reassigned = _reassigned(new, overlay)
    moved, readmitted = _admit(new, reassigned, overlay)
    # Order outside a work item matters only to a tangle, and only one that descends from a moved object.
    disturbed = overlay.descendants(moved) if moved and index.any_tangled() else {}
    reordered = {node.id for node in disturbed.values()}
    suspects = overlay.works({node.work_id for node in disturbed.values() if node.move})
    rechecked = [node for node in reassigned if overlay.records[node.digest].admitted and _needs_role(node, profile)]
    tangled = {id for id, work in suspects.items() if work.tangled}
    work_ids = {node.work_id for node in new}

    region = Region(overlay)
    region.grow(moved, also=rechecked, walks=tangled | (work_ids - overlay.works(work_ids).keys()))
    progress = _judge(region, reordered, overlay)
    works = _close([*region.nodes.values(), *readmitted], progress, overlay)
    before = overlay.works(works)
    return Changes(
        records=[record for digest, record in overlay.records.items() if record != overlay.stored.get(digest)],
        works=[(before.get(id), work) for id, work in sorted(works.items()) if work != before.get(id)],
        refusals=frozenset(intake.refusals),
        arrived=[overlay.records[digest] for digest in intake.records],
    )


def _needs_role(node: Node, profile: Profile) -> bool:
    """Whether any rule checks that the object's creator holds its role."""
    types = (*profile.extensions.creator_roles, *profile.risk.approval_object_types)
    return bool(node.move or node.holder or node.type in types)


def _reassigned(new: Collection[Node], overlay: Overlay) -> list[Node]:
    """The objects written in a role that these grant or revoke, directly or through further grants."""
    found: list[Node] = []
    frontier = overlay.nodes(key("id", node.id) for node in new)
    seen: set[tuple[str, str]] = set()
    while holders := {node.holder for node in frontier if node.holder} - seen:
        seen |= holders
        frontier = overlay.nodes(key("actor", *holder) for holder in holders)
        found += frontier
    return found


def _admit(new: Collection[Node], reassigned: Collection[Node], overlay: Overlay) -> tuple[list[Node], list[Node]]:
    """Choose among duplicates again. Returns the objects that entered or left the graph, and all that changed."""
    nearby = overlay.nodes(key(k, node.id) for node in new for k in ("id", "cites"))
    ids = {node.id for node in new} | {node.keeps.id for node in (*nearby, *reassigned) if node.keeps}
    decisions = overlay.nodes(key("keeps", id) for id in ids)
    records = overlay.find(key("id", id) for id in ids.union(*({d.id, *d.named} for d in decisions)))
    moved, changed = [], []
    for record in choose(ids, records, decisions, overlay.roles(decisions)):
        if record.admitted != overlay.records[record.node.digest].admitted:
            moved.append(record.node)
        if record != overlay.stored.get(record.node.digest):
            changed.append(record.node)
        overlay.put(record)
    return moved, changed


def _judge(region: Region, reordered: set[str], overlay: Overlay) -> dict[str, Progress]:
    nodes, profile = list(region.nodes.values()), overlay.profile
    deciding = {"resolves", *profile.risk.approval_relations}
    overlay.surround(nodes)
    works = [key("work", id) for id in region.walks.union(node.work_id for node in nodes)]
    overlay.find(works + [key("id", id) for node in nodes for id in node.named])
    decisions = [each for each in overlay.admitted(key("cites", node.id) for node in nodes) if each.targets(deciding)]
    decisions += overlay.admitted(key("id", id) for node in nodes for id in node.targets(deciding))
    roles = overlay.roles(node for node in (*nodes, *decisions) if _needs_role(node, profile))

    graph = _graph(overlay)
    outside = (node for node in graph.nodes.values() if node.id not in region.nodes)
    given = {node.id: overlay.records[node.digest].verdict.standing for node in outside}
    outlines = {id: outline(graph.works.get(id, ()), profile) for id in region.walks}
    tangles = _tangles(outlines, reordered, graph, overlay)
    verdicts, progress = Judge(nodes, graph, roles, outlines, tangles).run(given)
    for node in nodes:
        overlay.put(replace(overlay.records[node.digest], verdict=verdicts[node.id]))
    return progress


def _graph(overlay: Overlay) -> Graph:
    return Graph((record.node for record in overlay.records.values() if record.admitted), overlay.profile)


def _tangles(
    outlines: Mapping[str, Outline], reordered: set[str], graph: Graph, overlay: Overlay
) -> dict[Stage, Tangle]:
    known = {
        tangle.members: tangle
        for work in overlay.works(outlines).values()
        for tangle in work.progress.tangles
        if reordered.isdisjoint(tangle.members)
    }
    stages = [stage for each in outlines.values() for stage in each.stages if len(stage) > 1]
    unknown = [stage for stage in stages if stage not in known]
    between = overlay.descendants(graph.nodes[id] for stage in unknown for id in stage)
    return known | untangle(unknown, between.values(), graph.profile)


def _linked(done: set[str], changed: set[str], graph: Graph, overlay: Overlay) -> tuple[set[str], set[str]]:
    """The work items that the `done` ones depend on, and those that depend on the `changed` ones."""
    if not graph.profile.extensions.prerequisites:
        return set(), set()
    targets = {target for id in done & graph.carriers.keys() for target in graph.carriers[id].targets({"depends_on"})}
    forwards = [key("id", id) for id in targets]
    backwards = [key("link", "depends_on", node.id) for id in changed for node in graph.works.get(id, ())]
    overlay.find([*forwards, *backwards])
    return {node.work_id for node in overlay.admitted(forwards)}, {node.work_id for node in overlay.admitted(backwards)}


def _close(touched: Collection[Node], progress: dict[str, Progress], overlay: Overlay) -> dict[str, Work]:
    """Judge the work items of these objects, those that they respond to, and all work that waits on them."""
    responding = overlay.profile.work_graph.response_relations
    answered = {id for node in touched if node.type in RESPONSES for id in node.targets(responding)}
    frontier = {node.work_id for node in (*touched, *overlay.admitted(key("id", id) for id in answered))}
    frontier.update(progress)
    walked, needed = set(progress), set[str]()
    members: dict[str, list[Record]] = {}
    while frontier:
        members |= {id: [] for id in frontier}
        records = overlay.find(key("work", id) for id in frontier)
        for record in records:
            members[record.node.work_id].append(record)
        stored = overlay.works(frontier)
        progress |= {id: work.progress for id, work in stored.items() if id not in progress}
        own = Graph((record.node for record in records if record.admitted), overlay.profile)
        parents = {parent_of(id, own, members[id]) for id in frontier}
        parents.update(work.parent_id for work in stored.values())
        done = {id for id in frontier if is_gated(id, progress[id], own)}
        # An acceptance that was `undetermined` does not say whether the state was a gated one.
        same = {id for id, work in stored.items() if work.acceptance == ("accepted" if id in done else "not_required")}
        prerequisites, dependents = _linked(done, (frontier & walked) - same, own, overlay)
        needed |= prerequisites
        waiting = {id for id in (*parents, *dependents) if id and id not in members}
        above = {id: work for id, work in overlay.works(waiting | prerequisites).items() if id in waiting}
        # Only work in a gated state looks at other work, and that work is never `not_required`.
        frontier = {id for id, work in above.items() if work.acceptance != "not_required"}

    own = _graph(overlay)
    gated = [id for id in members if is_gated(id, progress[id], own)]
    carriers = [own.carriers[id].id for id in gated if id in own.carriers]
    responses = (key("link", relation, id) for id in carriers for relation in responding)
    overlay.find([*responses, *(key("work", id) for id in needed)])
    progress |= {id: work.progress for id, work in overlay.works(needed - progress.keys()).items()}
    opened = overlay.index.open_children(gated) if gated else ()
    children = {work.id: work for work in opened if work.id not in members}
    standings = {each.node.id: each.verdict.standing for each in overlay.records.values() if each.admitted}
    works = {}
    for work, marked in close(members, progress, _graph(overlay), standings, children.values()):
        works[work.id] = work
        for record in marked:
            overlay.put(record)
    return works

"""A pass through the graph: which nodes become ready, which are skipped, and when an item or round is over.

A retry, or a fork, is a new pass that meets the steps of the last. It keeps a result unless the effect
behind it was undone, or it has no effect and what it reads has changed. A step whose effect may still
stand is never given a new visit, so it keeps its idempotency key. What an edge has superseded (`edges.py`)
is the exception: nothing of that is kept.
"""

from msgspec.structs import replace
from rpds import HashTrieMap

from ledgerwork.core.events.runs import StepId
from ledgerwork.core.graphs import nodes
from ledgerwork.core.graphs.policy import CONTROL, UNDOABLE_CALL
from ledgerwork.core.runs.evolve import changes
from ledgerwork.core.runs.evolve.changes import change_body, change_scope, put, update
from ledgerwork.core.runs.state import (
    ADMISSION,
    DEADLINE,
    RunState,
    Scope,
    ScopeId,
    Step,
    StepOutcome,
    Work,
    is_spent,
    join,
)

# What is left to look at: a node that may be ready in a scope, or with no node, whether the scope is over.
Todo = list[tuple[str | None, ScopeId | None]]


def begin(state: RunState) -> RunState:
    if state.epoch:
        state = changes.change_routes(replace(state, awaited=HashTrieMap()), began=state.epoch)
    if state.graph.limit and not state.admission:
        gate, policy = StepId(ADMISSION, "", state.epoch + 1, "gate"), replace(CONTROL, limit=state.graph.limit)
        return put(state, Step(gate, policy, state.updated_at, work=Work("tick", "start", state.updated_at)))
    if state.graph.budget and (time_ms := state.graph.budget.time_ms):
        work = Work("tick", "deadline", state.updated_at + time_ms * 1000, delayed=True)
        state = put(state, Step(DEADLINE, CONTROL, state.updated_at, work=work))
    return _proceed(state, [(node, None) for node in reversed(state.graph.entries[None])])


def finish(state: RunState, step: Step, outcome: StepOutcome) -> RunState:
    """Give a step its outcome, and go on from there. Its reconciler may still be asked afterwards."""
    assert step.outcome is None, "a step has one outcome"
    work = step.work if step.work and step.work.kind == "reconcile" else None
    state = update(state, step, work=work, outcome=outcome, hold=None, waiting=False, ended_seq=state.seq)
    if step.id.role != "step":
        return state
    todo: Todo = [(None, step.scope)] if step.scope else []
    if outcome == "succeeded" and not step.outer and not state.halts(step):
        state = _release(state, state.steps[step.id], todo)
    elif outcome == "failed" and not step.outer and not state.halts(step):
        return state  # the edge or dead end that follows decides what comes next
    return _proceed(state, todo)


def go_on(state: RunState, failed: Step) -> RunState:
    """Go on from a step whose failure has taken a forward edge."""
    todo: Todo = []
    return _proceed(_release(state, failed, todo), todo)


def reach(state: RunState, node: str) -> RunState:
    return _proceed(state, [(node, None)])


def open_items(state: RunState, owner_id: StepId) -> RunState:
    todo: Todo = []
    return _proceed(_fill(state, owner_id, todo), todo)


def halt(state: RunState, scope_id: ScopeId | None) -> RunState:
    """Nothing new starts in the scope, or in any below it. The nodes that had not begun are not reached."""
    if scope_id:
        state = change_scope(state, scope_id, halted=True)
    elif state.routes.pending:
        state = changes.change_routes(state, pending=HashTrieMap())
    for name in state.graph.members[scope_id and scope_id[0]]:
        step = state.steps.get(state.current(name, scope_id[1] if scope_id else "")) or _blank(state, name, scope_id)
        state = stop(state, step)
    return _proceed(state, [(None, scope_id)]) if scope_id else state


def stop(state: RunState, step: Step) -> RunState:
    """One that has begun is left to be settled."""
    if step.body and not step.outcome:
        return stop_body(state, step.id)
    if step.outcome or step.runs or step.effect or step.waiting:
        return state
    return update(state, step, outcome="not_reached", work=None, ended_seq=state.seq)


def stop_body(state: RunState, owner_id: StepId) -> RunState:
    state = change_body(state, owner_id, stopped=True)
    owner = state.steps[owner_id]
    assert owner.body
    for index in sorted(owner.body.open):
        state = halt(state, (owner_id.node, join(owner_id.path, index)))
    return open_items(state, owner_id)


def _proceed(state: RunState, todo: Todo) -> RunState:
    """A loop and not a recursion, since a retry may pass a long chain of kept steps at once."""
    while todo:
        node, scope_id = todo.pop()
        if node is not None:
            state = _reach(state, node, scope_id, todo)
        elif scope_id and not (scope := state.scopes[scope_id]).open:
            body = state.steps[scope.owner].body
            if body and scope.index in body.open:
                state = _fill(change_body(state, scope.owner, open=body.open.remove(scope.index)), scope.owner, todo)
    return state


def _fill(state: RunState, owner_id: StepId, todo: Todo) -> RunState:
    """Open as many items as the map allows. When none is left, the map or loop has a move to make."""
    owner = state.steps[owner_id]
    body = owner.body
    assert body
    first = body.next
    last = first if body.stopped else min(body.count, first + body.concurrency - len(body.open))
    if first == last:
        return state if body.open else update(state, owner, work=Work("tick", "body", state.updated_at))
    around = state.scopes[owner.scope].begun if owner.scope else 0
    for index in reversed(range(first, last)):
        scope_id = (owner_id.node, join(owner_id.path, index))
        old = state.scopes.get(scope_id)
        begun = state.epoch if index in body.replaced else max(around, old.begun if old else 0)
        item = body.items[index - (body.count - len(body.items))]  # a loop holds only its latest carry
        state = changes.put_scope(state, scope_id, Scope(owner_id, index, item, reads=owner.reads, begun=begun))
        todo.append((None, scope_id))
        todo += [(name, scope_id) for name in reversed(state.graph.entries[owner_id.node])]
    return change_body(state, owner_id, next=last, open=body.open.update(range(first, last)))


def _release(state: RunState, step: Step, todo: Todo) -> RunState:
    graph, path = state.graph, step.id.path
    if step.scope and (step.degraded or step.degraded_before):
        owner = state.steps[state.scopes[step.scope].owner]
        assert owner.body
        state = change_body(state, owner.id, degraded=owner.body.degraded | _degraded(step))
    for child in reversed(graph.children[step.id.node]):
        awaited = len(graph.parents[child])
        if awaited > 1:
            awaited = state.awaited.get((child, path), awaited)
            left = (
                state.awaited.insert((child, path), awaited - 1) if awaited > 1 else state.awaited.remove((child, path))
            )
            state = replace(state, awaited=left)
        if awaited == 1:
            todo.append((child, step.scope))
    return state


def _reach(state: RunState, name: str, scope_id: ScopeId | None, todo: Todo) -> RunState:
    """All of the node's parents have succeeded, been skipped, or failed along a forward edge."""
    node, path = state.graph.by_name[name], scope_id[1] if scope_id else ""
    parents = {parent: state.steps[state.current(parent, path)] for parent in state.graph.parents[name]}
    degraded = state.steps[state.scopes[scope_id].owner].degraded_before if scope_id else frozenset()
    skipped = False
    for parent in parents.values():
        if parent.degraded or parent.degraded_before:
            degraded |= _degraded(parent)
        skipped = skipped or parent.outcome != "succeeded"
    skipped = (skipped or bool(node.guards) or name in state.graph.rescues) and _is_skipped(state, node, parents)
    if state.epoch:
        reads = state.epoch if name == state.forced else max((parent.made for parent in parents.values()), default=0)
        state, step = _meet_last_pass(state, node, scope_id, reads=reads, skipped=skipped)
    else:
        step = _blank(state, name, scope_id)
    if skipped or step.outcome:
        step = replace(step, outcome=step.outcome or "skipped", degraded_before=degraded | step.degraded_before)
        return _release(put(state, step), step, todo)
    revisited = step.id.visit > 1 and name in state.routes.redo
    cause = "requested" if step.runs else "revisit" if revisited else "ready" if parents else "start"
    work = Work("tick" if step.is_control else "run", cause, state.updated_at)
    return update(state, step, work=work, degraded_before=degraded)


def _is_skipped(state: RunState, node: nodes.Node, parents: dict[str, Step]) -> bool:
    choices = [(guard.arms, parents[guard.choice]) for guard in node.guards]
    if choices and not any(c.outcome == "succeeded" and (not arms or {*arms} & {*c.arms}) for arms, c in choices):
        return True
    if rescued := state.graph.rescues.get(node.name):
        led_here = any(parents[name].routed_to == node.name for name in rescued)
        return not (led_here or any(parents[name].outcome == "succeeded" for name in node.after))
    sources = state.graph.sources[node.name]
    if not sources or isinstance(node, nodes.Pick):
        return False
    return all(parents[source].outcome != "succeeded" for source in sources)


def _meet_last_pass(
    state: RunState, node: nodes.Node, scope_id: ScopeId | None, *, reads: int, skipped: bool
) -> tuple[RunState, Step]:
    """The step to go on with. It has an outcome if the last pass's is kept."""
    scope = state.scopes[scope_id] if scope_id else None
    reads = max(reads, scope.reads) if scope else reads
    blank = _blank(state, node.name, scope_id)
    old = state.steps.get(blank.id)
    if old is None:
        return _mark_fresh(state, scope), blank
    if old.outcome == "skipped" and not skipped and old.id.visit > 1:
        before = state.steps[old.id._replace(visit=old.id.visit - 1)]
        if before.effect or before.child or before.stands:  # what it did before it was skipped may still stand
            old, blank = replace(before, made=state.epoch), replace(blank, id=before.id)
            state = changes.next_visit(_mark_fresh(state, scope), old.id)
    if state.is_superseded(old):
        unused = old.outcome in ("skipped", "not_reached") and not old.child
        return (_mark_fresh(state, scope), blank) if unused else _revisit(_mark_fresh(state, scope), old, blank)
    replaced, stale = bool(scope and old.epoch < scope.begun), old.epoch < reads
    standing = old.stands or bool(old.effect and old.effect.state == "confirmed" and not is_spent(old))
    standing = standing and not old.policy.repeatable
    settled = old.outcome == ("skipped" if skipped else "succeeded") and not (is_spent(old) or replaced)
    if isinstance(node, nodes.Map | nodes.Loop) and not (skipped or old.inherited):
        # Its items decide for themselves what to keep, so it goes through them again.
        made = old.made if settled and not old.degraded else state.epoch
        return state, replace(blank, made=made, reads=max(reads, old.reads))
    # Time that has passed, and a signal that has come, stay so.
    if settled and (skipped or standing or not stale or isinstance(node, nodes.Wait)):
        return state, replace(old, epoch=state.epoch)
    state = _mark_fresh(state, scope)
    if isinstance(node, nodes.Call) and not skipped:
        # The child has passes of its own.
        return state, replace(blank, child=old.child, undone=old.undone, ended_seq=old.ended_seq)
    if not (old.outcome == "succeeded" or old.runs or old.effect or old.request or old.child):
        return state, blank
    in_doubt = old.effect is not None and old.effect.state == "unknown" and not replaced
    unfinished = old.outcome != "succeeded" and not (old.is_control or is_spent(old) or replaced)
    if (in_doubt or unfinished) and not skipped:
        return state, changes.reopened(old, epoch=state.epoch, made=state.epoch, failed_seq=state.seq)
    return _revisit(state, old, blank)


def _revisit(state: RunState, old: Step, blank: Step) -> tuple[RunState, Step]:
    revisit = old.id._replace(visit=old.id.visit + 1)
    return changes.next_visit(state, revisit), replace(blank, id=revisit, failed_seq=state.seq)


def _mark_fresh(state: RunState, scope: Scope | None) -> RunState:
    """Something inside runs anew: so the maps and loops around it have new outputs, and later rounds are stale."""
    while scope:
        owner = state.steps[scope.owner]
        reads = owner.epoch if isinstance(state.graph.by_name[owner.id.node], nodes.Loop) else owner.reads
        if (owner.made, owner.reads) != (owner.epoch, reads):
            state = put(state, replace(owner, made=owner.epoch, reads=reads))
        scope = state.scopes[owner.scope] if owner.scope else None
    return state


def _blank(state: RunState, name: str, scope_id: ScopeId | None) -> Step:
    node = state.graph.by_name[name]
    if isinstance(node, nodes.StepNode):
        policy = node.policy
    else:
        policy = UNDOABLE_CALL if isinstance(node, nodes.Call) and node.undoes else CONTROL
    step_id = state.current(name, scope_id[1] if scope_id else "")
    return Step(step_id, policy, state.updated_at, scope_id, epoch=state.epoch, made=state.epoch)


def _degraded(step: Step) -> frozenset[str]:
    return step.degraded_before | {step.id.node} if step.degraded else step.degraded_before

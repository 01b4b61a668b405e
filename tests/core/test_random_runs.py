"""Seeded walks through the state machine: random graphs, with attempts that overlap, fail, crash and answer late."""

import os
import random
from collections import Counter
from contextlib import suppress

import pytest

from ledgerwork import App, Refused, Retry
from ledgerwork.core.events.chain import Head
from ledgerwork.core.runs import commands
from ledgerwork.core.runs.decision import own_error
from ledgerwork.core.runs.sharing import idempotency_key
from ledgerwork.core.runs.state import target_of
from ledgerwork.core.runs.status import label, trouble
from ledgerwork.projections.rows import PARTS, Rows
from ledgerwork.testing import Harness

ERROR = own_error("error", "It broke.")
SEEDS = int(os.environ.get("LEDGERWORK_TEST_SEEDS", 300))


VERDICTS = [ERROR, own_error("thin", "It is thin."), b'{"type":"Fail","message":"m","reason":"r","target":"elsewhere"}']


def with_edges(rng, add):
    """A graph with one entry, forks and joins, in which most nodes have somewhere to send a failure."""
    made, above, open_to_rescue = [add()], [set()], set()
    for number in range(1, rng.randint(2, 6)):
        node, parents = add(), rng.sample(range(number), rng.randint(1, min(number, 2)))
        if parents[0] in open_to_rescue and rng.random() < 0.3:
            open_to_rescue.remove(parents[0])
            made[parents[0]].on_failure(node, "error", forward=True)
            node.after(*(made[parent] for parent in parents[1:]))
        else:
            node.after(*(made[parent] for parent in parents))
        made.append(node)
        above.append({*parents, *(each for parent in parents for each in above[parent])})
        if rng.random() < 0.85:
            open_to_rescue.add(number)
            for reason in [None, "thin"][: rng.randint(1, 2)]:
                node.on_failure(made[rng.choice(sorted(above[number]))], reason, rng.randint(1, 3))
    return made[-1]


def random_app(rng, edges):
    app, steps = App(), []
    for number, effect in enumerate([None, None, "idempotent", "idempotent", "once", "once", "once"]):
        step = app.step(
            lambda item=None: 1,
            name=f"s{number}",
            effect=effect,
            retry=Retry(rng.randint(1, 3), "1s"),
            repeatable=edges,
            max_flakes=1,
        )
        if effect and rng.random() < 0.6:
            step.reconcile(lambda: 1)
        if effect and rng.random() < 0.6:
            step.compensate(lambda: 1)
        steps.append(step)
    app.subscriber("run.*", name="ear", effect=rng.choice([None, "once"]))(lambda: None)

    def block(flow, depth, callees):
        made = []
        for _ in range(rng.randint(1, 3)):
            node = one(flow, depth, callees).after(*rng.sample(made, rng.randint(0, len(made))))
            made.append(node.fallback(0) if rng.random() < 0.15 else node)
        return made[-1]

    def one(flow, depth, callees):
        kind = rng.choice(["step"] * 4 + ["keyed", "wait"] + ["map", "branch", "loop", "call"] * (depth > 0))
        inner = lambda *_: block(flow, depth - 1, callees)  # noqa: E731
        if kind == "keyed":
            return flow.step(rng.choice(steps[2:])).key(rng.choice("ab"))
        if kind == "wait":
            return flow.wait_for("go", timeout="5s") if rng.random() < 0.5 else flow.sleep("2s")
        if kind == "map":
            mapped = flow.map(rng.choice(steps + callees), over=range(rng.randint(0, 3)))
            return mapped.each(rng.randint(1, 3), rng.choice(["fail", "continue"]))
        if kind == "branch":
            return flow.branch(rng.randint(0, 1), {0: inner, 1: inner})
        if kind == "loop":
            return flow.loop(inner, until=lambda _: rng.random() < 0.7, max_loops=2).fallback(0)
        return flow.call(rng.choice(callees)) if kind == "call" and callees else flow.step(rng.choice(steps))

    def whole(depth, callees):
        if edges:
            return lambda flow: with_edges(rng, lambda: one(flow, depth - 1, callees))
        return lambda flow: block(flow, depth, callees)

    child = app.workflow(
        whole(1, []), name="child", on_dead_end=rng.choice(["compensate", "block"]) if edges else "compensate"
    )
    app.workflow(whole(2, [child]), name="top", on_dead_end=rng.choice(["compensate", "block"]), max_backward=5)
    return app, steps


class Walk:
    def __init__(self, seed, edges):
        self.rng = random.Random(seed)
        app, self.steps = random_app(self.rng, edges)
        self.harness = Harness(app)
        self.memory, self.runner = self.harness._memory, self.harness._runner
        self.memory.on_change = self.project
        self.stored, self.tables = {}, {table: {} for table in PARTS}
        self.ledger, self.undone = Counter(), set()  # the provider's own
        self.calls = []  # [run id, attempt, what it will answer, whether we have stopped waiting]
        self.faults, self.kept_at = True, {}
        self.harness.client.start_many("top", [None, None], ids=["one", "two"])

    def project(self, state):
        """Keep tables by the changes alone, as the write path does."""
        rows = Rows()
        rows.add_changes(self.stored.get(state.id), state, Head())
        self.stored[state.id] = state
        for table, held in self.tables.items():
            width = len(table.primary_key)
            assert not {row[:width] for row in rows.written[table]} & set(rows.deleted[table])
            held |= {row[:width]: row for row in rows.written[table]}
            [held.pop(key) for key in rows.deleted[table]]

    def moves(self):
        moves = [lambda call=call: self.answer(call) for call in self.calls]
        for state in self.memory.runs():
            for step in sorted(state.steps.values(), key=lambda step: step.id):
                if step.work and step.work.due <= self.memory.now and not self.is_kept(state, step):
                    moves.append(lambda state=state, step=step: self.claim(state.id, step.id))
                elif item := trouble(state, step):
                    moves += self.help_with(state, step, item.kind)
            if state.at_dead_end and state.parent and not self.faults:  # or its parent would wait for ever
                moves.append(lambda state=state: self.apply(state.id, commands.Cancel()))
        return moves

    def is_kept(self, state, step):
        return self.kept_at.get((state.id, step.id)) == self.events if step.work.kept_by else False

    @property
    def events(self):
        return sum(map(len, self.memory.records.values()))

    def help_with(self, state, step, kind):
        """A person who looks at the provider's ledger, and waits for calls that are still out."""
        name = label(step.id) if step.id.role != "delivery" else f"{state.id}:{step.id.path}"
        if kind == "parked":
            return [lambda: self.apply(state.id, commands.Retry(step.id.node))]
        if kind in ("unknown_effect", "disputed_effect", "delivery_unknown", "compensation_failed"):
            stands = self.ledger[step.effect.key] and step.effect.key not in self.undone
            if not step.attempt:
                return [lambda: self.apply(state.id, commands.Resolve(name, b"1" if stands else None))]
        return []

    def apply(self, run_id, request):
        return self.runner._apply(run_id, request)

    def claim(self, run_id, step_id):
        state = self.apply(run_id, commands.Claim(step_id, 1000)).state
        step = state.steps[step_id]
        self.kept_at[run_id, step_id] = self.events
        if step.attempt and step_id.role == "step" and state.attempts[step.attempt].kind == "run":
            parents = state.graph.parents[state.graph.outermost(step_id.node)]
            assert not any(state.is_superseded(state.steps[state.current(parent)]) for parent in parents)
        if step.attempt:
            self.calls.append([run_id, step.attempt, self.perform(state, step), False])

    def perform(self, state, step):
        kind, key = state.attempts[step.attempt].kind, idempotency_key(state, step)
        fate = self.rng.choice(["fine"] * 5 + ["before", "after", "verdict", "flaked"]) if self.faults else "fine"
        if kind == "reconcile":
            return "failed" if fate != "fine" else "succeeded" if self.ledger[key] else "not_done"
        if fate in ("fine", "after") and kind == "compensate":
            self.undone.add(state.steps[target_of(step.id)].effect.key)
        elif fate in ("fine", "after") and step.policy.effect:
            assert not (step.policy.effect == "once" and self.ledger[key]), "a once effect happened twice"
            assert key not in self.undone or step.effect.shared, "a compensated effect's key was used again"
            self.ledger[key] += 1
        return {"fine": "succeeded", "verdict": "verdict", "flaked": "flaked"}.get(fate, "failed")

    def answer(self, call):
        run_id, attempt, outcome, given_up = call
        chance = self.rng.random() if self.faults and not given_up else 1
        if chance < 0.2:
            self.apply(
                run_id, commands.TakeOver(attempt, 3) if chance < 0.1 else commands.Report(attempt, "timed_out", ERROR)
            )
            call[3] = True
            return self.calls.remove(call) if chance < 0.05 else None
        if chance < 0.3 and outcome == "succeeded":
            inner = self.rng.choice(self.steps)
            state = self.memory.state(f"run/{run_id}")
            step = state.steps[state.attempts[attempt].step_id]
            if step.id.role == "step" and not (step.policy.effect or step.outer):
                found = self.apply(run_id, commands.InnerStep(attempt, inner.name, "", b"{}", inner.policy))
                if found.answer and not found.state.steps[found.answer].outcome:
                    outcome = "suspended"
        self.calls.remove(call)
        payload = {"succeeded": b"1", "not_done": None, "suspended": None}.get(outcome, self.rng.choice(VERDICTS))
        return self.apply(run_id, commands.Report(attempt, outcome, payload))

    def meddle(self):
        state = self.rng.choice(self.memory.runs())
        run_id, named = state.id, commands.Retry(self.rng.choice(state.graph.members[None]))
        requests = (
            [commands.Retry()] * 4
            + [named] * 2
            + [commands.Signal("go", b"1")] * 3
            + [commands.Cancel(), commands.Cancel(True)]
        )
        with suppress(Refused):
            self.apply(run_id, self.rng.choice(requests))

    def go(self, turns):
        for _ in range(turns):
            timers = [
                s.work.due
                for r in self.memory.runs()
                for s in r.steps.values()
                if s.work and s.work.due > self.memory.now
            ]
            moves = self.moves()
            if self.faults and self.rng.random() < (0.04 if moves else 0.5):
                self.meddle()
            elif timers and (not moves or self.rng.random() < 0.1):
                self.memory.now = min(timers)
            elif moves:
                self.rng.choice(moves)()
            elif not self.faults:
                return True
        return False


@pytest.mark.parametrize("first", range(0, SEEDS, 50))
def test_the_laws_hold_and_every_run_comes_to_rest_when_the_faults_stop(first):
    """Every other walk is through graphs with failure edges."""
    for seed in range(first, first + 50):
        print("seed", seed)
        walk = Walk(seed, edges=seed % 2 == 1)
        walk.go(120)
        walk.faults = False
        assert walk.go(3000)
        walk.harness.audit()
        whole = Rows()
        for state in walk.memory.runs():
            assert state.finished or state.at_dead_end
            assert not state.open
            if state.finished == "succeeded":
                assert not any(
                    state.is_superseded(state.steps[state.current(name)]) for name in state.graph.members[None]
                )
            whole.add_whole(state, Head())
            for step in state.steps.values():
                if effect := step.effect:
                    assert (
                        (effect.state == "not_done") == (not walk.ledger[effect.key])
                        or effect.shared
                        or effect.key in walk.undone
                    )
        for table, held in walk.tables.items():
            assert sorted(map(repr, held.values())) == sorted(map(repr, whole.written[table]))

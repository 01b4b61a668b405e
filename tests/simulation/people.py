"""Clients and operators. They interfere at awkward moments, and otherwise do just what a run says that it needs."""

import shlex
from collections import Counter
from contextlib import suppress
from types import SimpleNamespace

from ledgerwork import IdConflict, NotFound, Refused
from ledgerwork.core import payloads
from ledgerwork.core.events.runs import StepId
from ledgerwork.core.runs import commands
from ledgerwork.core.runs.status import exact_name, reason, resolve_arguments
from ledgerwork.engine import forking, starting
from ledgerwork.store import tables
from simulation.clock import MOMENT
from simulation.office import WORK

_KIND = tables.run_inbox.names.index("kind")


class People:
    def __init__(self, world):
        self._world, self._chance, self._database = world, world.chance, world.database
        self._asker = SimpleNamespace(transact=lambda work, needs=None: world.transact("asker", work))
        self._retries = Counter()
        self.signals = []  # each that was acknowledged: its run, payload and key

    def start(self, run_id, input=b"{}"):
        new = starting.NewRun(run_id, input, True, WORK if self._world.office else None)
        starting.start(self._asker, "top", [new], None)

    def ask(self, run_id, request, who="operator"):
        """The decision, or None if it was refused."""

        def work(tx):
            judged = isinstance(request, commands.Answer) and self._world.office
            asked = tx.judge_answer(run_id, request, None) if judged else request
            tx.open([run_id])
            return tx.apply(run_id, asked)

        self._world.say(who, "asks", run_id, request)
        try:
            return self._world.transact(who, work)
        except Refused as refusal:
            self._world.say("refused:", refusal)
            return None

    # Interfering

    def meddle(self):
        """A commit has just been made, so whatever comes now races with what follows from it."""
        for fault, act in (
            ("cancel", self._cancel),
            ("racing signal", self._race),
            ("untimely request", self._untimely),
            ("repeated start", self._start_again),
        ):
            if self._chance.strikes(fault):
                state = self._chance.choice(self._database.runs())
                self._world.clock.later(self._chance.up_to(20 * MOMENT), lambda act=act, id=state.id: act(id))

    def _cancel(self, run_id):
        self.ask(run_id, commands.Cancel(self._chance.random() < 0.6))

    def _race(self, run_id):
        if self._database.run(run_id).graph.waits_for or self._chance.random() < 0.1:
            key = self._chance.choice([None, "same"])
            for _ in range(2):
                self._signal(run_id, key)

    def _signal(self, run_id, key=None):
        payload = b'{"signal":%d}' % self._chance.up_to(10**9)
        self.signals.append((run_id, payload, key))
        return self.ask(run_id, commands.Signal("go", payload, key))

    def _untimely(self, run_id):
        state = self._database.run(run_id)
        node = self._chance.choice(state.graph.members[None])
        asking = sorted(step.id for step in state.steps.values() if step.request)
        if asking:
            self._answer(state, self._chance.choice(asking), self._chance.choice(["asker", "boss"]))
        elif in_doubt := sorted(state.with_flag("partial")):
            self._resolve(state, self._chance.choice(in_doubt))
        else:
            self.ask(run_id, commands.Retry(self._chance.choice([None, node])))

    def _start_again(self, _):
        before = self._database.run("one")
        self.start("one")
        with suppress(IdConflict):
            self.start("one", b'{"other":1}')
            raise AssertionError("an id has been taken twice")
        assert self._database.run("one") is before or self._database.run("one") == before

    def second_thoughts(self):
        """Retry, fork or undo a run that has ended. Whether that came to anything."""
        chance = self._chance
        ended = [s for s in self._database.runs() if s.finished and (not s.parent or chance.random() < 0.2)]
        if not ended:
            return False
        state = chance.choice(ended)
        node = chance.choice(state.graph.members[None])
        if chance.random() < 0.1:
            with suppress(Refused, NotFound):
                fork = f"fork{len(self._database.log)}"
                self._world.transact("asker", lambda tx: forking.fork(tx, state.id, node, fork))
                return True
        elif state.finished == "failed":
            return bool(self.ask(state.id, commands.Retry(chance.choice([None, node]))))
        elif state.finished == "cancelled":
            return bool(self.ask(state.id, commands.Cancel(True)))
        return False

    # Helping

    def help(self):
        """Deal with one thing that a run waits for. False if there is none, or if all that was tried was refused."""
        inbox = sorted(self._database.tables[tables.run_inbox].values())
        wishes = [lambda row=row: self._deal_with(row[0], StepId(*row[1:5]), row[_KIND]) for row in inbox]
        for state in self._database.runs():
            why = "" if state.finished else reason(state) or ""
            if "waits for the signal" in why:
                wishes.append(lambda run_id=state.id: self._signal(run_id))
            elif self._world.office and ("gate" in why or "No further step" in why):
                wishes.append(self._world.office.clear_the_way)
        if self._world.office and self._world.office.is_disputed:  # which the inbox shows too
            wishes.append(self._world.office.clear_the_way)
        self._chance.shuffle(wishes)
        return any(wish() for wish in wishes)

    def _deal_with(self, run_id, step_id, kind):
        state, chance = self._database.run(run_id), self._chance
        self._retries[run_id, step_id] += 1
        again = self._retries[run_id, step_id] == 1 and chance.random() < 0.5
        match kind:
            case "approval":
                return self._answer(state, step_id, "boss")
            case "dead_end" if again:
                return self.ask(run_id, commands.Retry(chance.choice([None, *state.graph.members[None]]))) or True
            case "dead_end":
                return self.ask(run_id, commands.Cancel(chance.random() < 0.5))
            case "parked":
                return self.ask(run_id, commands.Retry(step_id.node))
            case "late_signal":
                return self.ask(run_id, commands.Resolve(step_id.node, None))
            case "delivery_failed":
                return self.ask(run_id, commands.Redeliver(step_id.path))
            case "compensation_failed" | "unknown_effect" if again:
                return self.ask(run_id, commands.Retry(step_id.node)) or True
        return self._resolve(state, step_id)

    def _answer(self, state, step_id, who):
        request = state.steps[step_id].request
        return self.ask(state.id, commands.Answer(step_id.node, self._chance.random() < 0.7, request.digest), who)

    def _stands(self, step):
        return self._world.provider.look(step.effect.key)

    def _resolve(self, state, step_id):
        """Ask the provider, and tell the run, by the name that the inbox gives, or the exact one if that is refused."""
        step = state.steps[step_id]
        if self._world.provider.may_yet_hear_of(step.effect.key):
            return None
        found = self._stands(step)
        names = shlex.split(resolve_arguments(state.id, step_id))[1], exact_name(state.id, step_id)
        return any(self.ask(state.id, commands.Resolve(name, found and payloads.dump(found))) for name in names)

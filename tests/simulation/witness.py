"""The judge of replays. It is told what each execution of a durable function sees, and compares them.

A trace counts once something that its attempt has sent is committed. Until then it may rest on a random number or a
cancellation that is never recorded.
"""

from collections import Counter

from ledgerwork.core import payloads
from ledgerwork.workers.functions.link import FunctionLink
from simulation.functions import FAILURES

_EXPECTED = {failure.__name__ for failure in FAILURES}


class Trace:
    def __init__(self):
        self.seen, self.signals, self.receipts, self.winners, self.denied = [], [], [], [], []

    def see(self, site, what):
        self.seen.append((site, what))

    def take(self, signal, entrants):
        self.signals.append((payloads.dump(signal), entrants))

    def rest_on(self, receipt, inputs):
        self.receipts.append((receipt, inputs))

    def copy(self):
        copy = Trace()
        vars(copy).update({name: [*entries] for name, entries in vars(self).items()})
        return copy


class Witness:
    def __init__(self, world):
        self._world, self._links = world, []
        self._longest = {}  # by run, visit and epoch
        self.has_new_code, self._outdated = False, set()

    def deploy(self):
        """New code takes another path from where the record ends, so earlier traces do not bind it."""
        self.has_new_code, self._outdated = True, set(self._longest)

    def link(self, *given, **options):
        self._links.append(link := FunctionLink(*given, **options))
        link.trace, link.has_new_code = Trace(), self.has_new_code
        return link

    def close(self):
        for link in self._links:
            next(link.execution.close(), None)

    def confirm(self, job, trace, request):
        """The attempt was still open when its request committed."""
        state, divergence = job.state, getattr(request, "divergence", None)
        if divergence and not divergence.steps and state.calls.unapproved:
            return
        if divergence:
            is_old = (state.steps[each].epoch < job.step.epoch for each in divergence.steps if each in state.steps)
            assert any(is_old) or self._was_corrected(state.id), f"{state.id} diverges within an epoch: {divergence}"
            return
        if getattr(request, "outcome", None) in ("failed", "aborted"):
            error = payloads.decode(request.payload)
            assert error["type"] in _EXPECTED, f"{state.id} fails by itself: {error['type']}: {error['message']}"
        place = state.id, job.step.id.visit, job.step.epoch
        if place in self._outdated:
            self._outdated.remove(place)
            del self._longest[place]
        known = self._longest.setdefault(place, trace)
        for then, now in zip(known.seen, trace.seen, strict=False):
            assert then == now or self._was_corrected(state.id), f"a replay of {state.id} sees {now}, and not {then}"
        if len(trace.seen) >= len(known.seen):
            self._longest[place] = trace
        for receipt, inputs in trace.receipts:
            self._world.customer.check_receipt(state.id, receipt, inputs)

    def _was_corrected(self, run_id):
        """Or a ruling to keep has let an old result answer a call, which changes the order of results."""
        records = self._world.database.records[f"run/{run_id}"]
        return any(each.type == "effect.corrected" or '"ruling":"keep"' in each.data for each in records)

    def check(self, state):
        """For a run that has succeeded, by the last epoch of each visit."""
        traces = {visit: trace for (run_id, visit, _), trace in sorted(self._longest.items()) if run_id == state.id}
        self._check_signals(state, traces.values())
        denied = [payee for trace in traces.values() for payee in trace.denied]
        for step in state.steps.values() if denied else ():
            receipt = step.is_call and step.effect and self._world.provider.standing.get(step.effect.key)
            if receipt and self._world.customer.paid_with[receipt["id"]]["to"] in denied and state.is_current(step):
                self._world.customer.check_owned_up_to(state.id, step.effect.key, f"{step.id} is said to be cancelled")

    def _check_signals(self, state, traces):
        """The signals that waits have taken are those that the function has got. A loser's may have been returned."""
        got, used = Counter(), Counter()
        for trace in traces:
            got.update(signal for signal, _ in trace.signals)
            used.update(signal for signal, entrants in trace.signals if all(e in trace.winners for e in entrants))
        waits = (step for step in state.steps.values() if step.is_call and step.inner.call.awaited)
        waits = (step for step in waits if step.inner.call.awaited.kind == "signal" and step.outcome == "succeeded")
        taken = Counter(step.output for step in waits if not step.control.returned)
        assert max(used.values(), default=0) <= 1, f"{state.id} has used a signal twice"
        assert used <= taken or state.family.fork_of, f"{state.id} has used a signal, and kept it too"
        assert taken <= got or state.epoch, f"a wait of {state.id} has taken a signal that the function never got"

"""The judge of laws 8 and 9. It knows who was paid what and on which approval, and nothing of nodes or paths.

Every step with an effect is told whom it pays, by the program's own data. For one order, a payee is paid once, whatever
retries, forks and replays lie between. Only two things excuse another payment: the step was declared `repeatable`, or a
person was shown the standing payment and asked for exactly that.

A run that has succeeded and is `valid` must also own up to each payment that stands: its result rests on the receipt,
or a person has been shown that it does not.
"""

import json
from collections import Counter, defaultdict

# An item or a call that the program makes twice on purpose.
TWIN = "twin"


class Customer:
    def __init__(self, world):
        self._world = world
        self.paid_with = {}  # the inputs, by the id of the receipt
        self._keys = defaultdict(set)  # by order and payee
        self._released = set()  # keys of payments that a person has asked to have again
        self._ruled_on = set()
        self._told_of = set()  # keys of payments that a person has been shown to stand outside a run's result
        self._payers = {}  # the run or fork that made a payment, by its key
        self._side_by_side = set()  # pairs of them that a person has asked to pay both
        self._kept = set()  # the orders in which a person has said that an effect counts for other inputs
        self._misread = set()  # and those in which a person has accepted what followed from a wrong receipt
        self._approvals = Counter()  # given and not yet used, by order and what they were for

    def order_of(self, run_id):
        """The run that someone started, of which this one is a child or a fork, however far down."""
        state = self._world.database.run(run_id)
        above = state.family.parent.run if state.family.parent else state.family.fork_of or state.family.started_from
        return self.order_of(above) if above else run_id

    def approves(self, run_id, params):
        self._approvals[self.order_of(run_id), _spelled(params["to"])] += 1

    def asks_again(self, keys, *, approved):
        """A ruling on one payment stands in for its approval. A fork does not.

        One on a payment that a person has had doubled before is a ruling on its doubles too.
        """
        if approved:
            doubled = self._released.intersection(keys)
            self._released.update(*(same_payee for same_payee in self._keys.values() if same_payee & doubled))
            self._ruled_on.update(keys)
        self._released.update(keys)

    def is_told_of(self, keys):
        self._told_of.update(keys)

    def check_owned_up_to(self, run_id, key, how):
        """The run's result does not rest on this payment."""
        provider = self._world.provider
        is_hidden = key in provider.standing and key not in self._told_of | self._released | provider.stragglers.keys()
        assert not is_hidden, f"{run_id} is valid, and hides a payment that stands: {how}"

    def asks_beside(self, fork, under_way):
        """A repeat that is asked for while other forks are under way is one of what they have yet to pay, too."""
        self._side_by_side.update(frozenset((fork, other)) for other in map(self._payer, under_way) if other != fork)

    def _payer(self, run_id):
        family = self._world.database.run(run_id).family
        above = family.parent.run if family.parent else family.started_from
        return self._payer(above) if above else run_id

    def keeps(self, run_id):
        self._kept.add(self.order_of(run_id))

    def accepts_what_followed(self, run_id):
        self._misread.add(self.order_of(run_id))

    def has_accepted_a_misreading(self, run_id):
        return self.order_of(run_id) in self._misread

    def is_paid(self, job, key, inputs, receipt):
        """The provider has just performed an effect."""
        provider, policy, order = self._world.provider, job.step.policy, self.order_of(job.state.id)
        self.paid_with[receipt["id"]] = inputs
        if job.step.id.role == "delivery" or key in provider.stragglers:
            return
        payee = policy.step if job.step.effect.shared else _spelled([inputs.get("to"), inputs.get("item")])
        payer = self._payers[key] = self._payer(job.state.id)
        earlier = self._keys[None if job.step.effect.shared else order, payee]
        if job.step.effect.shared or not policy.repeatable:
            standing = earlier & provider.standing.keys() - {key} - self._released - provider.stragglers.keys()
            standing = {each for each in standing if frozenset((payer, self._payers[each])) not in self._side_by_side}
            assert len(standing) < 2 ** payee.count(TWIN), f"{payee} has been paid twice"
        if "approved" in inputs and not policy.repeatable:
            used = order, _spelled(inputs["approved"]["to"])
            excused = earlier & (self._ruled_on | provider.stragglers.keys())
            assert self._approvals[used] > 0 or excused, f"{payee} has been paid on an approval that was used already"
            self._approvals[used] -= self._approvals[used] > 0
        earlier.add(key)

    def check_receipt(self, run_id, receipt, inputs, ignored=()):
        """A run goes on with this receipt as the answer to these inputs."""
        paid = self.paid_with.get(receipt.get("id"))
        if paid is not None and self.order_of(run_id) not in self._kept | self._misread:
            differing = [name for name in {*paid, *inputs} - {*ignored} if paid.get(name) != inputs.get(name)]
            assert not differing, f"{run_id} passes off a payment for {paid} as one for {inputs}"


def _spelled(value):
    return json.dumps(value, sort_keys=True)

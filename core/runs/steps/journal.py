"""The calls that a step has made with `ctx.step`, as one of its attempts replays them.

A call is identified by its name, its inputs and its position among equal calls. A recorded call gets the recorded
answer. A new call may be performed only if the attempt has not skipped a recorded call that it had to make first:

- Within one epoch, it has to make every recorded call.
- After a retry or a fork the step may have other inputs, so only the calls whose effects stand.
- After a failure edge the work is meant to be redone, so only the "once" steps and those that a person has kept.
"""

from collections import OrderedDict, defaultdict, deque
from itertools import accumulate
from urllib.parse import unquote

from ledgerwork.core.errors import PayloadError
from ledgerwork.core.events.conflicts import ConflictKind
from ledgerwork.core.events.model import Value
from ledgerwork.core.events.runs import StepId
from ledgerwork.core.graphs.policy import ENGINE, Policy
from ledgerwork.core.runs.commands import Divergence
from ledgerwork.core.runs.effects import footprints
from ledgerwork.core.runs.state import RunState, Step
from ledgerwork.core.runs.state.step import InnerCall, join

# A path is part of a primary key, and Postgres indexes up to about 2,700 bytes of one.
_LONGEST_PATH_BYTES = 500
# In a nested call's name, this follows the name of the plain function that made the call.
NESTED = " > "


class Entry(Value, frozen=True):
    """The inner step of a call. It is on record already, unless it is `due`."""

    id: StepId
    due: bool
    replaces: int = 0  # where the failure that it tries again is on record


def name_of(inner: Step) -> str:
    return call_of(inner).name or unquote(inner.id.path.rpartition("/")[2])


def call_of(inner: Step) -> InnerCall:
    assert inner.inner.call
    return inner.inner.call


class Journal:
    def __init__(self, state: RunState, outer: Step) -> None:
        self._state, self._outer = state, outer
        self._item_begun = state.walk.scopes[outer.scope].begun if outer.scope else 0
        self._places: set[str] = set()
        self._counts: defaultdict[str, int] = defaultdict(int)
        self._asked: set[tuple[str, str]] = set()
        self._equals: defaultdict[tuple[str, str], deque[Step]] = defaultdict(deque)
        self._nested: defaultdict[str, list[Step]] = defaultdict(list)
        self._lent: dict[tuple[str, str | None], Step] = {}
        self._last_call = self._last_effect = 0
        # Of the calls that this attempt has yet to reach:
        self._effects: OrderedDict[StepId, Step] = OrderedDict()
        self._left: dict[StepId, Step] = {}
        self._answered: dict[StepId, Step] = {}  # from the record, for a step
        self._required: OrderedDict[StepId, Step] = OrderedDict()
        self._spare: defaultdict[tuple[str, str], dict[StepId, Step]] = defaultdict(dict)  # by name and step
        if (state.calls.count or not outer.policy.durable) and (records := state.inner_steps(outer.id)):
            self._learn(records)

    def _learn(self, records: list[Step]) -> None:
        """`records` are in the order in which they were called."""
        self._places.update(map(self._place_of, records))
        for record in sorted(records, key=lambda record: (len(record.id.path), record.id.path)):
            for within in accumulate(part + NESTED for part in name_of(record).split(NESTED)[:-1]):
                self._nested[within].append(record)
            self._equals[name_of(record), call_of(record).digest].append(record)
            self._counts[name_of(record)] += 1

        standing = {record.id: record for record in records if self._stands(record)}
        self._lent |= {(name_of(each), lent): each for each in standing.values() if (lent := call_of(each).made_with)}
        self._last_call = call_of(records[-1]).seq
        self._last_effect = max((call_of(record).seq for record in standing.values()), default=0)
        self._effects |= {step_id: record for step_id, record in standing.items() if not call_of(record).optional}
        self._required |= {record.id: record for record in records if self._is_required(record)}
        for record in records:
            if not (self._outer.policy.durable or self._is_void(record) or self._is_tried_again(record)):
                self._answered[record.id] = record
            if self._is_earlier(record) and record.id not in standing:
                self._spare[name_of(record), record.policy.step][record.id] = record

    def match(self, name: str, digest: str) -> Entry | None:
        """The record of this call, if any. It then counts as reached."""
        if not (equals := self._equals and self._equals.get((name, digest))):
            return None
        # Release 0.1.0 answered all equal calls with one record, and a step that it began is not to repeat them.
        record = equals[0] if call_of(equals[0]).name is None and not self._is_void(equals[0]) else equals.popleft()
        self._reach(record)
        self._asked.add((name, digest))
        if self._is_void(record):
            return Entry(record.id._replace(visit=record.id.visit + 1), due=True)
        again = self._is_tried_again(record)
        if again and equals and equals[0] is record:
            equals.popleft()
        return Entry(record.id, again, record.ended_seq if again else 0)

    @property
    def has_answers_left(self) -> bool:
        return bool(self._answered)

    def skip(self, within: str) -> list[Step]:
        """A plain function is answered from the record, so the calls that it made count as reached. Returns them."""
        for record in (nested := self._nested.pop(within, [])):
            self._reach(record)
        return nested

    def leave(self, record: Step) -> None:
        """The attempt has asked for this call, and then cancelled it without taking its answer."""
        if self._stands(record) and not call_of(record).optional:
            self._left[record.id] = record

    def obstacle(self, name: str, digest: str, policy: Policy | None, within: str = "") -> Divergence | None:
        """The recorded calls that the attempt would skip by performing this new call.

        For a plain function, `within` is the prefix of its nested calls' names. It has yet to reach those.
        """
        if self._left and policy and policy.effect:
            return Divergence("diverged", tuple(self._left))
        if lent := self._lent.get((name, digest)):
            return Divergence("diverged", (lent.id,), digest=digest)
        if not (self._required or self._effects):
            return None
        required = [record for record in self._required.values() if policy or call_of(record).name]
        required = [record for record in required if not (within and name_of(record).startswith(within))]
        effects = list(self._effects.values()) if policy else []
        same_step = [record for record in effects if policy and record.policy.step == policy.step]
        is_once = policy and policy.is_once_only
        others = [each for each in effects if is_once or call_of(each).kept or not self._state.is_superseded(each)]
        spare = next(iter(self._spare.get((name, policy.step), {}).values()), None) if policy else None
        takes_a_place = spare and not self._effects_after(spare, spare.epoch)
        passed = required or same_step or (others if policy and policy.effect and not takes_a_place else [])
        if not passed:
            return None
        first = passed[0]
        is_changed = name_of(first) == name and (first.policy.step == policy.step if policy else first.is_control)
        kind: ConflictKind = "inputs_changed" if is_changed and not required else "diverged"
        steps = tuple(record.id for record in passed)
        return Divergence(kind, steps, digest=digest if is_changed and first.outcome == "succeeded" else None)

    def obstacle_to_renewing(self, entry: Entry, policy: Policy | None) -> Divergence | None:
        """Another call may have had this call's effect, in a later epoch or on a path that a person has accepted."""
        if not (entry.due and policy):
            return None
        if (record := self._state.latest(entry.id.node, entry.id.path)) is None:  # this attempt made its first try
            return None
        # A step that has led to no effect may do so now. If it had ended for good, other epochs may have kept it.
        may_be_kept = not (policy.effect or entry.replaces or footprints.has_effect_within(self._state, record))
        steps = self._effects_after(record, max(record.epoch, self._outer.epoch - 1 if may_be_kept else 0))
        return Divergence("diverged", steps) if steps else None

    def _effects_after(self, record: Step, epoch: int) -> tuple[StepId, ...]:
        """The effects yet to be reached that are from a later epoch, or that followed the call if it is released."""
        call = call_of(record)
        later = (e for e in self._effects.values() if e.epoch > epoch or (call.optional and call_of(e).seq > call.seq))
        return tuple(effect.id for effect in later)

    def may_yet_be_reached(self, found: Divergence) -> bool:
        """Whether tasks or threads made these calls, and so may make them in another order."""
        return all(call_of(self._state.steps[step_id]).concurrent for step_id in found.steps)

    def add(self, name: str, digest: str, policy: Policy | None) -> Entry:
        """A place for a call that is not on record. Raises `PayloadError` if its path would be too long."""
        if self._spare and (name, digest) not in self._asked:
            self._asked.add((name, digest))
            if spare := self._spare.get((name, policy.step if policy else ENGINE)):
                self._reach(record := next(iter(spare.values())))
                self._equals[name, call_of(record).digest].remove(record)
                return Entry(record.id._replace(visit=record.id.visit + 1), due=True)
        place = first = self._first_place(name)
        while place in self._places:
            self._counts[name] = count = (self._counts[name] or 1) + 1
            place = f"{first}_{count}"
        if (size := len(place.encode())) > _LONGEST_PATH_BYTES:
            raise PayloadError(f"The inner step's path takes {size} bytes; the limit is {_LONGEST_PATH_BYTES}.")
        self._places.add(place)
        return Entry(self._id_at(place), due=True)

    def _place_of(self, record: Step) -> str:
        return record.id.path

    def _first_place(self, name: str) -> str:
        return join(self._outer.id.path, name.replace("%", "%25").replace("/", "%2F"))

    def _id_at(self, place: str) -> StepId:
        return self._first_visit(self._outer.id.node, place)

    def _first_visit(self, node: str, path: str) -> StepId:
        """A place that a function used before it continued as new goes on to its next visit."""
        earlier = self._state.latest(node, path) if self._state.calls.began_seq else None
        return StepId(node, path, earlier.id.visit + 1 if earlier else 1)

    def unreached_effects(self, *, left_too: bool = False) -> Divergence | None:
        """The standing effects that an attempt has not reached by its end."""
        effects = self._effects | self._left if left_too else self._effects
        steps = tuple(step_id for step_id, record in effects.items() if not self._state.is_superseded(record))
        return Divergence("diverged", steps) if steps else None

    def unreached_after(self, failed_seq: int) -> Divergence | None:
        """For an attempt that a recorded failure is ending: the effects that once followed that failure."""
        found = self.unreached_effects()
        calls = ((step_id, call_of(self._state.steps[step_id])) for step_id in (found.steps if found else ()))
        steps = tuple(step_id for step_id, call in calls if call.seq > failed_seq and not call.concurrent)
        return Divergence("diverged", steps) if steps else None

    def _reach(self, record: Step) -> None:
        spare = self._spare.get((name_of(record), record.policy.step), {})
        for unreached in (self._required, self._effects, self._answered, spare):
            unreached.pop(record.id, None)

    def _is_earlier(self, record: Step) -> bool:
        return record.epoch < self._outer.epoch and record.outcome is not None

    def _is_void(self, record: Step) -> bool:
        """Whether the same call is now to be made as a new visit: it was undone, or was for other work."""
        if record.is_spent:
            return record.outcome is not None
        if not self._is_earlier(record):
            return False
        if record.epoch < self._item_begun:
            return True
        is_kept = footprints.stands(record) and record.is_once_only
        led_to_an_effect = record.outcome == "failed" and self._last_effect > record.ended_seq
        return self._state.is_superseded(record) and not (is_kept or led_to_an_effect)

    def _stands(self, record: Step) -> bool:
        """Whether an effect is behind it, its own or that of a step within it, which no new call may repeat."""
        if record.is_control or record.epoch < self._item_begun:
            return False
        parts = footprints.of_call(self._state, record)
        if self._state.is_superseded(record):
            parts = [part for part in parts if part.is_once_only]
        return any(footprints.stands(part) or (part.outcome is None and part.policy.effect) for part in parts)

    def _is_required(self, record: Step) -> bool:
        if self._is_earlier(record) or call_of(record).optional or self._is_void(record):
            return False
        return record.id in self._effects or not self._is_tried_again(record)

    def _is_tried_again(self, record: Step) -> bool:
        """A failure that the step caught stays a failure, since the step's later calls depend on it."""
        if record.outcome in (None, "succeeded"):
            return False
        if self._is_earlier(record):
            return record.outcome != "failed" or call_of(record).again or self._last_effect < record.ended_seq
        ended_it = call_of(record).again or self._last_call < record.ended_seq
        return ended_it and record.ended_seq < self._outer.retries.failed_seq and not record.retries.final

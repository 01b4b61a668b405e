"""The journal of a durable function. It differs from a step's in three ways.

- A call's place is a node's name, and not a path.
- A function runs deterministically, so the order of its calls is checked too.
- Which calls a retry or a fork makes again is on record (`rewind.py`), so every replay of an epoch agrees on it.
"""

from collections.abc import Sequence

from ledgerwork.core.events.runs import StepId
from ledgerwork.core.graphs.policy import Policy
from ledgerwork.core.runs.commands import Divergence
from ledgerwork.core.runs.state import RunState, Step
from ledgerwork.core.runs.state.step import UNCOMPARABLE, is_recorded_value
from ledgerwork.core.runs.steps.journal import Entry, Journal, call_of, name_of

_READS = "+"  # in a digest, what a closure step reads follows this
_UNAPPROVED = Divergence("inputs_changed", ())  # see `Conflict.lacks_approval`


class FunctionJournal(Journal):
    def __init__(self, state: RunState, outer: Step) -> None:
        self._ahead: set[StepId] = set()  # the calls that the record answers, and that are yet to be reached
        self._unreached = 0
        self._unrecorded: dict[str, tuple[str, str]] = {}  # by place: the name and digest of the call that was given it
        self._readers: dict[tuple[str, str], list[Step]] = {}  # by name, and digest without what the call reads
        super().__init__(state, outer)
        self._places.add(outer.id.node)

    def catch_up(self, state: RunState, changed: Sequence[StepId]) -> None:
        """Take a later state, in which another worker may have made calls. `is_exhausted` must hold if it has."""
        self._state = state
        if not changed:
            return
        records = (state.steps[state.current(name)] for name in dict.fromkeys(step_id.node for step_id in changed))
        if unknown := [record for record in records if not self._knows(record)]:
            self._learn(sorted(unknown, key=lambda record: call_of(record).seq))

    def _knows(self, record: Step) -> bool:
        """A plain call that is cancelled leaves no record, so another worker may give its place to another call."""
        identity = name_of(record), call_of(record).digest
        return record.id.node in self._places and self._unrecorded.pop(record.id.node, identity) == identity

    def add(self, name: str, digest: str, policy: Policy | None) -> Entry:
        entry = super().add(name, digest, policy)
        self._unrecorded[entry.id.node] = name, digest
        return entry

    def answers(self, name: str, digest: str) -> bool:
        """Whether this call is on record, and is not to be made again."""
        equals = self._equals.get((name, digest))
        return bool(equals and equals[0].id in self._ahead)

    @property
    def is_exhausted(self) -> bool:
        return not self._unreached

    @property
    def is_clear(self) -> bool:
        """Whether no call that is not on record could meet an obstacle."""
        return not (self._required or self._effects or self._left or self._lent or self._state.calls.unapproved)

    @property
    def is_replaying(self) -> bool:
        """Whether code that ran earlier had got further than this point."""
        return bool(self._ahead)

    def unreached(self, before: int | None = None) -> Divergence | None:
        """The calls that must still be reached, if one of them was on record before this event, or at all."""
        is_late = self._required and (before is None or call_of(next(iter(self._required.values()))).seq < before)
        return Divergence("diverged", tuple(self._required)) if is_late else None

    def obstacle(self, name: str, digest: str, policy: Policy | None, within: str = "") -> Divergence | None:
        return super().obstacle(name, digest, policy, within) or self._lack_of_approval(policy)

    def unreached_effects(self, *, left_too: bool = False) -> Divergence | None:
        """Without an approval the function does not end either, since a parent may act on its result."""
        return super().unreached_effects(left_too=left_too) or (_UNAPPROVED if self._state.calls.unapproved else None)

    def _lack_of_approval(self, policy: Policy | None) -> Divergence | None:
        lacks = self._state.calls.unapproved and policy and (policy.effect or policy.calls_steps)
        return _UNAPPROVED if lacks else None

    def obstacle_to_renewing(self, entry: Entry, policy: Policy | None) -> Divergence | None:
        """An effect that followed a failure may have been the function's own way of dealing with that failure."""
        if found := self.unreached() or super().obstacle_to_renewing(entry, policy):
            return found
        record = self._state.steps[self._state.current(entry.id.node)]
        would_repeat = record.is_borrowed if record.control.child else not policy  # a child's effects, or messages
        if would_repeat and self._stands(record) and not call_of(record).optional:
            return Divergence("diverged", (record.id,))
        if not (record.outcome in ("failed", "cancelled") and self._is_earlier(record)):
            return self._lack_of_approval(policy)
        later = [effect for effect in self._effects.values() if call_of(effect).seq > record.ended_seq]
        if record.outcome == "cancelled":  # the function may have made the same call again
            later = [effect for effect in later if name_of(effect) == name_of(record)]
        steps = tuple(effect.id for effect in later)
        return Divergence("diverged", steps) if steps else self._lack_of_approval(policy)

    def unless_outdated(self, entry: Entry, reads: str, latest_seen: float) -> Entry:
        """A plain call of an earlier epoch is made again if the values that it holds may have changed.

        They can have only if the function has by now seen a result that was recorded after the call's own.
        """
        if entry.due:
            return entry
        record = self._state.steps[entry.id]
        may_differ = reads == UNCOMPARABLE or reads != call_of(record).reads
        return self.renewed(record) if may_differ and self._may_be_outdated(record, latest_seen) else entry

    def with_reads(self, name: str, digest: str, reads: str, latest_seen: float) -> str:
        """The digest of a closure step. What it reads counts as an input under the rule of `unless_outdated`."""
        if not self._equals.get((name, whole := digest + _READS + reads)):
            for record in reversed(self._readers.get((name, digest), ())):
                if not self._may_be_outdated(record, latest_seen):
                    return call_of(record).digest
        return whole

    def _may_be_outdated(self, record: Step, latest_seen: float) -> bool:
        return latest_seen > record.ended_seq and self._is_earlier(record)

    def is_kept(self, record: Step) -> bool:
        return self._is_earlier(record)

    def kept_result(self, node: str) -> Divergence | None:
        """The call, if its result is from an earlier epoch and no ruling has been given on it."""
        record = self._state.latest(node)
        is_kept = record and record.is_call and self._is_earlier(record) and not call_of(record).optional
        return Divergence("diverged", (record.id,)) if record and is_kept else None

    def renewed(self, record: Step) -> Entry:
        """The entry for making a call again that has failed or was cancelled."""
        is_new = self._needs_new_visit(record)
        return Entry(record.id._replace(visit=record.id.visit + is_new), due=True)

    def _learn(self, records: list[Step]) -> None:
        super()._learn(records)
        self._unreached += len(records)
        for record in records:
            if _READS in (digest := call_of(record).digest):
                self._readers.setdefault((name_of(record), digest.partition(_READS)[0]), []).append(record)
            # A plain call may have taken the place of an earlier epoch's, and been cancelled before it was recorded.
            if len(equals := self._equals[name_of(record), call_of(record).digest]) > 1:
                equals.remove(record)
                equals.appendleft(record)
        for value in filter(_is_value, records):  # another may need it, so no new call takes its place
            self._spare[name_of(value), value.policy.step].pop(value.id, None)
        answered = (each for each in records if not (self._is_void(each) or self._is_tried_again(each)))
        counted = (each for each in answered if not (each.outcome == "cancelled" and self._is_earlier(each)))
        self._ahead.update(each.id for each in counted if not (call_of(each).optional or _is_value(each)))

    def _reach(self, record: Step) -> None:
        super()._reach(record)
        self._ahead.discard(record.id)
        self._unreached -= 1

    def _place_of(self, record: Step) -> str:
        return record.id.node

    def _first_place(self, name: str) -> str:
        return name

    def _id_at(self, place: str) -> StepId:
        return self._first_visit(place, "")

    def _needs_new_visit(self, record: Step) -> bool:
        """A step keeps its idempotency key and a call its child. A wait or an approval is a new request."""
        if record.control.child:
            return record.is_borrowed
        return record.outcome == "succeeded" or call_of(record).awaited is not None

    def _is_made_again(self, record: Step) -> bool:
        is_undone = record.is_undone and not self._is_undone_aside(record)
        return is_undone or (call_of(record).again and self._is_earlier(record))

    def _is_undone_aside(self, record: Step) -> bool:
        """Undoing an effect that the function has gone on without does not change the path of this epoch."""
        return call_of(record).undone_aside_in == self._outer.epoch and not call_of(record).optional

    def _is_void(self, record: Step) -> bool:
        if record.effect and record.is_spent and not self._is_undone_aside(record):
            return record.outcome is not None
        return self._is_made_again(record) and self._needs_new_visit(record)

    def _is_tried_again(self, record: Step) -> bool:
        return self._is_made_again(record)

    def _stands(self, record: Step) -> bool:
        if record.control.child:
            return not call_of(record).vacant
        return record.reuse.stands or super()._stands(record)

    def _is_required(self, record: Step) -> bool:
        return not _is_value(record) and super()._is_required(record)


def _is_value(record: Step) -> bool:
    return is_recorded_value(name_of(record))

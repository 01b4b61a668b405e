"""The values that recorded calls have set, for a replay that sets them again.

Calls that overlapped are met in another order than that of their values. So a call's value is left out if it was
replaced while that call ran. A call that a retry has made again has later events, but keeps its place in the program.
"""

from typing import NamedTuple

from ledgerwork.core.runs.state import RunState, Step
from ledgerwork.core.runs.state.answers import Answer
from ledgerwork.core.runs.steps.answers import set_by


class _Place(NamedTuple):
    seq: int
    epoch: int | None = None  # none if it is not on record


class KeptState:
    def __init__(self) -> None:
        self._latest: dict[str, _Place] = {}

    def note_own(self, name: str, after: int) -> None:
        """The replayed code has set this name itself, when its last result was that of the event `after`."""
        self._latest[name] = _Place(after)

    def values_of(self, state: RunState, call: Step, *nested: Step) -> dict[str, bytes]:
        values = {}
        for name, answer in set_by(state, [call, *nested]).items():
            if answer.value and not self._was_replaced(name, answer, call):
                self._latest[name], values[name] = _Place(answer.seq, answer.epoch), answer.value
        return values

    def _was_replaced(self, name: str, answer: Answer, call: Step) -> bool:
        if (latest := self._latest.get(name)) is None or latest.seq <= answer.seq:
            return False
        return latest.seq < call.ended_seq or latest.epoch == answer.epoch

"""What a function tells those who ask its run: the values of its state, and its replies.

Neither is a call on record, so new code may add or change them freely. A replay sets and replies again, and sends only
each name's last value. The state machine records what is new in that (`core/runs/steps/answers.py`).
"""

from ledgerwork.core.runs import commands
from ledgerwork.core.runs.state import RunState, Step
from ledgerwork.core.runs.state.answers import REPLY
from ledgerwork.core.runs.steps.answers import carried_over
from ledgerwork.workers.execution.kept_state import KeptState

# Later than any event.
_NOW = 2**62


class Answers:
    def __init__(self, state: RunState) -> None:
        """A retry goes back to where the function continued as new, and so to the values that it had then."""
        self._after = state.calls.began_seq  # the event of the latest result that the function has been given
        self._values = {name: (value, self._after) for name, value in carried_over(state).items() if state.epoch}
        self._replies: list[commands.Reply] = []
        self._kept, self._last_result = KeptState(), 0  # in a retry, the last result may be older than `_after`

    def set_state(self, name: str, payload: bytes) -> None:
        self._values[name] = payload, self._after
        self._kept.note_own(name, self._last_result)

    def reply(self, reply: commands.Reply) -> None:
        self._replies.append(reply)

    def pass_result(self, ended_seq: int) -> None:
        """A result that has not committed yet has no `ended_seq`."""
        self._last_result = ended_seq or _NOW
        self._after = max(self._after, self._last_result)

    def set_again(self, state: RunState, kept: Step) -> None:
        """A call that a retry or a fork has kept does not run again, so the function sets that call's values."""
        self._values |= {name: (value, self._after) for name, value in self._kept.values_of(state, kept).items()}

    def take(self, state: RunState, attempt: int) -> list[commands.SetState | commands.Reply]:
        """The requests for all that was set or replied since the last time."""
        if not (self._values or self._replies):
            return []
        values = (commands.SetState(attempt, name, value, after=after) for name, (value, after) in self._values.items())
        requests: list[commands.SetState | commands.Reply] = [*values]
        requests += [reply for reply in self._replies if REPLY + reply.request not in state.answers]
        self._values, self._replies = {}, []
        return requests

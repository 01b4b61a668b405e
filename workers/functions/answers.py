"""What a function tells those who ask its run: the values of its state, and its replies.

Neither is a call on record. A replay sets and replies again, and only what the run does not hold yet is sent. So a
value that a replay has since replaced is never seen again, and new code may add or change them freely.
"""

from collections import Counter

from ledgerwork.core.runs import commands
from ledgerwork.core.runs.state import RunState
from ledgerwork.core.runs.state.answers import REPLY, STATE, Assignment


class Answers:
    def __init__(self, visit: int) -> None:
        self._visit, self._times_set = visit, Counter[str]()
        self._values: dict[str, bytes] = {}
        self._replies: list[commands.Reply] = []

    def set_state(self, name: str, payload: bytes) -> None:
        self._times_set[name] += 1
        self._values[name] = payload

    def reply(self, reply: commands.Reply) -> None:
        self._replies.append(reply)

    def take(self, state: RunState, attempt: int) -> list[commands.SetState | commands.Reply]:
        """The requests for whatever is new since the last time."""
        if not (self._values or self._replies):
            return []
        requests: list[commands.SetState | commands.Reply] = []
        for name, payload in self._values.items():
            known, number = state.answers.get(STATE + name), self._times_set[name]
            if not (known and known.by_function == Assignment(self._visit, number, payload)):
                requests.append(commands.SetState(attempt, name, payload, number))
        requests += [reply for reply in self._replies if REPLY + reply.request not in state.answers]
        self._values, self._replies = {}, []
        return requests

"""`ctx.set_state` in a step that replays its inner steps. The replay must not bring back values that were replaced.

While recorded calls lie ahead, values are held back. Of those that a recorded call follows, only each name's last is
set, and only if it is not what the step has last set that name to.
"""

from functools import cached_property

from ledgerwork.core.runs.commands import SetState
from ledgerwork.core.runs.state import Step
from ledgerwork.core.runs.steps.answers import set_by
from ledgerwork.workers.execution.kept_state import KeptState
from ledgerwork.workers.runtime.jobs import Job


class HeldState:
    def __init__(self, job: Job) -> None:
        self._job, self._kept = job, KeptState()
        self._passed: dict[str, bytes] = {}  # as they were after the last recorded call
        self._since: dict[str, bytes] = {}

    @cached_property
    def _last(self) -> dict[str, bytes | None]:
        """What the step has last set each name to, in this attempt or an earlier one."""
        return {name: each.value for name, each in set_by(self._job.state, [self._job.step]).items()}

    def hold(self, name: str, payload: bytes) -> None:
        self._since[name] = payload
        self._kept.note_own(name, 0)

    def pass_over(self, call: Step, *nested: Step) -> None:
        self._passed |= self._since | self._kept.values_of(self._job.state, call, *nested)
        self._since = {}

    def send(self) -> None:
        values = {name: value for name, value in self._passed.items() if value != self._last.get(name)} | self._since
        self._passed, self._since = {}, {}
        for name, payload in values.items():
            self._last[name] = payload
            self._job.send(SetState(self._job.attempt.seq, name, payload))

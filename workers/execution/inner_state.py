"""`ctx.set_state` in a step that replays its inner steps. The replay must not bring back values that were replaced.

While recorded calls lie ahead, values are held back. A value that a recorded call follows has been set before, and is
dropped. In a retry or a fork it is set once more, unless that call or a later one replaces it.
"""

from collections.abc import Iterable

from ledgerwork.core.runs.commands import SetState
from ledgerwork.core.runs.state import Step
from ledgerwork.core.runs.steps.answers import set_by
from ledgerwork.workers.runtime.jobs import Job


class HeldState:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._passed: dict[str, bytes] = {}  # as they were after the last recorded call
        self._since: dict[str, bytes] = {}

    def hold(self, name: str, payload: bytes) -> None:
        self._since[name] = payload

    def pass_over(self, recorded: Iterable[Step]) -> None:
        self._passed |= self._since | set_by(self._job.state, recorded)
        self._since = {}

    def send(self) -> None:
        job = self._job
        set_before = set_by(job.state, [job.step]) if self._passed else {}
        values = {name: value for name, value in self._passed.items() if name not in set_before} | self._since
        self._passed, self._since = {}, {}
        for name, payload in values.items():
            job.send(SetState(job.attempt.seq, name, payload))

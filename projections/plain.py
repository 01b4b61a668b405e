"""Which steps and attempts need no row, because the queue or the log says all that there is to say of them.

Most steps are queued, run once and succeed. The views `steps` and `attempts` read those from the queue row or from
the event, and the rest from `step_states` and `attempt_states`, where a row always wins.
"""

from ledgerwork.core import payloads
from ledgerwork.core.runs.state import Attempt, RunState, Step

# The views read no further into a stream than this, so that one row of a long run is still found at once.
# They hold the same number, and changing it takes a migration and a rebuild.
HORIZON = 100
_LONGEST_OUTPUT = 131_072  # shorter than any number that jsonb refuses


def is_plain_attempt(attempt: Attempt) -> bool:
    if attempt.kind != "run" or attempt.step_id.role != "step":
        return False
    if attempt.session or attempt.late_outcome or attempt.error:  # a heartbeat learns from the error of a call-off
        return False
    return attempt.outcome is None or 0 < attempt.ended_seq <= HORIZON


def is_plain_step(state: RunState, step: Step) -> bool:
    if step.error or step.degraded or step.asks or step.runs > 1 or step.body:
        return False
    if step.outcome is None:
        if step.attempt:
            return step.runs == 1
        is_fresh = not (step.runs or step.hold) and step.work is not None and step.work.kind == "run"
        return is_fresh and (step.active or step.awaits_turn)
    if step.outcome != "succeeded" or step.runs != 1 or not step.last_run or step.ended_seq > HORIZON or step.work:
        return False
    attempt, output = state.attempts[step.last_run], step.output or b""
    is_shown_as_stored = len(output) <= _LONGEST_OUTPUT and b"\\u0000" not in output and not payloads.is_typed(output)
    return attempt.ended_seq == step.ended_seq and is_shown_as_stored

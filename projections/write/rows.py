"""The rows that a run's state projects to. Live updates, rebuild and audit all get theirs from here."""

import re
from collections import defaultdict
from collections.abc import Collection
from itertools import chain

from ledgerwork.core import payloads
from ledgerwork.core.events.chain import Head
from ledgerwork.core.events.runs import StepId
from ledgerwork.core.graphs.expressions import INPUT_NODE
from ledgerwork.core.graphs.nodes import shown
from ledgerwork.core.graphs.policy import handler
from ledgerwork.core.runs import incidents, status
from ledgerwork.core.runs.effects.idempotency import idempotency_key
from ledgerwork.core.runs.incidents import IncidentKind
from ledgerwork.core.runs.limits import permits
from ledgerwork.core.runs.state import RunState, Step
from ledgerwork.core.runs.state.channels import INBOUND, WHOLE_RUN
from ledgerwork.core.runs.state.step import Attempt, LimitPlace
from ledgerwork.projections.write import channel_rows, inbox_reasons, reasons
from ledgerwork.store.bulk import Row
from ledgerwork.store.schema import tables
from ledgerwork.store.schema.definitions import Table

# The tables that hold rows of a run, besides `run_states`.
PARTS = (
    tables.steps,
    tables.attempts,
    tables.effects,
    tables.deliveries,
    tables.run_inbox,
    tables.channel_rows,
    tables.queue,
    tables.turns,
    tables.rated_starts,
)

HEAD = ("id", "seq", "hash", "updated_at")
_ATTEMPT = tables.queue.names.index("attempt")

_NUMERIC_DIGITS = 131_072  # the longest integer that jsonb holds
_STRING_OR_LONG_INT = re.compile(rf'"(?:[^"\\]++|\\.)*+"|(-?(?<!\d)\d{{{_NUMERIC_DIGITS + 1},}})')
_ESCAPE = re.compile(r"\\u0000|\\\\")
_OPERATOR = "operator"  # the role that settles every incident but an approval


class Rows:
    """Rows to write and keys to delete, by table, gathered from any number of runs.

    With `plain_too`, there are also those that the views work out for themselves.
    """

    def __init__(self, *, plain_too: bool = False) -> None:
        self._plain_too = plain_too
        self.advanced: list[Row] = []  # of `run_states`: only the columns of HEAD have changed
        self.moved: list[Row] = []  # of `queue`: a row, then the rest of the key of the one that it replaces
        self.written: defaultdict[Table, list[Row]] = defaultdict(list)
        self.deleted: defaultdict[Table, list[Row]] = defaultdict(list)
        self.checks: dict[tuple[str, int], None] = {}  # the lines that may have room, and from when

    @property
    def queues_work(self) -> bool:
        """Whether some step is left in the queue without a lease."""
        rows = chain(self.written.get(tables.queue, ()), self.moved)
        return any(row[_ATTEMPT] is None for row in rows)

    def add_changes(self, before: RunState | None, state: RunState, head: Head) -> None:
        """What turns the rows of `before` into those of `state`."""
        if before and _is_getting_on(before) and _is_getting_on(state):
            self.advanced.append((state.id, *head, state.updated_at))
        else:
            self.written[tables.run_states].append(_run(state, head, with_input=before is None))
        keys = dict.fromkeys(state.changed)
        if state.flagged and before and before.ending != state.ending:  # what the inbox advises depends on that
            keys |= dict.fromkeys(sorted(state.with_flag("partial")))
        self._add_parts(before, state, keys)

    def add_whole(self, state: RunState, head: Head, now: int = 0) -> None:
        """Every row of the run. An open attempt gets a fresh lease from `now`."""
        self.written[tables.run_states].append(_run(state, head, with_input=True))
        self._add_parts(None, state, [*state.steps, *state.attempts], now)

    def add_quarantined(self, run_id: str, state: RunState | None, head: Head, reason: str, since: int) -> None:
        """The rows of a broken run: as far as its history can be believed, and with nothing to do."""
        row: dict[str, object] = dict.fromkeys(tables.run_states.names)
        row |= {"workflow": "", "version": "", "created_at": since, "updated_at": since}
        if state:
            believed = Rows(plain_too=True)  # the views read nothing from a broken stream
            believed.add_whole(state, head)
            for table in (tables.steps, tables.attempts, tables.effects, tables.deliveries, tables.channel_rows):
                self.written[table] += believed.written[table]
            row.update(zip(row, believed.written[tables.run_states][0], strict=True))
        row |= {"id": run_id, "seq": head.seq, "hash": None, "cancelling": False, "wake_at": None}
        row |= {
            "status": (state and state.finished) or "blocked",
            "standing": "quarantined",
            "reason": reason,
        }
        self.written[tables.run_states].append(tuple(row.values()))

    def _add_parts(
        self, before: RunState | None, state: RunState, keys: Collection[StepId | int], now: int = 0
    ) -> None:
        arrivals: list[Row] = []
        departures = self.deleted[tables.queue]
        others = len(departures)
        for key in keys:
            if isinstance(key, int):
                attempt = state.attempts[key]
                if self._plain_too or not is_plain_attempt(attempt):
                    self.written[tables.attempts].append(_attempt(state.id, attempt))
                if attempt.rated:
                    self.written[tables.rated_starts].append((state.id, key, attempt.rated, attempt.started_at))
            else:
                self._add_step(before, state, state.steps[key], now, arrivals)
        # An update finds room on its own page. A delete and an insert would make the table grow until a vacuum.
        while arrivals and len(departures) > others:
            self.moved.append(arrivals.pop() + departures.pop()[1:])
        if arrivals:
            self.written[tables.queue] += arrivals
        if state.ending and state.at_dead_end:
            self._add_incident(
                state.id, WHOLE_RUN, IncidentKind.DEAD_END, inbox_reasons.dead_end(state), state.result.ending_at
            )
        elif before and before.ending and before.at_dead_end:
            self.deleted[tables.run_inbox].append((state.id, *WHOLE_RUN))
        if state.notices or state.inbound:
            self.written[tables.channel_rows] += channel_rows.rows(state, keys)
            if incidents.is_unhandled(state):
                reason = inbox_reasons.unhandled(state)
                self._add_incident(state.id, INBOUND, IncidentKind.UNHANDLED, reason, state.origin.created_at)
            elif before and incidents.is_unhandled(before):
                self.deleted[tables.run_inbox].append((state.id, *INBOUND))

    def _add_step(self, before: RunState | None, state: RunState, step: Step, now: int, arrivals: list[Row]) -> None:
        run_id, effect = state.id, step.effect
        node, path, visit, role = step.id
        old = before.steps.get(step.id) if before else None
        if role == "delivery":
            self.written[tables.deliveries].append(_delivery(state, step))
        elif role == "step" and node != INPUT_NODE:
            if self._plain_too or not is_plain_step(state, step):
                self.written[tables.steps].append(_step(run_id, step))
            elif before and old and not is_plain_step(before, old):
                self.deleted[tables.steps].append((run_id, node, path, visit))
            if effect and effect.kept_for != "origin":
                known = (
                    effect.key,
                    effect.state,
                    jsonb(effect.receipt),
                    effect.disputed,
                    effect.shared,
                    effect.kept_for,
                    jsonb(effect.undo_receipt),
                )
                self.written[tables.effects].append((run_id, node, path, visit, *known))

        was_queued = old is not None and (old.attempt or old.work)
        if not (step.attempt or step.work):
            if was_queued:
                self.deleted[tables.queue].append((run_id, *step.id))
        elif was_queued:
            self.written[tables.queue].append(_queued(state, step, now))
        else:
            arrivals.append(_queued(state, step, now))
        if state.flow.limited:
            self._add_turn(
                state, step, old.limit_place if before and old and permits.permit_request(before, old) else None
            )
        if kind := incidents.of_step(state, step):
            who = step.control.request.role if kind == IncidentKind.APPROVAL and step.control.request else _OPERATOR
            self._add_incident(run_id, step.id, kind, inbox_reasons.of_step(kind, state, step), step.since, who)
        elif before and old and incidents.of_step(before, old):
            self.deleted[tables.run_inbox].append((run_id, *step.id))

    def _add_turn(self, state: RunState, step: Step, old: LimitPlace | None) -> None:
        """`old` is given if the step had a ticket. One that is written again is no longer called."""
        turn, quota, ticket = step.limit_place, step.policy.limit, permits.permit_request(state, step)
        if turn and quota and ticket:
            order = (state.origin.priority, turn.since, state.origin.created_at + state.origin.place, turn.seq)
            terms = (quota.most, quota.rate, quota.every_ms, quota.is_serial)
            row = (state.id, *step.id, turn.key, ticket.state, ticket.ready_at or None, *order, *terms)
            self.written[tables.turns].append(row)
            if ticket.ready_at:
                self.checks[turn.key, ticket.ready_at] = None
        elif old:
            self.deleted[tables.turns].append((state.id, *step.id))
        if old and not (ticket and ticket.state == "holding" and turn == old):
            self.checks[old.key, state.updated_at] = None
        if turn and quota and quota.rate and step.id.role == "gate" and step.outcome == "succeeded":
            self.written[tables.rated_starts].append((state.id, step.ended_seq, turn.key, step.since))

    def _add_incident(
        self, run_id: str, step_id: StepId, kind: IncidentKind, reason: str, since: int, who: str = _OPERATOR
    ) -> None:
        self.written[tables.run_inbox].append((run_id, *step_id, kind.value, _text(reason), who, since))


def _is_getting_on(state: RunState) -> bool:
    """Running, with nothing else to say: so that its row depends on its head alone."""
    remarkable = state.flagged or state.ending or state.finished or state.blocked or state.compensation.begun
    return state.attempted and state.active > 0 and not (remarkable or state.family.unsettled_children)


def _run(state: RunState, head: Head, *, with_input: bool) -> Row:
    return (
        state.id,
        head.seq,
        head.hash,
        status.status(state),
        status.standing(state),
        _text(reasons.reason(state)),
        state.ending == "cancelled",
        jsonb(state.result.output),
        jsonb(state.result.error),
        state.result.failed_node,
        status.wake_at(state) if state.flagged else None,
        state.updated_at,
        state.result.finished_at,
        state.graph.name,
        state.graph.digest,
        jsonb(state.input) if with_input else None,
        state.family.parent.run if state.family.parent else None,
        state.work_id,
        state.origin.created_at,
        state.subject and payloads.decode(state.subject),
        state.erased_at,
        state.family.fork_of,
        state.family.superseded_by,
    )


def _step(run_id: str, step: Step) -> Row:
    node, path, visit, _ = step.id
    how_far = (status.step_status(step), step.runs, step.degraded, jsonb(step.output), jsonb(step.error))
    return (run_id, shown(node), path, visit, *how_far)


def _attempt(run_id: str, attempt: Attempt) -> Row:
    return (
        run_id,
        attempt.seq,
        *attempt.step_id,
        attempt.number,
        attempt.kind,
        attempt.worker,
        attempt.cause,
        attempt.started_at,
        _lease_until(attempt, 0),
        attempt.ended_at,
        attempt.outcome,
        attempt.late_outcome,
        jsonb(attempt.error),
        attempt.session and attempt.session.id,
    )


def _lease_until(attempt: Attempt, since: int) -> int:
    return max(attempt.started_at, since) + attempt.lease_ms * 1000


def _delivery(state: RunState, step: Step) -> Row:
    assert step.delivery.message
    named = (
        state.id,
        int(step.id.path),
        status.delivery_id(state.id, step.id),
        step.delivery.message.topic,
        step.id.node,
    )
    how_far = (status.delivery_state(step), step.runs, jsonb(step.error))
    return (*named, *how_far, idempotency_key(state, step), step.delivery.emitted_at)


def _queued(state: RunState, step: Step, now: int) -> Row:
    place = (state.id, *step.id, step.policy.queue, handler(step.policy, step.id.role), state.origin.priority, None)
    if step.attempt:
        attempt = state.attempts[step.attempt]
        return (*place, attempt.kind, attempt.seq, _lease_until(attempt, now))
    work = step.work
    assert work
    if step.awaits_permit:
        return (*place, "limited", None, None)
    due = work.due
    if work.kind == "reconcile":
        last = state.attempts[step.last_run]
        if last.ended_at and step.retries.calls_out:
            # Its thread may still be in the call. Heartbeats keep the reconciler away from here on.
            due = max(due, _lease_until(last, max(last.ended_at, now)))
    return (*place, "kept" if work.kept_by else work.kind, None, due)


def jsonb(payload: bytes | None) -> str | None:
    """A payload in its JSON form, as jsonb can hold it: NUL as U+FFFD, and an integer beyond `numeric` as a string."""
    if payload is None:
        return None
    text = payloads.masked(payload).decode()
    if "\\u0000" in text:
        text = _ESCAPE.sub(lambda found: "\ufffd" if found[0] == "\\u0000" else found[0], text)
    if len(text) > _NUMERIC_DIGITS:
        text = _STRING_OR_LONG_INT.sub(lambda found: f'"{found[1]}"' if found[1] else found[0], text)
    return text


def _text(text: str | None) -> str | None:
    return text and text.replace("\0", "\ufffd")


# MERGED: Which steps and attempts need no row, because the queue or the log says all that there is to say of them.
#
# Most steps are queued, run once and succeed. The views `steps` and `attempts` read those from the queue row or from
# the event, and the rest from `step_states` and `attempt_states`, where a row always wins.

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
    if step.error or step.degraded or step.retries.asks or step.runs > 1 or step.control.body:
        return False
    if step.outcome is None:
        if step.attempt:
            return step.runs == 1
        is_fresh = not (step.runs or step.hold) and step.work is not None and step.work.kind == "run"
        return is_fresh and (step.active or step.awaits_permit)
    if step.outcome != "succeeded" or step.runs != 1 or not step.last_run or step.ended_seq > HORIZON or step.work:
        return False
    attempt, output = state.attempts[step.last_run], step.output or b""
    is_shown_as_stored = len(output) <= _LONGEST_OUTPUT and b"\\u0000" not in output and not payloads.is_typed(output)
    return attempt.ended_seq == step.ended_seq and is_shown_as_stored

"""The options of a start, and their checks."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import TypedDict

from ledgerwork.api import codecs
from ledgerwork.api.authoring.limits import check_priority
from ledgerwork.api.client.arguments import optional_name
from ledgerwork.api.client.maintenance import encode_subject
from ledgerwork.core.durations import Duration, is_bare, read_ms, to_ms
from ledgerwork.core.errors import InvalidValue
from ledgerwork.core.labels import Labels, encode_labels
from ledgerwork.core.names import check_name
from ledgerwork.core.size_limits import Limits
from ledgerwork.core.times import read_time
from ledgerwork.engine.operations.debounce import Terms
from ledgerwork.engine.operations.start import NewRun

At = datetime | timedelta | str


@dataclass(frozen=True)
class Debounce:
    """The run begins once `period` has passed with no other start under `key`, with the last of their inputs.

    With `max_wait`, it begins no later than that after the first of those starts.
    """

    key: str
    period: Duration
    max_wait: Duration | None = None

    def __post_init__(self) -> None:
        self.compile()

    def compile(self) -> Terms:
        max_wait_ms = None if self.max_wait is None else to_ms(self.max_wait, "max_wait")
        return Terms(check_name(self.key, "A debounce's key"), to_ms(self.period, "period"), max_wait_ms)


class _Shared(TypedDict, total=False):
    priority: int
    labels: Labels | None
    connection: object


class ManyOptions(_Shared, total=False):
    subject: str | Iterable[str | None] | None
    at: At | None


class SignalOptions(_Shared, total=False):
    payload: object
    key: str | None
    work: str | None
    subject: str | None


class StartOptions(_Shared, total=False):
    work: str | None
    subject: str | None
    at: At | None
    debounce: Debounce | None


def new_runs(
    inputs: Sequence[object],
    ids: Sequence[str | None],
    fresh_ids: Iterable[str],
    limits: Limits,
    *,
    work: str | None = None,
    subject: str | Iterable[str | None] | None = None,
    priority: int = 0,
    labels: Labels | None = None,
    at: At | None = None,
) -> list[NewRun]:
    """An id that is None is taken from `fresh_ids`."""
    if len(ids) != len(inputs):
        raise InvalidValue(f"There are {len(inputs):,} inputs and {len(ids):,} ids.")
    subjects = [subject] * len(inputs) if isinstance(subject, str) or not isinstance(subject, Iterable) else [*subject]
    if len(subjects) != len(inputs):
        raise InvalidValue(f"There are {len(inputs):,} inputs and {len(subjects):,} subjects.")
    check_priority(priority)
    work, fresh, encoded = optional_name(work, "A work item's id"), iter(fresh_ids), encode_labels(labels)
    not_before, delay_ms = _read_at(at)
    return [
        NewRun(
            next(fresh) if run_id is None else check_name(run_id, "A run's id"),
            codecs.ANY.encode(value, "input" if len(inputs) == 1 else f"inputs[{place}]", limits),
            run_id is not None,
            work,
            subject=None if whose is None else encode_subject(whose),
            priority=priority,
            place=place,
            labels=encoded,
            not_before=not_before,
            delay_ms=delay_ms,
        )
        for place, (value, run_id, whose) in enumerate(zip(inputs, ids, subjects, strict=True))
    ]


def _read_at(at: At | None) -> tuple[int, int]:
    """An instant, or a delay that the database's clock is to measure. A bare number could be either."""
    if at is None:
        return 0, 0
    if isinstance(at, timedelta) or (isinstance(at, str) and not is_bare(at) and read_ms(at, "at") is not None):
        return 0, to_ms(max(at, timedelta()) if isinstance(at, timedelta) else at, "at", allow_zero=True)
    if isinstance(at, datetime) and at.utcoffset() is None:
        raise InvalidValue("at is a datetime with no time zone. Give it one, as datetime.now(UTC) does.")
    return read_time(at, "at", "UTC"), 0

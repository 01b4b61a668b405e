"""What only the log can tell about a run's steps and effects: their exact values, and their order.

The tables hold values as `jsonb`, which respells NUL and some numbers, and sorts the keys of an object. So a row says
which value is current, and the latest event that recorded that value says how it is spelled. An erased value is in
neither. Events are not verified, so a forged event's fields may be anything.

The log has no index by step. A whole list is read with one pass over the run's events, but a page would cost just as
much. So a page goes to the log only for the values that `jsonb` may have changed by more than the order of their keys.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from typing import Any, TypeVar

import msgspec
from sqlalchemy import any_, case, cast, func, select

from ledgerwork.core import payloads
from ledgerwork.core.errors import PayloadError
from ledgerwork.core.events import control, forks, functions, runs
from ledgerwork.core.events.streams import RUN
from ledgerwork.core.graphs.nodes import MAP_SUFFIX, shown
from ledgerwork.projections.read import sql
from ledgerwork.projections.read.rows import OfStep
from ledgerwork.projections.read.sql import RUN_ID, param
from ledgerwork.projections.write.values import jsonb
from ledgerwork.store.connections.session import Session
from ledgerwork.store.schema import tables
from ledgerwork.store.schema.tables import TEXT, TEXTS

S = TypeVar("S", bound=OfStep)
Place = tuple[str, str, int]  # a step's node, path and visit
WHOLE_RUN: Place = ("", "", 1)

# The events whose payload can become the value of each field.
_SOURCES = {
    "input": (runs.RunStarted,),
    "output": (runs.StepSucceeded, control.InnerRecorded, forks.StepInherited, runs.EffectCorrected, runs.RunSucceeded),
    "error": (runs.AttemptEnded, runs.StepFallingBack, runs.StepFailed, control.InnerFailed, forks.StepInherited),
    "receipt": (runs.EffectConfirmed, runs.EffectCorrected, forks.EffectInherited),
    "undo_receipt": (runs.EffectCompensated,),
}
_TYPES = {field: [fact.type for fact in facts] for field, facts in _SOURCES.items()}
# A durable function's calls and visits are listed in the order in which it made them, whenever they were attempted.
_CALLS = (control.InnerQueued.type, functions.FunctionContinued.type)
_UNREADABLE = (ValueError, TypeError, msgspec.DecodeError, PayloadError)  # what a forged event can raise


class StepLog:
    """A run's events by step. Each is given as its type, its parsed data and its payload's text, oldest first."""

    def __init__(self, events: Iterable[tuple[str, Any, bytes | str | None]]) -> None:
        self._payloads: defaultdict[Place, list[tuple[str, bytes | str]]] = defaultdict(list)
        named: dict[Place, int] = {}
        attempted: dict[Place, int] = {}
        for position, (event_type, data, payload) in enumerate(events):
            if (place := step_of(data)) is None:
                continue
            if payload is not None:
                self._payloads[place].append((event_type, payload))
            if not event_type.startswith("run."):  # a fork or a retry may name a node that the run has not come to
                begins = event_type == runs.AttemptStarted.type or (event_type in _CALLS and not place[1])
                (attempted if begins else named).setdefault(place, position)
        self._positions = named | attempted

    def value(self, place: Place, field: str, projected: Any) -> Any:
        """The exact value, with its secrets masked, of which `projected` is a table's copy."""
        for event_type, payload in reversed(self._payloads.get(place, ()) if projected is not None else ()):
            if event_type in _TYPES[field]:
                with suppress(*_UNREADABLE):
                    value = payloads.decode(payload)
                    if event_type == forks.EffectInherited.type:
                        value = dict(value).get("receipt")
                    if value == projected or _as_jsonb(value) == _as_jsonb(projected):
                        return value
        return projected

    def exact(self, row: S) -> S:
        values = {field: self.value(_place(row), field, value) for field, value in values_of(row).items()}
        return replace(row, **values) if values else row

    def listed(self, rows: Iterable[S]) -> list[S]:
        """The exact rows, in the order of each step's first attempt, or of its first event if it has had no attempt.

        Steps that no event names, such as queued and skipped ones, come last by name, with `pay_2` before `pay_10`.
        """

        def rank(row: S) -> tuple[Any, ...]:
            if (position := self._positions.get(_place(row))) is not None:
                return 0, position
            return 1, *(re.sub(r"\d+", lambda n: n[0].zfill(10), part) for part in (row.node, row.path)), row.visit

        return sorted(map(self.exact, rows), key=rank)


def step_of(data: Any) -> Place | None:
    """The step that an event's data names, or `WHOLE_RUN`. It is None for a helper, such as a compensation."""
    if not isinstance(data, dict) or data.get("role", "step") != "step" or type(data.get("visit", 1)) is not int:
        return None
    return shown(str(data.get("node") or "")), str(data.get("path", "")), data.get("visit", 1)


def _place(row: OfStep) -> Place:
    return row.node, row.path, row.visit


def values_of(row: OfStep) -> dict[str, Any]:
    """The values that a step or an effect has, by field."""
    return {field: value for field, value in vars(row).items() if field in _TYPES and value is not None}


def _as_jsonb(value: Any) -> Any:
    """A form in which two values are equal if a table would hold the same for both."""
    return json.loads(jsonb(payloads.dump(value)) or "null", parse_float=Decimal, parse_int=Decimal)


# What `jsonb` makes of NUL, of -0.0, of an integer that is too long for it, and of a float from 1e16 up.
_RESPELLED = re.compile(r'\ufffd|(?:^|[ :,\[])(?:0\.0(?!\d)|"-?\d{1000}|-?(\d{17,}))')


def may_be_respelled(text: str) -> bool:
    """Whether JSON from a table may stand for another value. Most long ids have more digits than any float."""
    found = (match[1] for match in _RESPELLED.finditer(text))
    return any(digits is None or Decimal(repr(float(digits))) == Decimal(digits) for digits in found)


_event = tables.events.c
_HAS_VALUE = _event.type == any_(param("types", TEXTS))
_EVENTS = select(_event.type, cast(_event.data, TEXT).label("data"))
_EVENTS = _EVENTS.add_columns(case((_HAS_VALUE, cast(_event.payload, TEXT))).label("payload"))
_EVENTS = _EVENTS.where(_event.stream == RUN + RUN_ID).order_by(_event.seq)
_OF_STEPS = _EVENTS.where(
    _HAS_VALUE,
    _event.data["node"].astext == any_(param("nodes", TEXTS)),
    func.coalesce(_event.data["path"].astext, "") == any_(param("paths", TEXTS)),
)


def _read(session: Session, run_id: str, rows: Sequence[OfStep], *, only_theirs: bool) -> StepLog:
    """The log, with the payloads that these rows need."""
    if not rows:
        return StepLog(())
    fields = {field for row in rows for field in values_of(row)}
    given = {"run_id": run_id, "types": [event_type for field in fields for event_type in _TYPES[field]]}
    if only_theirs:
        given["nodes"] = list({row.node + suffix for row in rows for suffix in ("", MAP_SUFFIX)})
        given["paths"] = list({row.path for row in rows})
    found = sql.named(session, _OF_STEPS if only_theirs else _EVENTS, **given)
    return StepLog((event["type"], _parsed(event["data"]), event["payload"]) for event in found)


def _parsed(data: str) -> Any:
    with suppress(*_UNREADABLE):
        return payloads.decode(data)
    return None


def whole(session: Session, run_id: str, rows: list[S]) -> list[S]:
    """All of a run's steps or effects, exact and in order."""
    return _read(session, run_id, rows, only_theirs=False).listed(rows)


def part(session: Session, run_id: str, rows: list[S]) -> list[S]:
    """Some of a run's steps or effects, with their exact values."""
    doubted = [row for row in rows if may_be_respelled(payloads.dump(values_of(row)).decode())]
    return list(map(_read(session, run_id, doubted, only_theirs=True).exact, rows))

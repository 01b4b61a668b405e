"""What a client reads, from the very rows that production would have written."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import fields
from datetime import datetime
from typing import Any

from ledgerwork.core import payloads
from ledgerwork.core.durations import to_datetime
from ledgerwork.core.events.streams import GRAPH, RUN, WORKFLOW
from ledgerwork.core.filters import Chosen
from ledgerwork.core.graphs.model import Graph
from ledgerwork.projections.read import fleet, queries
from ledgerwork.projections.read.queries import V
from ledgerwork.projections.read.schedules import ScheduleInfo, SlotInfo
from ledgerwork.projections.write.rows import Rows
from ledgerwork.store import bulk, log
from ledgerwork.store.schema.rows import AttemptRow, DeliveryRow, EffectRow, InboxRow, Row, RunRow, StepRow
from ledgerwork.testing import schedules
from ledgerwork.testing.memory import Memory

Named = dict[str, Any]


class MemoryReads:
    def __init__(self, memory: Memory) -> None:
        self._memory = memory

    def exists(self, run_id: str) -> bool:
        return RUN + run_id in self._memory.streams

    def run(self, run_id: str) -> queries.RunInfo | None:
        return next(iter(_views(queries.RunInfo, self._rows(RunRow, [run_id]))), None)

    def runs(self, limit: int | None, since: datetime | None = None, **equal: Chosen) -> list[queries.RunInfo]:
        rows = reversed(self._rows(RunRow, [state.id for state in self._memory.runs()]))
        recent = (row for row in rows if since is None or row["created_at"] >= since)
        found = (row for row in recent if all(among is None or row[name] in among for name, among in equal.items()))
        return _views(queries.RunInfo, found)[:limit]

    def workflow_names(self) -> list[str]:
        return [stream.removeprefix(WORKFLOW) for stream in self._memory.streams if stream.startswith(WORKFLOW)]

    def values_in_use(self, column: str) -> list[str]:
        return [run[column] for run in self.runs(None) if run[column] is not None]

    def graphs(self) -> list[Graph]:
        return [found.state for stream, found in self._memory.streams.items() if stream.startswith(GRAPH)]

    def steps(self, run_id: str) -> list[queries.StepInfo]:
        return _views(queries.StepInfo, self._in_order_of_starting(StepRow, run_id))

    def effects(self, run_id: str) -> list[queries.EffectInfo]:
        return _views(queries.EffectInfo, self._in_order_of_starting(EffectRow, run_id))

    def attempts(self, run_id: str) -> list[queries.AttemptInfo]:
        return _views(queries.AttemptInfo, sorted(self._rows(AttemptRow, [run_id]), key=lambda row: row["seq"]))

    def deliveries(self, run_id: str) -> list[queries.DeliveryInfo]:
        rows = self._rows(DeliveryRow, [run_id])
        return _views(queries.DeliveryInfo, sorted(rows, key=lambda row: row["number"]))

    def inbox(self) -> list[queries.InboxItem]:
        rows = self._rows(InboxRow, [state.id for state in self._memory.runs()])
        rows.sort(key=lambda row: (row["since"], row["run_id"], row["node"]))
        return _views(queries.InboxItem, (row | {"node": row["node"] or None} for row in rows))

    def queues(self) -> list[fleet.QueueInfo]:
        """The harness has no queues to measure, and no workers to list."""
        return []

    def workers(self) -> list[fleet.WorkerInfo]:
        return []

    def history(self, stream: str) -> list[queries.EventInfo]:
        rows = (_named(log.COLUMNS, record) for record in self._memory.records.get(stream, ()))
        return _views(queries.EventInfo, (row | {"hash": row["hash"].hex(), "erased": False} for row in rows))

    def endings(self, run_ids: Collection[str]) -> Sequence[Sequence[Any]]:
        results = {run_id: state.result for run_id in run_ids if (state := self._memory.state(RUN + run_id))}
        ended = (info for run_id in run_ids if (info := self.run(run_id)) and info.finished_at)
        return [
            (
                info.id,
                info.status,
                info.reason,
                info.failed_node,
                _text(results[info.id].error),
                _text(results[info.id].output),
            )
            for info in ended
        ]

    def schedules(self) -> list[ScheduleInfo]:
        return schedules.schedules(self._memory)

    def slots(self, name: str, limit: int | None) -> list[SlotInfo]:
        return schedules.slots(self._memory, name, limit)

    def missed(self, name: str) -> dict[str, list[datetime]]:
        return {name: schedules.missed(self._memory, name)}

    def _rows(self, row_type: type[Row], run_ids: Iterable[str]) -> list[Named]:
        rows = Rows(plain_too=True)
        for run_id in run_ids:
            if found := self._memory.streams.get(RUN + run_id):
                rows.add_whole(found.state, found.head)
        return [_named(bulk.columns_of(row_type), row) for row in rows.written[row_type]]

    def _in_order_of_starting(self, row_type: type[Row], run_id: str) -> list[Named]:
        first: dict[tuple[str, str, int], int] = {}
        for place, attempt in enumerate(self.attempts(run_id)):
            if attempt.role == "step":
                first.setdefault((attempt.node, attempt.path, attempt.visit), place)

        def order(row: Named) -> tuple[float, tuple[str, str, int]]:
            key = (row["node"], row["path"], row["visit"])
            return first.get(key, float("inf")), key

        return sorted(self._rows(row_type, [run_id]), key=order)


def _named(columns: Sequence[bulk.Column], row: object) -> Named:
    named = {column.name: getattr(row, column.name) for column in columns}
    for column in columns:
        if (value := named[column.name]) is not None and column.type in ("timestamptz", "json", "jsonb"):
            named[column.name] = to_datetime(value) if column.type == "timestamptz" else payloads.decode(value)
    return named


def _views(view: type[V], rows: Iterable[Named]) -> list[V]:
    return [view(*(row.get(field.name) for field in fields(view))) for row in rows]


def _text(payload: bytes | None) -> str | None:
    return None if payload is None else payload.decode()

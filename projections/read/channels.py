"""What channels have sent and received for a run."""

from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import func, select

from ledgerwork.projections.read import sql
from ledgerwork.projections.read.rows import View
from ledgerwork.projections.read.sql import RUN_ID, param
from ledgerwork.store.connections.session import Session
from ledgerwork.store.schema import views
from ledgerwork.store.schema.tables import INTEGER


@dataclass(frozen=True)
class ChannelFact(View):
    """A row of `channel_facts`. The decision and the acknowledgement of one click have the same `record_id`."""

    channel: str
    fact: str
    node: str | None
    path: str | None
    visit: int | None
    state: str
    actor: str | None
    detail: str | None
    since: datetime
    at: datetime
    took_ms: int | None
    repeats: int
    conversation: str | None
    ts: str | None
    delivery_id: str | None
    record_id: str


_fact = views.channel_facts.c
_RANK = (
    func.row_number()
    .over(partition_by=(_fact.channel, _fact.fact), order_by=(_fact.since.desc(), _fact.number.desc()))
    .label("rank")
)
_RANKED = select(views.channel_facts, _RANK).where((_fact.run_id == RUN_ID) | (_fact.record_id == RUN_ID)).subquery()
_FACTS = select(*sql.columns(ChannelFact, _RANKED)).order_by(*_RANKED.c["since", "number", "fact"])
_FACTS = _FACTS.where(_RANKED.c.rank <= func.coalesce(param("each", INTEGER), _RANKED.c.rank))


def facts(session: Session, run_id: str, each: int | None = None) -> list[ChannelFact]:
    """Oldest first. `each` keeps only the newest few of each kind of fact, so that progress hides no decision.

    Indexes: channel_rows_about, and the primary key.
    """
    return sql.fetch(session, ChannelFact, _FACTS, run_id=run_id, each=each)

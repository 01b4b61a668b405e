"""Finding tokens. They are read from the log itself, so no rebuild can lose a revocation."""

from ledgerwork.core.events.streams import QUARANTINE, TOKEN
from ledgerwork.core.events.tokens import Token
from ledgerwork.projections.loader import Loader
from ledgerwork.store.connections.session import Session


def ids(session: Session, after: str, limit: int | None) -> list[str]:
    """In order of id. Index: the log's primary key."""
    rows = session.execute(
        "SELECT stream FROM {s}.events WHERE stream > %(after)s AND stream < %(end)s AND seq = 1"
        " ORDER BY stream LIMIT %(limit)s",
        after=TOKEN + after,
        end=TOKEN + "~",
        limit=limit,
    )
    return [stream.removeprefix(TOKEN) for (stream,) in rows]


def load(loader: Loader, token_ids: list[str]) -> dict[str, tuple[Token, bool]]:
    """Each of these that exists, and whether its stream can be believed to its end."""
    found = loader.load([prefix + id for id in token_ids for prefix in (TOKEN, QUARANTINE + TOKEN)])
    return {
        id: (own.state, not (own.error or found[QUARANTINE + TOKEN + id].head.seq))
        for id in token_ids
        if (own := found[TOKEN + id]).state
    }

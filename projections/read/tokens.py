"""Finding tokens. They are read from the log itself, so no rebuild can lose a revocation."""

from ledgerwork.core.events.streams import QUARANTINE, TOKEN
from ledgerwork.core.events.tokens import Token
from ledgerwork.projections.loader import Loader
from ledgerwork.projections.read import raw
from ledgerwork.store.connections.session import Session


def ids(session: Session, after: str, limit: int | None) -> list[str]:
    """The ids that come after `after`, in order."""
    return [stream.removeprefix(TOKEN) for stream in raw.streams(session, TOKEN, after, limit)]


def load(loader: Loader, token_ids: list[str]) -> dict[str, tuple[Token, bool]]:
    """Each of these tokens that exists, and whether its whole stream verifies and is not quarantined."""
    found = loader.load([prefix + id for id in token_ids for prefix in (TOKEN, QUARANTINE + TOKEN)])
    return {
        id: (own.state, not (own.error or found[QUARANTINE + TOKEN + id].head.seq))
        for id in token_ids
        if (own := found[TOKEN + id]).state
    }

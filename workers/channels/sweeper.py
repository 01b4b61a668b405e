"""Closes chat cards that may still show buttons and that nothing is working on.

A run that ends closes its own cards. That leaves cards whose close was given up, whose post is in doubt, or whose run
is quarantined. Any worker may sweep, since each card is decided once, under its run's lock.
"""

import logging
from functools import partial

from ledgerwork.api.authoring.channels import Chat
from ledgerwork.core.errors import NotFound, StreamError
from ledgerwork.core.runs import commands
from ledgerwork.engine.engine import Engine
from ledgerwork.engine.operations import inbound
from ledgerwork.engine.transaction import Transaction
from ledgerwork.projections.read import raw
from ledgerwork.workers.channels import subscribers

log = logging.getLogger("ledgerwork.worker")

PAUSE_SECONDS = 60.0
# Slack allows about 50 updates a minute.
_CARDS_A_SWEEP = 25


def sweep(engine: Engine, name: str, chat: Chat) -> None:
    def close(tx: Transaction, card: raw.Orphan) -> None:
        if card.quarantined:
            audience = subscribers.audience(name, chat, card.conversation, root=card.record_id)
            inbound.adopt(tx, audience, subscribers.required(card.ts, "the card's id"))
        else:
            tx.open([card.record_id])
            tx.apply(card.record_id, commands.Sweep(card.number))

    pause_ms = round(PAUSE_SECONDS * 1000)
    for card in engine.read(partial(raw.orphans, channel=name, pause_ms=pause_ms, limit=_CARDS_A_SWEEP)):
        try:
            engine.transact(partial(close, card=card))
        except (StreamError, NotFound) as error:
            log.warning("A card of run %r was not swept. %s", card.record_id, error)

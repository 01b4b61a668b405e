"""Making a Postgres role, and putting on record whom it proves or vouches for."""

from ledgerwork.core.events.proofs import DatabaseRoleSet
from ledgerwork.core.events.streams import DATABASE_ROLES
from ledgerwork.engine.transaction import Transaction
from ledgerwork.store.schema import roles


def provide(tx: Transaction, terms: DatabaseRoleSet, *, read_only: bool = False) -> bool:
    """Leave the role with exactly these terms and rights, and say whether it is new."""
    tx.ledger.hold_authority()
    tx.ledger.prover.prove(DATABASE_ROLES)
    created = roles.provide(tx.session, terms.role, read_only=read_only)
    before = (tx.lock(DATABASE_ROLES).state or {}).get(terms.role)
    if terms != before and (before or not read_only):
        tx.record(DATABASE_ROLES, terms)
    return created

"""Making a checkpoint, and finding the heads that an earlier one stands for."""

import os
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from functools import partial
from itertools import groupby

import msgspec
from msgspec.structs import replace

from ledgerwork.core.checkpoints import proof
from ledgerwork.core.checkpoints.leaves import FOR_GOOD, Leaf, kind_of, salt_of, workflow_in
from ledgerwork.core.checkpoints.merkle import Frontier
from ledgerwork.core.checkpoints.proof import BadProof, Entry
from ledgerwork.core.checkpoints.statement import Checkpoint
from ledgerwork.core.errors import DatabaseUnavailable, Refused, StreamError
from ledgerwork.core.events import chain
from ledgerwork.core.events.chain import Head
from ledgerwork.core.events.model import ImpossibleEvent
from ledgerwork.core.governance.canonical import BadJson, parse
from ledgerwork.core.governance.schema import BadObject, check_shape
from ledgerwork.core.governance.signatures import Signer
from ledgerwork.core.governance.sources import fold_source
from ledgerwork.engine.engine import Engine
from ledgerwork.projections.verify.coverage import Coverage
from ledgerwork.projections.verify.scan import batched
from ledgerwork.store import installation, log
from ledgerwork.store.checkpoints import changes, tree
from ledgerwork.store.connections.database import Bounds, Database
from ledgerwork.store.connections.session import Contended, Session

_SECRET_BYTES = 32
_LEAVES_A_WRITE = 5000
# The first checkpoint sorts every stream in one statement, and a second may have to wait for all of it.
_LONGEST_SECONDS = 6 * 3600
_BEGIN = """BEGIN ISOLATION LEVEL REPEATABLE READ; SET LOCAL statement_timeout = 0;
    SET LOCAL idle_in_transaction_session_timeout = '60s';
    SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') IN ('off', 'local')
"""


def checkpoint(engine: Engine, signer: Signer, backdated: list[str] | None = None) -> Checkpoint:
    """Add the heads that have changed to the tree, and sign it. It is safe while workers run, and holds none up.

    The checkpoint has committed when this returns. If the answer to that commit is lost, another one is made.
    The streams that it counts as `backdated` are added to that list.
    """
    engine.read(_require_rights)
    with closing(Database(engine.database.address, 1, Bounds(_LONGEST_SECONDS))) as database:

        def attempt() -> Checkpoint:
            with database.session() as session:
                changes.summarize(session)
                complete_until = changes.complete_until(session)
                session.execute(_BEGIN)
                made, found = _extend(session, signer, complete_until)
                session.commit()
                if backdated is not None:
                    backdated.extend(found)
                return made

        def patience(error: DatabaseUnavailable, seconds: float) -> bool:
            return seconds < _LONGEST_SECONDS if isinstance(error, Contended) else database.patience(error, seconds)

        try:
            return database.persist(attempt, patience)
        except BadProof as error:
            raise Refused(
                f"Nothing was signed, since the stored checkpoints have been changed: {error}. "
                "Restore the tables `checkpoints` and `checkpoint_leaves` from a backup."
            ) from None


def _require_rights(session: Session) -> None:
    if session.execute("SELECT pg_is_in_recovery()")[0][0]:
        raise Refused("This server is a standby, and a checkpoint must be stored. Connect to the primary.")
    if not tree.may_write(session):
        raise Refused(
            "This database role may not make checkpoints. Use the tables' owner, or a role from `db-role --read-only` "
            "that has been granted INSERT on the tables `checkpoints` and `checkpoint_leaves`."
        )


def _extend(session: Session, signer: Signer, complete_until: int) -> tuple[Checkpoint, list[str]]:
    now, cursor = log.now(session), changes.cursor(session)
    last, secret, since = tree.last(session) or (None, os.urandom(_SECRET_BYTES), None)
    frontier = Frontier()
    for subtree in tree.subtrees_of(session, secret, 0, tree.size(session)):
        frontier.add(*subtree)
    if (frontier.size, frontier.root().hex()) != (last.size, last.root) if last else frontier.size:
        raise BadProof("the tree is not the one that the last of them signed")
    horizon, backdated = last.horizon if last else 0, list[str]()
    leaves = _leaves(session, secret, changes.heads(session, since, cursor, horizon), backdated)
    for batch in batched(leaves, _LEAVES_A_WRITE):
        first = frontier.size
        tree.add_leaves(session, first, [(leaf, frontier.add(0, leaf.digest())) for leaf in batch])
    made = Checkpoint.after(last, frontier, now, max(complete_until, horizon), installation.read(session))
    signed = replace(made, backdated=len(backdated)).signed(signer)
    tree.add_checkpoint(session, signed, secret, cursor)
    return signed, backdated


def _leaves(session: Session, secret: bytes, heads: Iterable[changes.Changed], backdated: list[str]) -> Iterator[Leaf]:
    for _, of_kind in groupby(heads, lambda changed: kind_of(changed.stream)):
        revocations = []
        for stream, seq, hash_, started, start, may_revoke, is_backdated in of_kind:
            if is_backdated:
                backdated.append(stream)
            leaf = Leaf(stream, seq, hash_, started, workflow_in(start), salt_of(secret, stream))
            if may_revoke and _is_revocation(session, stream):
                revocations.append(leaf._replace(started=FOR_GOOD))
            else:
                yield leaf
        yield from revocations


def _is_revocation(session: Session, stream: str) -> bool:
    with suppress(BadJson, BadObject, StreamError, ImpossibleEvent, msgspec.DecodeError):
        for event in chain.verify(log.read(session, {stream: 0}, most=1)[stream], Head()):
            return check_shape(parse(fold_source(None, event).data)).type == "REVOCATION"
    return False


def heads_of(
    engine: Engine, given: Sequence[Checkpoint], coverage: Coverage | None = None
) -> Iterator[tuple[str, Head]]:
    """Each head that the checkpoints commit to, oldest first. Act on none before the end: it may raise `BadProof`.

    The tree keeps the heads of a stream that was damaged. Those from before its quarantine last changed are left out,
    since that loss is on record, and would otherwise fail every audit for good.
    """
    latest = max(given, key=lambda checkpoint: checkpoint.number)
    quarantines = engine.read(partial(tree.quarantines, end=latest.size))
    stored = list(_checkpoints(engine, latest.number))
    _require_among(engine, given, stored)
    starts = [0, *(checkpoint.size for checkpoint in stored)]
    current_from = {stream: starts[bisect_right(starts, position) - 1] for stream, position in quarantines.items()}
    entries = proof.checked(_entries(engine, stored))
    leaves = (entry for entry in (coverage.noting(entries) if coverage else entries) if isinstance(entry, Leaf))
    for position, leaf in enumerate(leaves):
        if position >= current_from.get(leaf.stream, 0):
            yield leaf.stream, leaf.head


def _checkpoints(engine: Engine, until: int) -> Iterator[Checkpoint]:
    after = 0
    while found := engine.read(partial(tree.checkpoints, after=after, until=until)):
        yield from found
        after += len(found)


def _require_among(engine: Engine, given: Sequence[Checkpoint], stored: Sequence[Checkpoint]) -> None:
    known = set(stored)
    if not (unknown := next((checkpoint for checkpoint in given if checkpoint not in known), None)):
        return
    if unknown.installation not in {engine.read(installation.read), *(each.installation for each in stored)}:
        raise BadProof(f"checkpoint {unknown.number} is of another installation, {unknown.installation}")
    what = "another checkpoint with that number" if unknown.number <= len(stored) else "no checkpoint with that number"
    raise BadProof(
        f"checkpoint {unknown.number} was made at {unknown.at}, and the database has {what}. "
        "It was restored from an earlier backup, or its history was replaced"
    )


def _entries(engine: Engine, stored: Sequence[Checkpoint]) -> Iterator[Entry]:
    last, position = engine.read(tree.last), 0
    for checkpoint in stored:
        while last and position < checkpoint.size:
            leaves = engine.read(partial(tree.leaves, secret=last.secret, start=position, end=checkpoint.size))
            position += len(leaves)
            yield from leaves
        yield checkpoint

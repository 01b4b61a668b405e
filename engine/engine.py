"""Running a transaction of the write path to its end: again if it was rolled back, and never twice."""

from collections.abc import Callable
from typing import TypeVar

from ledgerwork.core.errors import DatabaseUnavailable
from ledgerwork.core.events.chain import Record
from ledgerwork.core.limits import Limits
from ledgerwork.engine.transaction import Transaction
from ledgerwork.projections.loading import Cache, Loader
from ledgerwork.store import log, schema
from ledgerwork.store.borrowed import BorrowedSession
from ledgerwork.store.database import Database, Patience
from ledgerwork.store.sessions import ConnectionLost, Contended, Session

T = TypeVar("T")

_CLIENT_CACHE_BYTES = 16 * 1024 * 1024
# In a caller's transaction, a second try sees the run that got in the way of the first. A third would
# only help under an isolation level that it cannot help with.
_TRIES_IN_A_SAVEPOINT = 2


class Engine:
    """`wait` is how a client differs from a worker, which passes over whatever is locked."""

    def __init__(
        self,
        database: Database,
        actor: str,
        limits: Limits,
        *,
        wait: bool = True,
        lock_timeout_ms: int = 5000,
        idle_timeout_ms: int = 60_000,
        cache_bytes: int = _CLIENT_CACHE_BYTES,
    ) -> None:
        self.database, self.actor, self.limits = database, actor, limits
        self._wait = wait
        self._cache = Cache(cache_bytes)
        self._schema_checked = False
        # Every statement here goes by key, which the planner cannot tell from the statistics of a table
        # that was empty a moment ago. The idle timeout frees the locks of a frozen process.
        self._begin = (
            "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL enable_seqscan = off; SET LOCAL enable_hashjoin = off;"
            " SET LOCAL enable_mergejoin = off; SET LOCAL enable_bitmapscan = off; SET LOCAL jit = off;"
            f" SET LOCAL lock_timeout = {lock_timeout_ms};"
            f" SET LOCAL idle_in_transaction_session_timeout = {idle_timeout_ms};"
        )

    def read(self, query: Callable[[Session], T], *, snapshot: bool = False) -> T:
        return self.database.read(lambda session: query(self._checked(session)), snapshot=snapshot)

    def loader(self, session: Session) -> Loader:
        return Loader(session, self._cache)

    def transact(self, work: Callable[[Transaction], T], patience: Patience | None = None) -> T:
        """Run `work` and commit what it staged. `work` may be called again, so it must do nothing else."""
        return self.database.persist(lambda: self._once(work, patience), patience)

    def transact_within(self, session: BorrowedSession, work: Callable[[Transaction], T]) -> T:
        """Run `work` in a savepoint of the caller's transaction, to commit or roll back with that."""
        tries = _TRIES_IN_A_SAVEPOINT
        while True:
            try:
                with session.savepoint():
                    tx = Transaction(self._checked(session), self._cache, self.actor, self.limits, wait=True)
                    result = work(tx)
                    tx.flush()
                return result
            except Contended:
                if not (tries := tries - 1):
                    raise

    def _once(self, work: Callable[[Transaction], T], patience: Patience | None) -> T:
        committing = False
        try:
            with self.database.session() as session:
                self._checked(session)
                tx = Transaction(session, self._cache, self.actor, self.limits, wait=self._wait, begin=self._begin)
                try:
                    result = work(tx)
                    tx.flush()
                except Contended:
                    tx.failed()  # the log may hold an event that the run's row does not know of
                    raise
                committing = True
                session.execute("COMMIT")
        except ConnectionLost:
            if not (committing and tx.witness and self._has_landed(tx.witness, patience)):
                raise
        tx.committed()
        return result

    def _has_landed(self, witness: Record, patience: Patience | None) -> bool:
        """The answer to COMMIT was lost. Look it up rather than guess."""

        def look() -> bool:
            with self.database.session() as session:
                session.execute(self._begin)
                return log.has_landed(session, witness)

        def patient(error: DatabaseUnavailable, seconds: float) -> bool:
            lost = error if isinstance(error, ConnectionLost) else ConnectionLost(str(error))
            return (patience or self.database.patience)(lost, seconds)

        try:
            return self.database.persist(look, patient)
        except DatabaseUnavailable as error:
            raise DatabaseUnavailable(
                f"The answer to a commit was lost, so it is unknown whether {witness.stream} was written. "
                f"Look at it once the database is back. {error}"
            ) from None

    def _checked(self, session: Session) -> Session:
        if not self._schema_checked:
            schema.require_current(session)
            self._schema_checked = True
        return session

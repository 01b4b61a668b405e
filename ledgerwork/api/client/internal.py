"""What our own interfaces and tools need from a client beyond its public methods. Users must not rely on this."""

from collections.abc import Callable
from copy import copy
from typing import TypeVar

from ledgerwork.api.client.client import Client
from ledgerwork.api.client.runs import Run
from ledgerwork.core.events.runs import StepId
from ledgerwork.core.filters import Chosen, Wanted
from ledgerwork.core.runs import commands
from ledgerwork.engine.engine import Engine
from ledgerwork.projections.evidence import Survey
from ledgerwork.store.connections.session import Session

T = TypeVar("T")


def engine_of(client: Client) -> Engine:
    return client._engine


def untrusted(client: Client) -> Client:
    """A copy of the client that is not believed when it says in which role it acts. It needs no closing."""
    other = copy(client)
    other._trusted = False
    return other


def acting_as(client: Client, identity: str) -> Client:
    """An untrusted client for one of a server's callers. It signs nothing, since the key is the server's own."""
    other = untrusted(client)
    other.identity, other._engine, other._signer = identity, client._engine.acting_as(identity), None
    return other


def run_filters(client: Client, **wanted: Wanted) -> dict[str, Chosen]:
    """Check the filters that `Client.runs` takes, and give the values that they choose, by column."""
    return client._run_filters(**wanted)


def read_governance(client: Client, query: Callable[[Session, Survey], T]) -> T:
    return client._read_governance(query)


def resolve(run: Run, node: str, receipt: object, note: str | None, *, corrects: bool) -> None:
    """`Run.resolve`. Without `corrects`, it refuses to replace an earlier answer."""
    run._resolve(node, receipt, note, corrects=corrects)


def decide(run: Run, step: StepId, approved: bool, digest: str, note: str | None) -> None:
    """`Run.approve` or `Run.reject`, for the request of exactly this path and visit."""
    run._answer(commands.Answer(step.node, approved, digest, run._note(note), step.path, step.visit))

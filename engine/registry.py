"""Which graph a workflow's name means, and who subscribes to what. Both are read from the log itself."""

from collections.abc import Iterable, Sequence

from ledgerwork.core.errors import NotFound, suggest
from ledgerwork.core.events import catalog
from ledgerwork.core.events.streams import GRAPH, SUBSCRIPTIONS, WORKFLOW
from ledgerwork.core.graphs.model import Graph
from ledgerwork.core.runs.notifications.subscriptions import Subscriptions
from ledgerwork.engine.unit_of_work import UnitOfWork


def store_graphs(tx: UnitOfWork, graphs: Sequence[Graph]) -> Graph:
    """Store a graph and those that it calls, and give the first."""
    tx.store_graphs(graphs)
    return graphs[0]


def register_workflow(tx: UnitOfWork, graphs: Sequence[Graph], *, take_back: bool) -> bool:
    """Make the name mean the first graph, and say whether that is a change.

    A version that was registered before stays superseded unless `take_back` is set, so that an old
    worker which restarts does not undo a deployment.
    """
    graph = store_graphs(tx, graphs)
    versions = tx.lock(WORKFLOW + graph.name).state or ()
    if graph.digest in (versions[-1:] if take_back else versions):
        return False
    tx.record(WORKFLOW + graph.name, catalog.WorkflowRegistered(graph.digest), means=GRAPH + graph.digest)
    return True


def register_subscribers(tx: UnitOfWork, wanted: Iterable[catalog.Subscribed], *, take_back: bool) -> None:
    for subscription in wanted:
        known: Subscriptions = tx.lock(SUBSCRIPTIONS).state or Subscriptions()
        is_new = subscription not in (known.current.values() if take_back else known.ever)
        if is_new or (take_back and subscription.policy.step in known.disabled):
            tx.record(SUBSCRIPTIONS, subscription)


def unsubscribe(tx: UnitOfWork, name: str) -> None:
    known: Subscriptions = tx.lock(SUBSCRIPTIONS).state or Subscriptions()
    if name not in known.current:
        raise NotFound(f"There is no subscriber {name!r}.{suggest(name, known.current)}")
    tx.record(SUBSCRIPTIONS, catalog.Unsubscribed(name))


def disable_subscriber(tx: UnitOfWork, name: str) -> None:
    """It stays subscribed, so that each later message is on record and can be delivered again."""
    known: Subscriptions = tx.lock(SUBSCRIPTIONS).state or Subscriptions()
    if name in known.current and name not in known.disabled:
        tx.record(SUBSCRIPTIONS, catalog.SubscriberDisabled(name))


def current_graph(tx: UnitOfWork, name: str) -> Graph:
    if versions := tx.peek(WORKFLOW + name):
        return tx.graph(versions[-1])
    hint = suggest(name, tx.workflow_names())
    raise NotFound(
        f"There is no workflow {name!r}.{hint} A workflow is known once a worker of its app has started, "
        "or after `ledgerwork register MODULE:APP`."
    )

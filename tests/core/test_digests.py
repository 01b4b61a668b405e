from ledgerwork import Retry
from ledgerwork.core.graphs.model import Graph


def test_a_stored_graph_keeps_its_digest_when_a_default_was_read_from_elsewhere(app):
    step = app.step(name="s", retry=Retry(strategy=b"exponential".decode()))(lambda: None)
    graph = app.workflow(name="w")(lambda flow: flow.step(step)).graph
    assert Graph.decode(graph.encoded).digest == graph.digest

from ledgerwork import Retry
from ledgerwork.core import payloads
from ledgerwork.core.graphs.model import Graph


def test_a_stored_graph_keeps_its_digest_when_a_default_was_read_from_elsewhere(app):
    step = app.step(name="s", retry=Retry(strategy=b"exponential".decode()))(lambda: None)
    graph = app.workflow(name="w")(lambda flow: flow.step(step)).graph
    assert Graph.decode(graph.encoded).digest == graph.digest


def test_the_spelling_that_keys_are_derived_from_never_changes():
    """It is msgspec's, which does not promise one. Another would give an effect on record a second key."""
    value = {"é": [1e16, 1e22, 1e-7, 0.00001, -0.0, 1.0, 2**64], "b": "\x7f\u2028\x1f\n/😀", "B": None}
    spelled = '{"B":null,"b":"\x7f\u2028\\u001f\\n/😀","é":[1e16,1e22,1e-7,0.00001,-0.0,1.0,18446744073709551616]}'
    assert payloads.canonical(payloads.dump(value)) == spelled.encode()

"""The checker of the laws notices a history that misuses an edge."""

import pytest
from msgspec.structs import replace

from ledgerwork import NOT_DONE
from ledgerwork.core.events.chain import Head, verify
from ledgerwork.core.runs.laws import violations
from support.work_graphs import document, save


@pytest.fixture
def history(app, harness, tmp_path):
    """`b` leaves its effect unknown, a person settles that, and the work goes back to `a`. Twice."""
    app.step(lambda: 1, name="a")
    app.step(lambda ctx: 1 / (ctx.visit > 2), name="b", effect="idempotent")
    graph = app.load(save(tmp_path, document("a>b b<a"))).graph
    bench = harness(app)
    run = bench.client.start("team", None, id="r")
    for _ in range(2):
        bench.drain()
        run.resolve("b", NOT_DONE)
    run.result()
    return graph, list(verify(bench._memory.records["run/r"], Head()))


@pytest.mark.parametrize(
    ("left_out", "said"),
    [
        ("effect.not_done", "the revisit passes over an effect"),
        ("edge.revisit_began", "its run is not open"),
        ("edge.taken", "no edge has led there"),
    ],
)
def test_a_revisit_needs_its_edge_and_a_settled_effect(history, left_out, said):
    graph, events = history
    assert violations(graph, events) == []
    assert said in violations(graph, [event for event in events if event.data.type != left_out])[0]


def test_an_edge_past_its_breaker_is_a_breach(history):
    graph, events = history
    assert "a breaker should have tripped" in violations(replace(graph, max_backward=1), events)[0]

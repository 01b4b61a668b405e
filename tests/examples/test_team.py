"""With a real worker, real agent processes and real pytest, the team mends its own work and nobody retries."""

import runpy

from support.paths import EXAMPLES
from support.waiting import PATIENCE


def test_the_team_mends_failures_within_and_across_its_subgraphs_unaided(site):
    (site.folder / "bill").mkdir()
    site.spawn("team:app", env={"PYTHONPATH": str(EXAMPLES)})
    run = site.client.start("team", {"goal": "Split a bill", "project": "bill"})
    result = run.result(2 * PATIENCE)

    edges = "SELECT data->>'node', payload->>'reason', data->>'to' FROM events WHERE type = 'edge.taken' ORDER BY at"
    assert site.sql(edges) == [
        ("design", "input_underspecified", "requirements"),
        ("tests", "check_failed", "implement"),
        ("validator", "input_underspecified", "planner"),
    ]
    # Each of the last two rules is written only in answer to a note.
    assert result["planner"]["requirements"] == [
        "Split a bill evenly.",
        "The first people pay the odd cents.",
        "A bill for nobody is a ValueError.",
    ]
    assert result["coder"]["tests"]["status"] == "PASS"
    assert runpy.run_path(site.folder / "bill" / "bill.py")["split"](101, 2) == [51, 50]
    assert site.sql("SELECT count(*) FROM events WHERE type IN ('run.retried', 'run.blocked')") == [(0,)]
    assert site.client.inbox() == []

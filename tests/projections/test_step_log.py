from operator import itemgetter

import pytest

from ledgerwork.core import payloads
from ledgerwork.projections.read import details, step_log, steps
from ledgerwork.projections.read.steps import Focus
from support.waiting import PATIENCE

RESPELLED = ["a\0b", 1e16, [-1.5e18], {"n": -0.0}, 10**140_000]
KEPT = [{"id": 1234567890123456789}, "10000000000000000", 0.05, 0.30000000000000004]


@pytest.fixture
def paid(app, site):
    """Runs a map whose items have the given receipts."""
    pay = app.step(lambda item: item, name="pay", effect="once")
    app.workflow(lambda flow: flow.map(pay, over=flow.input), name="job")
    site.worker(app)
    return lambda receipts: site.client.start("job", receipts, id="r").result(PATIENCE)


def test_pages_and_reports_give_the_values_that_the_tables_respell(paid, api, site):
    paid(RESPELLED + KEPT)
    expected, http = payloads.dump(RESPELLED + KEPT), api().http
    report = site.engine.read(lambda session: details.report(session, "r"))
    assert [payloads.dump(report.input), payloads.dump(report.output)] == [expected] * 2
    for part, field in (("steps", "output"), ("effects", "receipt")):
        page = payloads.decode(http.get(f"/api/v1/runs/r/{part}").content)["items"]
        for rows in (page, report[part]):
            assert (
                payloads.dump([row[field] for row in sorted(rows, key=itemgetter("path")) if row["path"]]) == expected
            )


def test_a_page_of_ordinary_values_does_not_search_the_log(paid, site, monkeypatch):
    paid(KEPT)
    monkeypatch.delattr(step_log, "_OF_STEPS")
    page = site.engine.read(lambda session: steps.effects(run_id="r").page(session, None, 10))
    assert [effect.receipt for effect in page.items] == KEPT


def test_the_console_cuts_its_excerpts_from_the_exact_values(paid, site):
    paid(RESPELLED)
    effects = site.engine.read(lambda session: steps.preview_effects(session, Focus("r"), 0, 10))
    shown = site.engine.read(lambda session: steps.preview_steps(session, Focus("r"), [], None, 0, 10, 10))
    assert [effect.receipt.text[:12] for effect in effects] == [
        r'"a\u0000b"',
        "1e16",
        "[-1.5e18]",
        '{"n": -0.0}',
        "100000000000",
    ]
    assert (effects[-1].receipt.cut, effects[-1].receipt.length) == (True, 140_001)
    assert [step.output for step in shown if step.path] == [effect.receipt for effect in effects]

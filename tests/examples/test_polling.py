from datetime import timedelta

import pytest

from ledgerwork import RunFailed
from support.waiting import PATIENCE, until


def test_the_report_is_fetched_once_it_is_ready(site, client, serve):
    serve("polling")
    run = client.start("export", {"report": "sales"})
    until(lambda: any(step.node == "sleep" for step in run.steps()))
    (written := site.folder / "sales.csv").write_text("teapot,1999")
    written.rename(site.folder / "exports" / "sales.csv")
    assert run.result(PATIENCE) == "teapot,1999"


def test_polling_backs_off_and_withdraws_the_job_at_the_deadline(example, tmp_path):
    h = example("polling")
    run, began = h.client.start("export", {"report": "sales"}), h.now
    with pytest.raises(RunFailed, match="not_ready"):
        run.result()
    assert (h.now - began, len(h.calls("fetch"))) == (timedelta(hours=1), 21)
    assert list(tmp_path.glob("exports/*")) == []


def test_a_report_that_came_during_an_outage_is_fetched_after_the_deadline(example, tmp_path):
    h = example("polling")
    run = h.client.start("export", {"report": "sales"})
    h.drain()
    h.outage("2h")
    (tmp_path / "exports" / "sales.csv").write_text("teapot,1999")
    assert (run.result(), len(h.calls("fetch"))) == ("teapot,1999", 2)

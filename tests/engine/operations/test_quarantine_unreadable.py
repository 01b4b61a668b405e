"""Events that verify are whole evidence. If this release cannot read them, the fault is its own."""

from ledgerwork.core import replay
from ledgerwork.engine.operations.audit import audit
from ledgerwork.engine.operations.rebuild import rebuild
from support.waiting import PATIENCE


def test_a_run_that_evolve_fails_on_is_set_aside_until_a_release_can_read_it(site, client, app, monkeypatch):
    echo = app.step(lambda value: value, name="echo")
    job = app.workflow(lambda flow: flow.step(echo, value=flow.input), name="job")
    site.migrate()
    unlucky, other = client.start_many(job, ["unlucky", "other"], ids=["unlucky", "other"])
    evolve = replay.evolve

    def with_a_bug(state, event):
        return evolve(state, event) if state.id != "unlucky" else {}["secret value"]

    with monkeypatch.context() as patch:
        patch.setattr(replay, "evolve", with_a_bug)
        worker = site.worker(app)
        assert other.result(PATIENCE) == "other"
        [finding] = audit(site.engine).findings
        assert ("set aside" in finding.detail, "secret" in finding.detail) == (True, False)
        assert (rebuild(site.engine).quarantined, unlucky.attempts()) == ([], [])
        site.stop(worker)
    site.worker(app)
    assert (unlucky.result(PATIENCE), site.sql("SELECT count(*) FROM quarantines")) == ("unlucky", [(0,)])

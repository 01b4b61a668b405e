"""A bundle holds the runs that were asked for, all that is needed to judge them, and no other run's values."""

import pytest
from compatibility import archive, dumping
from msgspec.structs import replace

from ledgerwork.core.bundles import Selection
from ledgerwork.core.durations import from_datetime
from ledgerwork.engine.operations.audit import audit
from ledgerwork.engine.operations.bundle import bundle
from ledgerwork.engine.operations.checkpoints import checkpoint
from ledgerwork.store.bundles.folder import creating
from ledgerwork.store.connections.session import ConnectionLost
from support.apps.payouts import app
from support.bundles import SIGNER, Bundle, asking, paid, write
from support.waiting import PATIENCE, reaches


@pytest.fixture
def working(site):
    site.client.grant("fay", "finance")
    return site.worker(app)


def done(site, workflow, id, to, **options):
    run = site.client.start(workflow, {"to": to}, id=id, **options)
    run.wait(PATIENCE)
    return run


def child_of(site, run):
    return site.sql("SELECT id FROM runs WHERE parent_id = %s", run.id)[0][0]


def test_each_filter_keeps_its_runs_with_their_children_and_nothing_of_the_others(site, working):
    first = paid(site, "first", to="Ashgrove", subject="ash", labels={"region": "north"})
    second = paid(site, "second", to="Birchall", subject="birch", labels={"region": "south"})
    third = paid(site, "third", "refund", to="Cedarman", subject="ash")
    start = {run.id: from_datetime(run.info().created_at) for run in (first, second, third)}
    checkpoint(site.engine, SIGNER)  # its proof covers all three
    one, two = {"first", child_of(site, first)}, {"second", child_of(site, second)}
    others = {"first": ["Ashgrove", "north"], "second": ["Birchall", "south", "birch"], "third": ["Cedarman"]}
    for selection, expected in [
        ({}, {*one, *two, "third"}),
        ({"since": start["second"]}, {*two, "third"}),
        ({"until": start["first"] + 1}, one),  # its child began later
        ({"since": start["second"], "until": start["third"]}, two),
        ({"workflows": ("refund",)}, {"third"}),
        ({"subject": "ash"}, {*one, "third"}),
        ({"subject": "ash", "workflows": ("payout",)}, one),
        ({"subject": "nobody"}, set()),
    ]:
        written = write(site, **selection)
        assert written.runs() == expected, selection
        for run, values in others.items():
            assert {word in written.text() for word in (run, *values)} == {run in expected}, (selection, run)


def test_a_child_comes_without_its_parent(site, working):
    run = paid(site, "first", to="Ashgrove")
    written = write(site, workflows=("screening",))
    assert [(each.id, each.parent) for each in written.check().runs] == [(child_of(site, run), "first")]
    assert written.found() == set()
    assert "note on" not in written.text()


def test_a_fork_comes_without_the_run_that_it_was_forked_from(site, working):
    old = paid(site, "old")
    fork = old.fork("pay", repeat=True, id="fork")
    written = write(site, since=from_datetime(fork.info().created_at))
    assert written.runs() == {"fork"}
    assert "note on" not in written.text()
    assert write(site, until=from_datetime(fork.info().created_at)).runs() == {"old", child_of(site, old)}


def test_a_fork_brings_the_child_that_it_has_adopted(site, working):
    old = done(site, "closing", "old", "ACME")
    fork = old.fork("refuse", id="fork")
    assert write(site, since=from_datetime(fork.info().created_at)).runs() == {"fork", child_of(site, old)}


def test_an_approval_that_a_fork_inherits_is_traced_to_the_run_in_which_it_was_given(site, working):
    fork = paid(site, "old", "review").fork("look_up", id="fork")
    fork.result(PATIENCE)
    alone = write(site, since=from_datetime(fork.info().created_at)).check()
    assert [(each.outcome, each.inherited_from, each.problems) for each in alone.approvals] == [
        ("inherited", "old", ())
    ]
    assert "Approvals that forks have inherited from runs which are not in the bundle: 1." in alone.notes
    both = write(site)
    assert both.runs() == {"old", "fork"}
    both.rewrite([line for line in both.read() if line["stream"] != "run/old" or line["seq"] <= 2])
    assert both.found() == {("unproved", "run/fork")}


def test_runs_that_share_an_effect_do_not_bring_each_other(site, working):
    done(site, "enrolment", "first", "Ashgrove", subject="ash")
    done(site, "enrolment", "second", "Birchall", subject="birch")
    written = write(site, subject="birch")
    assert written.runs() == {"second"}
    assert [word for word in ("Ashgrove", "first", '"key/') if word in written.text()] == []


def test_only_the_runs_own_work_comes_and_without_values_none_does(site, working):
    site.client.grant("tester", "executor")
    site.client.grant("tester", "planner")
    for name in ("Ashgrove", "Birchall"):
        site.client.work(f"work-{name[0]}").create(f"Screen {name}")
        done(site, "screening", f"run-{name[0]}", "ACME", work=f"work-{name[0]}", subject=name[0])
    written = write(site, subject="A")
    assert written.runs() == {"run-A"}
    assert [word in written.text() for word in ("Ashgrove", "Birchall", "run-B")] == [True, False, False]
    written.rewrite([line for line in written.read() if "Ashgrove" not in line.get("payload", "")])
    assert written.found() == {("law", "run/run-A")}  # the task that opened its gate is gone
    bare = write(site, subject="A", values=False)
    assert (bare.runs(), "Ashgrove" in bare.text()) == ({"run-A"}, False)


def test_without_values_there_is_no_payload_salt_or_subject_of_any_run(site, working):
    paid(site, "first", to="Ashgrove", subject="Ashley", labels={"region": "north"})
    paid(site, "second", "refund", to="Ashgrove", subject="Ashley")
    asking(site, "third", to="Ashgrove", subject="Ashley")
    site.client.start("batch", {"all": ["Ashgrove"] * 3}, id="fourth", subject="Ashley").result(PATIENCE)
    written = write(site, subject="Ashley", values=False)
    assert len(written.runs()) == 6
    assert [word for word in ("Ashgrove", "Ashley", "north") if word in written.text()] == []
    of_runs = [line for line in written.read() if line["stream"].startswith("run/")]
    assert not any(line.keys() & {"payload", "salt"} for line in of_runs)
    assert [replace(run, withheld=0) for run in written.check().runs] == write(site, subject="Ashley").check().runs


def test_a_secret_never_leaves_the_database_whether_it_is_an_input_or_a_constant(site, working):
    site.client.start("session", {"password": "hunter22"}, id="input").result(PATIENCE)
    site.client.start("fixed_session", id="constant").result(PATIENCE)
    written, bare = write(site), write(site, values=False)
    assert written.runs() == bare.runs() == {"input", "constant"}
    assert ("hunter2" in written.text() + bare.text(), "welcome, uma" in written.text()) == (False, True)
    assert written.check().withheld == 2
    assert "Graphs whose secrets are masked, so that no digest vouches for them: 1." in written.check().notes


@pytest.mark.parametrize("values", [True, False])
def test_erased_unfinished_and_quarantined_runs_are_reported_as_what_they_are(site, working, values):
    paid(site, "erased", "refund", subject="gone")
    site.client.erase("gone")
    asking(site, "waiting", "refund")
    for id in ("changed", "cut", "deleted"):
        done(site, "screening", id, "ACME")
    site.stop(working)
    site.forge("""UPDATE events SET payload = '{"to":"EVIL"}' WHERE stream = 'run/changed' AND seq = 1""")
    site.forge("DELETE FROM events WHERE stream = 'run/deleted' OR stream = 'run/cut' AND seq > 2")
    damaged = {"run/changed", "run/cut", "run/deleted"}
    assert {name for _, name in write(site, values).found()} == damaged

    site.engine.transact(lambda tx: tx.quarantine("run/deleted", "It is gone."))
    audit(site.engine)
    assert write(site, values).found() == {("quarantined", name) for name in damaged}
    for name in ("run/changed", "run/deleted"):
        site.client.acknowledge(name, "a private note")
    written = write(site, values)
    report = written.check()
    assert written.found() == {("quarantined", "run/cut")}
    assert {finding.name for finding in report.acknowledged} == {"run/changed", "run/deleted"}
    assert ("a private note" in written.text()) == values
    assert [(run.id, run.status, run.standing, run.erased) for run in report.runs] == [
        ("cut", "running", "quarantined", False),
        ("erased", "succeeded", "valid", True),
        ("waiting", "waiting", "valid", False),
    ]


def test_a_run_whose_row_was_removed_is_bundled_all_the_same(site, working):
    done(site, "screening", "hidden", "ACME", subject="ash")
    site.forge("DELETE FROM run_states")
    assert write(site).runs() == write(site, subject="ash", workflows=("screening",)).runs() == {"hidden"}


@pytest.mark.parametrize("damage", ["DELETE FROM events", """UPDATE events SET payload = '"{}"'"""])
def test_a_revocation_that_the_log_has_lost_fails_the_bundle(site, damage):
    site.client.grant("fay", "finance")
    site.client.revoke("fay", "finance")
    site.forge(f"{damage} WHERE stream = 'source/000000000002'")
    assert write(site).found() == {("missing", "source/000000000002")}


def test_a_bundle_is_of_one_instant_whatever_commits_meanwhile(site, working):
    run, folder = asking(site, "first", "refund"), site.folder / "bundle"

    def approve_once(events):
        if run.info().status == "waiting":
            paid(site, "first", "refund")
            site.client.start("screening", {"to": "ACME"}, id="later")

    bundle(site.engine, lambda: creating(folder), SIGNER, Selection(), progress=approve_once)
    report = Bundle(folder).check()
    assert (report.findings, [(run.id, run.status) for run in report.runs]) == ([], [("first", "waiting")])
    assert sum(line["stream"].startswith("source/") for line in Bundle(folder).read()) == 1  # the grant
    reaches(run, "succeeded")


def test_a_bundle_that_is_interrupted_leaves_nothing_and_one_that_loses_its_connection_begins_again(site, working):
    done(site, "screening", "first", "ACME")
    folder, faults = site.folder / "bundle", [ConnectionLost("gone"), KeyboardInterrupt()]

    def fail(events):
        assert Bundle(folder).found() == {("file", "manifest.json")}  # as a kill -9 would leave it
        if faults:
            raise faults.pop()

    with pytest.raises(KeyboardInterrupt):
        bundle(site.engine, lambda: creating(folder), SIGNER, Selection(), progress=fail)
    assert not folder.exists()
    bundle(site.engine, lambda: creating(folder), SIGNER, Selection(), progress=fail)
    assert (faults, Bundle(folder).runs()) == ([], {"first"})


@pytest.mark.fresh
@pytest.mark.parametrize("release", archive.releases(), ids=lambda release: release.name)
def test_what_each_release_stored_verifies_as_the_tables_show_it(release, site):
    dumping.restore(release, site)
    assert site.cli("migrate").returncode == 0
    expected = site.sql('SELECT id, status, standing, erased_at IS NOT NULL FROM runs ORDER BY id COLLATE "C"')
    for values in (True, False):
        report = write(site, values).check()
        assert report.findings == []
        assert [(run.id, run.status, run.standing, run.erased) for run in report.runs] == expected

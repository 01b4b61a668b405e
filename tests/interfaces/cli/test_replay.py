"""`replay` against the runs that the old code has left in flight."""

import json
import uuid
from urllib.parse import quote

import pytest

from ledgerwork import App
from ledgerwork.workers.functions.dry_run import DryRun
from ledgerwork.workers.runtime.registration import register
from support.apps.console_shop import Shop
from support.apps.refunds import CHAT, app, build
from support.waiting import reaches

NEW = "support.apps.refunds:changed"
TOKEN = "sk_live_4eC39HqLyjW"


@pytest.fixture
def leave(site, client):
    """Start runs by id, let the old code take each as far as it can, and stop its worker."""

    def leave(signals=(), **runs):
        worker = site.worker(app)
        started = [client.start(workflow, input, id) for id, (workflow, input) in runs.items()]
        for id, name, payload in signals:
            client.run(id).signal(name, payload)
        for run in started:
            reaches(run, "waiting", "blocked", "failed", "succeeded")
        site.stop(worker)

    return leave


@pytest.fixture
def replay(site, cli):
    def replay(changes, *arguments, code=0, **environment):
        done = cli(
            "replay", NEW, "--json", *arguments, code=code, env=site.environment() | {"CHANGES": changes} | environment
        )
        assert TOKEN not in done.stdout + done.stderr
        report = json.loads(done.stdout)
        return [(each["run"], each["result"], each["reason"]) for each in report["findings"]], report["totals"]

    return replay


def refund(order, cents=1):
    return "refund", {"order": order, "cents": cents, "token": TOKEN}


def results(findings):
    return {run: result for run, result, _ in findings}


def test_it_names_the_runs_that_a_deploy_then_blocks_in_the_words_of_the_inbox(site, client, cli, leave, replay):
    leave(paid=refund("a"), asks=refund("b", 9900), failed=refund("declined"), race=("race", None))
    before = site.sql("SELECT count(*) FROM events")
    assert cli("replay", NEW).stdout == "3 runs in flight, 2 replayed: none would diverge or fail.\n"
    assert replay("patch")[0] == []
    assert results(replay("check", code=1)[0]) == {"paid": "diverges", "asks": "diverges"}
    [(run, result, reason)], totals = replay("fee", code=1)
    assert (run, result, totals["diverges"], totals["in_flight"]) == ("paid", "diverges", 1, 3)
    assert reason.endswith('and it asks for {"call":"pay","inputs":{"order":"a","cents":2}}.')
    assert site.sql("SELECT count(*) FROM events") == before

    site.worker(build("fee"))
    client.run("paid").signal("thanks", {"stars": 1})
    said = reaches(client.run("paid"), "blocked").reason
    assert said.startswith(f"'refund' has left its recorded path. {reason[:80]}") and reason[-70:] in said
    assert replay("", "paid")[0] == []  # a blocked run is in flight, and the mended code fits it
    assert results(replay("fee", "paid", code=1)[0]) == {"paid": "diverges"}


def test_it_tells_a_failure_from_a_divergence_and_masks_secrets_in_both(site, client, leave, replay):
    leave(paid=refund("a"))
    client.start(*refund("b"), "queued")
    found, _ = replay("raise", code=1)
    assert found[0] == ("queued", "fails", "ValueError: ********** is not valid.")
    assert found[1][1] == "diverges" and found[1][2].endswith("it fails first: ValueError: ********** is not valid.")
    assert '"order":"**********"' in replay("leak", "paid", code=1)[0][0][2]


def test_a_dead_end_is_replayed_as_its_retry_would_be_and_a_sync_function_from_its_last_input(client, leave, replay):
    said = [("chat", "said", text) for text in ("a", "b", "c", "d" * 3000, "hang up")]
    leave(said, split=("split", {"orders": ["a", "b", "declined"]}), chat=("chat", CHAT))
    found, totals = replay("log")
    assert (found, totals["replayed"]) == ([], 2)
    assert results(replay("fee", code=1)[0]) == {"split": "diverges"}


def test_it_says_which_code_the_app_lacks(site, cli, leave, replay):
    leave(paid=refund("a"), race=("race", None))
    assert replay("", VERSION="2", code=1)[0] == [
        (
            "paid",
            "missing",
            "The app has no function refund@1, which the run may have to run. It has function refund@2.",
        )
    ]
    assert replay("new pay", "--allow-missing")[0] == [
        ("race", "missing", "The app has no step pay@1, which the run may have to run. It has step pay@2."),
        ("paid", "missing", "The app has no step pay@1, which the run may have to compensate. It has step pay@2."),
    ]
    assert replay("no undo", "paid", code=1)[0] == [
        ("paid", "fails", "The app has no compensator for step pay@1, which the run may have to compensate.")
    ]
    other = cli("replay", "support.apps.counter:app", "--workflow", "refund", code=1).stdout
    assert other.startswith("Run 'paid' of 'refund' would need other workers. The app has no function refund@1")


def test_a_run_of_another_workflow_on_another_queue_does_not_fail_the_check(site, client, replay):
    other = App()
    other.durable(lambda ctx: None, name="report", queue="reports")
    register(site.engine, other, take_back=True)
    client.start("report", id="r")
    assert results(replay("")[0]) == {"r": "elsewhere"}


def test_a_hang_a_crash_and_a_forged_run_do_not_stop_the_rest(site, client, leave, replay):
    leave(first=refund("a"), hangs=refund("hangs"), exits=refund("exits"), forged=refund("b"), last=refund("c"))
    site.forge("UPDATE events SET actor = 'eve' WHERE stream = 'run/forged' AND seq = 2")
    found, _ = replay("hang,fee", "--timeout", "4s", code=1)
    assert results(found) == dict.fromkeys(["hangs", "exits", "forged"], "unchecked") | dict.fromkeys(
        ["first", "last"], "diverges"
    )
    assert "status 3" in found[2][2] and "within 4 s" in found[3][2]
    assert site.sql("SELECT stream FROM quarantines") == []


def test_a_read_only_role_checks_more_runs_than_one_page_holds(site, client, cli, replay):
    register(site.engine, app, take_back=True)
    client.start_many("split", [{"orders": ["a"]}] * 501)
    role = f"reader_{uuid.uuid4().hex[:8]}"
    site.sql(f"CREATE ROLE {role}")
    try:
        cli("db-role", role, "--read-only")
        url = (
            site.url + "?&"["?" in site.url] + "options=" + quote(f"-c role={role} -c default_transaction_read_only=on")
        )
        assert replay("", LEDGERWORK_DATABASE_URL=url)[1]["replayed"] == 501
    finally:
        site.sql(f"DROP OWNED BY {role}; DROP ROLE {role}")


def test_a_filter_that_names_nothing_is_refused_and_an_ended_run_is_said_to_be_left_out(leave, cli, refusal):
    leave(failed=refund("declined"))
    assert "Did you mean" in refusal("replay", NEW, "--workflow", "refnd")
    assert "no such run" in refusal("replay", NEW, "nothing")
    assert "Left out, since they have ended" in cli("replay", NEW, "failed").stderr


def test_runs_that_have_taken_a_patch_fit_the_code_that_drops_it_but_not_the_code_before_it(site, client, replay):
    worker = site.worker(build("patch"))
    reaches(client.start(*refund("a"), "new"), "waiting")
    site.stop(worker)
    assert replay("check")[0] == []
    assert results(replay("", code=1)[0]) == {"new": "diverges"}


def test_graphs_in_every_kind_of_trouble_need_nothing_that_their_own_app_lacks(site, client):
    shop = Shop(site).open()
    try:
        ids = [shop.stage(kind) for kind in ("unknown_effect", "approval", "dead_end")]
        states = [site.engine.read(lambda s, id=id: site.engine.loader(s).state(f"run/{id}")) for id in ids]
    finally:
        shop.answered.set()
    assert [DryRun(shop.app, {}.get).check(state).findings for state in states] == [[], [], []]
    assert all(DryRun(App(), {}.get).check(state).findings for state in states)

import shlex

from support.apps.counter import app as counter
from support.waiting import PATIENCE, reaches, until


def test_cancel_says_which_effects_stay_and_compensate_undoes_them(site, client, cli, report):
    site.worker(counter, queues=["default"])
    run = client.start("order", True, id="o")
    until(lambda: [effect.state for effect in run.effects()] == ["confirmed"])
    assert cli("cancel", "o").stdout.startswith("Run 'o' is cancelled.\nThese effects stay: charge.")
    answer = report("cancel", "o", "--compensate")
    assert (answer["cancelled"], answer["kept"]) == (True, [])
    until(lambda: [effect.state for effect in run.effects()] == ["compensated"])


def test_a_cancel_that_lost_to_completion_exits_1(client, cli, working):
    client.start("echo", id="r").result(PATIENCE)
    assert cli("cancel", "r", code=1).stdout == "Too late to cancel: run 'r' has succeeded.\n"


def test_retry_reopens_a_failed_run_and_refuses_one_that_succeeded(site, client, cli, refusal, working):
    run = client.start("fussy", {"path": str(site.folder / "stock"), "complaint": "sold out"}, id="r")
    reaches(run, "failed")
    assert "Did you mean 'need'?" in refusal("retry", "r", "--node", "ned")
    (site.folder / "stock").touch()
    assert cli("retry", "r", "need").stdout.startswith("The retry is on record.")
    assert run.result(PATIENCE) == "found"
    assert "is succeeded, and nothing in it can be retried" in refusal("retry", "r", code=1)


def test_resolve_records_who_said_so_and_says_what_comes_next(site, client, cli):
    site.worker(counter, queues=["default"])
    run = client.start("order", False, id="o")
    reaches(run, "blocked")
    (site.folder / "receipt.json").write_text('{"id": "ch_9"}')
    done = cli("resolve", "o", "charge", "--receipt", "@receipt.json", "--note", "on the statement", "--identity=ops")
    assert done.stdout.startswith("On record from ops: the effect of 'charge' stands.\nRun 'o' is now running (valid).")
    assert done.stdout.endswith("Next: ship.\n")
    assert [(e.actor, e.payload) for e in run.history() if e.type == "effect.resolved"] == [("ops", "on the statement")]
    assert run.effects()[0].receipt == {"id": "ch_9"}


def test_an_effect_that_is_resolved_as_not_done_runs_again(client, report, refusal, working):
    run = client.start("order", False, id="o")
    reaches(run, "blocked")
    assert "Give one of the two" in refusal("resolve", "o", "charge")
    assert "Give one of the two" in refusal("resolve", "o", "charge", "--not-done", "--receipt", "1")
    assert report("resolve", "o", "charge", "--not-done")["standing"] == "valid"
    assert run.result(PATIENCE) == {"id": "ch_1"}
    assert "nothing to resolve" in refusal("resolve", "o", "charge", "--not-done", code=1)


def test_redeliver_sends_a_failed_delivery_again(site, client, cli, refusal, working):
    run = client.start("publish", str(site.folder / "home"), id="p")
    until(lambda: [delivery.state for delivery in run.deliveries()] == ["failed"])
    delivery = run.deliveries()[0].id
    assert cli("show", "p").stdout.splitlines()[-1].split()[:4] == [delivery, "news", "reader", "failed"]
    (site.folder / "home").touch()
    assert "to 'reader' will be sent again" in cli("redeliver", delivery).stdout
    until(lambda: run.deliveries()[0].state == "delivered")
    assert "has been delivered" in refusal("redeliver", delivery, code=1)


def test_an_unsubscribed_subscriber_gets_no_new_messages(client, cli, refusal, working):
    assert refusal("unsubscribe", "reder") == "There is no subscriber 'reder'. Did you mean 'reader'?"
    cli("unsubscribe", "reader")
    run = client.start("publish", ".")
    run.result(PATIENCE)
    assert run.deliveries() == []


def test_fork_refuses_a_repeat_unless_asked_and_show_names_both_runs(client, cli, report, refusal, working):
    client.start("order", True, id="o").result(PATIENCE)
    assert "ledgerwork fork o charge --repeat" in refusal("fork", "o", "charge", code=1)
    assert [report("fork", "o", "charge", "--repeat", "--id", "o2")["id"] for _ in range(2)] == ["o2", "o2"]
    assert ("o2" in cli("show", "o").stdout, report("show", "o2")["fork_of"]) == (True, "o")


def test_the_command_in_the_inbox_rules_on_a_conflict(site, client, cli, app):
    prices, charged = [200, 100], []
    quote = app.step(lambda: prices.pop(), name="quote")
    quote.compensate(lambda: None)
    charge = app.step(lambda cents: charged.append(cents) or cents, name="charge", effect="once")
    invoice = app.step(lambda cents: cents // (not prices), name="invoice")
    app.workflow(lambda flow: flow.step(invoice, cents=flow.step(charge, cents=flow.step(quote))), name="job")
    site.worker(app)
    reaches(run := client.start("job", id="it's 1"), "failed")
    cli("retry", run.id)
    command = shlex.split(reaches(run, "blocked").reason.split("`")[1])
    cli(*command[1:], "--keep")
    assert (run.result(PATIENCE), charged) == (100, [100])

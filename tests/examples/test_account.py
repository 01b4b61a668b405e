from datetime import timedelta

from support.waiting import PATIENCE, until


def test_an_account_is_invoiced_each_period_until_it_is_cancelled(site, client, serve):
    def mail():
        return sorted(path.read_text() for path in site.folder.glob("mail/*"))

    serve("account")
    run = client.start("account", {"customer": "ada", "period": "PT0.1S"})
    assert site.cli("signal", run.id, "paid", '{"id": "pay_1"}', "--key", "pay_1").returncode == 0
    until(lambda: mail().count("ada: Your invoice") == 2)
    run.signal("cancel")
    assert run.result(PATIENCE) == "cancelled"
    assert mail() == ["ada: We have received pay_1", "ada: Your account is closed", *["ada: Your invoice"] * 2]


def test_a_payment_counts_once_and_the_billing_date_does_not_drift(example):
    h = example("account")
    run, began = h.client.start("account", {"customer": "ada"}), h.now
    h.advance("5d")
    assert [run.signal("paid", {"id": "pay_1"}, key="pay_1") for _ in range(2)] == ["delivered", "duplicate"]
    assert run.signal("paid", {"id": "pay_2"}, key="pay_2") == "kept"
    h.advance("56d")
    assert run.signal("paid", {"id": "pay_1"}, key="pay_1") == "duplicate"
    assert (run.result(), h.now - began) == ("lapsed", timedelta(days=30 + 30 + 7))

    assert run.signal("paid", {"id": "pay_3"}, key="pay_3") == "late"
    assert [item.kind for item in h.client.inbox()] == ["late_signal"]


def test_a_mail_outage_blocks_the_account_and_a_payment_waits_for_the_retry(example):
    h = example("account")
    h.stub("send", lambda: 1 / 0)
    run = h.client.start("account", {"customer": "ada"})
    h.advance("1d")
    assert (run.status(), run.signal("paid", {"id": "pay_1"})) == ("blocked", "kept")
    h.stub("send", None)
    run.retry()
    h.drain()
    assert h.calls("send")[-1]["subject"] == "We have received pay_1"
    assert h.client.inbox() == []

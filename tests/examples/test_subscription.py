from datetime import timedelta

from support.waiting import PATIENCE, until


def test_a_subscription_is_invoiced_and_paid_for_each_period(site, client, serve):
    serve("subscription")
    run = client.start("subscription", {"customer": "ada", "periods": 2, "period": "100ms"})
    for number in (0, 1):
        until(lambda number=number: run.info().reason == f"'paid[{number}]' waits for the signal 'paid'.")
        sent = site.cli("signal", run.id, "paid", f'{{"payment": "pay_{number}"}}', "--key", f"pay_{number}")
        assert sent.stdout == "delivered\n"
    assert run.result(PATIENCE) == {"payments": ["pay_0", "pay_1"], "state": "complete"}
    mail = sorted(path.read_text() for path in (site.folder / "mail").iterdir())
    assert mail == ["ada: Thank you", "ada: Your invoice", "ada: Your invoice"]


def test_an_unpaid_invoice_lapses_and_a_late_payment_needs_a_person(example):
    h = example("subscription")
    run, began = h.client.start("subscription", {"customer": "ada"}), h.now
    h.advance("29d")
    assert [run.signal("paid", {"payment": "pay_1"}, key="pay_1") for _ in range(2)] == ["kept", "duplicate"]
    assert run.result() == {"payments": ["pay_1"], "state": "lapsed"}
    assert h.now - began == timedelta(days=30 + 30 + 7)
    assert [call["subject"] for call in h.calls("send")] == [*["Your invoice"] * 2, "Your subscription has lapsed"]
    assert run.signal("paid", {"payment": "pay_2"}, key="pay_2") == "late"
    assert [item.kind for item in h.client.inbox()] == ["late_signal"]

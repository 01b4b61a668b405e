from support.slack import buttons
from support.waiting import reaches, until


def test_what_was_said_and_pressed_in_a_thread_goes_with_its_run(office, slack, site, stored):
    run, card = office.work().ask({"to": "Wilhelmina"}, subject="customer-7")
    thread = {"thread": card["thread_ts"], "channel": "C0RUNS"}
    office.say("<@U0BOT> is Wilhelmina the right one?", **thread)
    office.hears("goes on")
    office.press(card, "Approve", "U0NOBODY")
    office.hears("mapped to no identity")
    run.cancel()
    reaches(run, "cancelled")
    until(lambda: not any(map(buttons, slack.messages)))
    office.say("<@U0BOT> Wilhelmina has moved", user="U0NOBODY", **thread)
    until(lambda: len(slack.saying("mapped to no identity")) == 2)
    office.rests()

    erased = site.client.erase("customer-7")
    assert [value for value in ("Wilhelmina", "U0NOBODY", "customer-7") if value in stored()] == []
    assert (len(erased.erased), erased.left) == (4, [])

import logging

import pytest

from ledgerwork.projections.read import channels
from support import slack as stand_in
from support.apps import office as offices
from support.browser import Person
from support.waiting import until


@pytest.fixture(autouse=True)
def local_channels(no_proxy, patient):
    """Every test here calls loopback servers directly, and waits long enough for a commit."""


@pytest.fixture
def stored(site):
    """All that the database holds, as text."""

    def read():
        tables = site.sql("SELECT tablename FROM pg_tables WHERE schemaname = %s", site.schema)
        query = " UNION ALL ".join(f'SELECT t::text FROM "{name}" t' for (name,) in tables)
        return "\n".join(row for (row,) in site.sql(query))

    return read


class Office:
    """An installation with its server, where fay is in finance and sam starts the runs."""

    def __init__(self, site, web, slack):
        self.site, self.slack, self.web, self.http = site, slack, web, web.http()
        self.sam = web.client_for("sam")
        site.client.grant("fay", "finance")

    def work(self, app=None, **options):
        self.app = app or offices.build(**options)
        self.worker = self.site.worker(self.app, poll="50ms")
        return self

    def page(self, path):
        return Person(self.web).sign_in(self.web.token("vic", "viewer")).get(path).text

    def card(self, label):
        """The newest message with that button, once its post is on record."""

        def look():
            posted = {ts for (ts,) in self.site.sql("SELECT ts FROM channel_facts WHERE state = 'open'")}
            return [each for each in self.slack.messages if label in stand_in.buttons(each) and each["ts"] in posted]

        return dict(until(look, f"a card with {label}")[-1])

    def ask(self, order=None, id="r", **options):
        return self.sam.start("payout", order or {"to": "ACME", "cents": 1999}, id, **options), self.card("Approve")

    def send(self, body, route="interactivity"):
        answer = self.http.post(f"/slack/{route}", **stand_in.signed(body))
        assert (answer.status_code, answer.content) == (200, b"")

    def press(self, card, label, user, **changes):
        self.send(stand_in.click(card, label, user, **changes))

    def say(self, text, user="U0SAM", thread=None, channel="C0CHAT"):
        """Slack sends every message as one, and a mention as a mention too."""
        message = self.slack.add(channel, user=user, text=text, **({"thread_ts": thread} if thread else {}))
        bodies = [stand_in.event(kind, **message) for kind in ("message", "app_mention")[: 1 + ("<@U0BOT>" in text)]]
        for body in bodies:
            self.send(body, "events")
        return message["ts"], bodies[-1]

    def facts(self, run_id="r"):
        return self.site.engine.read(lambda session: channels.facts(session, run_id))

    def shows(self, run_id="r", **expected):
        """Wait until each fact named has these states, oldest first."""

        def found():
            facts = self.facts(run_id)
            return {name: " ".join(each.state for each in facts if each.fact == name) for name in expected}

        try:
            until(lambda: found() == expected)
        except AssertionError:
            assert found() == expected
        return self.facts(run_id)

    def hears(self, text):
        return until(lambda: self.slack.saying(text), f"a message with {text!r}")

    def rests(self):
        until(lambda: not self.site.sql("SELECT 1 FROM queue WHERE role = 'delivery'"), "the outbox to empty")


@pytest.fixture
def office(slack, site, web, stored, caplog):
    """Every test ends by showing that no secret reached the database or a log."""
    caplog.set_level(logging.DEBUG)
    office = Office(site, web, slack)
    yield office
    if hasattr(office, "worker"):
        getattr(office.app, "gate", slack.released).set()
        site.stop(office.worker)
    seen = stored() + "\n".join(record.getMessage() for record in caplog.get_records("call"))
    assert [secret for secret in stand_in.SECRETS if secret in seen] == []

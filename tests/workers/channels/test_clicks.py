"""A click counts under a name only if a server has seen Slack sign it. Workers have neither that secret nor a key."""

import json
import shlex
import threading
from functools import partial

import msgspec
import pytest
from starlette.testclient import TestClient

from ledgerwork.core.events.channels import Received
from ledgerwork.engine.operations import inbound
from ledgerwork.integrations.asgi import create_app
from ledgerwork.ops.doctor import examine
from ledgerwork.store import log
from ledgerwork.store.signing_keys import KEY_VARIABLE, make_key
from ledgerwork.workers.channels.buttons import title_digest
from ledgerwork.workers.channels.slack.inbound import parse_interactivity
from support.apps.office import USERS, build
from support.logins import Logins, new_key, with_keys
from support.served import proofs_of
from support.slack import SECRET, buttons, click, words
from support.waiting import PATIENCE, until


class Split:
    """The office, with a role for its worker and another for its server."""

    def __init__(self, office, logins, monkeypatch):
        self.office, self.logins, self._monkeypatch, self.key = office, logins, monkeypatch, new_key()
        self.worker_role, self.server_role = logins.role(), logins.role(vouches_with=self.key)

    def work(self, **options):
        self.office.app = build(**options)
        with self._monkeypatch.context() as without:
            without.delenv("SLACK_SIGNING_SECRET")
            worker = self.office.site.worker(self.office.app, self.logins.url(self.worker_role), poll="50ms")
        self.logins.callback(self.office.site.stop, worker)
        return self

    def serve(self, key=True, **options):
        client = self.logins.client(self.server_role, "server", self.key if key else None)
        server = create_app(client, app=build(**options))
        self.logins.callback(server.state.receiver.close)
        self.office.http = TestClient(server)
        return self.office


@pytest.fixture
def split(office, site, monkeypatch):
    with Logins(site) as logins:
        yield Split(office, logins, monkeypatch)


def store(engine, key, received, body, taker=None):
    id = inbound.record_id("slack", *key)
    engine.transact(partial(inbound.receive, id=id, received=received, body=body, priority=0, taker=taker))


def with_value(card, label, change):
    """The card as Slack has it, if its button was posted with another value."""
    card = json.loads(json.dumps(card))
    button = buttons(card)[label]
    button["value"] = change(button["value"])
    return card


def test_the_server_vouches_by_its_own_users_whatever_the_workers_say(split, site):
    office = split.work(users={"U0ADA": "fay", "U0FAY": "sam"}).serve()
    run, card = office.ask()
    office.press(card, "Approve", "U0ADA")
    office.hears("ada has not been given the role")
    body = click(card, "Approve", "U0FAY", "Checked")
    for _ in range(2):
        office.send(body)
    office.shows(decision="refused approved", card="closed closed", result="delivered")
    assert (run.status(), len(office.app.paid)) == ("succeeded", 1)
    assert "Note: Checked" in words(office.hears("Approved by fay")[0])
    assert [each[1:] for each in proofs_of(site, "fay")] == [(f"server/{split.server_role}", "slack/U0FAY")] * 2

    idle = office.sam.start("idle", id="idle")
    for user, states in (("U0FAY", "refused"), ("U0SAM", "refused stopped")):
        office.press(office.card("Stop"), "Stop", user)
        office.shows("idle", decision=states)
    workers = next(check for check in examine(lambda: site.engine.database) if check.name == "workers")
    assert (idle.status(), workers.detail) == ("cancelled", "1 alive: thread-0.")


@pytest.mark.parametrize("taker", ["the server", "a worker of the owner's"])
def test_a_click_that_a_workers_role_has_stored_altered_or_copied_leads_to_no_act(split, office, site, taker):
    split.work().serve() if taker == "the server" else office.work()
    run, card = office.ask()
    policy = inbound.click_policy("slack") if taker == "the server" else None
    theirs = split.logins.client(split.worker_role, "mal")._engine

    def arrival(user, secret=SECRET):
        return parse_interactivity(click(card, "Approve", user).encode(), secret)[0]

    def changed(real, **fields):
        return msgspec.json.encode(json.loads(real.body) | fields)

    a, b, c, d = arrival("U0FAY"), arrival("U0FAY"), arrival("U0ADA"), arrival("U0FAY", "guessed")
    forged = [
        (a.key, changed(a, seal=None)),
        (b.key, changed(b, note="Never typed")),
        ((c.key[0], "U0FAY", *c.key[2:]), changed(c, user="U0FAY")),
        (d.key, d.body),
        (("another key",), a.body),
    ]
    for key, body in forged:
        store(theirs, key, a.received, body, policy)
    facts = office.shows(decision=" ".join(["refused"] * len(forged)))
    assert {(each.actor, "Press the button again" in each.detail) for each in facts if each.fact == "decision"} == {
        ("slack", True)
    }
    assert (run.status(), proofs_of(site, "fay")) == ("waiting", [])


def test_a_card_that_shows_another_title_decides_nothing(split):
    office = split.work().serve()
    run, card = office.ask()
    asked, shown = title_digest("Pay this supplier?"), title_digest("Only a test")
    office.press(with_value(card, "Approve", lambda value: value.replace(asked, shown)), "Approve", "U0FAY")
    office.hears("The card shows another title")
    assert run.status() == "waiting"


@pytest.mark.parametrize("lacks", ["the app", "its key"])
def test_where_nobody_vouches_the_person_is_told_what_to_do_and_stop_still_works(split, office, site, lacks):
    split.work()
    if lacks == "its key":
        split.serve(key=False)
    run, card = office.ask()
    office.press(card, "Approve", "U0FAY")
    (reply,) = office.hears("No server is set up to vouch for clicks")
    assert "serve --app MODULE:APP" in words(reply) and "ledgerwork approve r " in words(reply)
    check = next(each for each in examine(lambda: site.engine.database) if each.name == "clicks")
    assert (check.status, check.detail[-4:], run.status()) == ("note", ": 1.", "waiting")
    office.press(office.card("Stop"), "Stop", "U0SAM")
    office.shows(decision="refused stopped")


def test_a_person_who_has_a_key_is_given_the_command(split, site):
    site.client.set_profile(with_keys(site.client.profile(), fay=make_key(site.folder / "fay.key")))
    office = split.work().serve()
    run, card = office.ask()
    office.press(card, "Reject", "U0FAY")
    (reply,) = office.hears("fay has a key, and a click cannot be signed with it")
    command = shlex.split(words(reply).partition("run: ")[2])
    assert run.status() == "waiting"
    fays = site.environment(split.logins.url(split.worker_role)) | {KEY_VARIABLE: "fay.key"}
    assert site.cli(*command[1:], "--identity", "fay", env=fays).returncode == 0
    office.hears("Rejected by fay")


def test_slack_is_answered_while_users_is_slow_and_while_governance_is_locked(split, site):
    asked, known = threading.Event(), threading.Event()

    def users(user):
        asked.set()
        known.wait(PATIENCE)
        return USERS[user]

    office = split.work().serve(users=users)
    _, card = office.ask()
    with site.engine.database.session() as holder:
        holder.begin(5000, PATIENCE * 1000)
        log.lock_stream(holder, "governance", wait=True)
        office.press(card, "Approve", "U0FAY")
        assert asked.wait(PATIENCE)
        office.shows(decision="pending", acknowledgement="acknowledged")
        known.set()
        until(lambda: site.sql("SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND NOT granted"))
        office.press(card, "Approve", "U0FAY")
        office.shows(decision="pending pending", acknowledgement="acknowledged acknowledged")
        holder.commit()
    office.rests()
    assert sorted(each.state for each in office.facts() if each.fact == "decision") == ["approved", "ignored"]


def as_before_seals(value):
    """Release 0.1.0 put an HMAC in front, and had no digest of the title."""
    return "0f" * 32 + json.dumps(json.loads(value)[:6])


def test_a_click_from_before_seals_counts_only_if_nobody_else_could_have_stored_it(office, site):
    def stored_earlier(card, *, was_ours=True):
        card = with_value(card, "Approve", as_before_seals)
        key, received, body, _ = parse_interactivity(click(card, "Approve", "U0FAY").encode(), SECRET)[0]
        fields = {name: value for name, value in json.loads(body).items() if name != "seal"}
        store(site.engine, key, received if was_ours else Received("slack"), msgspec.json.encode(fields))
        return card

    _, card = office.work().ask()
    stored_earlier(card, was_ours=False)
    office.hears("no such button")
    stored_earlier(card)
    office.shows(decision="approved", card="closed closed")

    with Logins(site) as logins:
        logins.role()
        card = stored_earlier(office.ask(id="later")[1])
        office.hears("Press the button again")
        office.press(card, "Approve", "U0FAY")
        office.shows("later", decision="refused approved")

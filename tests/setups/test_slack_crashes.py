"""A server that vouches is killed at each commit of a click. A click that was stored is decided once."""

from contextlib import suppress
from itertools import count

import httpx
import pytest

from ledgerwork.store.signing_keys import make_key
from support.logins import Logins
from support.proxy import Proxy
from support.served import proofs_of, served
from support.slack import buttons, click, signed
from support.waiting import PATIENCE, until

APP = "support.apps.office:app"
# The click is stored, acknowledged, claimed, decided and reported on. The second and third may come in either order.
COMMITS = 5


class Striking(Proxy):
    """Its fault spares the first few commits."""

    def spare(self, commits):
        self._spared, self._seen = commits, count()

    def call_off(self):
        return super().call_off() if self._faults and next(self._seen) >= self._spared else None


@pytest.mark.parametrize("delivered", [False, True])
@pytest.mark.parametrize("spared", range(COMMITS))
def test_a_click_is_decided_once_wherever_the_server_dies(site, slack, spared, delivered):
    site.migrate()
    site.client.grant("fay", "finance")
    with Logins(site) as logins:
        role = logins.role(vouches_with=make_key(site.folder / "serve.key"))
        site.spawn(APP, url=logins.url(logins.role()), env={"SLACK_SIGNING_SECRET": ""})
        logins.callback(site.kill_processes)
        run = logins.client(None, "sam").start("payout", 5, "r")
        card = dict(until(lambda: [each for each in slack.messages if "Approve" in buttons(each)])[0])
        logins.callback((proxy := Striking(logins.url(role))).close)
        flags = "--key", "serve.key", "--app", APP

        def press(server):
            with suppress(httpx.TransportError):
                return httpx.post(f"{server.url}/slack/interactivity", **signed(click(card, "Approve", "U0FAY")))

        with served(site, proxy.url, *flags, env={"SLACK_BOT_TOKEN": ""}) as server:
            proxy.spare(spared)
            proxy.at_commit(delivered=delivered, then=lambda: (server.kill(), server.wait()))
            answer = press(server)
            assert proxy.struck.wait(PATIENCE)
        with served(site, logins.url(role), *flags) as server:
            if (spared, delivered) == (0, False):
                assert (answer, site.sql("SELECT 1 FROM channel_facts WHERE fact = 'decision'")) == (None, [])
                press(server)
            assert run.result(PATIENCE) == {"paid": 5}
            until(lambda: not site.sql("SELECT 1 FROM queue"))
        assert site.sql("SELECT state FROM channel_facts WHERE fact = 'decision'") == [("approved",)]
        assert [each[1:] for each in proofs_of(site, "fay")] == [(f"server/{role}", "slack/U0FAY")] * 2

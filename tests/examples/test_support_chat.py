"""The support chat, in a real uvicorn process and a real browser."""

import json
import shutil
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect

from support import processes
from support.agent_runs import pending
from support.chromium import chromium
from support.paths import EXAMPLES
from support.waiting import PATIENCE, until


class Server:
    def __init__(self, site, stack):
        self._site, self._stack, self.port = site, stack, "0"
        for path in EXAMPLES.glob("support_chat.*"):
            shutil.copy(path, site.folder)

    def start(self):
        command = "-m", "uvicorn", "support_chat:api", "--port", self.port
        self.process = self._stack.enter_context(processes.running(self._site, self._site.environment(), *command))
        self.port = self.process.says(r"running on http://\S+:(\d+)")[1]

    def kill_and_start(self):
        self.process.kill()
        self.process.wait()
        self.start()


@pytest.fixture
def server(site):
    with ExitStack() as stack:
        (server := Server(site, stack)).start()
        yield server


def test_a_chat_streams_lasts_across_restarts_and_pays_an_approved_refund_once(site, server):
    def say(text):
        page.get_by_label("Your message").fill(text)
        page.get_by_role("button").click()

    def shows(*lines):
        expect(page.locator("#log p")).to_have_text([*lines], timeout=PATIENCE * 1000)

    def decide(verb, *flags):
        [node], [run] = pending(site), site.client.runs()
        done = site.cli(verb, run.id, node, "--identity", "sam", *flags)
        assert done.returncode == 0, done.stderr

    def refunds():
        return [
            json.loads(path.read_text())["cents"] for path in site.folder.glob("refunds/*.json") if path.stat().st_size
        ]

    site.client.grant("sam", "support")
    asking = "Let me look that up.", "I am asking a colleague to approve the refund."
    with chromium() as browser:
        page = browser.new_page()
        page.goto(f"http://127.0.0.1:{server.port}/")
        say("<b>Please</b> refund a-2")
        shows(*(lines := ["<b>Please</b> refund a-2", *asking]))
        assert page.evaluate("document.querySelector('.agent').childNodes.length") == 5  # a word at a time
        decide("reject", "--note", "It was delivered.")
        rejection = "A person rejected this call, so it was not made. Their note: It was delivered."
        shows(*(lines := [*lines, f"Here is what happened. {rejection}"]))

        say("Then A-1")
        shows(*(lines := [*lines, "Then A-1", *asking]))
        assert refunds() == []
        decide("approve")
        until(refunds, "the payment")
        server.kill_and_start()  # the provider has paid, and has not answered yet
        shows(*(lines := [*lines, "Here is what happened. Refunded 1999 cents."]))
        assert site.sql("SELECT outcome FROM attempts WHERE node = 'refund' AND kind = 'run'") == [("lost",)]

        say("A-1 again")
        shows(*(lines := [*lines, "A-1 again", asking[0], "There is nothing to refund for that order."]))
        page.reload()
        shows(*lines)
    assert refunds() == [1999]

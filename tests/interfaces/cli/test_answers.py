"""The commands that ask a run, and the options that shape a start."""

import json

import pytest

from support.apps.chat import app


@pytest.fixture(autouse=True)
def chatting(site):
    site.worker(app)


def test_a_run_is_asked_read_followed_and_awaited(cli, report):
    cli("start", "chat", "--id", "c", "--signal", "say", "--payload", '"hello there"')
    assert cli("state", "c", "last").stdout == '"hello there"\n'
    assert cli("request", "c", "say", '"bye"', "--key", "k").stdout == '"BYE"\n'
    assert cli("wait", "c").stdout == "succeeded\n"
    assert report("state", "c") == {"last": "bye", "turns": 1}
    assert cli("stream", "c", "words").stdout == "hello\nthere\nbye\n"
    (line,) = cli("stream", "c", "words", "--after", 2, "--json").stdout.splitlines()
    assert (json.loads(line)["position"], json.loads(line)["value"]) == (3, "bye")
    assert cli("token", "for-run", "c").stdout.startswith("lwr_")


def test_starts_are_labelled_put_off_and_debounced(site, cli, report, refusal):
    cli("start", "chat", "--id", "a", "--label", " user = 7", "--label", "shop=a=b", "--at", "1h")
    assert [(run["id"], run["labels"]) for run in report("runs", "--label", "user=7")] == [
        ("a", {"shop": "a=b", "user": "7"})
    ]
    assert "It begins at" in cli("wait", "a", "--timeout", "0s", code=1).stderr
    assert len({cli("start", "chat", "--debounce", "k", "--period", "1h").stdout for _ in range(2)}) == 1
    assert "name=value" in refusal("runs", "--label", "user")
    assert "--payload goes with --signal" in refusal("start", "chat", "--payload", "1")
    site.client.run("a").cancel()
    assert cli("wait", "a", code=1).stdout == "cancelled\n"

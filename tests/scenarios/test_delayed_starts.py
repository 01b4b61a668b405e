"""`start(at=)` and `start(debounce=)`."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from ledgerwork import Context, Debounce, InvalidInput, InvalidValue, Refused
from support.waiting import PATIENCE


@pytest.fixture
def index(app):
    @app.durable
    async def index(ctx: Context, text: str):
        return text

    return index


@pytest.mark.parametrize("at", ["2h", timedelta(hours=2), "datetime"])
def test_a_run_begins_no_earlier_than_its_time(harness, app, index, at):
    test = harness(app)
    run = test.client.start(index, {"text": "a"}, at=test.now + timedelta(hours=2) if at == "datetime" else at)
    test.advance("119m")
    assert (run.status(), run.attempts()) == ("waiting", [])
    assert run.info().reason.startswith("It begins at ")
    test.advance("1m")
    assert run.status() == "succeeded"


def test_a_time_that_has_passed_begins_at_once_and_a_short_delay_is_kept(world, app, index):
    client = world.serve(app)
    assert client.start(index, {"text": "a"}, at=datetime(2001, 1, 1, tzinfo=UTC)).result(PATIENCE) == "a"
    run = client.start(index, {"text": "b"}, at="200ms")
    assert run.result(PATIENCE) == "b"
    assert run.attempts()[0].started_at - run.info().created_at >= timedelta(milliseconds=200)


def test_a_run_for_later_keeps_signals_and_can_be_cancelled_and_retried(world, app):
    @app.durable
    async def greet(ctx: Context):
        return await ctx.wait_for("name")

    client = world.serve(app)
    soon, late = client.start(greet, at="100ms"), client.start(greet, at="1h")
    assert soon.signal("name", "a") == "kept"
    assert soon.result(PATIENCE) == "a"
    late.cancel()
    world.reaches(late, "cancelled")
    assert late.attempts() == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"at": datetime(2030, 1, 1)}, "no time zone"),
        ({"at": 60}, "at"),
        ({"at": "soonish"}, "at"),
        ({"debounce": "30s"}, "must be a Debounce"),
        ({"debounce": Debounce("k", "1s"), "id": "mine"}, "Leave id and at out"),
        ({"lables": {}}, "labels"),
    ],
)
def test_a_start_with_unclear_terms_is_refused(harness, app, index, options, message):
    with pytest.raises(InvalidValue, match=message):
        harness(app).client.start(index, {"text": "a"}, **options)


def test_debounced_starts_share_a_run_that_begins_after_the_last_with_its_input(harness, app, index):
    test = harness(app)

    def start(text, key="doc-1"):
        return test.client.start(index, {"text": text}, debounce=Debounce(key, "30s"))

    first = start("a")
    test.advance("29s")
    other, second = start("x", "doc-2"), start("b")
    test.advance("29s")
    assert (second.id, second.status()) == (first.id, "waiting")
    test.advance("1s")
    assert (first.result(0), other.result(0)) == ("b", "x")
    assert start("c").id != first.id


def test_max_wait_ends_a_debounce_that_never_rests(harness, app, index):
    test, runs = harness(app), []
    for number in range(5):
        runs.append(test.client.start(index, {"text": str(number)}, debounce=Debounce("k", "30s", max_wait="50s")))
        test.advance("20s")
    assert [run.result() for run in runs] == ["2", "2", "2", "4", "4"]


def test_a_debounced_start_that_cannot_replace_the_input_changes_nothing(world, app, index):
    client, terms = world.serve(app), Debounce("k", "1h")
    run = client.start(index, {"text": "a"}, debounce=terms, subject="her")
    with pytest.raises(Refused, match="another subject="):
        client.start(index, {"text": "b"}, debounce=terms, subject="him")
    with pytest.raises(InvalidInput):
        client.start(index, {"txet": "b"}, debounce=terms, subject="her")
    run.cancel()
    assert client.start(index, {"text": "c"}, debounce=terms).id != run.id


def test_racing_debounced_starts_share_one_run_and_every_view_shows_the_last_input(site, app, index):
    site.worker(app)

    def start(text, period="1h"):
        return site.client.start("index", {"text": text}, debounce=Debounce("k", period))

    with ThreadPoolExecutor(8) as threads:
        (run_id,) = {run.id for run in threads.map(start, "abcdefgh")}
    assert start("last", "1ms").result(PATIENCE) == "last"
    assert site.sql("SELECT input FROM runs") == [({"text": "last"},)]
    assert 'input     {"text": "last"}' in site.cli("show", run_id).stdout
    assert site.client.run(run_id).fork("index").result(PATIENCE) == "last"

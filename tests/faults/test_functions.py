"""Durable functions on real workers that die, freeze, stop or are cut off. The provider's ledger is the judge."""

import asyncio
import signal
from collections import Counter

import pytest

from ledgerwork import NOT_DONE, Client
from support.apps import functions
from support.fleet import kill, outcomes, results
from support.waiting import PATIENCE, reaches, until

APP = "support.apps.functions:app"
HOLD = {"HOLD": "1"}
WAITS = ("sleep", "signal", "approval")
PAYING = ("once", "blind", "call", "start", "first", "gather")
KINDS = (*PAYING, *WAITS, "plain", "values", "continue")


class Crowd:
    """A run of each kind of function for each kind of call, and for each point before, in and after that call."""

    def __init__(self, site, stage, provider):
        self.site, self.client, self.stage, self.provider = site, site.client, stage, provider
        self.runs, self.answered = {}, set()

    def gather(self, points, *flags, **options):
        """Returns the worker once each run stands at its point there. "early" is in a step, before its effect."""
        self.site.migrate()
        self.client.grant("fay", "admin")
        for function in (functions.walk, functions.walk_sync):
            for kind, at in ((kind, at) for kind in KINDS for at in points):
                is_missing = (at == "early" and kind not in PAYING) or (kind, at) == ("continue", "during")
                if not (is_missing or (kind, function) == ("gather", functions.walk_sync)):
                    run = self.client.start(function, {"kind": kind, "at": at}, f"{function.name}-{kind}-{at}")
                    self.runs[run.id] = kind, at
        worker = self.site.spawn(APP, "--lease", "2s", "--concurrency", 200, *flags, env=HOLD, **options)
        waiting = {id for id, (kind, at) in self.runs.items() if kind in WAITS and at == "during"}

        def all_stand():
            self.answer(set(self.runs) - waiting)
            return {*self.noted("stands"), *(waiting & self.asked())} == set(self.runs)

        until(all_stand, "each run to reach its point")
        return worker

    def noted(self, verb):
        return [note.split()[1] for note in self.stage.notes() if note.startswith(verb)]

    def asked(self):
        return {id for (id,) in self.site.sql("SELECT run_id FROM steps WHERE node IN ('go', 'approval', 'sleep')")}

    def answer(self, ids):
        for id in (ids & self.asked()) - self.answered:
            self.answered.add(id)
            if self.runs[id][0] == "signal":
                self.client.run(id).signal("go")
            elif self.runs[id][0] == "approval":
                with Client(self.site.url, "fay", schema=self.site.schema) as fay:
                    fay.run(id).approve("approval")

    def charges(self):
        return Counter(each["cents"] for each in self.provider.charges())

    def finish(self):
        """Answer each wait once, and settle each unknown effect as the provider's ledger says."""

        def all_end():
            self.answer(set(self.runs))
            for item in self.client.inbox():
                assert item.kind in ("approval", "unknown_effect"), item
                if item.kind == "unknown_effect":
                    assert self.runs[item.run_id][0] == "blind"
                    receipt = "it" if self.charges()[f"{item.run_id} it"] else NOT_DONE
                    self.client.run(item.run_id).resolve(item.node, receipt)
            return not self.site.sql("SELECT 1 FROM runs WHERE status NOT IN ('succeeded', 'failed')")

        until(all_end, "each run to end")

    def check(self):
        assert self.site.sql("SELECT DISTINCT status, standing FROM runs") == [("succeeded", "valid")]
        owed = {"gather": ("it", "beside")} | {kind: ("it",) for kind in PAYING if kind != "gather"}
        expected = [
            f"{id} {what}" for id, (kind, _) in self.runs.items() for what in ("first", "last", *owed.get(kind, ()))
        ]
        assert self.charges() == Counter(expected)
        looks = Counter(self.noted("looks"))
        assert {id: count for id, count in looks.items() if count > 1 and self.runs[id][1] == "after"} == {}
        # A plain call that was made again was given the same recorded values.
        assert len({note for note in self.stage.notes() if note.startswith("looks")}) == len(looks)


@pytest.fixture
def crowd(site, stage, provider):
    return Crowd(site, stage, provider)


@pytest.mark.parametrize(
    ("ending", "points"),
    [(signal.SIGKILL, ("before", "early", "during", "after")), (signal.SIGTERM, ("during",))],
    ids=["killed", "stopped with no grace"],
)
def test_a_worker_that_ends_before_in_or_after_any_call_repeats_no_effect(site, crowd, ending, points):
    worker = crowd.gather(points, "--grace", "0s")
    worker.send_signal(ending)
    assert worker.wait(PATIENCE) == (0 if ending == signal.SIGTERM else -signal.SIGKILL)
    site.spawn(APP, "--lease", "2s")
    crowd.finish()
    crowd.check()
    assert crowd.noted("looks").count("walk-values-during") == 2


def test_a_frozen_worker_that_wakes_in_a_function_or_a_call_performs_nothing_more(site, crowd, stage):
    frozen = crowd.gather(("before", "during"), name="frozen")
    frozen.send_signal(signal.SIGSTOP)
    site.spawn(APP, "--lease", "2s")
    crowd.finish()
    looks = crowd.noted("looks")
    stage.open("on")
    frozen.send_signal(signal.SIGCONT)
    frozen.terminate()
    assert frozen.wait(PATIENCE) == 0
    crowd.check()
    assert crowd.noted("looks") == looks
    assert "Traceback" not in frozen.log.read_text()


def test_a_worker_that_is_stopped_with_grace_finishes_its_calls_and_hands_its_functions_over(site, crowd, stage):
    leaving = crowd.gather(("during",), "--grace", "1h")
    leaving.terminate()
    stage.open("on")
    assert leaving.wait(PATIENCE) == 0
    site.spawn(APP)
    crowd.finish()
    crowd.check()
    assert set(Counter(crowd.noted("looks")).values()) == {1}
    assert site.sql("SELECT run_id FROM attempts WHERE outcome = 'lost'") == []


def test_results_that_come_during_an_outage_are_kept(crowd, stage, proxy):
    worker = crowd.gather(("during",), url=proxy.url)
    proxy.refuse()
    stage.open("on")
    until(lambda: "results are kept meanwhile" in worker.log.read_text())
    proxy.heal()
    crowd.finish()
    crowd.check()
    assert set(Counter(crowd.noted("looks")).values()) == {1}


def test_a_worker_that_was_cut_off_cancels_the_plain_call_of_a_function_that_it_has_lost(site, client, app, proxy):
    calls = []

    async def fetch():
        calls.append("begun")
        try:
            await asyncio.sleep(3600 if len(calls) == 1 else 0)
        except asyncio.CancelledError:
            calls.append("cancelled")
            raise

    app.durable(name="slow")(lambda ctx: ctx.step(fetch))
    site.worker(app, proxy.url, lease="1s")
    run = client.start("slow")
    until(lambda: calls)
    proxy.refuse()
    site.worker(app, poll="50ms")
    run.result(PATIENCE)
    proxy.heal()
    until(lambda: calls == ["begun", "begun", "cancelled"])


def test_a_function_whose_every_commit_is_cut_off_makes_each_call_once(site, client, app, proxy):
    calls, cuts = [], []
    pay = app.step(lambda n: calls.append(n), name="pay", effect="once")

    @app.durable
    async def twice(ctx, n=0):
        await ctx.step(lambda token: calls.append("plain"), ctx.uuid())
        await ctx.step(pay, n)
        await ctx.sleep("1ms")
        return n or await ctx.continue_as_new(n=1)

    def cut():
        """Each commit is first lost, and then only its answer is."""
        cuts.append(delivered := len(cuts) % 2)
        proxy.at_commit(delivered=delivered, then=cut)

    site.worker(app, proxy.url)
    cut()
    assert (client.start(twice).result(PATIENCE), calls) == (1, ["plain", 0, "plain", 1])
    assert len(cuts) > 20


def test_a_function_outlives_more_kills_than_would_park_it_and_one_that_always_kills_is_parked(
    site, client, stage, provider
):
    def outlive(deaths):
        for _ in range(deaths):
            assert site.spawn(APP, "--lease", "500ms", wait=False).wait(PATIENCE) == -signal.SIGKILL
        return site.spawn(APP, "--lease", "1s")

    site.migrate()
    run = client.start(functions.unlucky, {"deaths": 4})
    survivor = outlive(4)
    run.result(PATIENCE)
    assert outcomes(run).count(("unlucky", "lost")) == 4
    kill(survivor)

    run = client.start(functions.killer, id="r")
    outlive(3)
    assert reaches(run, "blocked").standing == "quarantined"
    assert [(item.kind, item.node) for item in client.inbox()] == [("parked", "killer")]
    stage.open("fixed")
    run.retry()
    assert (run.result(PATIENCE), [each["cents"] for each in provider.charges()]) == ("last", ["r first", "r last"])


def test_new_code_on_a_restarted_worker_blocks_a_run_until_it_is_patched(site, client, stage, provider):
    old = site.spawn(APP, "--lease", "1s", env=HOLD)
    run = client.start("changing", id="old")
    until(stage.notes)
    kill(old)
    careless = site.spawn(APP, "--lease", "1s", env={"CODE": "careless"})
    reaches(run, "blocked")
    kill(careless)
    site.spawn(APP, env={"CODE": "patched"})
    run.retry()
    assert results([run]) == results([client.start("changing", id="new")]) == ["last"]
    assert [each["cents"] for each in provider.charges()] == [
        "old first",
        "old last",
        "new fee",
        "new first",
        "new last",
    ]

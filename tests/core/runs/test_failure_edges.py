"""What is still running downstream of an edge's target is called off, and nothing builds on its result."""

import threading

import pytest

from ledgerwork import NOT_DONE, Fail
from support.waiting import PATIENCE, reaches, until
from support.work_graphs import document, save, subgraph


class Fork:
    """`split` leads to `slow` and `picky`, and those to `join`. `picky` fails once, while `slow` is running."""

    def __init__(self, app, folder, slow_node=None, ending=lambda: None, **options):
        self.running, self.told, self.release = threading.Event(), threading.Event(), threading.Event()
        app.step(lambda ctx: ctx.visit, name="split")
        app.step(lambda upstream: upstream["slow"], name="join")

        @app.step(**options)
        def slow(ctx, upstream):
            if upstream["split"] == 1:
                self.running.set()
                until(lambda: ctx.cancelled)
                self.told.set()
                self.release.wait(PATIENCE)
                ending()
            return upstream["split"]

        @app.step
        def picky(ctx):
            if ctx.visit == 1 and self.running.wait(PATIENCE):
                raise Fail("thin")

        edges = "split>slow split>picky slow>join picky>join picky<split"
        app.load(save(folder, document(edges, nodes={"slow": slow_node or {}})), strict=False)


def visits(run, node):
    return [step.status for step in run.steps() if step.node == node]


def test_a_step_with_no_effect_is_left_behind_and_its_late_result_changes_nothing(site, app):
    fork = Fork(app, site.folder)
    site.worker(app)
    run = site.client.start("team", None)
    assert run.result(PATIENCE)["join"] == 2
    assert fork.told.wait(PATIENCE)
    fork.release.set()
    until(lambda: any(event.type == "attempt.reported_late" for event in run.history()))
    assert (visits(run, "slow"), visits(run, "join")) == (["cancelled", "succeeded"], ["succeeded"])


def test_a_step_with_an_effect_is_waited_for_and_its_result_satisfies_no_join(site, app):
    fork = Fork(app, site.folder, effect="once", repeatable=True)
    site.worker(app)
    run = site.client.start("team", None)
    assert fork.told.wait(PATIENCE)
    assert visits(run, "split") == ["succeeded"]
    fork.release.set()
    assert run.result(PATIENCE)["join"] == 2
    assert (visits(run, "slow"), visits(run, "join")) == (["succeeded"] * 2, ["succeeded"])


@pytest.mark.parametrize("in_a_child", [False, True])
def test_an_effect_that_is_left_unknown_holds_the_revisit_until_a_person_resolves_it(site, app, in_a_child):
    node = subgraph(document("slow", name="inner")) if in_a_child else None
    fork = Fork(app, site.folder, node, lambda: 1 / 0, effect="once", repeatable=True)
    fork.release.set()
    site.worker(app)
    run = site.client.start("team", None)
    assert reaches(run, "blocked").standing == "partial"
    assert visits(run, "split") == ["succeeded"]
    (item,) = site.client.inbox()
    site.client.run(item.run_id).resolve("slow", NOT_DONE)
    assert run.result(PATIENCE)["join"] == ({"slow": 2} if in_a_child else 2)

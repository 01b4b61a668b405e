"""Finding runs by their labels and their subject."""

from uuid import UUID

import pytest

from ledgerwork import Context, InvalidValue
from support.waiting import PATIENCE


@pytest.fixture
def job(app, shop):
    return app.workflow(lambda flow: flow.step(shop.pure), name="job")


def found(client, *filters, **named):
    return [run.id for run in client.runs(*filters, **named)]


def test_runs_are_found_by_all_of_their_labels_newest_first(world, app, job):
    client, tenant = world.serve(app), UUID(int=7)
    for id, labels in {"a": {"customer": 42, "shop": tenant}, "b": {"customer": "42"}, "c": {"shop": tenant}}.items():
        client.start(job, id=id, labels=labels, subject=f"person-{len(labels)}").result(PATIENCE)
        world.outage(0.001)
        world.restart(app)
    client.start(job, id="d", labels={"customer": "o'Brien; -- %_"})
    assert found(client, labels={"customer": 42}) == ["b", "a"]
    assert found(client, labels={"customer": "42"}, limit=1) == ["b"]
    assert found(client, labels={"shop": str(tenant), "customer": 42}) == ["a"]
    assert found(client, labels={"customer": "o'Brien; -- %_"}) == ["d"]
    assert found(client, labels={"customer": 4}) == found(client, status="failed", labels={"customer": 42}) == []
    assert found(client, subject="person-1") == ["c", "b"]
    assert found(client, "job", "succeeded", subject="person-1", labels={"customer": 42}) == ["b"]
    assert client.run("a").info().labels == {"customer": "42", "shop": str(tenant)}


def test_children_started_runs_and_forks_have_the_labels_too(world, app, job):
    @app.durable
    async def parent(ctx: Context):
        await ctx.call(job)
        await ctx.start(job)

    client = world.serve(app)
    run = client.start(parent, labels={"customer": "c-1"})
    run.result(PATIENCE)
    assert sorted(each.workflow for each in client.runs(labels={"customer": "c-1"})) == ["job", "job", "parent"]
    assert run.fork("parent", repeat=True).info().labels == {"customer": "c-1"}


def test_start_many_labels_each_run_and_a_repeated_start_adds_none(world, app, job):
    client = world.serve(app)
    for _ in range(2):
        client.start_many(job, [None, None], ["a", "b"], labels={"batch": 1})
    assert sorted(found(client, labels={"batch": 1})) == ["a", "b"]


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ({str(n): "x" for n in range(21)}, "21 labels; the limit is 20"),
        ({"n" * 64: "x"}, "up to 63 characters"),
        ({"a=b": "x"}, "cannot name a label"),
        ({"name": "x" * 256}, "The label 'name'"),
        ({"name": None}, "The label 'name'"),
        ({"name": True}, "The label 'name'"),
        ({"name": "a\0b"}, "The label 'name'"),
        (["customer"], "labels is a mapping"),
    ],
)
def test_labels_that_cannot_be_kept_are_refused_before_the_start(harness, app, job, labels, message):
    client = harness(app).client
    with pytest.raises(InvalidValue, match=message):
        client.start(job, labels=labels)
    assert client.runs() == []


def test_the_largest_labels_fit_in_the_index(site, app, job):
    labels = {chr(0x1F600 + n) * 63: "".join(chr(0x20000 + 37 * i + n) for i in range(255)) for n in range(20)}
    run = site.client.start(job, id="".join(chr(0x20000 + 91 * i) for i in range(200)), labels=labels)
    assert found(site.client, labels=labels) == [run.id]

"""Old and new code side by side, and the commands that show and steer the fleet."""

import asyncio

from ledgerwork import App, AsyncClient
from support.waiting import PATIENCE, until


def release(version):
    """Its `price` changed in a way that must not reach runs in flight. Its `label` was only fixed."""
    app = App()
    price = app.step(lambda: f"price {version}", name="price", version=version)
    label = app.step(lambda: f"label {version}", name="label")
    pricing = app.workflow(lambda flow: flow.step(price), name="pricing")

    @app.workflow
    def order(flow):
        go = flow.wait_for("go")
        return [flow.call(pricing).after(go), flow.step(label).after(go)]

    return app


def test_old_runs_keep_their_steps_while_new_runs_get_the_new_ones(site, client, cli, report):
    old = site.worker(release(1), name="old")
    first, second = client.start_many("order", [1, 2])
    site.worker(release(2), name="new")
    site.stop(old)
    old = site.worker(release(1), name="restarted")
    fresh = client.start("order")
    for run, price in ((first, "price 1"), (fresh, "price 2")):
        run.signal("go")
        assert run.result(PATIENCE)[0] == price

    found = report("versions")
    assert [(w["current"], w["in_flight"]) for w in found["workflows"] if w["name"] == "order"] == [
        (True, 0),
        (False, 1),
    ]
    assert [(s["name"], s["version"], s["current"], s["in_flight"], s["workers"]) for s in found["steps"]] == [
        ("label", "1", True, 1, ["new", "restarted"]),
        ("price", "1", False, 1, ["restarted"]),
        ("price", "2", True, 0, ["new"]),
    ]

    site.stop(old)
    until(lambda: len(client.workers()) == 1)
    assert "No live worker has step price@1 on the queue 'default': 1 run in" in cli("versions", code=1).stderr
    second.signal("go")
    until(lambda: any(step.output == "label 2" for step in second.steps()))
    site.worker(release(1), name="back")
    assert second.result(PATIENCE) == ["price 1", "label 2"]
    assert [(s.version, s.current, s.in_flight) for s in client.versions().steps if s.name == "price"] == [
        ("1", False, 0),
        ("2", True, 0),
    ]


def test_pausing_and_priorities_from_the_command_line(site, client, cli, report, refusal, working):
    assert cli("pause", "--queue", "default", "--note", "Upgrade", "--identity", "ada").stdout == (
        "The queue 'default' is paused.\n"
    )
    cli("start", "echo", "1", "--id", "r", "--priority", "-7")
    assert client.run("r").history()[0].data["priority"] == -7
    assert client.run("r").info().reason == "The queue 'default' was paused by ada: Upgrade."
    shown = report("queues")
    assert [(q["depth"], q["paused"], q["workers"]) for q in shown["queues"] if q["name"] == "default"] == [
        (1, True, 1)
    ]
    assert [(p["name"], p["paused_by"]) for p in shown["pauses"]] == [("default", "ada")]
    assert "Upgrade" in cli("queues").stdout
    assert "Did you mean 'echo'" in refusal("pause", "--workflow", "ecko")
    assert report("resume", "--queue", "default", "--identity", "bob")["changed"]
    assert client.run("r").result(PATIENCE) == 1
    assert site.sql("SELECT type, actor FROM events WHERE stream = 'pauses' ORDER BY seq") == [
        ("flow.paused", "ada"),
        ("flow.resumed", "bob"),
    ]
    assert working.name in cli("workers").stdout


def test_the_async_client_steers_the_fleet_too(site, working):
    async def main():
        async with AsyncClient(site.url, schema=site.schema) as client:
            assert await client.pause(workflow="echo")
            (run,) = await client.start_many("echo", [1], priority=3)
            assert (await run.history())[0].data["priority"] == 3
            assert [pause.name for pause in await client.pauses()] == ["echo"]
            assert [worker.alive for worker in await client.workers()] == [True]
            assert (await client.versions()).missing == []
            assert await client.resume(workflow="echo")
            return await run.result(PATIENCE)

    assert asyncio.run(main()) == 1

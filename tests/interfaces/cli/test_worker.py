import pytest

from support.waiting import PATIENCE, until

MODULES = {
    "shop.py": "from ledgerwork import App\napp = App()\nname = 'shop'\n",
    "raising.py": "import json\n\njson.loads('')\n",
    "unparsable.py": "x = 1\ndef (\n",
    "needy.py": "import no_such_dependency\n",
    "hasty.py": "from ledgerwork import App\napp = App()\napp.step(timeout='soon')\n",
}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["shopp:app"], "Did you mean 'shop'?"),
        (["shop.app"], "Did you mean shop:app, with a colon?"),
        (["shop:ap"], "has no attribute 'ap'. Did you mean 'shop:app'?"),
        (["shop:name"], "shop:name is of type str, not a Ledgerwork App."),
        (["shop.py"], "is a path, and MODULE:APP needs a module. Write shop:app."),
        (["raising:app"], "raising.py:3: json.decoder.JSONDecodeError"),
        (["unparsable:app"], "unparsable.py:2: SyntaxError"),
        (["needy:app"], "needy.py:1: ModuleNotFoundError: No module named 'no_such_dependency'. Install it"),
        (["hasty:app"], "hasty.py:3: timeout='soon' is not a duration"),
        (["shop:app", "--lease", "5 moments"], "--lease='5 moments' is not a duration"),
        (["support.apps.counter:app", "--queue", "depo"], "Did you mean 'depot'?"),
    ],
)
def test_a_worker_that_cannot_start_says_why_in_one_line(site, refusal, arguments, message):
    for name, source in MODULES.items():
        (site.folder / name).write_text(source)
    assert message in refusal("worker", *arguments)


def test_a_worker_takes_its_flags_and_finds_work_without_listening(site, client):
    flags = "--queue depot --queue default --concurrency 3 --lease 7s --poll 50ms --max-crashes 2 --no-listen"
    worker = site.spawn("support.apps.counter:app", *flags.split(), name="w")
    assert "Worker w is ready: queues default, depot, 3 slots, lease 7s." in worker.log.read_text()
    assert client.start("order", True).result(PATIENCE) == {"id": "ch_1"}


def test_a_worker_exits_after_the_handover_although_a_thread_of_the_users_hangs(site, client):
    worker = site.spawn("support.apps.counter:app", "--grace", "0")
    run = client.start("stuck")
    until((site.folder / "hanging").exists)
    worker.terminate()
    assert worker.wait(PATIENCE) == 0
    assert [attempt.outcome for attempt in run.attempts()] == ["released"]


def test_register_says_what_changed_and_keeps_the_modules_prints_out_of_its_json(site, client, cli, report):
    (site.folder / "noisy.py").write_text("print('hello')\nfrom support.apps.counter import app\n")
    first = report("register", "noisy")
    assert ({workflow["changed"] for workflow in first["workflows"]}, first["subscribers"]) == ({True}, ["reader"])
    version = client.start("echo").info().version
    assert cli("register", "noisy:app").stdout.splitlines()[1].split() == ["echo", "unchanged", version]

import re

import pytest

from ledgerwork import Fail
from support.waiting import PATIENCE, reaches, until

LOUD = "[bold]\x1b[2J"


@pytest.fixture
def broken(site, app):
    """Runs a worker. `check` fails for each item that is in the set."""
    broken = set()

    @app.step
    def check(item):
        if item in broken:
            raise Fail("unreadable")
        return item

    @app.step
    def talk(ctx, turns):
        for turn in range(turns):
            ctx.step(f"turn {turn}", dict, n=turn)
            ctx.progress(LOUD, turn)
            ctx.spend(0.1)

    pay = app.step(lambda item: 1 / item, name="pay", effect="once")
    one = app.workflow(lambda flow: flow.step(check, item=flow.input["item"]), name="one")
    app.workflow(lambda flow: flow.step(check, item=flow.step(check, item=flow.input).named("first")), name="two")
    app.workflow(lambda flow: flow.map(check, over=flow.input).each(on_failure="continue"), name="wide")
    app.workflow(lambda flow: flow.map(one, over=flow.input), name="family")
    app.workflow(lambda flow: flow.map(pay, over=flow.input), name="paying")
    app.workflow(lambda flow: flow.step(talk, turns=flow.input).after(flow.sleep(0)), name="talking")
    app.workflow(lambda flow: flow.wait_for("paid").after(flow.wait_for("go")), name="waiting")
    app.workflow(lambda flow: flow.loop(lambda _: flow.step(check, item=0), until=lambda _: False), name="circling")
    site.worker(app)
    return broken


def failed(client, workflow, input, run_id):
    run = client.start(workflow, input, id=run_id)
    reaches(run, "failed")
    return run


def section(shown, title):
    """The rows under a title, each with single spaces."""
    lines = shown.split(f"\n{title}\n")[1].split("\n\n")[0].splitlines()[1:]
    return [" ".join(line.split()) for line in lines]


def test_signal_prints_what_became_of_it(client, cli, report, refusal, broken):
    run = client.start("waiting", id="w")
    assert cli("signal", "w", "paid", "-", "--key", "k", input='{"cents": 5}').stdout == "kept\n"
    assert report("signal", "w", "paid", "--payload", "6", "--key", "k")["outcome"] == "duplicate"
    assert "is not JSON" in refusal("signal", "w", "go", "now")
    assert (cli("signal", "w", "go").stdout, run.result(PATIENCE)) == ("delivered\n", {"cents": 5})
    assert cli("signal", "w", "paid", "7", code=1).stdout == "late\n"
    assert "the late signal 'paid' is dealt with" in cli("resolve", "w", "paid", "--not-done").stdout
    run.signal("paid", 8)
    rows = [re.sub(r" \S+Z \S+", "", row) for row in section(cli("show", "w").stdout, "Signals")]
    assert rows == ['paid taken {"cents": 5}', "go taken -", "paid dismissed 7", "paid late 8"]


def test_fork_prints_a_new_run_that_repeats_nothing_before_its_node(client, cli, refusal, broken):
    client.start("two", 1, id="old").result(PATIENCE)
    new = client.run(cli("fork", "old", "check").stdout.strip())
    assert (new.result(PATIENCE), [attempt.node for attempt in new.attempts()]) == (1, ["check"])
    assert re.search(r"^fork of +old$", cli("show", new.id).stdout, re.MULTILINE)
    assert "Did you mean 'check'?" in refusal("fork", "old", "chekc")


def test_retry_all_takes_the_filters_of_runs_and_a_dry_run_changes_nothing(client, cli, report, broken):
    broken.add(1)
    other, wanted = failed(client, "two", 1, "other"), [failed(client, "one", {"item": 1}, name) for name in "ab"]
    broken.clear()
    filters = ("--all", "--failed-node", "check", "--since", "1h")
    planned = cli("retry", *filters, "--dry-run")
    assert [line.split()[:3] for line in planned.stdout.splitlines()[1:]] == [[name, "would", "retry"] for name in "ab"]
    assert [run.status() for run in wanted] == ["failed"] * 2
    assert report("retry", *filters) == [{"id": name, "retried": True, "reason": None} for name in "ab"]
    assert ([run.result(PATIENCE) for run in wanted], other.status()) == ([1, 1], "failed")


def test_retry_all_leaves_children_to_their_parents(client, cli, broken):
    broken.add(2)
    run = failed(client, "family", [1, 2], "p")
    children = section(cli("show", "p").stdout, "Children")
    assert [row.split()[:3:2] for row in children] == [["one[0]", "succeeded"], ["one[1]", "failed"]]
    broken.clear()
    assert re.search(r"Left out 1 child run\..*\nRetried 1 of 1 run\.", cli("retry", "--all").stderr)
    assert run.result(PATIENCE) == [1, 2]


def test_retry_many_takes_ids_from_arguments_or_a_pipe_and_goes_on_past_a_refusal(client, cli, report, broken):
    broken.add(1)
    runs = [failed(client, "one", {"item": 1}, name) for name in ("a", "b c", "d")]
    broken.clear()
    assert cli("retry", "--many", input="").stderr == "Retried 0 of 0 runs.\n"
    assert [each["id"] for each in report("retry", "--many", input="\ufeffa\r\n\r\nb c\n")] == ["a", "b c"]
    assert [each["retried"] for each in report("retry", "--many", "nope", "a", "d", code=1)] == [False, False, True]
    assert [run.result(PATIENCE) for run in runs] == [1, 1, 1]


def test_retry_refuses_to_guess_which_runs_are_meant(refusal):
    assert "use --many RUN... or --all" in refusal("retry", "a", "b", "c")
    assert "takes no ids" in refusal("retry", "a", "--all")
    assert "Add it" in refusal("retry", "a", "--workflow", "one")
    assert "take no node" in refusal("retry", "a", "check", "--dry-run")


def test_a_large_map_is_shown_by_its_ends_and_its_failures(client, cli, report, refusal, broken):
    broken.update({100, 200})
    run = client.start("wide", list(range(300)), id="m")
    run.result(PATIENCE)
    shown = cli("show", "m")
    steps = section(shown.stdout, "Steps")
    assert [row.split()[0] for row in steps] == [
        "check",
        *(f"check[{n}]" for n in (0, 1, 2, "...", 100, 200, 297, 298, 299)),
    ]
    assert steps[4:6] == ["check[...] - - and 292 succeeded", "check[100] failed 1 unreadable."]
    assert "Use --all" in shown.stderr
    assert len(section(cli("show", "m", "--all").stdout, "Steps")) == len(report("show", "m")["steps"]) == 301
    assert section(cli("show", "m", "--node", "check[15]").stdout, "Steps") == ["check[15] succeeded 1 15"]
    assert "Did you mean 'check'?" in refusal("show", "m", "--node", "chekc")

    lines = cli("history", "m").stdout.splitlines()[1:]
    counted = [int(found[1]) for line in lines if (found := re.match(r"\.\.\. .* (\d+) events? of check", line))]
    assert (len(lines) < 50, len(lines) - len(counted) + sum(counted)) == (True, len(run.history()))
    assert [line.split()[3] for line in lines if "step.failed" in line] in (
        ["check[100]", "check[200]"],
        ["check[200]", "check[100]"],
    )
    assert {event["data"]["path"] for event in report("history", "m", "--node", "check[15]")} == {"15"}


def test_a_long_loop_is_listed_by_its_first_and_last_rounds(client, cli, broken):
    failed(client, "circling", None, "c")
    rounds = [line.split()[5] for line in cli("history", "c").stdout.splitlines() if " loop.round_opened  " in line]
    assert rounds == [f"index={n}" for n in (0, 1, 2, 97, 98, 99)]


def test_inner_steps_progress_and_cost_are_shown_in_order_and_as_text(client, cli, broken):
    client.start("talking", 30, id="t").result(PATIENCE)
    shown = cli("show", "t").stdout
    turns = [f"talk[turn {n}]" for n in (0, 1, 2)] + ["talk[...]"] + [f"talk[turn {n}]" for n in (27, 28, 29)]
    assert [re.match(r"\w+(\[.*?\])?", row)[0] for row in section(shown, "Steps")] == ["sleep", "talk", *turns]
    assert section(shown, "Progress")[-1].endswith(r"[bold]\x1b[2J 29")
    assert re.search(r"^cost +3$", shown, re.MULTILINE)


def test_resolve_names_one_item_by_its_path(client, cli, refusal, broken):
    run = client.start("paying", [0, 1, 0], id="p")
    until(lambda: len(client.inbox()) == 2)
    assert "Name one, such as 'pay[0]'" in refusal("resolve", "p", "pay", "--receipt", "5", code=1)
    for path in ("2", "0"):
        cli("resolve", "p", f"pay[{path}]", "--receipt", path)
    assert run.result(PATIENCE) == [0, 1.0, 2]

"""An agent's stage and cost are on record while it runs, and no cost is counted twice."""

import os

import pytest

from ledgerwork import Budget, Retry, RunFailed
from ledgerwork.workers.agents.progress import ProgressFile
from support.agents import alone, events, is_alive, script, spent, story
from support.pages import blocks
from support.waiting import PATIENCE, until


def stages(run):
    return [event.payload["stage"] for event in events(run, "run.progress")]


def test_reports_arrive_while_the_agent_runs_and_a_budget_stops_it(site, app, stage, tmp_path):
    code = """
        note(os.getpid()); report(stage="reading", fact={"files": 3}, cost=2)
        wait_for("go"); report(cost=2.5); task["attempt"] > 1 or wait_for("never")
    """
    agent = app.agent("agent", script(code), env={"STAGE": tmp_path})
    workflow = alone(app, agent, budget=Budget(cost=2))
    site.worker(app)
    run = site.client.start(workflow)
    until(lambda: spent(run) == 2_000_000)
    assert events(run, "run.progress")[0].payload == {"stage": "reading", "fact": {"files": 3}}
    assert is_alive(stage.notes()[0])  # a cost equal to the budget is allowed
    stage.open("go")
    with pytest.raises(RunFailed, match="budget of cost"):
        run.result(PATIENCE)
    assert not is_alive(stage.notes()[0]) and spent(run) == 2_500_000
    assert (story(run), run.info().standing) == ([("run", "cancelled")], "valid")


@pytest.mark.parametrize(("final", "total"), [(None, 2), (1, 2), (2, 2), (5, 5)])
def test_a_session_costs_the_highest_total_that_it_gave(ran, final, total):
    run = ran(f"report(cost=1); report(cost=2); report(cost=1.5); answer('produced', cost={final})")
    assert spent(run) == events(run, "session.ended")[0].data["cost"] == total * 1_000_000


def test_each_attempt_has_its_own_cost_even_if_it_dies(ran):
    run = ran("report(cost=1); task['attempt'] > 1 or os.kill(os.getpid(), 9)", retry=Retry(max_attempts=2))
    assert run.result()["exit_status"] == 0 and spent(run) == 2_000_000


def test_an_agent_that_a_durable_function_calls_is_stopped_by_its_budget(app, harness, tmp_path):
    agent = app.agent("agent", script("report(stage='up', cost=3); wait_for('never')"), env={"STAGE": tmp_path})

    @app.durable(budget=Budget(cost=2))
    async def calls(ctx):
        return await ctx.step(agent)

    with pytest.raises(RunFailed, match="budget of cost"):
        (run := harness(app).client.start(calls)).result()
    assert stages(run) == ["up"] and spent(run) == 3_000_000


def test_a_retry_after_the_budget_runs_the_agent_with_a_fresh_one(app, harness, tmp_path):
    code = "report(cost=1 if os.path.exists(os.environ['STAGE'] + '/gate-go') else 3); wait_for('go')"
    workflow = alone(app, app.agent("agent", script(code), env={"STAGE": tmp_path}), budget=Budget(cost=2))
    with pytest.raises(RunFailed, match="budget of cost"):
        (run := harness(app).client.start(workflow)).result()
    (tmp_path / "gate-go").touch()
    run.retry()
    assert run.result()["exit_status"] == 0 and spent(run) == 4_000_000


def test_a_bad_line_is_passed_over_and_the_sessions_report_says_why(ran):
    run = ran("report(cost='a lot'); report(stage='fine')")
    assert stages(run) == ["fine"] and "`$.cost`" in events(run, "session.ended")[0].payload["problem"]


def test_the_reports_in_the_manual_are_recorded(app, harness):
    (example,) = blocks("reference/agents.md", "sh")
    workflow = alone(app, app.agent("agent", ["sh", "-c", example]))
    (run := harness(app).client.start(workflow)).result()
    assert stages(run) == ["Reading the sources", "Writing"] and spent(run) == 310_000


@pytest.fixture
def follow(tmp_path):
    """Write these chunks one after the other, reading after each."""

    def follow(*chunks):
        seen, path = [], tmp_path / "progress.jsonl"
        reports = ProgressFile(path, lambda stage, fact: seen.append(stage))
        for chunk in chunks:
            with path.open("ab") as file:
                file.write(chunk)
            reports.read()
        reports.read(is_last=True)
        return reports, seen

    return follow


def test_a_line_counts_once_it_is_whole_however_it_ends(follow):
    reports, seen = follow(b'\xef\xbb\xbf{"stage": "a", "cost": 1', b'2}\r\n\r\n{"stage": "\xc3', b'\xa9", "other": 1}')
    assert (seen, reports.totals, reports.problem) == (["a", "é"], {"cost": 12_000_000}, None)


@pytest.mark.parametrize(
    "line",
    [b"working", b"[]", b'{"cost": -1}', b'{"cost": NaN}', b'{"stage": 1}', b"\xff", b"[" * 5000, b" " * 70_000],
    ids=lambda line: repr(line[:14]),
)
def test_a_line_that_is_no_report_costs_nothing(follow, line):
    reports, seen = follow(line + b'\n{"stage": "next"}\n')
    assert (seen, reports.totals) == (["next"], {}) and "passed over" in reports.problem


def test_a_flood_keeps_its_last_stage_and_its_total(follow):
    reports, seen = follow(b"".join(b'{"stage": "%d", "cost": %d}\n' % (n, n) for n in range(50_000)))
    assert len(seen) < 200 and seen[-1] == "49999" and reports.totals == {"cost": 49_999_000_000}


def test_a_pipe_or_a_link_in_the_files_place_is_not_read(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "other").write_text('{"cost": 1}\n')
    (tmp_path / "link").symlink_to(tmp_path / "other")
    for name in ("pipe", "link"):
        (reports := ProgressFile(tmp_path / name, print)).read(is_last=True)
        assert reports.totals == {}


@pytest.mark.parametrize("end", ["\n", ""])
def test_a_file_that_is_written_anew_is_read_anew(tmp_path, end):
    seen, path = [], tmp_path / "progress.jsonl"
    reports = ProgressFile(path, lambda stage, fact: seen.append(stage))
    for cost, stage in enumerate(["same", "size", "much longer", "short", "same"], 1):
        path.write_text("")
        reports.read()
        path.write_text(f'{{"stage": "{stage}", "cost": {cost}}}{end}')
        reports.read()
        reports.read()
        assert (seen[cost - 1 :], reports.totals, reports.problem) == ([stage], {"cost": cost * 1_000_000}, None)


def test_a_bad_report_keeps_its_valid_cost(follow):
    reports, seen = follow(b'{"stage": 1, "cost": 2}\n')
    assert (seen, reports.totals) == ([], {"cost": 2_000_000}) and "`$.stage`" in reports.problem


@pytest.mark.parametrize(
    "code",
    [
        "answer('attributed', cost=0.9)",
        "answer('produced', output=float('nan'), cost=0.9)",
        "answer('produced', output='x' * 5_000_000, cost=0.9)",
    ],
)
def test_a_bad_verdict_keeps_its_valid_cost(ran, code):
    with pytest.raises(RunFailed, match="cannot be used"):
        (run := ran(code)).result()
    assert spent(run) == 900_000

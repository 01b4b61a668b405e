"""A check says PASS only of tests that ran and passed. The suites here run on the real pytest."""

import sys

import pytest

from ledgerwork import RunFailed
from ledgerwork.workers.agents.junit import Tally
from support.agents import alone, is_alive, story
from support.waiting import PATIENCE, reaches, until

PYTEST = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
QUICK = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
ANY = ["FAIL", "PARTIAL", "NOT_RUN"]
GOOD = "import pytest\ndef test_good(): pass\n"
PASSED = '<testsuite><testcase name="größe"/></testsuite>'


@pytest.fixture
def suite(app, tmp_path):
    def declare(code, *more, **options):
        (folder := tmp_path / "suite").mkdir()
        (folder / "test_it.py").write_text(code)
        return alone(app, app.check("tests", [*PYTEST, *more], cwd=folder, env=QUICK, **options))

    return declare


@pytest.fixture
def shell(app, harness, tmp_path):
    def run(line, **options):
        workflow = alone(app, app.check("tests", ["sh", "-c", line, "{junit}"], cwd=tmp_path, accept=ANY, **options))
        return harness(app).client.start(workflow).result()

    return run


def counts(evidence):
    return tuple(evidence[key] for key in ("status", "exit_status", "passed", "failed", "not_run"))


def test_a_suite_that_passes_is_pass_with_its_evidence(app, harness, suite):
    workflow = suite(GOOD + "@pytest.mark.xfail\ndef test_known(): assert 0\n", "--junitxml={junit}")
    evidence = harness(app).client.start(workflow).result()
    assert counts(evidence) == ("PASS", 0, 2, 0, 0)
    assert evidence["command"] == [*PYTEST, "--junitxml={junit}"] and "1 passed" in evidence["stdout"]


def test_a_failure_fails_the_node_with_a_note_that_names_the_test(app, harness, suite):
    workflow = suite(GOOD + "def test_sum(): assert 1 + 1 == 3\ndef test_later(): pytest.skip('no GPU')\n")
    with pytest.raises(RunFailed) as failed:
        harness(app).client.start(workflow).result()
    error = failed.value.error
    assert error["reason"] == "check_failed" and "test_it.test_sum: assert (1 + 1) == 3" in error["note"]
    assert counts(error["evidence"]) == ("FAIL", 1, 1, 1, 1)


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        (GOOD + "def test_a(): pytest.skip()\ndef test_b(missing): pass\n", ("PARTIAL", 1, 1, 0, 2)),
        (GOOD + "def test_a(): pytest.exit('bye', 0)\ndef test_b(): assert 0\n", ("PARTIAL", 0, 1, 0, 1)),
        ("", ("NOT_RUN", 5, 0, 0, 0)),
    ],
    ids=["skipped", "cut short", "empty"],
)
def test_tests_that_did_not_run_are_never_a_pass(app, harness, suite, code, expected):
    workflow = suite(code, accept=ANY)
    assert counts(harness(app).client.start(workflow).result()) == expected


@pytest.mark.parametrize(
    ("code", "exit_status", "words"),
    [
        ("import no_such_module\ndef test_it(): pass\n", 2, "No module named 'no_such_module'"),
        ("import os\nos.kill(os.getpid(), 9)\n", -9, "wrote no JUnit XML. It was ended by signal 9"),
    ],
    ids=["import error", "killed"],
)
def test_a_suite_that_dies_on_import_is_not_run_with_the_evidence(site, app, suite, code, exit_status, words):
    workflow = suite(code)
    site.worker(app)
    with pytest.raises(RunFailed) as failed:
        site.client.start(workflow).result(PATIENCE)
    error = failed.value.error
    assert error["reason"] == "check_not_run" and words in error["note"]
    assert counts(error["evidence"])[:4] == ("NOT_RUN", exit_status, 0, 0) and error["evidence"]["command"] == PYTEST
    assert site.sql("SELECT error->'evidence'->>'status' FROM steps") == [("NOT_RUN",)]


@pytest.mark.parametrize(
    ("line", "options", "status", "words"),
    [
        ("true", {}, "NOT_RUN", "wrote no JUnit XML"),
        (f"echo '{PASSED[:-5]}' > $0", {}, "NOT_RUN", "not whole XML"),
        (f"echo '{PASSED}' > $0; exit 2", {}, "PARTIAL", "status 2"),
        ("sleep 60", {"timeout": "100ms"}, "NOT_RUN", "timed out"),
        ("true", {"reports": "*.xml"}, "NOT_RUN", "wrote no JUnit XML"),
        (f"echo '{PASSED}' | tee a.xml b.xml", {"reports": "*.xml"}, "PASS", "2 passed"),
    ],
)
def test_only_a_whole_report_that_this_command_wrote_counts(shell, tmp_path, line, options, status, words):
    (tmp_path / "stale.xml").write_text(PASSED)
    evidence = shell(line, **options)
    assert evidence["status"] == status and words in evidence["reason"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_report_with_a_bom_and_crlf_reads_like_a_clean_one(tmp_path, encoding):
    text = '<testsuites>\r\n<testcase name="größe"><error message="NullPointer"/></testcase>\r\n</testsuites>'
    (tmp_path / "report.xml").write_bytes(text.encode(encoding))
    (tally := Tally()).read(tmp_path / "report.xml")
    assert tally.tests == [{"name": "größe", "result": "failed", "message": "NullPointer"}]


def test_cancelling_ends_a_check(site, app, stage, tmp_path):
    workflow = alone(
        app, app.check("tests", ["sh", "-c", "echo $$ >> notes; sleep 60"], cwd=lambda task: task["input"])
    )
    site.worker(app)
    run = site.client.start(workflow, str(tmp_path))
    (pid,) = until(stage.notes)
    run.cancel()
    reaches(run, "cancelled")
    assert not is_alive(pid) and story(run) == [("run", "cancelled")]

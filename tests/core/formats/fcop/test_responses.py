"""Done is a folder. Accepted takes someone else."""

import pytest

from support.governance import codes

UNACCEPTED = ("done", "undetermined", "partial")
ACCEPTED = ("done", "accepted", "valid")


def claimed(workspace):
    task = workspace.task()
    workspace.move(task, "claim")
    return task


def test_approving_ones_own_work_is_not_acceptance(staged):
    task = claimed(staged)
    staged.submit(task)
    staged.move(task, "approve", "DEV")
    assert staged.outcome(task) == UNACCEPTED


def test_whoever_claimed_a_task_cannot_accept_it_by_having_another_submit(v3):
    task = claimed(v3)
    v3.report(task)
    v3.move(task, "submit", "OPS")
    v3.move(task, "approve", "DEV")
    assert v3.outcome(task) == UNACCEPTED


def test_the_entries_that_archiving_makes_up_accept_nothing(v3):
    unstarted, submitted = v3.task(), claimed(v3)
    v3.submit(submitted)
    for task in (unstarted, submitted):
        v3.project.archive_task(task)
        assert v3.outcome(task) == ("archive", "undetermined", "partial")


@pytest.mark.parametrize(
    ("decision", "by", "expected"),
    [
        ("approved", "PM", ACCEPTED),
        ("approved", "DEV", UNACCEPTED),
        ("rejected", "QA", UNACCEPTED),
        ("abstained", "QA", UNACCEPTED),
        ("needs_human", "QA", UNACCEPTED),
    ],
)
def test_a_finished_task_is_accepted_only_by_anothers_approving_review(v3, decision, by, expected):
    task = claimed(v3)
    v3.report(task)
    v3.move(task, "finish")
    assert v3.outcome(task) == UNACCEPTED
    v3.review(task, decision, by)
    assert v3.outcome(task) == expected


def test_approving_a_plan_or_a_progress_report_does_not_accept_the_later_result(v3):
    task = claimed(v3)
    v3.review(task)
    v3.imported()
    v3.review(v3.report(task, status="in_progress"), by="PM")
    v3.report(task)
    v3.move(task, "finish")
    assert v3.outcome(task) == UNACCEPTED


def test_a_human_approval_written_into_a_review_is_a_new_object_that_accepts(v3):
    task = claimed(v3)
    review = v3.review(v3.report(task), "needs_human")
    v3.move(task, "finish")
    v3.imported()
    v3.project.mark_human_approved(review, approver="ADMIN", decision="approve", channel="cli")
    assert v3.outcome(task) == ACCEPTED
    assert v3.imported().nodes[f"{review}.human"].node.creator == "ADMIN"


def test_opposed_reviews_of_one_report_are_a_dispute(v3):
    task = claimed(v3)
    report = v3.submit(task)
    v3.review(report, "approved", "QA")
    v3.review(task, "needs_changes", "PM")
    assert v3.outcome(task) == ("review", "not_required", "disputed")


@pytest.mark.parametrize("import_between", [True, False])
def test_a_reviewer_who_approves_the_rework_is_not_in_dispute_with_themselves(flat, import_between):
    task = flat.task()
    flat.report(task)
    flat.review(task, "needs_changes")
    if import_between:
        flat.imported()
    flat.report(task)
    flat.review(task, "approved")
    flat.project.archive_task(task)
    assert flat.outcome(task) == ("archive", "accepted", "valid")


@pytest.mark.parametrize(("by", "reviewer", "expected"), [("DEV", "QA", ACCEPTED), ("QA", "DEV", UNACCEPTED)])
def test_in_4_0_it_is_the_review_that_accepts_whoever_moves_the_file(v4, by, reviewer, expected):
    task = claimed(v4)
    v4.report(task, replacing=v4.report(task))
    v4.move(task, "submit")
    v4.move(task, "approve", by, reviewer)
    assert v4.outcome(task) == expected


def test_an_acceptance_does_not_outlive_a_reopening(v4):
    task = v4.accepted()
    v4.move(task, "reopen", "PM")
    v4.submit(task)
    v4.move(task, "approve", "DEV")
    assert v4.outcome(task) == UNACCEPTED


def test_a_missing_report_leaves_a_task_done_and_unaccepted_until_it_is_back(v4):
    task = v4.accepted()
    path = v4.path(v4.reports[task])
    aside = path.rename(v4.folder / path.name)
    assert v4.outcome(task) == UNACCEPTED
    aside.rename(path)
    assert (v4.outcome(task), codes(v4.imported())) == (ACCEPTED, [])


def test_a_review_that_arrives_before_its_report_waits_for_it(flat):
    task = flat.accepted()
    (path,) = flat.root.rglob("REPORT-*")
    aside = path.rename(flat.folder / path.name)
    flat.imported()
    assert list(flat.last.unreadable.values()) == [
        f"the report that it reviews, {path.name[:19]}, is missing or unreadable"
    ]
    aside.rename(path)
    assert flat.outcome(task) == ("archive", "accepted", "valid")


@pytest.mark.parametrize("field", ["ref_task: docs/agents/tasks/{}-PM-to-DEV.md", "in_reply_to: {}", "references: {}"])
def test_a_report_written_by_hand_finds_its_task(flat, field):
    task = flat.task()
    text = f"---\nprotocol: fcop\ndate: 2027-03-04\n{field.format(task)}\n---\nDone.\n"
    (flat.root / "log/REPORT-20270304-Z01-LEAD-DEV-to-PM.md").write_text(text)
    node = flat.imported().nodes["REPORT-20270304-Z01"].node
    assert (node.work_id, node.creator) == (task, "LEAD-DEV")

"""Folders, transitions and ids: what state a task is in, and whether to believe it."""

import json

from ledgerwork.core.formats.fcop import translate
from ledgerwork.core.governance import read
from support.fcop_workspaces import V3
from support.governance import BUILTIN, codes


def test_a_finished_task_is_accepted_without_a_finding_in_every_format(any_format):
    task = any_format.accepted()
    reading = any_format.imported()
    assert (reading.works[task].acceptance, reading.standing, codes(reading)) == ("accepted", "valid", [])
    assert any_format.last.tasks == [task]


def test_a_task_that_moves_between_imports_is_one_task_and_never_disputed(staged):
    task = staged.task()
    seen = [staged.outcome(task)]
    for verb, by in [
        ("claim", "DEV"),
        ("submit", ""),
        ("reject", "QA"),
        ("submit", ""),
        ("approve", "QA"),
        ("archive", "PM"),
    ]:
        staged.submit(task) if verb == "submit" else staged.move(task, verb, by)
        seen.append(staged.outcome(task))
    assert [state for state, _, _ in seen] == ["inbox", "active", "review", "active", "review", "done", "archive"]
    assert {standing for _, _, standing in seen} == {"valid"}
    assert codes(staged.imported()) == []
    staged.stored.clear()
    assert staged.outcome(task) == seen[-1] == ("archive", "accepted", "valid")


def test_a_move_adds_only_its_transition_and_an_observation(v3):
    task = v3.task()
    v3.imported()
    v3.move(task, "claim")
    v3.imported()
    assert [json.loads(data)["type"] for _, data in v3.last.sources] == ["TRANSITION", "STATE_OBSERVATION"]


def test_a_task_in_two_folders_is_disputed_until_one_copy_goes(any_format):
    task = any_format.task()
    stray = any_format.copy(task, "log/tasks" if (any_format.root / "tasks").exists() else "_lifecycle/review")
    assert any_format.outcome(task) == ("inbox", "not_required", "disputed")
    assert codes(any_format.imported()) == ["STATE_EVIDENCE_CONFLICT"]
    stray.unlink()
    assert any_format.outcome(task) == ("inbox", "not_required", "valid")


def test_a_copy_left_behind_by_a_move_is_a_dispute_and_not_a_second_task(staged):
    task = staged.task()
    path, before = staged.path(task), staged.path(task).read_bytes()
    staged.move(task, "claim")
    path.write_bytes(before)
    assert staged.outcome(task) == ("active", "not_required", "disputed")
    assert codes(staged.imported()) == ["STATE_EVIDENCE_CONFLICT"]


def test_a_task_dragged_to_a_folder_that_its_transitions_contradict_is_disputed(staged):
    task = staged.task()
    path = staged.path(task)
    path.rename(staged.root / "_lifecycle/done" / path.name)
    assert staged.outcome(task) == ("inbox", "not_required", "disputed")


def test_deleting_the_transitions_does_not_make_a_dragged_task_believed(v3):
    task = v3.task()
    v3.imported()
    path = v3.path(task)
    head, _, rest = path.read_text().partition("transitions:")
    (v3.root / "_lifecycle/done" / path.name).write_text(head + rest[rest.index("\n---") + 1 :])
    path.unlink()
    assert v3.outcome(task) == ("inbox", "not_required", "disputed")


def test_a_transition_that_fcop_does_not_have_is_rejected(v3):
    task = v3.task()
    v3.move(task, "claim")
    v3.edit(task, "claim_task", "relocate")
    assert codes(v3.imported()) == ["AUTHORITY_DENIED", "STATE_EVIDENCE_CONFLICT"]


def test_two_different_tasks_under_one_id_are_both_kept_and_quarantined(any_format):
    task, other = any_format.task(), any_format.task("Something else.")
    path = any_format.path(task)
    path.with_name(f"{path.stem}-again.md").write_text(path.read_text().replace("export button", "import button"))
    reading = any_format.imported()
    assert [row.standing for row in reading.objects if row.id == task] == ["quarantined", "quarantined"]
    assert (reading.works[task].standing, reading.works[other].standing) == ("quarantined", "valid")


def test_the_id_that_fcops_v3_library_hands_out_twice_is_quarantined(v3):
    first = v3.task()
    v3.move(first, "claim")
    assert v3.task("Something else.") == first
    assert v3.outcome(first)[2] == "quarantined"


def test_a_renamed_file_is_the_same_task_and_an_edited_one_is_a_second_version(v3):
    task = v3.task()
    v3.imported()
    v3.path(task).rename(v3.path(task).with_name(f"{task}-PM-to-DEV-export.md"))
    assert v3.outcome(task)[2] == "valid"
    v3.edit(task, "export button", "import button")
    assert v3.outcome(task)[2] == "quarantined"


def test_a_flat_task_can_go_to_the_log_and_back(flat):
    task = flat.task()
    home = flat.path(task)
    states = [flat.outcome(task)]
    flat.report(task)
    flat.project.archive_task(task)
    states.append(flat.outcome(task))
    flat.path(task).rename(home)
    states.append(flat.outcome(task))
    waiting = ("inbox", "not_required", "valid")
    assert states == [waiting, ("archive", "undetermined", "partial"), waiting]


def test_migrating_a_flat_workspace_between_imports_disturbs_nothing(flat):
    done, waiting, late = flat.accepted(), flat.task(), flat.task()
    flat.imported()
    flat.review(flat.report(late))
    flat.project.archive_task(late)
    flat.migrate()
    flat.move(waiting, "claim")
    for _ in ("after the earlier import", "afresh"):
        reading = flat.imported()
        assert [reading.works[id].state for id in (done, waiting, late)] == ["archive", "active", "archive"]
        assert codes(reading) == []
        flat.stored.clear()


def test_moving_to_history_adds_nothing(v3):
    task = v3.accepted()
    v3.project.archive_task(task)
    v3.imported()
    v3.project.archive_to_history(task)
    assert (v3.outcome(task), v3.last.sources) == (("archive", "accepted", "valid"), [])


def test_parent_and_thread_carry_over_and_an_open_child_holds_its_parent(v3):
    parent = v3.task()
    child = v3.task(parent=parent, thread_key="exports")
    v3.accepted(parent)
    reading = v3.imported()
    assert (reading.works[child].parent_id, codes(reading)) == (parent, ["CHILD_WORK_OPEN"])
    carrier = next(each for _, data in v3.stored if (each := json.loads(data))["id"] == child)
    assert carrier["governed_work"]["thread_id"] == "exports"
    body = carrier["content"]["body"]
    assert (body["title"], body["recipient"], body["text"]) == ("Export", "DEV", "Add the export button.")


def test_a_dangling_reference_makes_a_task_partial_and_keeps_its_state(v3):
    task = v3.task(references=["docs/agents/tasks/TASK-20200101-009-PM-to-DEV.md", "README.md"])
    v3.move(task, "claim")
    assert v3.outcome(task) == ("active", "not_required", "partial")
    assert [(each.code, each.target_id) for each in v3.imported().findings] == [
        ("MISSING_REFERENCE", "TASK-20200101-009")
    ]


def test_a_risky_task_keeps_its_state_and_waits_for_a_human(v3):
    risky, mild = v3.task(), v3.task()
    for task, level in ((risky, "high"), (mild, "medium")):
        v3.edit(task, "priority:", f"risk_level: {level}\npriority:")
    v3.move(risky, "claim")
    assert (v3.outcome(risky), v3.outcome(mild)[2]) == (("active", "not_required", "pending_human"), "valid")


def test_an_issue_without_a_task_stands_alone(v3):
    v3.project.write_issue(reporter="DEV", summary="Slow", body="The build is slow.")
    (row,) = v3.imported().objects
    assert (row.type, row.work_id, row.creator, row.standing) == ("ISSUE", row.id, "DEV", "valid")


def test_a_prefix_keeps_two_workspaces_with_the_same_ids_apart(v3, tmp_path):
    other = V3(tmp_path / "other")
    task = v3.accepted()
    other.task("Something else.")
    stored = translate(v3.files(), prefix="shop-").sources
    stored += translate(other.files(), stored, prefix="site-").sources
    reading = read(stored, BUILTIN)
    assert (reading.works[f"shop-{task}"].acceptance, len(reading.works), codes(reading)) == ("accepted", 2, [])
    assert translate(v3.files(), stored, prefix="shop-").sources == []


def test_two_importers_who_race_put_no_two_contents_under_one_id(v3):
    task = v3.task()
    early = translate(v3.files()).sources
    v3.move(task, "claim")
    v3.stored += {*early, *translate(v3.files()).sources}
    assert v3.outcome(task) == ("active", "not_required", "valid")

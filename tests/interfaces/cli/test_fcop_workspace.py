"""Reading the folder: where it is, what is left out, and files that are still being written."""

import os
import shutil
from types import SimpleNamespace

import pytest

from ledgerwork.core.errors import InvalidValue
from ledgerwork.core.formats.fcop import translate
from ledgerwork.core.governance import MAX_SOURCE_BYTES
from ledgerwork.interfaces.cli import fcop_workspace
from ledgerwork.interfaces.cli.fcop_workspace import find_workspace, scan

NAME = "TASK-20270304-00{}-PM-to-DEV.md"


@pytest.fixture(autouse=True)
def meanwhile(monkeypatch):
    """What happens during each of the scan's pauses, in place of the pause."""
    acts = []
    monkeypatch.setattr(fcop_workspace, "time", SimpleNamespace(sleep=lambda _: acts and acts.pop(0)()))
    return acts


def test_the_workspace_is_found_from_its_project_under_either_name(flat):
    assert find_workspace(flat.folder) == find_workspace(flat.root) == flat.root
    (flat.folder / "docs").mkdir(exist_ok=True)
    former = flat.root.rename(flat.folder / "docs/agents")
    assert find_workspace(flat.folder) == former


def test_missing_empty_folders_change_nothing(any_format):
    any_format.accepted()
    before = scan(any_format.root)
    for path in sorted(any_format.root.rglob("*"), reverse=True):
        if path.is_dir() and not any(path.iterdir()):
            path.rmdir()
    assert scan(find_workspace(any_format.folder)) == before
    assert (before.skipped, before.ignored) == ({}, [])


def test_no_link_is_followed(flat, tmp_path):
    outside = tmp_path / "outside"
    outside.mkdir()
    shutil.move(flat.path(flat.task()), outside / NAME.format(1))
    (flat.root / "tasks" / NAME.format(1)).symlink_to(outside / NAME.format(1))
    (flat.root / "tasks/more").symlink_to(outside)
    (flat.root / "_lifecycle").symlink_to(outside)
    found = scan(flat.root)
    assert (found.files, sorted(found.skipped)) == ({}, ["_lifecycle", f"tasks/{NAME.format(1)}", "tasks/more"])
    (outside / "fcop").symlink_to(flat.root)
    with pytest.raises(InvalidValue, match="is a link out of"):
        find_workspace(outside)


def test_what_cannot_be_a_document_is_named_and_not_read(flat):
    tasks = flat.root / "tasks"
    os.mkfifo(tasks / NAME.format(1))
    (tasks / NAME.format(2)).touch()
    os.truncate(tasks / NAME.format(2), MAX_SOURCE_BYTES + 1)
    for name in ("notes.md", ".gitkeep"):
        (tasks / name).touch()
    found = scan(flat.root)
    assert (found.files, found.ignored) == ({}, ["tasks/notes.md"])
    assert [*found.skipped.values()] == [
        "it is not a regular file",
        "it has 4,194,305 bytes and the limit is 4,194,304",
    ]


@pytest.mark.skipif(os.uname().sysname != "Linux", reason="other systems refuse such a name")
def test_a_name_that_is_not_utf_8_is_imported(flat):
    task = flat.task()
    flat.path(task).rename(flat.root / "tasks" / os.fsdecode(task.encode() + b"-PM-to-DEV-caf\xe9.md"))
    assert translate(scan(flat.root).files).tasks == [task]


def test_a_half_written_file_is_read_once_it_is_whole(flat, meanwhile):
    path = flat.path(flat.task())
    whole = path.read_bytes()
    path.write_bytes(whole[:-5])
    meanwhile.append(lambda: path.write_bytes(whole))
    assert list(scan(flat.root).files.values()) == [whole]


def test_a_file_that_never_rests_is_left_for_later_and_holds_up_no_other(flat, meanwhile):
    busy, quiet = flat.path(flat.task()), flat.path(flat.task())
    meanwhile += [lambda: busy.write_bytes(busy.read_bytes() + b"more")] * 20
    found = scan(flat.root)
    assert (list(found.files), found.skipped) == (
        [f"tasks/{quiet.name}"],
        {f"tasks/{busy.name}": "it is still being written"},
    )
    meanwhile.clear()
    assert scan(flat.root, found).files[f"tasks/{busy.name}"] == busy.read_bytes()

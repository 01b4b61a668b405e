"""Workers remove the folders of runs that have been erased, and no others."""

from pathlib import Path

import pytest

from ledgerwork.engine.operations.audit import audit
from support.waiting import PATIENCE, until

LEAVES_TRACES = """
os.makedirs("cache/locked")
with open("cache/locked/task", "w") as file: json.dump(task, file)
os.chmod("cache/locked", 0o500)
os.symlink(os.environ["STAGE"] + "/outside", "link")
answer("produced", output=os.getcwd())
"""


@pytest.fixture
def folders(site, client, app, declare, tmp_path):
    """The folder of a finished run for each of two subjects. Their worker has stopped."""
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside" / "kept").touch()
    workflow, worker = declare(LEAVES_TRACES), site.worker(app)
    runs = {who: client.start(workflow, f"the secret of {who}", f"é/{who}", subject=who) for who in ("ada", "bob")}
    folders = {who: Path(run.result(PATIENCE)).parents[1] for who, run in runs.items()}
    site.stop(worker)
    return folders


@pytest.mark.parametrize("case", ["erased", "pruned", "quarantined", "made by an earlier release"])
def test_the_folder_of_an_erased_run_is_removed(site, client, app, folders, tmp_path, case):
    if case == "made by an earlier release":
        (folders["ada"] / "run-id").unlink()
    if case == "quarantined":
        site.forge("UPDATE events SET actor = 'forger' WHERE stream = 'run/é/ada' AND seq = 2")
        audit(site.engine)
    site.worker(app, poll="20ms")
    assert "é/ada" in (client.prune(0) if case == "pruned" else client.erase("ada")).erased
    until(lambda: not folders["ada"].exists())
    assert (tmp_path / "outside" / "kept").exists()
    assert case == "pruned" or list(folders["bob"].glob("*/work/cache/locked/task"))


def test_a_folder_of_another_databases_run_with_the_same_id_stays(site, client, app, folders):
    (other := folders["ada"].with_name(folders["ada"].name[:-16] + "0" * 16)).mkdir()
    (other / "run-id").write_text("é/ada\n", encoding="utf-8")
    client.erase("ada")
    site.worker(app)
    until(lambda: not folders["ada"].exists())
    assert other.exists()

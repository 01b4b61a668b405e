"""The demo's bad endings. The whole of it is run by the packaging test."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from support.waiting import PATIENCE, until

WRONG_SCENE = """
from ledgerwork.interfaces.cli import main
from ledgerwork.ops.demo import play

def scene(stage, tell):
    run = stage.order(1, 100)
    stage.settle(run)
    tell.verdict(stage, run, "succeeded", "valid", ledger=[100, 100])

play.SCENES = {"Charged twice": scene}
main()
"""


@pytest.mark.parametrize(
    ("program", "stop", "code", "message"),
    [
        (["-m", "ledgerwork"], signal.SIGTERM, 143, ""),
        (["-c", WRONG_SCENE], None, 1, "The demo failed: the provider's ledger for order-1 should be [100, 100]"),
    ],
    ids=["stopped", "not as told"],
)
def test_a_demo_that_ends_early_fails_and_leaves_nothing(tmp_path, program, stop, code, message):
    with subprocess.Popen(
        [sys.executable, *program, "demo"],
        env=os.environ | {"TMPDIR": str(tmp_path)},
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as demo:
        next(line for line in demo.stdout if line.startswith("1. "))
        postmaster, _, _, _, sockets, *_ = next(tmp_path.rglob("postmaster.pid")).read_text().splitlines()
        if stop:
            demo.send_signal(stop)
        _, said = demo.communicate(timeout=PATIENCE)
    assert (demo.returncode, said[: len(message) or None]) == (code, message)
    assert (list(tmp_path.iterdir()), Path(sockets).exists()) == ([], False)
    until(lambda: has_ended(int(postmaster)), "the database to end")
    with pytest.raises(ProcessLookupError):  # the workers were in the demo's process group
        os.killpg(demo.pid, 0)


def has_ended(pid):
    """A zombie counts: it is not our child, and in a container nobody may ever collect it."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
    except OSError:
        return True

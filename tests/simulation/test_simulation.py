import os
import subprocess
import sys
from collections import Counter

import pytest

from simulation.coverage import EVERYTHING
from simulation.mutate import ROOT, planted
from simulation.mutations import MUTATIONS
from simulation.world import World, fingerprints

# Any change to the engine deals the seeds anew, so the test goes on until it has met the rarest thing too.
LEAST_SEEDS, MOST_SEEDS = 400, 3000
_FINGERPRINTS = "from simulation.world import fingerprints as f; print(*f(range(39, -1, -1)))"


def test_the_laws_hold_under_every_fault_and_every_run_then_ends():
    reached = Counter()
    for seed in range(MOST_SEEDS):
        if seed >= LEAST_SEEDS and reached.keys() >= EVERYTHING:
            break
        try:
            reached.update(World(seed).run())
        except Exception as error:
            error.add_note(f"To see it again: make simulate SEED={seed}")
            raise
    assert EVERYTHING - reached.keys() == set()


def test_a_seed_gives_the_same_log_in_another_process_whatever_ran_before_it():
    env = os.environ | {"PYTHONHASHSEED": "12345"}
    there = subprocess.check_output([sys.executable, "-c", _FINGERPRINTS], cwd=ROOT / "tests", env=env, text=True)
    here = fingerprints(range(40))
    assert there.split() == here
    assert len({*here}) == len(here)


@pytest.mark.parametrize("mutation", MUTATIONS, ids=lambda mutation: mutation.fault)
def test_each_fault_can_still_be_planted(mutation):
    assert planted(mutation), f"Update tests/simulation/mutations.py: {mutation.file} has changed."

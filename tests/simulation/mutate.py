"""`make mutate`: plant each fault in a copy of the source, and have the simulator find it.

A fault counts as caught only if a check fails, at a seed that passes without it. An error from a clumsy edit does not.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from simulation.__main__ import run
from simulation.mutations import MUTATIONS
from support.paths import ROOT

_MOST_SEEDS = 30_000


def planted(mutation):
    """The file's text with the fault in it, or None if the edit no longer applies."""
    text = (ROOT / mutation.file).read_text()
    return text.replace(mutation.right, mutation.wrong) if text.count(mutation.right) == 1 else None


def simulate(mutation):
    """The first failure, with the package laid out as the wheel has it, ahead of the one that is installed."""
    packages = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["package-dir"]
    with tempfile.TemporaryDirectory() as folder:
        for package, source in packages.items():
            shutil.copytree(ROOT / source, Path(folder, *package.split(".")), dirs_exist_ok=True)
        Path(folder, "ledgerwork", mutation.file).write_text(planted(mutation))
        command = [sys.executable, "-m", "simulation", "--stop", f"--seeds={_MOST_SEEDS}"]
        paths = {"PYTHONPATH": os.pathsep.join([folder, str(ROOT / "tests")])}
        ran = subprocess.run(command, cwd=folder, env=os.environ | paths, capture_output=True, text=True)
        return ran.stderr.strip()


def judge(mutation):
    """The seed that caught it, if one did, and what was said."""
    if planted(mutation) is None:
        return None, f"It no longer applies: {mutation.file} must hold {mutation.right!r} exactly once."
    failure = simulate(mutation)
    found = re.match(r"seed (\d+): (AssertionError|ImpossibleEvent)", failure)
    return found and int(found[1]), failure or f"{_MOST_SEEDS:,} seeds found nothing."


def main():
    caught = 0
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for mutation, (seed, said) in zip(MUTATIONS, pool.map(judge, MUTATIONS), strict=True):
            if seed is not None and run([seed])[1]:
                seed, said = None, f"Seed {seed} fails without it too."
            caught += seed is not None
            print(f"{'NOT CAUGHT' if seed is None else 'caught'}: {mutation.fault}\n    {said[:200]}", flush=True)
    print(f"{caught} of {len(MUTATIONS)} planted faults were caught.")
    return caught < len(MUTATIONS)


if __name__ == "__main__":
    sys.exit(main())

"""mypy and pyright on a user's program. It states the types that it expects with `assert_type`."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.paths import ROOT

PROGRAM = Path(__file__).parent / "typed" / "program.py"
LAYERS = ("core", "store", "migrations", "projections", "engine", "workers", "ops", "interfaces")


@pytest.fixture
def check(tmp_path):
    """Run a checker beside the program, with the package laid out as the wheel has it."""
    package = tmp_path / "library" / "ledgerwork"
    package.mkdir(parents=True)
    for path in (*(ROOT / "ledgerwork").iterdir(), *(ROOT / layer for layer in LAYERS)):
        (package / path.name).symlink_to(path)
    shutil.copy(PROGRAM, tmp_path)
    (tmp_path / "pyrightconfig.json").write_text('{"extraPaths": ["library"], "include": ["program.py"]}')
    # The second variable keeps pyright's wrapper from asking PyPI for a newer release.
    environment = os.environ | {"MYPYPATH": "library", "PYRIGHT_PYTHON_IGNORE_WARNINGS": "1"}

    def run(*command):
        done = subprocess.run([sys.executable, "-m", *command], cwd=tmp_path, env=environment, capture_output=True)
        assert done.returncode == 1 and done.stdout, done.stderr
        return done.stdout.decode()

    return run


def assert_refuses_exactly_the_wrong_lines(errors):
    lines = dict(enumerate(PROGRAM.read_text().splitlines(), 1))
    wrong = {number for number, line in lines.items() if line.endswith("  # wrong")}
    assert {lines[number]: said for number, said in errors if number not in wrong} == {}
    assert [lines[number] for number in sorted(wrong - dict(errors).keys())] == []


def test_mypy_refuses_each_wrong_call_and_knows_each_result(check):
    said = check("mypy", "--strict", "--follow-imports=silent", "program.py")
    errors = re.findall(r"^program.py:(\d+): error: (.*)", said, re.MULTILINE)
    assert_refuses_exactly_the_wrong_lines([(int(number), message) for number, message in errors])


def test_pyright_refuses_each_wrong_call_and_knows_each_result(check):
    found = json.loads(check("pyright", "--outputjson", "--pythonpath", sys.executable))["generalDiagnostics"]
    assert_refuses_exactly_the_wrong_lines([(each["range"]["start"]["line"] + 1, each["message"]) for each in found])

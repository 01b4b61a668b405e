"""The code on the pages about the examples, and about testing, is code that runs."""

import subprocess
import sys

import pytest

from support.pages import python_blocks
from support.paths import ROOT


def words(code):
    return " ".join(code.split())


@pytest.mark.parametrize(
    ("page", "name"),
    [
        ("agent-loop", "agent"),
        ("document-batch", "documents"),
        ("fastapi", "fastapi_shop"),
        ("long-lived-account", "account"),
        ("polling", "polling"),
        ("saga", "saga"),
        ("support-chat", "support_chat"),
    ],
)
def test_a_how_to_quotes_its_example_and_its_tests(page, name):
    source = (ROOT / f"examples/{name}.py").read_text() + (ROOT / f"tests/examples/test_{name}.py").read_text()
    blocks = python_blocks(f"how-to/{page}.md")
    assert blocks and [block for block in blocks if words(block) not in words(source)] == []


def test_the_django_page_quotes_its_example():
    source = "".join(path.read_text() for path in (ROOT / "examples/django_shop").rglob("*.py"))
    blocks = python_blocks("how-to/django.md")
    assert blocks and [block for block in blocks if words(block) not in words(source)] == []


def test_the_tests_on_the_testing_page_pass_in_a_project_of_their_own(tmp_path):
    (tmp_path / "test_dunning.py").write_text(python_blocks("how-to/testing.md")[0])
    done = subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, "2 passed" in done.stdout) == (0, True), done.stdout

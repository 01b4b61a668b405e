"""Each example is run as its how-to page has it: from a folder of the user's own."""

import runpy
import shutil

import pytest

from support.paths import EXAMPLES


@pytest.fixture
def example(harness, tmp_path, monkeypatch):
    """A harness for the example of this name."""
    monkeypatch.chdir(tmp_path)
    return lambda name: harness(runpy.run_path(EXAMPLES / f"{name}.py")["app"])


@pytest.fixture
def serve(site):
    """A real worker process for the example of this name."""

    def spawn(name):
        shutil.copy(EXAMPLES / f"{name}.py", site.folder)
        return site.spawn(f"{name}:app")

    return spawn

"""The `harness` fixture. pytest loads this for every project, so it imports the engine only when it is used."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from ledgerwork.api.authoring.app import App
    from ledgerwork.testing import Harness


@pytest.fixture
def harness() -> Iterator[Callable[[App], Harness]]:
    """Call it with an app to get a `Harness`. When the test ends, every run in it is audited."""
    from ledgerwork.testing import Harness

    made: list[Harness] = []

    def make(app: App) -> Harness:
        made.append(Harness(app))
        return made[-1]

    yield make
    for each in made:
        each.audit()

"""The harness's fixtures. pytest loads this for every project, so it imports the engine only when one is used."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, TypeVar

import pytest

if TYPE_CHECKING:
    from ledgerwork.testing import AsyncHarness, Harness

H = TypeVar("H", "Harness", "AsyncHarness")


@pytest.fixture
def harness() -> Iterator[Callable[..., Harness]]:
    """Call it with an app, and any options, to get a `Harness`. When the test ends, every run in it is audited."""
    from ledgerwork.testing import Harness

    yield from _audited(Harness)


@pytest.fixture
def async_harness() -> Iterator[Callable[..., AsyncHarness]]:
    """The same for an `AsyncHarness`. It works with any plugin that runs async tests."""
    from ledgerwork.testing import AsyncHarness

    yield from _audited(AsyncHarness)


def _audited(kind: type[H]) -> Iterator[Callable[..., H]]:
    made: list[H] = []

    def make(*args: Any, **options: Any) -> H:
        made.append(kind(*args, **options))
        return made[-1]

    yield make
    for each in made:
        each.audit()

"""Testing workflows without a database, on the state machine that production uses."""

from ledgerwork.testing.async_harness import AsyncHarness
from ledgerwork.testing.harness import Harness

__all__ = ["AsyncHarness", "Harness"]

from importlib import import_module
from pathlib import Path

from support import trials


def test_every_row_of_the_table_has_a_trial():
    for path in Path(__file__).parent.glob("test_*.py"):
        import_module(f"stated_limits.{path.stem}")
    rows = [line for line in trials.PAGE.read_text().splitlines() if line.startswith("| ")][1:]
    assert (len(trials.STATED), set(trials.STATED)) == (len(rows), trials.TRIED)

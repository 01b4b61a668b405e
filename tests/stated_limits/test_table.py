from importlib import import_module
from pathlib import Path

from stated_limits import trying


def test_every_row_of_the_table_has_a_trial():
    for path in Path(__file__).parent.glob("test_*.py"):
        import_module(f"stated_limits.{path.stem}")
    rows = [line for line in trying.PAGE.read_text().splitlines() if line.startswith("| ")][1:]
    assert (len(trying.STATED), set(trying.STATED)) == (len(rows), trying.TRIED)

"""Tables and progress bars. They are kept out of `output` because Rich is slow to import."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime

from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress
from rich.table import Table
from rich.text import Text

from ledgerwork.interfaces.cli.output import note, print_json, printable, say

_NARROWEST_PROSE = 20
_GAP = "  "
_STATE_COLUMNS = {"status", "standing", "state", "outcome"}
_COLOURS = {
    word: colour
    for colour, words in {
        "green": "succeeded valid confirmed delivered ok",
        "yellow": "blocked partial unknown pending_human compensating lost timed_out note",
        "red": "failed disputed quarantined rejected compensation_failed problem",
    }.items()
    for word in words.split()
}


def _cell(value: object) -> str:
    if isinstance(value, datetime):
        return f"{value.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"
    return "-" if value is None or value == "" else printable(str(value))


def table(columns: Sequence[str], rows: Iterable[Sequence[object]], title: str | None = None) -> None:
    """No cell is ever cut. On a terminal the last column wraps; in a pipe, each row is one line.

    A table with a title is a section of a longer report, and is left out when it has no rows.
    """
    cells = [[_cell(value) for value in row] for row in rows]
    if title is not None:
        if not cells:
            return
        say()
        say(title)
    _grid([[column.upper() for column in columns], *cells], lambda row, column: columns[column] if row else None)


def listing(as_json: bool, value: object, columns: Sequence[str], rows: Sequence[Sequence[object]], empty: str) -> None:
    """Print the value for `--json`. Otherwise print the table, or the remark `empty` if it has no rows."""
    if as_json:
        print_json(value)
    elif rows:
        table(columns, rows)
    else:
        note(empty)


def fields(values: Mapping[str, object]) -> None:
    """A line for each name that has a value."""
    rows = [[name, _cell(value)] for name, value in values.items() if value is not None and value != ""]
    _grid(rows, lambda row, column: rows[row][0] if column else None)


def _grid(rows: list[list[str]], label: Callable[[int, int], str | None]) -> None:
    """`label` gives the heading that a cell stands under, or None for a cell that is a heading."""
    console = Console()
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)][:-1]
    # Rich would crop cells to fit. A terminal that is too narrow gets whole lines instead, and folds them itself.
    if not sys.stdout.isatty() or sum(widths) + len(_GAP) * len(widths) + _NARROWEST_PROSE > console.width:
        for row in rows:
            print(_GAP.join([*map(set_cell_size, row, widths), row[-1]]))
        return

    def styled(text: str, heading: str | None) -> Text:
        return Text(text, "bold" if heading is None else _COLOURS.get(text, "") if heading in _STATE_COLUMNS else "")

    grid = Table.grid(padding=(0, len(_GAP)))
    for _ in widths:
        grid.add_column(no_wrap=True)
    grid.add_column(overflow="fold")
    for number, row in enumerate(rows):
        grid.add_row(*(styled(text, label(number, column)) for column, text in enumerate(row)))
    console.print(grid)


@contextmanager
def progress(description: str, estimate: Callable[[], int]) -> Iterator[Callable[[int], object] | None]:
    """A bar on standard error, and the function that advances it. None unless that is a terminal."""
    if not sys.stderr.isatty():
        yield None
        return
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(description, total=estimate() or None)
        yield lambda done: bar.advance(task, done)

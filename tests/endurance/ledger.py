"""The provider's ledger: a file for each key, so that a caller who is killed or frozen holds no lock."""

from pathlib import Path
from typing import NamedTuple


class Entry(NamedTuple):
    what: str
    subject: str
    key: str


class Ledger:
    def __init__(self, folder="."):
        self._folder = Path(folder, "ledger")
        self._folder.mkdir(exist_ok=True)

    def enter(self, what, subject, key):
        """Asked twice, it acts twice."""
        with (self._folder / key).open("a") as file:
            file.write(f"{what} {subject}\n")

    def has(self, key):
        path = self._folder / key
        return path.exists() and path.stat().st_size > 0

    def entries(self):
        files = self._folder.iterdir()
        return [Entry(*line.split(), path.name) for path in files for line in path.read_text().splitlines()]

"""Files through which a test directs steps in other processes, and sees what they did."""

import time
from pathlib import Path


class Stage:
    """A spawned worker runs in its site's folder, so in a step this is `Stage()`."""

    def __init__(self, folder="."):
        self._folder = Path(folder)

    def note(self, text):
        with (self._folder / "notes").open("a") as notes:
            notes.write(f"{text}\n")

    def notes(self):
        path = self._folder / "notes"
        return path.read_text().splitlines() if path.exists() else []

    def open(self, gate):
        (self._folder / f"gate-{gate}").touch()

    def is_open(self, gate):
        return (self._folder / f"gate-{gate}").exists()

    def wait_for(self, gate):
        while not self.is_open(gate):
            time.sleep(0.02)

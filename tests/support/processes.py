"""Python programs that a test runs in its site's folder, such as `manage.py` and uvicorn."""

import re
import subprocess
import sys
from contextlib import contextmanager
from tempfile import NamedTemporaryFile

from support.waiting import PATIENCE, until


def run(site, env, *arguments):
    """Run it to its end, which must be a good one, and return all that it printed."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "timeout": 3 * PATIENCE}
    done = subprocess.run([sys.executable, *arguments], cwd=site.folder, env=env, **options)
    assert done.returncode == 0, done.stdout
    return done.stdout


class Running(subprocess.Popen):
    def __init__(self, site, env, arguments):
        with NamedTemporaryFile(dir=site.folder, suffix=".log", delete=False) as log:
            super().__init__([sys.executable, "-u", *arguments], cwd=site.folder, env=env, stdout=log, stderr=log)
        self.log = site.folder / log.name

    def says(self, pattern):
        """Wait until it has printed this, and return the match."""
        until(lambda: re.search(pattern, self.log.read_text()) or self.poll() is not None, repr(pattern))
        found = re.search(pattern, self.log.read_text())
        assert found, self.log.read_text()
        return found


@contextmanager
def running(site, env, *arguments):
    process = Running(site, env, arguments)
    try:
        yield process
    finally:
        process.terminate()
        try:
            process.wait(PATIENCE)
        finally:
            process.kill()
            print(process.log.read_text())

"""`ledgerwork serve` as a real process."""

import re
from contextlib import contextmanager
from tempfile import NamedTemporaryFile

from support import launcher
from support.waiting import PATIENCE, until


@contextmanager
def served(site, url, *flags, env=None):
    """The process has `url`, where it listens, and `said`, what it printed until then."""
    with NamedTemporaryFile("w+", dir=site.folder, suffix=".log") as log:
        arguments, environment = ["serve", "--port", "0", *map(str, flags)], site.environment(url) | (env or {})
        process = launcher.Process(arguments, env=environment, cwd=site.folder, stdout=log, stderr=log)
        read = (site.folder / log.name).read_text
        try:
            until(lambda: "Serving on" in read() or process.poll() is not None, "the server to start")
            process.said = read()
            process.url = re.search(r"Serving on (\S+)\. ", process.said)[1]
            yield process
            if process.poll() is None:
                process.terminate()
                assert process.wait(PATIENCE) == 0
        finally:
            process.kill()
            process.wait()
            print(read())


def proofs_of(site, identity):
    """How each of the identity's acts was proved, and what was shown for it, oldest first."""
    query = "SELECT type, refs FROM events WHERE actor = %s AND refs::text LIKE '%%proved_by%%' ORDER BY at, stream"
    acts = [(kind, {ref["relation"]: ref["target"] for ref in refs}) for kind, refs in site.sql(query, identity)]
    return [(kind, refs["proved_by"], refs.get("shown")) for kind, refs in acts if "none/" not in refs["proved_by"]]

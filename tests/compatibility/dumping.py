"""Making the dump of this release, which is what `make dump` does, and restoring one."""

import gzip
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from compatibility import archive

from ledgerwork.ops.local_database import Cluster, find_programs
from support.site import Site

# psql's own commands, and a setting that older servers lack.
_UNPORTABLE = re.compile(r"^(\\(un)?restrict|SET transaction_timeout) .*\n", re.MULTILINE)


def restore(release, site):
    script = gzip.decompress((release / archive.DUMP).read_bytes()).decode()
    site.sql(script.replace(archive.SCHEMA, site.schema))


def _turn_back_the_clock(site):
    """To March 2020. So no timer falls due while the dump is made, and all have wherever it is restored."""
    ((database, shift),) = site.sql("SELECT current_database(), (now() - '2020-03-01Z')::text")
    site.sql("CREATE SCHEMA past")
    for name in ("now", "clock_timestamp", "statement_timestamp"):
        body = f"SELECT pg_catalog.{name}() - make_interval(secs => extract(epoch FROM interval '{shift}'))"
        volatility = "VOLATILE" if name == "clock_timestamp" else "STABLE"
        site.sql(f"CREATE FUNCTION past.{name}() RETURNS timestamptz {volatility} LANGUAGE sql AS $${body}$$")
    site.sql(f'ALTER DATABASE "{database}" SET search_path = past, pg_catalog')


def make(release, folder):
    cluster = Cluster(folder / "postgres")
    site = Site(cluster.start()[0], archive.SCHEMA, folder)
    try:
        _turn_back_the_clock(site)
        site.migrate()
        archive.story(release, site)["begin"](site)
        assert site.sql("SELECT max(at) < '2020-03-02Z' FROM events") == [(True,)], "something reads another clock"
        options = ["--schema", site.schema, "--no-owner", "--no-privileges", "--rows-per-insert", "1000"]
        script = subprocess.check_output([find_programs() / "pg_dump", *options, site.url], encoding="utf-8")
    finally:
        site.audited = False  # the test does that, on what is restored
        site.close()
        cluster.stop("immediate")
    assert str(archive.ROOT) not in script, "the dump names this checkout"
    (release / archive.DUMP).write_bytes(gzip.compress(_UNPORTABLE.sub("", script).encode(), mtime=0))
    shutil.copy(folder / archive.LEDGER, release)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        make(release := archive.current(), Path(scratch))
    print(f"Wrote {(release / archive.DUMP).relative_to(archive.ROOT)}.")

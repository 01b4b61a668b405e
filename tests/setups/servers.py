"""The servers of the set-ups. All listen on sockets in private folders, and stop when their test ends."""

import os
import shutil
import subprocess
from pathlib import Path
from urllib.parse import quote

import psycopg
import pytest

from ledgerwork.ops.local_database import Cluster
from ledgerwork.store.connections.settings import find_address
from support.paths import ROOT
from support.site import Site
from support.waiting import until

TOOLS = Path(os.environ.get("LEDGERWORK_TEST_TOOLS", ROOT / "build" / "setups")).resolve()


def program(name, fetched=None):
    """The one that `make setups` has fetched, else the machine's. Without either, the test is not run."""
    found = TOOLS / fetched if fetched and (TOOLS / fetched).exists() else shutil.which(name)
    return str(found or pytest.skip(f"{name} is not installed"))


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def sql(url, query, *parameters):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(query, parameters or None)
        return cursor.fetchall() if cursor.description else None


def socket_folder(url):
    return find_address(url).parameters["host"]


def as_role(url, role):
    return url.replace("//ledgerwork@", f"//{quote(role, safe='')}@")


class Servers:
    def __init__(self, folder, stack):
        self.folder, self.stack = folder, stack

    def cluster(self, name="postgres"):
        cluster = Cluster(self.folder / name)
        self.stack.callback(cluster.stop, "immediate")
        return cluster

    def site(self, url, schema="ledgerwork"):
        """Like every site, it ends with an audit, a rebuild and another audit."""
        site = Site(url, schema, self.folder)
        self.stack.callback(site.close)
        return site


class Pair:
    """A primary and its standby. `url` names both, and the standby first, so that a client has to choose."""

    def __init__(self, servers, *, synchronous):
        self.primary, self.standby = servers.cluster("primary"), servers.cluster("standby")
        self._settings = {"synchronous_standby_names": "second"} if synchronous else {}
        self.primary_url = self.primary.start(**self._settings)[0]
        source = f"{self.primary_url}&application_name=second"
        with self.standby._locked():
            self.standby._run("pg_basebackup", "-D", "{}/data", "-d", source, "--write-recovery-conf", "-c", "fast")
        self.standby_url = self.standby.start()[0]
        state = "sync" if synchronous else "async"
        until(lambda: sql(self.primary_url, "SELECT 1 FROM pg_stat_replication WHERE sync_state = %s", state))
        folders = [socket_folder(url) for url in (self.standby_url, self.primary_url)]
        self.url = f"postgresql://ledgerwork@/postgres?host={','.join(folders)}"

    def cut_off_standby(self):
        self.standby.stop("immediate", for_good=False)

    def restart_primary(self):
        self.primary.stop("immediate", for_good=False)
        self.primary.start(**self._settings)

    def fail_over(self):
        """The primary dies for good. The standby is promoted with what it has."""
        self.primary.stop("immediate")
        self.standby.start()
        assert sql(self.standby_url, "SELECT pg_promote()") == [(True,)]

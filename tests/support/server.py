"""The Postgres that tests run on."""

import os
import shutil
import subprocess
from contextlib import contextmanager

from ledgerwork.ops.local_database import Cluster


def docker_answers():
    if not shutil.which("docker"):
        return False
    try:
        return subprocess.run(["docker", "info"], capture_output=True, timeout=10).returncode == 0
    except subprocess.TimeoutExpired:
        return False


@contextmanager
def server(folder):
    """The URL of the configured server, else of a container, else of a private cluster in the folder."""
    if url := os.environ.get("LEDGERWORK_TEST_DATABASE_URL"):
        yield url
    elif docker_answers():
        from testcontainers.postgres import PostgresContainer

        with PostgresContainer("postgres:15", driver=None) as container:
            yield container.get_connection_url()
    else:
        cluster = Cluster(folder)
        try:
            yield cluster.start()[0]
        finally:
            cluster.stop("immediate")

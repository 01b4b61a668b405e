"""The tests that lean most on the server, on the newest PostgreSQL of conda-forge."""

import os
import subprocess
import sys

import pytest

from ledgerwork.engine.operations.audit import audit
from ledgerwork.ops.local_database import Cluster
from setups.servers import TOOLS, run
from setups.shop import APP
from support.paths import ROOT
from support.waiting import PATIENCE

TESTS = [
    "engine/operations/test_audit.py",
    "engine/operations/test_checkpoints.py",
    "engine/operations/test_quarantine_unreadable.py",
    "projections/test_snapshots.py",
    "projections/test_governance_index.py",
    "store/test_schema.py",
    "core/runs/test_decide_effects.py",
    "core/test_payloads.py",
    "faults/test_commits.py",
    "faults/test_cost.py",
    "ops/test_metrics.py",
    "ops/test_doctor.py",
    "workers/runtime/test_limiter.py",
    "setups/test_failover.py",
    "setups/test_roles.py",
]


@pytest.fixture
def programs(record_property):
    folder = TOOLS / "postgresql" / "bin"
    if not folder.exists():
        pytest.skip("conda-forge's PostgreSQL is not installed; that needs micromamba")
    try:
        version = run(folder / "postgres", "--version", **({} if os.geteuid() else {"user": Cluster._owner()[0]}))
    except PermissionError:
        pytest.skip(f"root runs PostgreSQL under another account, which cannot reach {TOOLS}; set TOOLS= for make")
    record_property("about", version.strip())
    return folder


def path_with(programs):
    return f"{programs}{os.pathsep}{os.environ['PATH']}"


@pytest.mark.timeout(1800)
def test_the_tests_pass_on_it(programs, monkeypatch, servers, record_property):
    monkeypatch.setenv("PATH", path_with(programs))
    environment = os.environ | {"LEDGERWORK_TEST_DATABASE_URL": servers.cluster().start()[0]}
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *(f"tests/{name}" for name in TESTS)]
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    record_property("about", done.stdout.splitlines()[-1])


def test_a_dump_of_the_machines_own_server_restores_into_it(programs, monkeypatch, servers):
    old, dump, heads = servers.site(servers.cluster("old").start()[0]), servers.folder / "dump", {}
    old.spawn(APP)
    old.client.start("order", "x").result(PATIENCE)
    old.client.start("waiting", id="waiting")
    assert audit(old.engine, save=heads.__setitem__).ok
    run(programs / "pg_dump", "--schema", old.schema, "--format", "custom", "--file", dump, old.url)
    monkeypatch.setenv("PATH", path_with(programs))
    new = servers.site(servers.cluster("new").start()[0])
    run(programs / "pg_restore", "--exit-on-error", "--dbname", new.url, dump)
    assert audit(new.engine, against=heads.items()).findings == []
    assert new.client.run("waiting").signal("go") == "delivered"

"""An installation for one test: a schema of its own, with clients, workers and commands that use it."""

import os
import threading
from contextlib import suppress
from itertools import count
from pathlib import Path

import psycopg

from ledgerwork import Client
from ledgerwork.engine.operations.audit import audit
from ledgerwork.engine.operations.rebuild import rebuild
from ledgerwork.migrations.runner import migrate
from ledgerwork.store.connections.database import connect
from ledgerwork.store.connections.settings import find_address
from ledgerwork.workers.worker import Worker
from support import launcher
from support.views import runs_shown_wrongly
from support.waiting import PATIENCE, until

TESTS = Path(__file__).parent.parent
PUBLIC = ("runs", "steps", "attempts", "effects", "deliveries", "inbox")


class Site:
    def __init__(self, url, schema, folder):
        self.url, self.schema, self.folder = url, schema, folder
        self.client = Client(url, "tester", schema=schema)
        self.engine = self.client._engine
        self.audited = True  # clear it in a test that leaves the log or the tables damaged
        self._threads, self._processes, self._numbers = [], [], count()
        self._idle = []

    def migrate(self):
        migrate(self.engine.database, identity=self.client.identity)

    def connect(self, autocommit=True):
        """A psycopg connection with our schema on its search path."""
        connection = connect(find_address(self.url, self.schema))
        connection.execute(f'SET search_path = "{self.schema}"')
        connection.autocommit = autocommit
        return connection

    def sql(self, query, *parameters):
        connection = self._take_connection()
        try:
            cursor = connection.execute(query, parameters or None)
            return cursor.fetchall() if cursor.description else None
        finally:
            self._idle.append(connection)

    def _take_connection(self):
        """One that was used before, unless the test has ended it since. Tests poll, and connecting is costly."""
        with suppress(IndexError, psycopg.Error):
            connection = self._idle.pop()
            connection.execute(f'SET search_path = "{self.schema}"')
            return connection
        return self.connect()

    def forge(self, query, *parameters):
        """Change the log as its owner can, by switching the guard off."""
        self.audited = False
        with self.connect(autocommit=False) as connection:
            connection.execute("ALTER TABLE events DISABLE TRIGGER USER")
            connection.execute(query, parameters or None)
            connection.execute("ALTER TABLE events ENABLE TRIGGER USER")

    def tables(self):
        """The rows of every public projection, for comparing."""
        return {name: sorted(self.sql(f"SELECT t::text FROM {name} t")) for name in PUBLIC}

    def worker(self, app, url=None, **options):
        """Run a worker on a thread of this process, and return once it is alive."""
        name = options.setdefault("name", f"thread-{len(self._threads)}")
        worker = Worker(app, url or self.url, schema=self.schema, **{"lease": "5s", "grace": 0} | options)
        thread = threading.Thread(target=worker.run, daemon=True)
        self._threads.append((worker, thread))
        thread.start()
        until(lambda: self._is_alive(name) or not thread.is_alive(), "the worker to start")
        assert thread.is_alive()
        return worker

    def stop(self, worker):
        worker.stop()
        dict(self._threads)[worker].join(PATIENCE)

    def spawn(self, target, *flags, name=None, url=None, env=None, wait=True):
        """Start `ledgerwork worker` as a real process. `target` is imported with tests/ on the path."""
        number = next(self._numbers)
        name, log = name or f"process-{number}", self.folder / f"worker-{number}.log"
        with log.open("w") as output:
            process = launcher.Process(
                ["worker", target, "--name", name, *map(str, flags)],
                env=self.environment(url) | (env or {}),
                cwd=self.folder,
                stdout=output,
                stderr=output,
            )
        process.log = log
        self._processes.append(process)
        if wait:
            until(lambda: "is ready" in log.read_text() or process.poll() is not None, "the worker to start")
            assert "is ready" in log.read_text(), log.read_text()
        return process

    def cli(self, *arguments, **options):
        """Run a command to its end."""
        options = {"env": self.environment(), "cwd": self.folder} | options
        return launcher.run([*map(str, arguments)], **options)

    def environment(self, url=None):
        ours = {"LEDGERWORK_DATABASE_URL": url or self.url, "LEDGERWORK_SCHEMA": self.schema}
        return os.environ | ours | {"PYTHONPATH": str(TESTS)}

    def _is_alive(self, name):
        exists = self.sql("SELECT to_regclass('workers')")[0][0]
        return exists and self.sql("SELECT 1 FROM workers WHERE name = %s", name)

    def kill_processes(self):
        for process in self._processes:
            process.kill()
            process.wait()

    def close(self, spare=None):
        """Stop everything, then hold the test to the laws: the audit is clean, before and after a rebuild."""
        self.kill_processes()
        for process in self._processes:
            print(f"--- {process.log.name}\n{process.log.read_text()}")
        for worker, _ in self._threads:
            self.stop(worker)
        try:
            if self.audited and self.sql("SELECT to_regclass('events')")[0][0]:
                assert audit(self.engine).findings == []
                assert runs_shown_wrongly(self.engine) == []
                rebuild(self.engine)
                assert audit(self.engine).findings == []
        finally:
            self.client.close()
            if spare:
                spare.take_back(self)
            self.sql(f'DROP SCHEMA IF EXISTS "{self.schema}" CASCADE')
            self.disconnect()

    def disconnect(self):
        while self._idle:
            self._idle.pop().close()

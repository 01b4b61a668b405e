"""Commands about the database itself: its tables, its id and its health."""

import sys
import time
from contextlib import redirect_stdout
from functools import partial
from typing import Annotated

import typer

from ledgerwork.core.durations import to_ms
from ledgerwork.engine.operations.restore import after_restore, vouch
from ledgerwork.engine.operations.upgrade import finish_upgrade
from ledgerwork.interfaces.cli import output, tables
from ledgerwork.interfaces.cli.command import AsJson, Site, command, flag, option
from ledgerwork.migrations import runner
from ledgerwork.ops.doctor import examine
from ledgerwork.store import installation as stored
from ledgerwork.store.schema.revision import REVISIONS
from ledgerwork.store.schema.table_locks import change_tables

Wait = Annotated[str, option("DURATION", "How long to keep trying while a table is in use.")]


@command
def migrate(
    site: Site,
    wait: Wait = "1m",
    target: Annotated[
        str | None, option("MODULE:APP", "Also make the table that its transactional steps need.", "--app")
    ] = None,
    as_json: AsJson = False,
) -> None:
    wait_seconds = to_ms(wait, "--wait", allow_zero=True) / 1000
    database = site.bare_engine.database
    before = runner.migrate(database, identity=site.identity, wait_seconds=wait_seconds)
    now, schema = REVISIONS[-1], database.address.schema
    if before is not None:
        finish_upgrade(site.bare_engine)
    if before == now:
        text = f"The schema {schema!r} is at revision {now} already."
    elif before is None:
        text = f"Created the tables in the schema {schema!r}, at revision {now}."
    else:
        text = f"Upgraded the schema {schema!r} from revision {before} to {now}."
    facts: dict[str, object] = {"schema": schema, "before": before, "revision": now, "changed": before != now}
    if target is not None:
        facts["transaction_tables"] = made = _create_transaction_tables(target, schema)
        text += f" Created the table of transactional steps in {output.count(made, 'other database')}."
    output.report(as_json, facts, text)


def _create_transaction_tables(target: str, schema: str) -> int:
    """The imports are here since only this option needs a worker's code."""
    from ledgerwork.interfaces.cli.apps import load_app
    from ledgerwork.workers.execution import lifespans, transactions
    from ledgerwork.workers.execution.event_loop import own_loop

    with redirect_stdout(sys.stderr), own_loop() as own:  # whatever the app prints is no part of the report
        app = load_app(target)
        with lifespans.entered_by_command(app, own.loop) as entered:
            databases = transactions.databases_of(app, entered.deps)
            return sum(transactions.create_table(database, schema, own.loop) for database in databases)


@command
def restored(
    site: Site,
    nothing_lost: Annotated[
        bool, flag("--nothing-lost", "The log was moved whole, so only let the workers go on.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Each unfinished run then counts an effect as unknown when it comes to it, in place of performing it again."""
    if nothing_lost:
        site.engine.transact(vouch)
        count, text = 0, "It is on record that nothing was lost. Workers go on."
    else:
        count = after_restore(site.engine)
        text = f"{output.count(count, 'run')} may have lost events. Go on with the runbook's next step."
    output.report(as_json, {"runs": count}, text)


@command
def installation(
    site: Site,
    renew: Annotated[bool, flag("--renew", "Give a copy, such as for staging, an id of its own.")] = False,
    wait: Wait = "1m",
    as_json: AsJson = False,
) -> None:
    deadline = time.monotonic() + to_ms(wait, "--wait", allow_zero=True) / 1000
    engine = site.engine
    if renew:
        id = engine.transact(
            lambda tx: change_tables(engine.database, tx.session, partial(stored.renew, tx.session), deadline)
        )
    else:
        id = engine.read(stored.read)
    output.report(as_json, {"installation": id}, id)


@command
def doctor(
    site: Site,
    snapshot_age: Annotated[str, option("DURATION", "A snapshot or transaction this old is a problem.")] = "1m",
    lag: Annotated[str, option("DURATION", "A step, a message or a schedule this late is a problem.")] = "5m",
    as_json: AsJson = False,
) -> None:
    oldest_seconds = to_ms(snapshot_age, "--snapshot-age", allow_zero=True) / 1000
    lag_seconds = to_ms(lag, "--lag", allow_zero=True) / 1000
    checks = examine(lambda: site.bare_engine.database, oldest_seconds, lag_seconds)
    problems = sum(check.status == "problem" for check in checks)
    if as_json:
        output.print_json({"ok": not problems, "checks": checks})
    else:
        rows = [(c.name, c.status, f"{c.detail} {c.fix or ''}".strip()) for c in checks]
        tables.table(("check", "status", "detail"), rows)
        output.say()
        output.say(f"Found {output.count(problems, 'problem')}." if problems else "Found no problems.")
    raise typer.Exit(1 if problems else 0)
